/* ONNX's ops that cut a tensor down, or pad it out. */
#include "frontend/onnx/call.h"

/* A place in a dim, which may count from the end, brought to between `least` and `most`. */
static int64_t clamped_place(const onnx_call *c, int64_t place, int64_t size, int64_t least, int64_t most) {

    if (size_is_named(size) && !size_is_named(place))
        place = min_i64(max_i64(place, -2 * UNBOUNDED), UNBOUNDED); // so that no sum overflows
    if (size_below(place, 0))
        return greater_size(c, size_add(place, size), least);
    return lesser_size(c, place, most);
}

/* As in Python, but that a step backwards from before the start begins at the first element. */
static value *slice_dim(const onnx_call *c, value *x, int dim, int64_t start, int64_t end, int64_t step) {
    int64_t size = x->shape.at[dim], longest_step = max_i64(size_most(size), 1), last = size_sub(size, 1);
    REQUIRE(step, FG_ERROR_ARGUMENT, "a step cannot be 0");
    if ((step < 0 && !size_at_most(1, size)) || (step > 0 && !prefers_guards(c)))
        return CALL("slice", x, dim, start, end, min_i64(max_i64(step, 1), longest_step));
    if (step > 0) {
        start = clamped_place(c, start, size, 0, size);
        end = clamped_place(c, end, size, 0, size);
    } else {
        x = ir_flip(x, dim);
        start = size_sub(last, clamped_place(c, start, size, 0, last));
        end = size_sub(last, clamped_place(c, end, size, -1, last));
    }
    step = step > 0 ? min_i64(step, longest_step) : -max_i64(step, -longest_step);
    int64_t length = size_ceil_div(greater_size(c, size_sub(end, start), 0), step);
    int rank = x->shape.rank;
    return ir_slice(x, shape_with(shape_filled(rank, 0), dim, start), shape_with(x->shape, dim, length),
                    shape_with(shape_filled(rank, 1), dim, step));
}

static value *slice(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape starts = known_size_list(c, 1, "starts", (shape){0}),
          ends = known_size_list(c, 2, "ends", (shape){0});
    shape dims = checked_axes(known_list(c, 3, "axes", shape_range(starts.rank)), x->shape.rank);
    shape steps = has_input(c, 4) ? known_ints(c, 4) : shape_filled(starts.rank, 1);
    REQUIRE(ends.rank == starts.rank && dims.rank == starts.rank && steps.rank == starts.rank,
            FG_ERROR_ARGUMENT, "starts, ends, axes and steps must have one length");
    for (int i = 0; i < dims.rank; i++)
        x = slice_dim(c, x, (int)dims.at[i], starts.at[i], ends.at[i], steps.at[i]);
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
    int64_t size = x->shape.at[dim], usual = size_ceil_div(size, count);
    arg *lengths = NEW(arg, count);
    for (int i = 0; i < count; i++)
        lengths[i] = ARG(given ? constant_size(given, i)
                               : size_sub(size_lesser(size_mul(i + 1, usual), size),
                                          size_lesser(size_mul(i, usual), size)));
    return CALL_TUPLE("split", x, arg_list(lengths, count), dim);
}

typedef enum padding { CONSTANT, REFLECT, EDGE, WRAP } padding;

/* Our `pad` takes these modes only in the last dims, and only as far as the tensor is long. ONNX has no
 * limits. */
static value *extended(value *x, int dim, int64_t before, int64_t after, padding mode) {
    int64_t size = x->shape.at[dim], last = size_sub(size, 1);
    REQUIRE(size_at_most(1, size), FG_ERROR_SHAPE, "dim %d has no elements to pad with", dim);
    int64_t period = mode == REFLECT ? size_greater(size_mul(2, last), 1) : size;
    value *places = ir_sub(ir_iota(SHAPE(size_add(size_add(before, size), after)), 0, FG_I64), before);
    places = mode == EDGE ? CALL("clamp", places, 0, last) : CALL("remainder", places, period);
    return take_slices(x, dim, mode == REFLECT ? ir_minimum(places, ir_sub(period, places)) : places);
}

static value *padded(value *x, shape before, shape after, padding mode, arg fill) {
    if (mode == CONSTANT)
        return ir_pad(x, before, after, fill.tensor ? ARG(CALL("reshape", fill, (shape){0})) : fill);
    shape none = shape_filled(x->shape.rank, 0);
    for (int dim = 0; dim < x->shape.rank; dim++) { // a negative amount crops, and does so first
        x = ir_pad(x, shape_with(none, dim, size_lesser(before.at[dim], 0)),
                   shape_with(none, dim, size_lesser(after.at[dim], 0)), ARG(0));
        if (!size_surely_at_most(before.at[dim], 0) || !size_surely_at_most(after.at[dim], 0))
            x = extended(x, dim, size_greater(before.at[dim], 0), size_greater(after.at[dim], 0), mode);
    }
    return x;
}

static value *pad(const onnx_call *c) {
    value *x = input_at(c, 0);
    int rank = x->shape.rank;
    shape dims = has_input(c, 3) ? checked_axes(known_ints(c, 3), rank) : shape_range(rank);
    shape amounts = known_size_list(c, 1, "pads", (shape){0}), before = shape_filled(rank, 0), after = before;
    REQUIRE(amounts.rank == 2 * dims.rank, FG_ERROR_ARGUMENT, "pads must have %d entries, but is %s",
            2 * dims.rank, shape_text(amounts));
    per_dim(ARG(shape_typical(amounts)), "pads", amounts.rank, INT32_MIN);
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
        int64_t dim = dims.at[i], growth = sizes.at[i] - size_fixed(x->shape.at[dim]);
        before.at[dim] = growth / 2;
        after.at[dim] = growth - growth / 2;
    }
    return ir_pad(x, before, after, ARG(0));
}

static value *triangle(const onnx_call *c) {
    return CALL(attribute_int(c, "upper", 1) ? "triu" : "tril", input_at(c, 0),
                has_input(c, 1) ? known_one_size(c, 1) : 0);
}

static const onnx_op rows[] = {
    {"Slice", "starts ends axes", .one = slice}, {"Split", "axis split num_outputs", .several = split},
    {"Pad", "mode pads value", .one = pad},      {"CenterCropPad", "axes", .one = center_crop_pad},
    {"Trilu", "upper", .one = triangle},
};

const onnx_op_group onnx_slicing = {rows, LENGTH(rows)};
