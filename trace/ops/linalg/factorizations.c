/* Cholesky factors, eigenvalues and singular values.
 *
 * The ops that give only values are the full factorizations with their vectors unused. Derivatives need the
 * vectors and so keep them alive; otherwise dead-code elimination asks LAPACK for the values alone.
 *
 * As in PyTorch, the derivatives of `cholesky` and `eigh` take the input as Hermitian, whichever triangle
 * is read, and those of the vectors are infinite where two values are equal. A complex vector is defined only
 * up to its phase, so a backward fails if what it differentiates depends on that. */
#include "trace/ops/linalg/matrices.h"
#include "trace/ops/routines.h"

/* The factor, and the order of the first leading minor that is not positive, or 0. LAPACK stops at that minor
 * and leaves its pivot on the diagonal. The pivots are searched for it, since OpenBLAS does not report a nan.
 */
static values cholesky_with_info(op_args args) {
    value *a = get_tensor(args, "A");
    bool upper = get_bool(args, "upper");
    require_square(a, "A");
    int64_t size = row_count(a);
    if (size == 0)
        return TUPLE(a, ir_full(batch_shape(a), FG_I32, 0));
    value *factor = call_routine("lapack_cholesky", adjoint_if(upper, a), NULL, 0).at[0];
    value *is_positive = ir_gt(ir_parts(diagonal_of(factor)).real, 0),
          *order = ir_add(ir_iota(SHAPE(size), 0, FG_I32), 1);
    if (get_bool(args, "check_errors"))
        ir_ensure(is_positive, FG_ERROR_LINALG, "the matrix is not positive definite");
    value *first = CALL("amin", ir_where(is_positive, size + 1, order), -1);
    return TUPLE(adjoint_if(upper, CALL("tril", factor)), ir_where(ir_gt(first, size), 0, first));
}

static value *cholesky(op_args args) {
    return CALL("linalg_cholesky_ex", get_tensor(args, "A"), KEYWORD(upper, get_bool(args, "upper")),
                KEYWORD(check_errors, true));
}

/* The part of a Hermitian matrix that, added to its adjoint, gives it back. */
static value *lower_half(value *x) {
    return ir_where(on_diagonal(row_count(x)), ir_mul(x, 0.5), CALL("tril", x));
}

/* inverse(t) x inverse(adjoint(t)), for a triangular t */
static value *divide_both_sides(value *x, value *t, bool upper) {
    return divide_by_triangle(divide_by_triangle(x, t, upper, true, false), adjoint(t), !upper, false, false);
}

static values cholesky_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    bool upper = get_bool(n, "upper");
    value *upper_factor = adjoint_if(!upper, n->results.at[0]);
    value *x = times(upper_factor, adjoint_if(upper, cotangents[0])), *lower = CALL("tril", x);
    return one(
        divide_both_sides(ir_mul(ir_add(lower, adjoint(CALL("tril", x, -1))), 0.5), upper_factor, true));
}

static values cholesky_jvp(const node *n, value *const *tangents, const bool *wanted) {
    bool upper = get_bool(n, "upper");
    value *factor = adjoint_if(upper, result_of(n));
    value *change = times(factor, lower_half(divide_both_sides(tangents[0], factor, false)));
    return TUPLE(adjoint_if(upper, change), NULL);
}

/* x[i, j] / (spectrum[j] - spectrum[i]), and 0 on the diagonal. */
static value *over_gaps(value *x, value *spectrum) {
    value *same = on_diagonal(row_count(x));
    return ir_where(same, 0, ir_div(x, ir_where(same, 1, ir_sub(as_row(spectrum), as_column(spectrum)))));
}

static value *minus_adjoint(value *x) {
    return ir_sub(x, adjoint(x));
}

static value *diagonal_matrix(value *vector) {
    return ir_where(on_diagonal(column_count(vector)), as_row(vector), 0);
}

/* By how much a loss grows as each of the `vectors` turns in the complex plane. */
static value *phase_slopes(value *vectors, value *cotangent) {
    return CALL("sum", ir_parts(ir_mul(ir_conj(vectors), cotangent)).imaginary, -2);
}

/* The bound is PyTorch's. */
static void ensure_phase_is_ignored(value *slopes, value *scale) {
    value *bound = scale ? ir_mul(ir_add(ir_abs(scale), 1), 1e-2) : ir_like(slopes, 1e-2);
    ir_ensure(ir_not(ir_gt(ir_abs(slopes), bound)), FG_ERROR_LINALG,
              "the loss depends on the phases of the vectors, which are arbitrary, so it has no gradient");
}

/* For each matrix, whether all of it is finite. LAPACK must see no other: it would print and stop. */
static value *is_finite(value *a) {
    return CALL("all", CALL("isfinite", a), SHAPE(-2, -1), true);
}

static void ensure_converged(value *info) {
    ir_ensure(ir_eq(info, 0), FG_ERROR_LINALG, "the algorithm failed to converge");
}

static values eigh(op_args args) {
    value *a = get_tensor(args, "A");
    bool upper = get_choice(args, "UPLO", "L, U, l, u") % 2;
    require_square(a, "A");
    int last = a->shape.rank - 1;
    if (row_count(a) == 0)
        return TUPLE(ir_parts(diagonal_of(a)).real, a);
    a = CALL("tril", adjoint_if(upper, a));
    value *finite = is_finite(a);
    values results = call_routine("lapack_eigen", ir_where(finite, a, 0), NULL, VECTORS_FULL);
    ensure_converged(results.at[1]);
    return TUPLE(ir_where(ir_squeeze(finite, last), results.at[0], NAN),
                 ir_where(finite, adjoint(results.at[2]), NAN));
}

static values eigh_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *spectrum = n->results.at[0], *v = n->results.at[1];
    value *left = cotangents[0] ? ir_mul(v, as_row(cotangents[0])) : NULL;
    if (cotangents[1]) {
        if (dtype_is_complex(v->dtype))
            ensure_phase_is_ignored(phase_slopes(v, cotangents[1]), NULL);
        value *turn = ir_mul(minus_adjoint(times(adjoint(v), cotangents[1])), 0.5);
        left = ir_accumulate(left, times(v, over_gaps(turn, spectrum)));
    }
    return one(times(left, adjoint(v)));
}

static values eigh_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *spectrum = n->results.at[0], *v = n->results.at[1];
    value *change = times(times(adjoint(v), tangents[0]), v);
    value *d_spectrum = wanted[0] ? diagonal_of(change) : NULL;
    value *d_vectors = wanted[1] ? times(v, over_gaps(change, spectrum)) : NULL;
    return TUPLE(d_spectrum, d_vectors);
}

static value *eigvalsh(op_args args) {
    return CALL_TUPLE("linalg_eigh", get_arg(args, "A"), get_arg(args, "UPLO")).at[0];
}

/* `a`, which the call fails unless it is finite. LAPACK runs before that failure, and is given zeros then. */
static value *checked_finite(value *a) {
    value *finite = is_finite(a);
    ir_ensure(finite, FG_ERROR_LINALG, "the matrix holds non-finite values");
    return ir_where(finite, a, 0);
}

/* Each vector has a length of 1, and its largest element is real. */
static values eig(op_args args) {
    value *a = get_tensor(args, "A");
    require_square(a, "A");
    if (shape_count(a->shape) == 0) {
        a = ir_convert(a, promote_dtypes(a->dtype, FG_C64));
        return TUPLE(diagonal_of(a), a);
    }
    values results = call_routine("lapack_general_eigen", transposed(checked_finite(a)), NULL, VECTORS_FULL);
    ensure_converged(results.at[1]);
    value *spectrum = results.at[0], *vectors = results.at[2];
    if (!dtype_is_complex(a->dtype))
        spectrum = CALL("view_as_complex", spectrum), vectors = CALL("view_as_complex", vectors);
    return TUPLE(spectrum, transposed(vectors));
}

/* Takes from each column of `x` the part that would change the length of that column of `v`. */
static value *keeping_lengths(value *x, value *v) {
    return ir_sub(x, ir_mul(v, real_part(CALL("sum", ir_mul(ir_conj(v), x), -2, true))));
}

/* inverse(v) x. The vectors of a defective matrix are dependent, and its derivatives are then not finite. */
static value *in_basis(value *v, value *x) {
    return CALL("linalg_solve_ex", v, x);
}

static values eig_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *spectrum = n->results.at[0], *v = n->results.at[1];
    value *change = cotangents[0] ? diagonal_matrix(cotangents[0]) : NULL;
    if (cotangents[1]) {
        ensure_phase_is_ignored(phase_slopes(v, cotangents[1]), NULL);
        change = ir_accumulate(
            change, over_gaps(times(adjoint(v), keeping_lengths(cotangents[1], v)), ir_conj(spectrum)));
    }
    return one(in_basis(adjoint(v), times(change, adjoint(v))));
}

static values eig_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *spectrum = n->results.at[0], *v = n->results.at[1];
    value *change = in_basis(v, times(ir_convert(tangents[0], v->dtype), v)),
          *d_spectrum = diagonal_of(change);
    return TUPLE(d_spectrum, wanted[1] ? keeping_lengths(times(v, over_gaps(change, spectrum)), v) : NULL);
}

static value *eigvals(op_args args) {
    return CALL("linalg_eig", get_arg(args, "A"));
}

static values svd(op_args args) {
    value *a = get_tensor(args, "A");
    bool full = get_bool(args, "full_matrices");
    require_matrices(a, "A");
    int64_t m = row_count(a), n = column_count(a);
    if (m == 0 || n == 0) // any vectors will do
        return TUPLE(unit_matrices(a, m, full ? m : 0),
                     ir_full(shape_joined(batch_shape(a), SHAPE(0)), dtype_of_parts(a->dtype), 0),
                     unit_matrices(a, full ? n : 0, n));
    values results =
        call_routine("lapack_svd", checked_finite(a), NULL, full ? VECTORS_FULL : VECTORS_REDUCED);
    ensure_converged(results.at[1]);
    return TUPLE(results.at[2], results.at[0], results.at[3]);
}

/* a = u diag(s) adjoint(v), without the vectors that full_matrices adds, which have no derivative. The
 * rules for v are those for u, applied to the adjoint of a. */
typedef struct singular {
    value *u, *s, *v;
} singular;

static value *leading_columns(value *x, const value *s) {
    return first_columns(x, column_count(s));
}

static singular singular_of(const node *n, bool of_transpose) {
    value *s = n->results.at[1];
    value *u = leading_columns(n->results.at[0], s), *v = leading_columns(adjoint(n->results.at[2]), s);
    return of_transpose ? (singular){v, s, u} : (singular){u, s, v};
}

/* The part of x / s that lies outside the span of u, or NULL if u spans everything. */
static value *outside_span(singular f, value *x) {
    if (row_count(f.u) == column_count(f.u))
        return NULL;
    x = ir_div(x, as_row(f.s));
    return ir_sub(x, times(f.u, times(adjoint(f.u), x)));
}

/* Only the difference of the phases of u and v is defined, and each takes half of its change. That is the
 * imaginary part of the diagonal of `x`, over 2 s. NULL for a real matrix. */
static value *half_of_phase(singular f, value *x) {
    value *phases = imaginary_part(diagonal_of(x));
    return phases ? diagonal_matrix(ir_div(phases, ir_mul(f.s, 2))) : NULL;
}

static value *left_vectors_vjp(singular f, value *cotangent) {
    cotangent = leading_columns(cotangent, f.s);
    value *x = times(adjoint(f.u), cotangent);
    value *turn = over_gaps(ir_mul(minus_adjoint(x), as_row(f.s)), ir_mul(f.s, f.s));
    value *inside = times(f.u, ir_accumulate(turn, half_of_phase(f, x)));
    return times(ir_accumulate(inside, outside_span(f, cotangent)), adjoint(f.v));
}

static void ensure_common_phase_is_ignored(singular f, value *of_u, value *of_vh) {
    value *by_u = of_u ? phase_slopes(f.u, leading_columns(of_u, f.s)) : NULL;
    value *by_v = of_vh ? phase_slopes(f.v, leading_columns(adjoint(of_vh), f.s)) : NULL;
    ensure_phase_is_ignored(ir_accumulate(by_u, by_v), by_v);
}

static values svd_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    singular f = singular_of(n, false);
    value *total = cotangents[1] ? times(ir_mul(f.u, as_row(cotangents[1])), adjoint(f.v)) : NULL;
    if (dtype_is_complex(f.u->dtype) && (cotangents[0] || cotangents[2]))
        ensure_common_phase_is_ignored(f, cotangents[0], cotangents[2]);
    if (cotangents[0])
        total = ir_accumulate(total, left_vectors_vjp(f, cotangents[0]));
    if (cotangents[2])
        total = ir_accumulate(total, adjoint(left_vectors_vjp(singular_of(n, true), adjoint(cotangents[2]))));
    return one(total);
}

static value *svd_tangent(const node *n, int result, value *tangent) {
    bool right = result == 2;
    singular f = singular_of(n, right);
    value *moved = times(adjoint_if(right, tangent), f.v), *change = times(adjoint(f.u), moved);
    if (result == 1)
        return diagonal_of(change);
    value *turn = ir_mul(change, as_row(f.s));
    turn = over_gaps(ir_add(turn, adjoint(turn)), ir_mul(f.s, f.s));
    value *inside = times(f.u, ir_accumulate(turn, half_of_phase(f, change)));
    int64_t added = column_count(transposed_if(right, n->results.at[result])) - column_count(f.s);
    return adjoint_if(right,
                      pad_dim(ir_accumulate(inside, outside_span(f, moved)), f.u->shape.rank - 1, 0, added));
}

static values svd_jvp(const node *n, value *const *tangents, const bool *wanted) {
    values made = no_values(n->results.count);
    for (int i = 0; i < made.count; i++)
        made.at[i] = wanted[i] ? svd_tangent(n, i, tangents[0]) : NULL;
    return made;
}

static value *svdvals(op_args args) {
    return CALL_TUPLE("linalg_svd", get_arg(args, "A"), false).at[1];
}

#define SYMMETRIC "A: Tensor, UPLO: Str = \"L\""

static const op rows[] = {
    {"linalg_cholesky", "A: Tensor, *, upper: Bool = False", OP_COMPLEX, .autocast = AUTOCAST_F32,
     .decompose = cholesky},
    {"linalg_cholesky_ex", "A: Tensor, *, upper: Bool = False, check_errors: Bool = False", OP_COMPLEX,
     .autocast = AUTOCAST_F32, .decompose_tuple = cholesky_with_info, .vjp = cholesky_vjp,
     .jvp = cholesky_jvp, .batch = batch_unchanged},
    {"linalg_eigh", SYMMETRIC, OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose_tuple = eigh, .vjp = eigh_vjp,
     .jvp = eigh_jvp, .batch = batch_unchanged},
    {"linalg_eigvalsh", SYMMETRIC, OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose = eigvalsh},
    {"linalg_eig", "A: Tensor", OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose_tuple = eig, .vjp = eig_vjp,
     .jvp = eig_jvp, .batch = batch_unchanged},
    {"linalg_eigvals", "A: Tensor", OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose = eigvals},
    {"linalg_svd", "A: Tensor, full_matrices: Bool = True", OP_COMPLEX, .autocast = AUTOCAST_F32,
     .decompose_tuple = svd, .vjp = svd_vjp, .jvp = svd_jvp, .batch = batch_unchanged},
    {"linalg_svdvals", "A: Tensor", OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose = svdvals},
};

const op_group factorizations_ops = {"linalg", rows, LENGTH(rows)};
