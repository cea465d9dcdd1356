/* Cholesky factors, eigenvalues and singular values.
 *
 * The ops that give only values are the full factorizations with their vectors unused. Derivatives need the
 * vectors and so keep them alive; otherwise dead-code elimination asks LAPACK for the values alone.
 *
 * As in PyTorch, the derivatives of `cholesky` and `eigh` take the input as symmetric, whichever triangle
 * is read, and those of the vectors are infinite where two values are equal. */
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
    value *factor = call_routine("lapack_cholesky", transposed_if(upper, a), NULL, 0).at[0];
    value *is_positive = ir_gt(diagonal_of(factor), 0), *order = ir_add(ir_iota(SHAPE(size), 0, FG_I32), 1);
    if (get_bool(args, "check_errors"))
        ir_ensure(is_positive, FG_ERROR_LINALG, "the matrix is not positive definite");
    value *first = CALL("amin", ir_where(is_positive, size + 1, order), -1);
    return TUPLE(transposed_if(upper, CALL("tril", factor)), ir_where(ir_gt(first, size), 0, first));
}

static value *cholesky(op_args args) {
    return CALL("linalg_cholesky_ex", get_tensor(args, "A"), KEYWORD(upper, get_bool(args, "upper")),
                KEYWORD(check_errors, true));
}

/* The part of a symmetric matrix that, added to its transpose, gives it back. */
static value *lower_half(value *x) {
    return ir_where(on_diagonal(row_count(x)), ir_mul(x, 0.5), CALL("tril", x));
}

/* inverse(t) x inverse(transpose(t)), for a triangular t */
static value *divide_both_sides(value *x, value *t, bool upper) {
    x = CALL("linalg_solve_triangular", t, x, KEYWORD(upper, upper));
    return CALL("linalg_solve_triangular", transposed(t), x, KEYWORD(upper, !upper), KEYWORD(left, false));
}

static values cholesky_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    bool upper = get_bool(n, "upper");
    value *upper_factor = transposed_if(!upper, n->results.at[0]);
    value *half = lower_half(times(upper_factor, transposed_if(upper, cotangents[0])));
    return one(divide_both_sides(ir_mul(ir_add(half, transposed(half)), 0.5), upper_factor, true));
}

static values cholesky_jvp(const node *n, value *const *tangents, const bool *wanted) {
    bool upper = get_bool(n, "upper");
    value *factor = transposed_if(upper, result_of(n));
    value *change = times(factor, lower_half(divide_both_sides(tangents[0], factor, false)));
    return TUPLE(transposed_if(upper, change), NULL);
}

/* x[i, j] / (spectrum[j] - spectrum[i]), and 0 on the diagonal. */
static value *over_gaps(value *x, value *spectrum) {
    value *same = on_diagonal(row_count(x));
    return ir_where(same, 0, ir_div(x, ir_where(same, 1, ir_sub(as_row(spectrum), as_column(spectrum)))));
}

static value *minus_transpose(value *x) {
    return ir_sub(x, transposed(x));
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
        return TUPLE(diagonal_of(a), a);
    a = CALL("tril", transposed_if(upper, a));
    value *finite = is_finite(a);
    values results = call_routine("lapack_eigen", ir_where(finite, a, 0), NULL, VECTORS_FULL);
    ensure_converged(results.at[1]);
    return TUPLE(ir_where(ir_squeeze(finite, last), results.at[0], NAN),
                 ir_where(finite, transposed(results.at[2]), NAN));
}

static values eigh_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *spectrum = n->results.at[0], *v = n->results.at[1];
    value *left = cotangents[0] ? ir_mul(v, as_row(cotangents[0])) : NULL;
    if (cotangents[1]) {
        value *turn = ir_mul(minus_transpose(times(transposed(v), cotangents[1])), 0.5);
        left = ir_accumulate(left, times(v, over_gaps(turn, spectrum)));
    }
    return one(times(left, transposed(v)));
}

static values eigh_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *spectrum = n->results.at[0], *v = n->results.at[1];
    value *change = times(times(transposed(v), tangents[0]), v);
    value *d_spectrum = wanted[0] ? diagonal_of(change) : NULL;
    value *d_vectors = wanted[1] ? times(v, over_gaps(change, spectrum)) : NULL;
    return TUPLE(d_spectrum, d_vectors);
}

static value *eigvalsh(op_args args) {
    return CALL_TUPLE("linalg_eigh", get_arg(args, "A"), get_arg(args, "UPLO")).at[0];
}

/* The singular vectors of an empty matrix may be any. */
static value *unit_vectors(const value *a, int64_t size, int64_t count) {
    value *vectors = ir_convert(ir_narrow(on_diagonal(size), 1, 0, count), a->dtype);
    return ir_broadcast(vectors, shape_joined(batch_shape(a), vectors->shape));
}

static values svd(op_args args) {
    value *a = get_tensor(args, "A");
    bool full = get_bool(args, "full_matrices");
    require_matrices(a, "A");
    int64_t m = row_count(a), n = column_count(a);
    if (m == 0 || n == 0)
        return TUPLE(unit_vectors(a, m, full ? m : 0),
                     ir_full(shape_joined(batch_shape(a), SHAPE(0)), a->dtype, 0),
                     transposed(unit_vectors(a, n, full ? n : 0)));
    value *finite = is_finite(a);
    ir_ensure(finite, FG_ERROR_LINALG, "the matrix holds non-finite values");
    values results =
        call_routine("lapack_svd", ir_where(finite, a, 0), NULL, full ? VECTORS_FULL : VECTORS_REDUCED);
    ensure_converged(results.at[1]);
    return TUPLE(results.at[2], results.at[0], results.at[3]);
}

/* a = u diag(s) transpose(v), without the vectors that full_matrices adds, which have no derivative. The
 * rules for v are those for u, applied to the transpose of a. */
typedef struct singular {
    value *u, *s, *v;
} singular;

static value *leading_columns(value *x, const value *s) {
    return ir_narrow(x, x->shape.rank - 1, 0, column_count(s));
}

static singular singular_of(const node *n, bool of_transpose) {
    value *s = n->results.at[1];
    value *u = leading_columns(n->results.at[0], s), *v = leading_columns(transposed(n->results.at[2]), s);
    return of_transpose ? (singular){v, s, u} : (singular){u, s, v};
}

/* The part of x / s that lies outside the span of u, or NULL if u spans everything. */
static value *outside_span(singular f, value *x) {
    if (row_count(f.u) == column_count(f.u))
        return NULL;
    x = ir_div(x, as_row(f.s));
    return ir_sub(x, times(f.u, times(transposed(f.u), x)));
}

static value *left_vectors_vjp(singular f, value *cotangent) {
    cotangent = leading_columns(cotangent, f.s);
    value *turn = ir_mul(minus_transpose(times(transposed(f.u), cotangent)), as_row(f.s));
    value *inside = times(f.u, over_gaps(turn, ir_mul(f.s, f.s)));
    return times(ir_accumulate(inside, outside_span(f, cotangent)), transposed(f.v));
}

static values svd_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    singular f = singular_of(n, false);
    value *total = cotangents[1] ? times(ir_mul(f.u, as_row(cotangents[1])), transposed(f.v)) : NULL;
    if (cotangents[0])
        total = ir_accumulate(total, left_vectors_vjp(f, cotangents[0]));
    if (cotangents[2])
        total = ir_accumulate(total,
                              transposed(left_vectors_vjp(singular_of(n, true), transposed(cotangents[2]))));
    return one(total);
}

static value *svd_tangent(const node *n, int result, value *tangent) {
    bool right = result == 2;
    singular f = singular_of(n, right);
    value *moved = times(transposed_if(right, tangent), f.v), *change = times(transposed(f.u), moved);
    if (result == 1)
        return diagonal_of(change);
    value *turn = ir_mul(change, as_row(f.s));
    value *inside = times(f.u, over_gaps(ir_add(turn, transposed(turn)), ir_mul(f.s, f.s)));
    int64_t added = column_count(transposed_if(right, n->results.at[result])) - column_count(f.s);
    return transposed_if(
        right, pad_dim(ir_accumulate(inside, outside_span(f, moved)), f.u->shape.rank - 1, 0, added));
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
    {"linalg_cholesky", "A: Tensor, *, upper: Bool = False", .autocast = AUTOCAST_F32, .decompose = cholesky},
    {"linalg_cholesky_ex", "A: Tensor, *, upper: Bool = False, check_errors: Bool = False",
     .autocast = AUTOCAST_F32, .decompose_tuple = cholesky_with_info, .vjp = cholesky_vjp,
     .jvp = cholesky_jvp, .batch = batch_unchanged},
    {"linalg_eigh", SYMMETRIC, .autocast = AUTOCAST_F32, .decompose_tuple = eigh, .vjp = eigh_vjp,
     .jvp = eigh_jvp, .batch = batch_unchanged},
    {"linalg_eigvalsh", SYMMETRIC, .autocast = AUTOCAST_F32, .decompose = eigvalsh},
    {"linalg_svd", "A: Tensor, full_matrices: Bool = True", .autocast = AUTOCAST_F32, .decompose_tuple = svd,
     .vjp = svd_vjp, .jvp = svd_jvp, .batch = batch_unchanged},
    {"linalg_svdvals", "A: Tensor", .autocast = AUTOCAST_F32, .decompose = svdvals},
};

const op_group factorizations_ops = {"linalg", rows, LENGTH(rows)};
