/* ONNX's ops that cut a tensor down, or pad it out. */
#include "frontend/onnx/call.h"

/* As in Python, but that a step backwards from before the start begins at the first element. */
static value *slice_dim(value *x, int dim, int64_t start, int64_t end, int64_t step) {
    int64_t size = x->shape.at[dim];
    REQUIRE(step, FG_ERROR_ARGUMENT, "a step cannot be 0");
    if (step > 0)
        return CALL("slice", x, dim, start, end, min_i64(step, max_i64(size, 1)));
    start = min_i64(max_i64(start < 0 ? start + size : start, 0), size - 1);
    end = min_i64(max_i64(end < 0 ? end + size : end, -1), size - 1);
    return CALL("slice", ir_flip(x, dim), dim, size - 1 - start, size - 1 - end,
                -max_i64(step, -max_i64(size, 1)));
}

static value *slice(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape starts = known_list(c, 1, "starts", (shape){0}), ends = known_list(c, 2, "ends", (shape){0});
    shape dims = checked_axes(known_list(c, 3, "axes", shape_range(starts.rank)), x->shape.rank);
    shape steps = has_input(c, 4) ? known_ints(c, 4) : shape_filled(starts.rank, 1);
    REQUIRE(ends.rank == starts.rank && dims.rank == starts.rank && steps.rank == starts.rank,
            FG_ERROR_ARGUMENT, "starts, ends, axes and steps must have one length");
    for (int i = 0; i < dims.rank; i++)
        x = slice_dim(x, (int)dims.at[i], starts.at[i], ends.at[i], steps.at[i]);
    return x;
}

/* With no lengths, the parts are equal, but for a shorter last one. */
static values split(const onnx_call *c) {
    value *x = input_at(c, 0);
    int dim = attribute_axis(c, 0, x->shape.rank), count = (int)c->node->n_output;
    const attribute_message *listed = find_attribute(c, "split");
    const constant *given = has_input(c, 1) ? known_input(c, 1)
                            : listed ? new_constant(FG_I64, SHAPE((int64_t)listed->n_ints), listed->ints)
                                     : NULL;
    REQUIRE(count && (given ? shape_count(given->shape) : attribute_int(c, "num_outputs", count)) == count,
            FG_ERROR_ARGUMENT, "the number of parts is not that of the node's outputs");
    int64_t size = x->shape.at[dim], usual = ceil_div(size, count);
    arg *lengths = NEW(arg, count);
    for (int i = 0; i < count; i++)
        lengths[i] = ARG(given ? constant_int(given, i) : max_i64(min_i64(usual, size - i * usual), 0));
    return CALL_TUPLE("split", x, arg_list(lengths, count), dim);
}

typedef enum padding { CONSTANT, REFLECT, EDGE, WRAP } padding;

/* Our `pad` takes these modes only in the last dims, and only as far as the tensor is long. ONNX has no
 * limits. */
static value *extended(value *x, int dim, int64_t before, int64_t after, padding mode) {
    int64_t size = x->shape.at[dim], period = mode == WRAP ? size : max_i64(2 * (size - 1), 1);
    REQUIRE(size > 0, FG_ERROR_SHAPE, "dim %d has no elements to pad with", dim);
    value *places = ir_sub(ir_iota(SHAPE(before + size + after), 0, FG_I64), before);
    places = mode == EDGE ? CALL("clamp", places, 0, size - 1) : CALL("remainder", places, period);
    return take_slices(x, dim, mode == REFLECT ? ir_minimum(places, ir_sub(period, places)) : places);
}

static value *padded(value *x, shape before, shape after, padding mode, arg fill) {
    if (mode == CONSTANT)
        return ir_pad(x, before, after, fill.tensor ? ARG(CALL("reshape", fill, (shape){0})) : fill);
    shape none = shape_filled(x->shape.rank, 0);
    for (int dim = 0; dim < x->shape.rank; dim++) { // a negative amount crops, and does so first
        x = ir_pad(x, shape_with(none, dim, min_i64(before.at[dim], 0)),
                   shape_with(none, dim, min_i64(after.at[dim], 0)), ARG(0));
        if (before.at[dim] > 0 || after.at[dim] > 0)
            x = extended(x, dim, max_i64(before.at[dim], 0), max_i64(after.at[dim], 0), mode);
    }
    return x;
}

static value *pad(const onnx_call *c) {
    value *x = input_at(c, 0);
    int rank = x->shape.rank;
    shape dims = has_input(c, 3) ? checked_axes(known_ints(c, 3), rank) : shape_range(rank);
    shape amounts = known_list(c, 1, "pads", (shape){0}), before = shape_filled(rank, 0), after = before;
    REQUIRE(amounts.rank == 2 * dims.rank, FG_ERROR_ARGUMENT, "pads must have %d entries, but is %s",
            2 * dims.rank, shape_text(amounts));
    amounts = per_dim(ARG(amounts), "pads", amounts.rank, INT32_MIN);
    for (int i = 0; i < dims.rank; i++) {
        before.at[dims.at[i]] = amounts.at[i];
        after.at[dims.at[i]] = amounts.at[dims.rank + i];
    }
    return padded(x, before, after, (padding)attribute_choice(c, "mode", "constant, reflect, edge, wrap"),
                  has_input(c, 2) ? number_or_input(c, 2) : ARG(attribute_float(c, "value", 0)));
}

static value *center_crop_pad(const onnx_call *c) {
    value *x = input_at(c, 0);
    int rank = x->shape.rank;
    shape dims = checked_axes(attribute_ints(c, "axes", shape_range(rank)), rank);
    shape sizes = per_dim(ARG(known_ints(c, 1)), "shape", dims.rank, 0), before = shape_filled(rank, 0),
          after = before;
    for (int i = 0; i < dims.rank; i++) {
        int64_t dim = dims.at[i], growth = sizes.at[i] - x->shape.at[dim];
        before.at[dim] = growth / 2;
        after.at[dim] = growth - growth / 2;
    }
    return ir_pad(x, before, after, ARG(0));
}

static value *triangle(const onnx_call *c) {
    return CALL(attribute_int(c, "upper", 1) ? "triu" : "tril", input_at(c, 0),
                has_input(c, 1) ? known_int(c, 1) : 0);
}

static const onnx_op rows[] = {
    {"Slice", "starts ends axes", .one = slice}, {"Split", "axis split num_outputs", .several = split},
    {"Pad", "mode pads value", .one = pad},      {"CenterCropPad", "axes", .one = center_crop_pad},
    {"Trilu", "upper", .one = triangle},
};

const onnx_op_group onnx_slicing = {rows, LENGTH(rows)};
