/* QR factors. LAPACK finds the Householder reflections, and products apply them. */
#include "trace/ops/linalg/matrices.h"
#include "trace/ops/routines.h"
#include "trace/refusals.h"

/* The product of the reflections I - tau v adjoint(v) is I - V T adjoint(V), where the columns of V are the
 * vectors. T is upper triangular: with D as diag(tau), and S as the part of adjoint(V) V above its diagonal,
 * it is inverse(I + D S) D. */
typedef struct reflections {
    value *v, *t;
} reflections;

static reflections reflections_of(value *packed, value *tau) {
    require_matrices(packed, "input");
    require_rank(tau, "tau", packed->shape.rank - 1, packed->shape.rank - 1);
    require_same_dtype(packed, tau);
    int64_t k = column_count(tau);
    REQUIRE(k <= shorter_side(packed), FG_ERROR_SHAPE,
            "a matrix of shape %s cannot hold %" PRId64 " reflections", shape_text(packed->shape), k);
    require_shape(tau, "tau", shape_joined(batch_shape(packed), SHAPE(k)));
    value *v =
        ir_add(CALL("tril", first_columns(packed, k), -1), unit_matrices(packed, row_count(packed), k));
    value *d = ir_where(on_diagonal(k), as_column(tau), 0);
    return (reflections){
        v, divide_by_triangle(d, ir_mul(as_column(tau), times(adjoint(v), v)), true, true, true)};
}

static value *first_columns_of_product(value *packed, value *tau, int64_t count) {
    reflections q = reflections_of(packed, tau);
    value *change = times(q.v, times(q.t, adjoint(first_rows(q.v, count))));
    return ir_sub(unit_matrices(packed, row_count(packed), count), change);
}

static value *householder_product(op_args args) {
    value *packed = get_tensor(args, "input");
    require_matrices(packed, "input");
    REQUIRE(row_count(packed) >= column_count(packed), FG_ERROR_SHAPE,
            "the shape %s has more columns than rows", shape_text(packed->shape));
    return first_columns_of_product(packed, get_tensor(args, "tau"), column_count(packed));
}

static value *apply_reflections(op_args args) {
    reflections q = reflections_of(get_tensor(args, "input"), get_tensor(args, "tau"));
    value *x = get_tensor(args, "other"), *t = adjoint_if(get_bool(args, "transpose"), q.t);
    require_rank(x, "other", q.v->shape.rank, q.v->shape.rank);
    REQUIRE(shape_equal(batch_shape(x), batch_shape(q.v)), FG_ERROR_SHAPE,
            "other must have the input's batch dims");
    return ir_sub(x, get_bool(args, "left") ? times(q.v, times(t, times(adjoint(q.v), x)))
                                            : times(times(times(x, q.v), t), adjoint(q.v)));
}

/* R with the vectors below it, and tau. */
static values packed_factors(value *a) {
    require_matrices(a, "the matrix");
    if (shape_count(a->shape) == 0)
        return TUPLE(a, ir_full(shape_joined(batch_shape(a), SHAPE(shorter_side(a))), a->dtype, 0));
    values made = call_routine("lapack_qr", transposed(a), NULL, 0);
    return TUPLE(transposed(made.at[0]), made.at[1]);
}

static values factors(value *a, int64_t inner) {
    values packed = packed_factors(a);
    value *q = first_columns_of_product(packed.at[0], packed.at[1], inner);
    return TUPLE(q, CALL("triu", first_rows(packed.at[0], inner)));
}

static values geqrf(op_args args) {
    value *a = get_tensor(args, "input");
    return without_derivatives(packed_factors(a), a, "it has no derivative; use linalg_qr");
}

static values reduced_qr(op_args args) {
    value *a = get_tensor(args, "A");
    require_matrices(a, "A");
    return factors(a, shorter_side(a));
}

/* Let X be the first columns of dA over the leading square of R. adjoint(Q) X is the sum of adjoint(Q) dQ,
 * which is skew-Hermitian, and an upper triangle with a real diagonal. So its lower triangle decides the
 * first. */
static value *lower_and_phase(value *below, value *diagonal) {
    value *phases = imaginary_part(ir_where(on_diagonal(row_count(diagonal)), diagonal, 0));
    return ir_accumulate(CALL("tril", below, -1), phases);
}

static values qr_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *q = n->results.at[0], *r = n->results.at[1];
    int64_t k = row_count(r);
    value *x = divide_by_triangle(first_columns(tangents[0], k), first_columns(r, k), true, false, false);
    value *y = times(adjoint(q), x), *turn = ir_sub(lower_and_phase(y, y), adjoint(CALL("tril", y, -1)));
    value *dq = ir_sub(x, times(q, ir_sub(y, turn))), *moved = times(adjoint(q), tangents[0]);
    return TUPLE(dq, CALL("triu", ir_sub(moved, times(turn, r))));
}

/* The adjoint of each of those steps, from the last to the first. */
static values qr_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *q = n->results.at[0], *r = n->results.at[1];
    value *gq = cotangents[0] ? cotangents[0] : ir_like(q, 0),
          *gr = cotangents[1] ? CALL("triu", cotangents[1]) : ir_like(r, 0);
    value *inside = times(adjoint(q), gq), *of_turn = ir_sub(inside, times(gr, adjoint(r)));
    value *of_y = lower_and_phase(ir_sub(of_turn, adjoint(of_turn)), of_turn);
    value *of_x =
        row_count(q) == column_count(q) ? times(q, of_y) : ir_add(gq, times(q, ir_sub(of_y, inside)));
    value *divided = divide_by_triangle(of_x, adjoint(first_columns(r, row_count(r))), false, false, false);
    return one(ir_add(times(q, gr), padded_like(divided, operand_of(n, 0))));
}

/* As in PyTorch, the columns that "complete" adds have no derivative, and neither has R by itself. */
static values qr(op_args args) {
    enum { REDUCED, COMPLETE, ONLY_R };
    value *a = get_tensor(args, "A");
    int mode = get_choice(args, "mode", "reduced, complete, r");
    require_matrices(a, "A");
    if (mode == REDUCED || (mode == COMPLETE && row_count(a) <= column_count(a)))
        return CALL_TUPLE("reduced_qr", a);
    values made = factors(a, mode == COMPLETE ? row_count(a) : shorter_side(a));
    made.at[0] = mode == COMPLETE ? made.at[0] : ir_full(SHAPE(0), a->dtype, 0);
    return without_derivatives(made, a, "these factors have no derivative; use mode=\"reduced\"");
}

static const op rows[] = {
    {"linalg_qr", "A: Tensor, mode: Str = \"reduced\"", OP_COMPLEX, AUTOCAST_F32, .decompose_tuple = qr},
    {"geqrf", "input: Tensor", OP_COMPLEX, AUTOCAST_F32, .decompose_tuple = geqrf},
    {"linalg_householder_product", "input: Tensor, tau: Tensor", OP_COMPLEX, AUTOCAST_F32,
     .decompose = householder_product},
    {"ormqr", "input: Tensor, tau: Tensor, other: Tensor, left: Bool = True, transpose: Bool = False",
     OP_COMPLEX, AUTOCAST_F32, .decompose = apply_reflections},
    {"reduced_qr", "A: Tensor", OP_COMPLEX | OP_INTERNAL, .decompose_tuple = reduced_qr, .vjp = qr_vjp,
     .jvp = qr_jvp, .batch = batch_unchanged},
};

const op_group qr_ops = {"linalg", rows, LENGTH(rows)};
