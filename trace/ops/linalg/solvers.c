/* Linear systems, inverses and determinants.
 *
 * All go through one op, `solve_system`, whose derivatives are solves with the same matrix: if A x = b, then
 * A dx = db - dA x. Each solve asks for the factors of A again, and equal requests are merged later, so a
 * matrix is factored once for all orders of derivative. */
#include "trace/ops/linalg/matrices.h"
#include "trace/ops/routines.h"

/* How the matrix `a` gives the system's A: as the triangle that TRIANGLE_UPPER and TRIANGLE_UNIT describe,
 * unless one of these is set. With TRIANGLE_TRANSPOSED the system is that of A's transpose. */
enum { FORM_GENERAL = 8, FORM_CHOLESKY = 16 /* A is a times its transpose */ };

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
    value *a = args.at[0].tensor, *b = args.at[1].tensor;
    int64_t form = args.at[2].integer;
    require_square(a, "a");
    require_rank(b, "b", a->shape.rank, a->shape.rank);
    if (shape_count(b->shape) == 0)
        return b;
    if (form & FORM_GENERAL)
        return solve_by_lu(a, b, form & TRIANGLE_TRANSPOSED);
    if (form & FORM_CHOLESKY)
        return substitute(a, substitute(a, b, 0), TRIANGLE_TRANSPOSED);
    return substitute(a, b, form);
}

/* Zeroes what a system of this form does not read. */
static value *part_read(value *x, int64_t form) {
    int skipped = form & TRIANGLE_UNIT ? 1 : 0;
    if (form & FORM_GENERAL)
        return x;
    return form & TRIANGLE_UPPER ? CALL("triu", x, skipped) : CALL("tril", x, -skipped);
}

static value *plus_transpose(value *x) {
    return ir_add(x, transposed(x));
}

static values solve_system_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *a = n->args[0].tensor, *x = n->results.at[0];
    int64_t form = n->args[2].integer;
    value *for_b =
        CALL("solve_system", a, cotangents[0], form & FORM_CHOLESKY ? form : form ^ TRIANGLE_TRANSPOSED);
    if (!wanted[0])
        return TUPLE(NULL, for_b);
    value *for_system = ir_sum_to(ir_neg(times(for_b, transposed(x))), a->shape);
    value *for_a = form & FORM_CHOLESKY
                       ? times(plus_transpose(for_system), a)
                       : part_read(transposed_if(form & TRIANGLE_TRANSPOSED, for_system), form);
    return TUPLE(for_a, for_b);
}

static values solve_system_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *a = n->args[0].tensor, *x = result_of(n), *residual = tangents[1];
    int64_t form = n->args[2].integer;
    if (tangents[0]) {
        value *change = form & FORM_CHOLESKY
                            ? plus_transpose(times(tangents[0], transposed(a)))
                            : transposed_if(form & TRIANGLE_TRANSPOSED, part_read(tangents[0], form));
        residual = ir_accumulate(residual, ir_neg(times(change, x)));
    }
    return one(CALL("solve_system", a, residual, form));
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
    a = ir_reshape(a, shape_joined(shape_filled(b->shape.rank - a->shape.rank, 1), a->shape));
    if (form & FORM_GENERAL && shape_count(a->shape) > 0)
        ir_ensure(ir_eq(factor_lu(a).info, 0), FG_ERROR_LINALG, "the matrix is singular");
    if (left)
        return CALL("solve_system", a, b, form);
    return transposed(CALL("solve_system", a, transposed(b), form | TRIANGLE_TRANSPOSED));
}

static value *solve(op_args args) {
    value *a = args.at[0].tensor, *b = args.at[1].tensor;
    require_square(a, "A");
    bool is_vector = b->shape.rank == 1 || shape_equal(b->shape, shape_without(a->shape, a->shape.rank - 1));
    if (!is_vector)
        return solve_broadcast(a, b, FORM_GENERAL, args.at[2].integer);
    REQUIRE(args.at[2].integer, FG_ERROR_SHAPE, "with left=False, B of shape %s cannot be a vector",
            shape_text(b->shape));
    value *x = solve_broadcast(a, as_column(b), FORM_GENERAL, true);
    return ir_squeeze(x, x->shape.rank - 1);
}

static value *solve_triangular(op_args args) {
    int form = (args.at[2].integer ? TRIANGLE_UPPER : 0) | (args.at[4].integer ? TRIANGLE_UNIT : 0);
    return solve_broadcast(args.at[0].tensor, args.at[1].tensor, form, args.at[3].integer);
}

static value *cholesky_solve(op_args args) {
    require_square(args.at[1].tensor, "the factor");
    return solve_broadcast(transposed_if(args.at[2].integer, args.at[1].tensor), args.at[0].tensor,
                           FORM_CHOLESKY, true);
}

static value *identity_like(const value *a) {
    return ir_broadcast(ir_convert(on_diagonal(row_count(a)), a->dtype), a->shape);
}

static value *inv(op_args args) {
    require_square(args.at[0].tensor, "A");
    return solve_broadcast(args.at[0].tensor, identity_like(args.at[0].tensor), FORM_GENERAL, true);
}

static values slogdet(op_args args) {
    value *a = args.at[0].tensor;
    require_square(a, "A");
    if (row_count(a) == 0)
        return TUPLE(ir_full(batch_shape(a), a->dtype, 1), ir_full(batch_shape(a), a->dtype, 0));
    lu_factors lu = factor_lu(a);
    value *pivots = diagonal_of(lu.packed);
    return TUPLE(ir_mul(CALL("prod", CALL("sign", pivots), -1), lu.sign),
                 CALL("sum", ir_log(ir_abs(pivots)), -1));
}

static values slogdet_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *a = operand_of(n, 0);
    if (!cotangents[1])
        return one(NULL);
    value *inverse_transposed = CALL("solve_system", a, identity_like(a), FORM_GENERAL | TRIANGLE_TRANSPOSED);
    return one(ir_mul(inverse_transposed, as_column(as_column(cotangents[1]))));
}

static values slogdet_jvp(const node *n, value *const *tangents, const bool *wanted) {
    if (!wanted[1])
        return no_values(2);
    value *change = CALL("solve_system", n->args[0], tangents[0], FORM_GENERAL);
    return TUPLE(NULL, CALL("sum", diagonal_of(change), -1));
}

static const op rows[] = {
    {"linalg_solve", "A: Tensor, B: Tensor, *, left: Bool = True", .autocast = AUTOCAST_F32,
     .decompose = solve},
    {"linalg_solve_triangular",
     "A: Tensor, B: Tensor, *, upper: Bool, left: Bool = True, unitriangular: Bool = False",
     .decompose = solve_triangular},
    {"cholesky_solve", "input: Tensor, input2: Tensor, upper: Bool = False", .autocast = AUTOCAST_F32,
     .decompose = cholesky_solve},
    {"linalg_inv", "A: Tensor", .autocast = AUTOCAST_F32, .decompose = inv},
    {"linalg_slogdet", "A: Tensor", .decompose_tuple = slogdet, .vjp = slogdet_vjp, .jvp = slogdet_jvp,
     .batch = batch_unchanged},
    {"solve_system", "a: Tensor, b: Tensor, form: Int", OP_INTERNAL, .decompose = solve_system,
     .vjp = solve_system_vjp, .jvp = solve_system_jvp, .batch = batch_unchanged},
};

const op_group solvers_ops = {"linalg", rows, LENGTH(rows)};
