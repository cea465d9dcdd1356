/* ONNX's ops that read a tensor's shape, or give its elements another. */
#include "frontend/onnx/call.h"

static int64_t clamped_dim(int64_t dim, int rank) {
    return min_i64(max_i64(dim < 0 ? dim + rank : dim, 0), rank);
}

static value *shape_of_input(const onnx_call *c) {
    shape sizes = input_at(c, 0)->shape;
    return sizes_value(shape_part(sizes, (int)clamped_dim(attribute_int(c, "start", 0), sizes.rank),
                                  (int)clamped_dim(attribute_int(c, "end", sizes.rank), sizes.rank)));
}

static value *size_of_input(const onnx_call *c) {
    return ir_squeeze(sizes_value(SHAPE(shape_count(input_at(c, 0)->shape))), 0);
}

static value *reshape(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape sizes = known_sizes(c, 1);
    for (int i = 0; i < sizes.rank; i++)
        if (!sizes.at[i] && !attribute_int(c, "allowzero", 0))
            sizes.at[i] = x->shape.at[checked_axis(i, x->shape.rank)];
    return CALL("reshape", x, sizes);
}

static value *flatten(const onnx_call *c) {
    value *x = input_at(c, 0);
    int rank = x->shape.rank, dim = attribute_int(c, "axis", 1) == rank ? rank : attribute_axis(c, 1, rank);
    return CALL(
        "reshape", x,
        SHAPE(shape_count(shape_part(x->shape, 0, dim)), shape_count(shape_part(x->shape, dim, rank))));
}

static value *squeeze(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape dims = checked_axes(known_list(c, 1, "axes", (shape){0}), x->shape.rank);
    REQUIRE(shape_equal(shape_permuted(x->shape, dims), shape_filled(dims.rank, 1)), FG_ERROR_SHAPE,
            "the dims %s of the shape %s are not all of size 1", shape_text(dims), shape_text(x->shape));
    return dims.rank ? CALL("squeeze", x, dims) : CALL("squeeze", x);
}

static value *unsqueeze(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape dims = known_list(c, 1, "axes", (shape){0});
    int rank = shape_joined(x->shape, dims).rank;
    return dims.rank ? keeping_dims(x, wrap_dims(ARG(checked_axes(dims, rank)), rank), true) : x;
}

static value *transpose(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape reversed = {0};
    for (int dim = x->shape.rank - 1; dim >= 0; dim--)
        shape_push(&reversed, dim);
    return CALL("permute", x, attribute_ints(c, "perm", reversed));
}

static value *expand(const onnx_call *c) {
    value *x = input_at(c, 0);
    return ir_broadcast(x, broadcast_shapes(x->shape, known_sizes(c, 1)));
}

static value *tile(const onnx_call *c) {
    return CALL("repeat", input_at(c, 0), known_sizes(c, 1));
}

static value *concat(const onnx_call *c) {
    return CALL("cat", inputs_from(c, 0), required_int(c, "axis"));
}

/* PyTorch's pixel shuffles keep the channels of a block together, which ONNX calls CRD. In DCR they are
 * apart. */

static bool is_interleaved(const onnx_call *c) {
    return attribute_choice(c, "mode", "DCR, CRD") == 0;
}

static int64_t block_size(const onnx_call *c) {
    require_rank(input_at(c, 0), "the input", 4, 4);
    return per_dim(ARG(SHAPE(required_int(c, "blocksize"))), "blocksize", 1, 1).at[0];
}

static value *depth_to_space(const onnx_call *c) {
    value *x = input_at(c, 0);
    int64_t block = block_size(c);
    return CALL("pixel_shuffle", is_interleaved(c) ? CALL("channel_shuffle", x, block * block) : x, block);
}

static value *space_to_depth(const onnx_call *c) {
    value *x = input_at(c, 0), *y = CALL("pixel_unshuffle", x, block_size(c));
    return is_interleaved(c) ? CALL("channel_shuffle", y, x->shape.at[1]) : y;
}

static item_list identity(const onnx_call *c) {
    return one_item(c->inputs.count ? c->inputs.at[0] : item_at(c, 0));
}

static const onnx_op rows[] = {
    {"Identity", .items = identity},
    {"Shape", "start end", .one = shape_of_input, .types = PLACE(0)},
    {"Size", .one = size_of_input, .types = PLACE(0)},
    {"Reshape", "allowzero", .one = reshape},
    {"Flatten", "axis", .one = flatten},
    {"Squeeze", "axes", .one = squeeze},
    {"Unsqueeze", "axes", .one = unsqueeze},
    {"Transpose", "perm", .one = transpose},
    {"Expand", .one = expand},
    {"Tile", .one = tile},
    {"Concat", "axis", .one = concat},
    {"DepthToSpace", "blocksize mode", .one = depth_to_space},
    {"SpaceToDepth", "blocksize mode", .one = space_to_depth},
};

const onnx_op_group onnx_shapes = {rows, LENGTH(rows)};
