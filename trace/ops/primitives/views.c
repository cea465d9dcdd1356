/* The view primitives. Each is linear, so its vjp is its transpose: it sums the cotangents of the elements
 * that read one element, and gives zero to those that none read. */
#include "trace/ops/rules.h"

static values view_of(op_args args, shape sizes) {
    return one(value_new(get_tensor(args, "x")->dtype, sizes));
}

static int64_t batch_size(op_args args) {
    return get_tensor(args, "x")->shape.at[0];
}

static values infer_reshape(op_args args) {
    values view = view_of(args, get_ints(args, "sizes"));
    shape from = get_tensor(args, "x")->shape, to = view.at[0]->shape;
    REQUIRE(size_is(shape_count(from), shape_count(to)), FG_ERROR_SHAPE,
            "cannot give a tensor of shape %s the shape %s: the numbers of elements differ", shape_text(from),
            shape_text(to));
    return view;
}

static values reshape_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_reshape(cotangents[0], operand_of(n, 0)->shape));
}

static values reshape_batch(const node *n, op_args args) {
    return one(ir_reshape(get_tensor(args, "x"), after_batch(batch_size(args), get_arg(args, "sizes"))));
}

static values infer_permute(op_args args) {
    shape sizes = get_tensor(args, "x")->shape, order = get_ints(args, "order");
    unsigned listed = 0;
    for (int i = 0; i < order.rank; i++)
        listed |= 1U << checked_dim(arg_int(order.at[i]), get_tensor(args, "x"));
    REQUIRE(order.rank == sizes.rank && listed == (1U << sizes.rank) - 1, FG_ERROR_SHAPE,
            "%s must list each dim of the shape %s once, with none repeated", shape_text(order),
            shape_text(sizes));
    return view_of(args, shape_permuted(sizes, order));
}

static values permute_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_permute(cotangents[0], shape_inverse(get_ints(n, "order"))));
}

static values permute_batch(const node *n, op_args args) {
    return one(
        ir_permute(get_tensor(args, "x"), shape_inserted(dims_after_batch(get_arg(args, "order")), 0, 0)));
}

static values infer_broadcast(op_args args) {
    shape from = get_tensor(args, "x")->shape, to = get_ints(args, "sizes");
    REQUIRE(from.rank == to.rank && shape_equal(broadcast_shapes(from, to), to), FG_ERROR_SHAPE,
            "cannot broadcast the shape %s to %s", shape_text(from), shape_text(to));
    return view_of(args, to);
}

static values broadcast_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_sum_to(cotangents[0], operand_of(n, 0)->shape));
}

static values broadcast_batch(const node *n, op_args args) {
    return one(ir_broadcast(get_tensor(args, "x"), after_batch(batch_size(args), get_arg(args, "sizes"))));
}

static values infer_slice(op_args args) {
    require_slice_within(get_tensor(args, "x")->shape, get_ints(args, "starts"), get_ints(args, "sizes"),
                         get_ints(args, "steps"));
    return view_of(args, get_ints(args, "sizes"));
}

static values slice_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *x = operand_of(n, 0), *cotangent = cotangents[0];
    shape starts = get_ints(n, "starts"), steps = get_ints(n, "steps");
    if (shape_equal(x->shape, cotangent->shape)) // it only flips dims, which undoes itself
        return one(ir_slice(cotangent, starts, x->shape, steps));
    return one(ir_place(ir_like(x, 0), cotangent, starts, steps));
}

static values slice_batch(const node *n, op_args args) {
    return one(ir_slice(get_tensor(args, "x"), after_batch(0, get_arg(args, "starts")),
                        after_batch(batch_size(args), get_arg(args, "sizes")),
                        after_batch(1, get_arg(args, "steps"))));
}

static values infer_diagonal(op_args args) {
    shape sizes = get_tensor(args, "x")->shape;
    REQUIRE(sizes.rank >= 2 && sizes.at[sizes.rank - 1] == sizes.at[sizes.rank - 2], FG_ERROR_SHAPE,
            "the last two dims of %s must have one size", shape_text(sizes));
    return view_of(args, shape_without(sizes, sizes.rank - 1));
}

static values diagonal_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    shape sizes = operand_of(n, 0)->shape, square = shape_part(sizes, sizes.rank - 2, sizes.rank);
    value *on_diagonal = ir_eq(ir_iota(square, 0, FG_I32), ir_iota(square, 1, FG_I32));
    return one(ir_where(on_diagonal, ir_unsqueeze(cotangents[0], sizes.rank - 1), 0));
}

static values infer_windows(op_args args) {
    return view_of(args, windows_shape(get_tensor(args, "x")->shape, get_ints(args, "dims"),
                                       get_ints(args, "sizes"), get_ints(args, "steps"),
                                       get_ints(args, "dilations")));
}

static values windows_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_fold(cotangents[0], operand_of(n, 0)->shape, get_ints(n, "dims"), get_ints(n, "steps"),
                       get_ints(n, "dilations")));
}

enum { VIEW = OP_LINEAR | OP_COMPLEX | OP_INTERNAL };

static const op rows[] = {
    {"reshape_to", "x: Tensor, sizes: Sizes", VIEW, .primitive = PRIM_RESHAPE, .infer = infer_reshape,
     .vjp = reshape_vjp, .batch = reshape_batch},
    {"permute_dims", "x: Tensor, order: Ints", VIEW, .primitive = PRIM_PERMUTE, .infer = infer_permute,
     .vjp = permute_vjp, .batch = permute_batch},
    {"broadcast", "x: Tensor, sizes: Sizes", VIEW, .primitive = PRIM_BROADCAST, .infer = infer_broadcast,
     .vjp = broadcast_vjp, .batch = broadcast_batch},
    {"strided_slice", "x: Tensor, starts: Sizes, sizes: Sizes, steps: Ints", VIEW, .primitive = PRIM_SLICE,
     .infer = infer_slice, .vjp = slice_vjp, .batch = slice_batch},
    {"main_diagonal", "x: Tensor", VIEW, .primitive = PRIM_DIAGONAL, .infer = infer_diagonal,
     .vjp = diagonal_vjp, .batch = batch_unchanged},
    {"windows", "x: Tensor, dims: Ints, sizes: Sizes, steps: Ints, dilations: Ints", VIEW,
     .primitive = PRIM_WINDOWS, .infer = infer_windows, .vjp = windows_vjp, .batch = batch_shifting_dims},
};

const op_group view_primitive_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
