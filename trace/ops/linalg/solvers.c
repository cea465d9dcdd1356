/* Linear systems, inverses and determinants.
 *
 * All go through one op, `solve_system`, whose derivatives are solves with the same matrix: if A x = b, then
 * A dx = db - dA x. Each solve asks for the factors of A again, and equal requests are merged later, so a
 * matrix is factored once for all orders of derivative. */
#include "trace/ops/linalg/matrices.h"
#include "trace/ops/routines.h"

/* How the matrix `a` gives the system's A: as the triangle that TRIANGLE_UPPER and TRIANGLE_UNIT describe,
 * unless one of these is set. With TRIANGLE_TRANSPOSED the system is that of A's transpose. */
enum { FORM_GENERAL = 8, FORM_CHOLESKY = 16 /* A is a times its adjoint */ };

typedef struct lu_factors {
    value *packed; /* the transpose of L and U, in one matrix */
    value *order, *sign, *info;
} lu_factors;

static lu_factors factor_lu(value *a) {
    values results = call_routine("lapack_lu", transposed(a), NULL, 0);
    return (lu_factors){results.at[0], results.at[1], results.at[2], results.at[3]};
}

static value *substitute(value *a, value *b, int64_t flags) {
    a = ir_broadcast(a, shape_with(b->shape, b->shape.rank - 1, row_count(b)));
    return call_routine("lapack_triangular_solve", a, b, flags).at[0];
}

static value *solve_by_lu(value *a, value *b, bool of_transpose) {
    enum { LOWER_TRANSPOSED = TRIANGLE_UPPER | TRIANGLE_UNIT, UPPER_TRANSPOSED = 0 }; /* within `packed` */
    lu_factors lu = factor_lu(a);
    value *order = ir_broadcast(as_column(lu.order), b->shape);
    int dim = b->shape.rank - 2;
    if (of_transpose) {
        value *shuffled = substitute(lu.packed, substitute(lu.packed, b, UPPER_TRANSPOSED), LOWER_TRANSPOSED);
        return ir_put(PRIM_PUT, ir_like(b, 0), dim, order, shuffled);
    }
    value *halfway = substitute(lu.packed, ir_take(b, dim, order), LOWER_TRANSPOSED | TRIANGLE_TRANSPOSED);
    return substitute(lu.packed, halfway, UPPER_TRANSPOSED | TRIANGLE_TRANSPOSED);
}

/* solve_system(a, b, form). The batch dims of `a` broadcast to those of `b`. It checks nothing at run time.
 */
static value *solve_system(op_args args) {
    value *a = get_tensor(args, "a"), *b = get_tensor(args, "b");
    int64_t form = get_int(args, "form");
    require_square(a, "a");
    require_rank(b, "b", a->shape.rank, a->shape.rank);
    if (shape_count(b->shape) == 0)
        return b;
    if (form & FORM_GENERAL)
        return solve_by_lu(a, b, form & TRIANGLE_TRANSPOSED);
    if (form & FORM_CHOLESKY)
        return substitute(ir_conj(a), substitute(a, b, 0), TRIANGLE_TRANSPOSED);
    return substitute(a, b, form);
}

/* Zeroes what a system of this form does not read. */
static value *part_read(value *x, int64_t form) {
    int skipped = form & TRIANGLE_UNIT ? 1 : 0;
    if (form & FORM_GENERAL)
        return x;
    return form & TRIANGLE_UPPER ? CALL("triu", x, skipped) : CALL("tril", x, -skipped);
}

static value *plus_adjoint(value *x) {
    return ir_add(x, adjoint(x));
}

static values solve_system_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *a = get_tensor(n, "a"), *x = n->results.at[0];
    int64_t form = get_int(n, "form");
    value *for_b = form & FORM_CHOLESKY
                       ? CALL("solve_system", a, cotangents[0], form)
                       : ir_conj(CALL("solve_system", a, ir_conj(cotangents[0]), form ^ TRIANGLE_TRANSPOSED));
    if (!wanted[0])
        return TUPLE(NULL, for_b);
    value *for_system = ir_sum_to(ir_neg(times(for_b, adjoint(x))), a->shape);
    value *for_a = form & FORM_CHOLESKY
                       ? times(plus_adjoint(for_system), a)
                       : part_read(transposed_if(form & TRIANGLE_TRANSPOSED, for_system), form);
    return TUPLE(for_a, for_b);
}

static values solve_system_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *a = get_tensor(n, "a"), *x = result_of(n), *residual = tangents[1];
    int64_t form = get_int(n, "form");
    if (tangents[0]) {
        value *change = form & FORM_CHOLESKY
                            ? plus_adjoint(times(tangents[0], adjoint(a)))
                            : transposed_if(form & TRIANGLE_TRANSPOSED, part_read(tangents[0], form));
        residual = ir_accumulate(residual, ir_neg(times(change, x)));
    }
    return one(CALL("solve_system", a, residual, form));
}

static value *with_rank(value *a, int rank) {
    return ir_reshape(a, shape_joined(shape_filled(rank - a->shape.rank, 1), a->shape));
}

/* Solves A x = b, or x A = b if not `left`, with batch dims that broadcast both ways. */
static value *solve_broadcast(value *a, value *b, int64_t form, bool left) {
    require_square(a, "the matrix");
    require_rank(b, "the right-hand side", 2, MAX_RANK);
    require_same_dtype(a, b);
    REQUIRE(row_count(a) == (left ? row_count(b) : column_count(b)), FG_ERROR_SHAPE,
            "shapes %s and %s do not fit the equation %s = B", shape_text(a->shape), shape_text(b->shape),
            left ? "A X" : "X A");
    shape batch = broadcast_shapes(batch_shape(a), batch_shape(b));
    b = ir_broadcast(b, shape_joined(batch, SHAPE(row_count(b), column_count(b))));
    a = with_rank(a, b->shape.rank);
    if (left)
        return CALL("solve_system", a, b, form);
    return transposed(CALL("solve_system", a, transposed(b), form | TRIANGLE_TRANSPOSED));
}

/* For each matrix, the place of its first pivot that is zero, counted from 1; or 0. */
static value *singularity_of(value *a) {
    return shape_count(a->shape) ? factor_lu(a).info : ir_full(batch_shape(a), FG_I32, 0);
}

/* A solution for the matrices `a`, with that `info`. The forms that give no info always check it. */
static values with_info(op_args args, value *solution, value *a) {
    value *info = ir_reshape(singularity_of(a), batch_shape(get_tensor(args, "A")));
    if (!has_parameter(args, "check_errors") || get_bool(args, "check_errors"))
        ir_ensure(ir_eq(info, 0), FG_ERROR_LINALG, "the matrix is singular");
    return TUPLE(solution, info);
}

static values solve_with_info(op_args args) {
    value *a = get_tensor(args, "A"), *b = get_tensor(args, "B");
    bool left = get_bool(args, "left");
    require_square(a, "A");
    bool is_vector = b->shape.rank == 1 || shape_equal(b->shape, shape_without(a->shape, a->shape.rank - 1));
    REQUIRE(left || !is_vector, FG_ERROR_SHAPE, "with left=False, B of shape %s cannot be a vector",
            shape_text(b->shape));
    value *x = solve_broadcast(a, is_vector ? as_column(b) : b, FORM_GENERAL, left);
    return with_info(args, is_vector ? ir_squeeze(x, x->shape.rank - 1) : x, with_rank(a, x->shape.rank));
}

static value *solve(op_args args) {
    return solve_with_info(args).at[0];
}

static value *solve_triangular(op_args args) {
    int form = (get_bool(args, "upper") ? TRIANGLE_UPPER : 0) |
               (get_bool(args, "unitriangular") ? TRIANGLE_UNIT : 0);
    return solve_broadcast(get_tensor(args, "A"), get_tensor(args, "B"), form, get_bool(args, "left"));
}

static value *cholesky_solve(op_args args) {
    require_square(get_tensor(args, "input2"), "the factor");
    return solve_broadcast(adjoint_if(get_bool(args, "upper"), get_tensor(args, "input2")),
                           get_tensor(args, "input"), FORM_CHOLESKY, true);
}

static value *identity_like(const value *a) {
    return unit_matrices(a, row_count(a), row_count(a));
}

static values inv_with_info(op_args args) {
    value *a = get_tensor(args, "A");
    require_square(a, "A");
    return with_info(args, solve_broadcast(a, identity_like(a), FORM_GENERAL, true), a);
}

static value *inv(op_args args) {
    return inv_with_info(args).at[0];
}

static value *cholesky_inverse(op_args args) {
    value *factor = get_tensor(args, "input");
    require_square(factor, "input");
    return CALL("cholesky_solve", identity_like(factor), factor, get_bool(args, "upper"));
}

static value *inverse_transposed(value *a) {
    return CALL("solve_system", a, identity_like(a), FORM_GENERAL | TRIANGLE_TRANSPOSED);
}

static values slogdet(op_args args) {
    value *a = get_tensor(args, "A");
    require_square(a, "A");
    if (row_count(a) == 0)
        return TUPLE(ir_full(batch_shape(a), a->dtype, 1),
                     ir_full(batch_shape(a), dtype_of_parts(a->dtype), 0));
    lu_factors lu = factor_lu(a);
    value *pivots = diagonal_of(lu.packed);
    return TUPLE(ir_mul(CALL("prod", CALL("sgn", pivots), -1), lu.sign),
                 CALL("sum", ir_log(ir_abs(pivots)), -1));
}

/* The logarithm of the determinant changes by the trace of inverse(A) dA. The real part of that is the second
 * result's, and the imaginary part turns the sign. */
static values slogdet_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *turn = cotangents[0] ? imaginary_part(ir_mul(cotangents[0], ir_conj(result_of(n)))) : NULL;
    value *d = ir_accumulate(cotangents[1], turn);
    return one(d ? ir_mul(ir_conj(inverse_transposed(operand_of(n, 0))), as_column(as_column(d))) : NULL);
}

static values slogdet_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *change = CALL("solve_system", get_arg(n, "A"), tangents[0], FORM_GENERAL);
    value *of_logarithm = CALL("sum", diagonal_of(change), -1), *turn = imaginary_part(of_logarithm);
    return TUPLE(turn ? ir_mul(turn, result_of(n)) : NULL, of_logarithm);
}

static value *logdet(op_args args) {
    values parts = CALL_TUPLE("linalg_slogdet", get_tensor(args, "input"));
    if (dtype_is_complex(parts.at[0]->dtype))
        return ir_add(ir_log(parts.at[0]), parts.at[1]);
    return ir_where(ir_lt(parts.at[0], 0), NAN, parts.at[1]);
}

static value *det(op_args args) {
    value *a = get_tensor(args, "A");
    require_square(a, "A");
    if (row_count(a) == 0)
        return ir_full(batch_shape(a), a->dtype, 1);
    lu_factors lu = factor_lu(a);
    return ir_mul(CALL("prod", diagonal_of(lu.packed), -1), lu.sign);
}

/* The derivative of a determinant by each element: the determinant times the inverse, transposed. A singular
 * matrix has no inverse, and PyTorch's backward then gives zeros, unless the matrix is a single number. */
static value *cofactors(const node *n) {
    value *a = operand_of(n, 0), *determinant = as_column(as_column(result_of(n)));
    if (row_count(a) <= 1)
        return ir_like(a, 1);
    return ir_mul(determinant, ir_where(ir_eq(determinant, 0), 0, inverse_transposed(a)));
}

static values det_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_mul(cofactors(n), as_column(as_column(cotangents[0]))));
}

static values det_jvp(const node *n, value *const *tangents, const bool *wanted) {
    return one(CALL("sum", ir_mul(cofactors(n), tangents[0]), SHAPE(-2, -1)));
}

static const op rows[] = {
    {"linalg_solve", "A: Tensor, B: Tensor, *, left: Bool = True", OP_COMPLEX, .autocast = AUTOCAST_F32,
     .decompose = solve},
    {"linalg_solve_ex", "A: Tensor, B: Tensor, *, left: Bool = True, check_errors: Bool = False", OP_COMPLEX,
     .decompose_tuple = solve_with_info},
    {"linalg_solve_triangular",
     "A: Tensor, B: Tensor, *, upper: Bool, left: Bool = True, unitriangular: Bool = False", OP_COMPLEX,
     .decompose = solve_triangular},
    {"cholesky_solve", "input: Tensor, input2: Tensor, upper: Bool = False", OP_COMPLEX,
     .autocast = AUTOCAST_F32, .decompose = cholesky_solve},
    {"linalg_inv", "A: Tensor", OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose = inv},
    {"linalg_inv_ex", "A: Tensor, *, check_errors: Bool = False", OP_COMPLEX, .autocast = AUTOCAST_F32,
     .decompose_tuple = inv_with_info},
    {"cholesky_inverse", "input: Tensor, upper: Bool = False", OP_COMPLEX, .autocast = AUTOCAST_F32,
     .decompose = cholesky_inverse},
    {"linalg_det", "A: Tensor", OP_HOLOMORPHIC, .decompose = det, .vjp = det_vjp, .jvp = det_jvp,
     .batch = batch_unchanged},
    {"logdet", "input: Tensor", OP_COMPLEX, .decompose = logdet},
    {"linalg_slogdet", "A: Tensor", OP_COMPLEX, .decompose_tuple = slogdet, .vjp = slogdet_vjp,
     .jvp = slogdet_jvp, .batch = batch_unchanged},
    {"solve_system", "a: Tensor, b: Tensor, form: Int", OP_INTERNAL | OP_COMPLEX, .decompose = solve_system,
     .vjp = solve_system_vjp, .jvp = solve_system_jvp, .batch = batch_unchanged},
};

const op_group solvers_ops = {"linalg", rows, LENGTH(rows)};
