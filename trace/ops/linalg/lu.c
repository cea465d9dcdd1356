/* LU factors with their pivots, as LAPACK keeps them, and what is made from those. */
#include "trace/ops/linalg/matrices.h"
#include "trace/ops/routines.h"

/* With k the shorter side, L is [m, k] with ones on its diagonal, and U is [k, n]. */
static value *below_diagonal(value *packed) {
    return CALL("tril", first_columns(packed, shorter_side(packed)), -1);
}

static value *lower_factor(value *packed) {
    return ir_add(below_diagonal(packed), unit_matrices(packed, row_count(packed), shorter_side(packed)));
}

static value *upper_factor(value *packed) {
    return CALL("triu", first_rows(packed, shorter_side(packed)));
}

static value *leading_square(value *packed) {
    return first_rows(first_columns(packed, shorter_side(packed)), shorter_side(packed));
}

/* The rows of A in this order are L U. It is a column, to broadcast along those rows. */
static value *row_order(value *pivots, int64_t rows) {
    value *swaps =
        pad_dim(ir_convert(pivots, FG_I64), pivots->shape.rank - 1, 0, rows - column_count(pivots));
    return as_column(shape_count(swaps->shape) ? call_routine("order_of_swaps", as_row(swaps), NULL, 0).at[0]
                                               : swaps);
}

static value *rows_in_order(value *x, value *order) {
    return ir_take(x, x->shape.rank - 2, ir_broadcast(order, x->shape));
}

static value *rows_put_back(value *x, value *order) {
    return ir_put(PRIM_PUT, ir_like(x, 0), x->shape.rank - 2, ir_broadcast(order, x->shape), x);
}

static values factor_with_info(op_args args) {
    value *a = get_tensor(args, "A");
    require_matrices(a, "A");
    REQUIRE(get_bool(args, "pivot"), FG_ERROR_UNSUPPORTED,
            "LU without pivoting is not supported, as in PyTorch on the CPU");
    if (shape_count(a->shape) == 0)
        return TUPLE(a, ir_full(shape_joined(batch_shape(a), SHAPE(shorter_side(a))), FG_I32, 0),
                     ir_full(batch_shape(a), FG_I32, 0));
    values made = call_routine("lapack_lu_with_swaps", transposed(a), NULL, 0);
    if (get_bool(args, "check_errors"))
        ir_ensure(ir_eq(made.at[2], 0), FG_ERROR_LINALG, "the matrix is singular");
    return TUPLE(transposed(made.at[0]), made.at[1], made.at[2]);
}

/* Let B be the change of A in the order of the pivots, and let L1, U1 and B1 be the leading squares. Then
 * F = inverse(L1) B1 inverse(U1) is inverse(L1) dL1, which is below the diagonal, plus dU1 inverse(U1), which
 * is the rest. The first rows of B then give all of dU, and its first columns all of dL. */
static values factor_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *packed = result_of(n), *square = leading_square(packed);
    int64_t k = shorter_side(packed);
    value *b = rows_in_order(tangents[0], row_order(n->results.at[1], row_count(packed)));
    value *of_rows = divide_by_triangle(first_rows(b, k), square, false, true, true);
    value *of_columns = divide_by_triangle(first_columns(b, k), square, true, false, false);
    value *f = divide_by_triangle(first_columns(of_rows, k), square, true, false, false);
    value *du = CALL("triu", ir_sub(of_rows, times(CALL("tril", f, -1), upper_factor(packed))));
    value *dl = CALL("tril", ir_sub(of_columns, times(lower_factor(packed), CALL("triu", f))), -1);
    return TUPLE(ir_add(padded_like(dl, packed), padded_like(du, packed)), NULL, NULL);
}

/* The transpose of that. With gL and gU as the cotangents, F's own is G, and B's is
 * inverse(transpose(L1)) (gU + G inverse(transpose(U1))) in its first rows, and so on. In the leading square
 * the terms are gathered first, since they would otherwise cancel after the divisions have magnified them. */
static values factor_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *packed = result_of(n), *square = transposed(leading_square(packed));
    int64_t k = shorter_side(packed), last = packed->shape.rank - 1;
    value *gl = below_diagonal(cotangents[0]), *gu = upper_factor(cotangents[0]);
    value *l = lower_factor(packed), *u = upper_factor(packed);

    value *by_l = times(transposed(l), gl), *by_u = times(gu, transposed(u));
    value *g = ir_sub(times(transposed(first_rows(l, k)), first_rows(gl, k)), CALL("triu", by_l));
    g = ir_add(g,
               ir_sub(times(first_columns(gu, k), transposed(first_columns(u, k))), CALL("tril", by_u, -1)));
    g = divide_by_triangle(g, square, false, false, false);

    value *right = ir_narrow(gu, (int)last, k, column_count(packed) - k);
    value *top = divide_by_triangle(ir_concat(TUPLE(g, right), (int)last), square, true, true, true);
    value *below = ir_narrow(gl, (int)last - 1, k, row_count(packed) - k);
    below = pad_dim(divide_by_triangle(below, square, false, false, false), (int)last, 0,
                    column_count(packed) - k);
    return one(rows_put_back(ir_concat(TUPLE(top, below), (int)last - 1),
                             row_order(n->results.at[1], row_count(packed))));
}

static values factored(op_args args, bool checks) {
    return CALL_TUPLE("linalg_lu_factor_ex", get_arg(args, "A"), KEYWORD(pivot, get_arg(args, "pivot")),
                      KEYWORD(check_errors, checks));
}

static values factor(op_args args) {
    return tuple(factored(args, true).at, 2);
}

static value *checked_order(const value *packed, value *pivots) {
    REQUIRE(pivots->dtype == FG_I32, FG_ERROR_DTYPE, "the pivots must be i32, but are %s",
            value_type_text(pivots));
    require_shape(pivots, "the pivots", shape_joined(batch_shape(packed), SHAPE(shorter_side(packed))));
    ir_ensure(ir_and(ir_ge(pivots, 1), ir_le(pivots, row_count(packed))), FG_ERROR_INDEX,
              "a pivot is no row of the matrix, counted from 1");
    return row_order(pivots, row_count(packed));
}

/* What is not asked for is empty. The permutation never requires grad. */
static values unpack(op_args args) {
    value *packed = get_tensor(args, "LU_data");
    require_matrices(packed, "LU_data");
    values made = TUPLE(NULL, NULL, NULL);
    if (get_bool(args, "unpack_pivots")) {
        value *order = transposed(checked_order(packed, get_tensor(args, "LU_pivots")));
        made.at[0] = ir_convert(ir_eq(ir_iota(SHAPE(row_count(packed), 1), 0, FG_I64), order), packed->dtype);
    }
    if (get_bool(args, "unpack_data"))
        made.at[1] = lower_factor(packed), made.at[2] = upper_factor(packed);
    for (int i = 0; i < made.count; i++) {
        value *empty = made.at[i] ? NULL : CALL("clone", ir_full(SHAPE(0), packed->dtype, 0));
        made.at[i] = !empty ? made.at[i] : i ? CALL("tie", empty, packed) : empty;
    }
    return made;
}

static values lu(op_args args) {
    values packed = factored(args, false);
    return CALL_TUPLE("lu_unpack", packed.at[0], packed.at[1]);
}

/* x A = b is adjoint(A) adjoint(x) = adjoint(b). */
static value *solve_factored(value *packed, value *pivots, value *b, bool left, bool of_adjoint) {
    require_square(packed, "LU");
    require_matrices(b, "B");
    if (!left)
        return adjoint(solve_factored(packed, pivots, adjoint(b), true, !of_adjoint));
    value *order = checked_order(packed, pivots);
    REQUIRE(row_count(b) == row_count(packed), FG_ERROR_SHAPE, "B does not fit factors of shape %s",
            shape_text(packed->shape));
    b = ir_broadcast(b, shape_joined(broadcast_shapes(batch_shape(packed), batch_shape(b)),
                                     SHAPE(row_count(b), column_count(b))));
    if (!of_adjoint)
        return divide_by_triangle(divide_by_triangle(rows_in_order(b, order), packed, false, true, true),
                                  packed, true, true, false);
    value *halfway = divide_by_triangle(b, adjoint(packed), false, true, false);
    return rows_put_back(divide_by_triangle(halfway, adjoint(packed), true, true, true), order);
}

static value *solve(op_args args) {
    return solve_factored(get_tensor(args, "LU"), get_tensor(args, "pivots"), get_tensor(args, "B"),
                          get_bool(args, "left"), get_bool(args, "adjoint"));
}

#define FACTORED "A: Tensor, *, pivot: Bool = True"

static const op rows[] = {
    {"linalg_lu", FACTORED, OP_SEE_THROUGH | OP_COMPLEX, .decompose_tuple = lu},
    {"linalg_lu_factor", FACTORED, OP_COMPLEX, .decompose_tuple = factor},
    {"linalg_lu_factor_ex", FACTORED ", check_errors: Bool = False", OP_HOLOMORPHIC,
     .decompose_tuple = factor_with_info, .vjp = factor_vjp, .jvp = factor_jvp, .batch = batch_unchanged},
    {"lu_unpack", "LU_data: Tensor, LU_pivots: Data, unpack_data: Bool = True, unpack_pivots: Bool = True",
     OP_SEE_THROUGH | OP_COMPLEX, .decompose_tuple = unpack},
    {"linalg_lu_solve", "LU: Tensor, pivots: Data, B: Tensor, *, left: Bool = True, adjoint: Bool = False",
     OP_COMPLEX, .decompose = solve},
};

const op_group lu_ops = {"linalg", rows, LENGTH(rows)};
