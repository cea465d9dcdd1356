/* The view primitives. Each is linear, so its vjp is its transpose: it sums the cotangents of the elements
 * that read one element, and gives zero to those that none read. */
#include "trace/ops/rules.h"

static values view_of(const arg *args, shape sizes) {
    return one(value_new(args[0].tensor->dtype, sizes));
}

static int64_t batch_size(const arg *args) {
    return args[0].tensor->shape.at[0];
}

static values infer_reshape(const arg *args) {
    values view = view_of(args, arg_shape(args[1]));
    shape from = args[0].tensor->shape, to = view.at[0]->shape;
    REQUIRE(shape_count(from) == shape_count(to), FG_ERROR_SHAPE,
            "cannot give a tensor of shape %s the shape %s: the numbers of elements differ", shape_text(from),
            shape_text(to));
    return view;
}

static value *reshape_vjp(const node *n, int operand, value *const *cotangents) {
    return ir_reshape(cotangents[0], operand_of(n, 0)->shape);
}

static values reshape_batch(const node *n, const arg *args) {
    return one(ir_reshape(args[0].tensor, after_batch(batch_size(args), args[1])));
}

static values infer_permute(const arg *args) {
    shape sizes = args[0].tensor->shape, order = arg_shape(args[1]);
    unsigned listed = 0;
    for (int i = 0; i < order.rank; i++)
        listed |= 1U << checked_dim(arg_int(order.at[i]), args[0].tensor);
    REQUIRE(order.rank == sizes.rank && listed == (1U << sizes.rank) - 1, FG_ERROR_SHAPE,
            "%s must list each dim of the shape %s once, with none repeated", shape_text(order),
            shape_text(sizes));
    return view_of(args, shape_permuted(sizes, order));
}

static value *permute_vjp(const node *n, int operand, value *const *cotangents) {
    return ir_permute(cotangents[0], shape_inverse(arg_shape(n->args[1])));
}

static values permute_batch(const node *n, const arg *args) {
    return one(ir_permute(args[0].tensor, shape_inserted(dims_after_batch(args[1]), 0, 0)));
}

static values infer_broadcast(const arg *args) {
    shape from = args[0].tensor->shape, to = arg_shape(args[1]);
    REQUIRE(from.rank == to.rank && shape_equal(broadcast_shapes(from, to), to), FG_ERROR_SHAPE,
            "cannot broadcast the shape %s to %s", shape_text(from), shape_text(to));
    return view_of(args, to);
}

static value *broadcast_vjp(const node *n, int operand, value *const *cotangents) {
    return ir_sum_to(cotangents[0], operand_of(n, 0)->shape);
}

static values broadcast_batch(const node *n, const arg *args) {
    return one(ir_broadcast(args[0].tensor, after_batch(batch_size(args), args[1])));
}

static values infer_slice(const arg *args) {
    require_slice_within(args[0].tensor->shape, arg_shape(args[1]), arg_shape(args[2]), arg_shape(args[3]));
    return view_of(args, arg_shape(args[2]));
}

static value *slice_vjp(const node *n, int operand, value *const *cotangents) {
    value *x = operand_of(n, 0), *cotangent = cotangents[0];
    shape starts = arg_shape(n->args[1]), steps = arg_shape(n->args[3]);
    if (shape_equal(x->shape, cotangent->shape)) // it only flips dims, which undoes itself
        return ir_slice(cotangent, starts, x->shape, steps);
    return ir_place(ir_like(x, 0), cotangent, starts, steps);
}

static values slice_batch(const node *n, const arg *args) {
    return one(ir_slice(args[0].tensor, after_batch(0, args[1]), after_batch(batch_size(args), args[2]),
                        after_batch(1, args[3])));
}

static values infer_diagonal(const arg *args) {
    shape sizes = args[0].tensor->shape;
    REQUIRE(sizes.rank >= 2 && sizes.at[sizes.rank - 1] == sizes.at[sizes.rank - 2], FG_ERROR_SHAPE,
            "the last two dims of %s must have one size", shape_text(sizes));
    return view_of(args, shape_without(sizes, sizes.rank - 1));
}

static value *diagonal_vjp(const node *n, int operand, value *const *cotangents) {
    shape sizes = operand_of(n, 0)->shape, square = shape_part(sizes, sizes.rank - 2, sizes.rank);
    value *on_diagonal = ir_eq(ir_iota(square, 0, FG_I32), ir_iota(square, 1, FG_I32));
    return ir_where(on_diagonal, ir_unsqueeze(cotangents[0], sizes.rank - 1), 0);
}

static values infer_windows(const arg *args) {
    return view_of(args, windows_shape(args[0].tensor->shape, arg_shape(args[1]), arg_shape(args[2]),
                                       arg_shape(args[3]), arg_shape(args[4])));
}

static value *windows_vjp(const node *n, int operand, value *const *cotangents) {
    return ir_fold(cotangents[0], operand_of(n, 0)->shape, arg_shape(n->args[1]), arg_shape(n->args[3]),
                   arg_shape(n->args[4]));
}

enum { VIEW = OP_LINEAR | OP_INTERNAL };

static const op rows[] = {
    {"reshape_to", "x: Tensor, sizes: Ints", VIEW, .primitive = PRIM_RESHAPE, .infer = infer_reshape,
     .vjp = reshape_vjp, .batch = reshape_batch},
    {"permute_dims", "x: Tensor, order: Ints", VIEW, .primitive = PRIM_PERMUTE, .infer = infer_permute,
     .vjp = permute_vjp, .batch = permute_batch},
    {"broadcast", "x: Tensor, sizes: Ints", VIEW, .primitive = PRIM_BROADCAST, .infer = infer_broadcast,
     .vjp = broadcast_vjp, .batch = broadcast_batch},
    {"strided_slice", "x: Tensor, starts: Ints, sizes: Ints, steps: Ints", VIEW, .primitive = PRIM_SLICE,
     .infer = infer_slice, .vjp = slice_vjp, .batch = slice_batch},
    {"main_diagonal", "x: Tensor", VIEW, .primitive = PRIM_DIAGONAL, .infer = infer_diagonal,
     .vjp = diagonal_vjp, .batch = batch_unchanged},
    {"windows", "x: Tensor, dims: Ints, sizes: Ints, steps: Ints, dilations: Ints", VIEW,
     .primitive = PRIM_WINDOWS, .infer = infer_windows, .vjp = windows_vjp, .batch = batch_shifting_dims},
};

const op_group view_primitive_ops = {"primitives", rows, LENGTH(rows)};
