/* ONNX's pools. */
#include "frontend/onnx/ops/windows.h"

/* With `ceil_mode`, a last window may overhang the padding, provided that it starts before the input ends. */
static shape overhang_of(const onnx_call *c, const value *image, const sliding *windows) {
    shape overhang = shape_filled(windows->sizes.rank, 0);
    for (int i = 0; attribute_int(c, "ceil_mode", 0) && i < overhang.rank; i++) {
        int64_t end = size_add(windows->before.at[i], image->shape.at[2 + i]), step = windows->steps.at[i];
        int64_t slack = size_sub(size_add(end, windows->after.at[i]), window_span(windows, i));
        int64_t last_start = size_mul(size_ceil_div(slack, step), step);
        overhang.at[i] =
            size_below(-step, slack) && size_below(last_start, end) ? size_sub(last_start, slack) : 0;
    }
    return overhang;
}

static shape shape_sum(shape a, shape b) {
    for (int i = 0; i < a.rank; i++)
        a.at[i] = size_add(a.at[i], b.at[i]);
    return a;
}

/* The overhang counts as padding. */
static sliding pool_windows(const onnx_call *c, const value *image, shape *overhang) {
    required_attribute(c, "kernel_shape");
    sliding windows = windows_over(c, image, attribute_ints(c, "kernel_shape", (shape){0}));
    *overhang = overhang_of(c, image, &windows);
    windows.after = shape_sum(windows.after, *overhang);
    return windows;
}

/* Ours counts places within one padded plane. ONNX counts them through the whole input, perhaps by columns.
 */
static value *places_in_input(const onnx_call *c, value *places, const value *image, shape plane,
                              shape before) {
    shape sizes = spatial_sizes(image), strides = dense_strides(sizes), padded_strides = dense_strides(plane);
    value *channel = ir_add(ir_mul(ir_iota(places->shape, 0, FG_I64), image->shape.at[1]),
                            ir_iota(places->shape, 1, FG_I64));
    value *total = ir_mul(channel, shape_count(sizes));
    for (int i = 0; i < sizes.rank; i++) {
        value *along = CALL("remainder", CALL("floor_divide", places, padded_strides.at[i]), plane.at[i]);
        int64_t stride =
            attribute_int(c, "storage_order", 0) ? shape_count(shape_part(sizes, 0, i)) : strides.at[i];
        total = ir_add(total, ir_mul(ir_maximum(ir_sub(along, before.at[i]), 0), stride));
    }
    return total;
}

static values max_pool(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape overhang;
    sliding windows = pool_windows(c, x, &overhang);
    bool pads_itself = shape_equal(windows.before, windows.after);
    for (int i = 0; i < windows.sizes.rank; i++)
        pads_itself &= windows.before.at[i] <= windows.sizes.at[i] / 2;
    arg lowest = arg_number(reduction_identity(PRIM_REDUCE_MAX, x->dtype), x->dtype);
    value *padded = pads_itself ? x : pad_spatial(x, windows.before, windows.after, lowest);
    shape none = shape_filled(windows.sizes.rank, 0);
    values found =
        CALL_TUPLE(spatial_op("max_pool", x), padded, windows.sizes, windows.steps,
                   pads_itself ? windows.before : none, windows.dilations, false, wants_output(c, 1));
    if (found.count == 1)
        return found;
    return TUPLE(found.at[0], places_in_input(c, found.at[1], x, spatial_sizes(padded),
                                              pads_itself ? none : windows.before));
}

static value *window_sums(value *image, const sliding *windows) {
    int spatial = windows->sizes.rank;
    value *patches = slide(channels_last(image, spatial), windows, ARG(0));
    return channels_first(CALL("sum", patches, dims_between(spatial + 2, 2 * spatial + 2)), image);
}

static value *average_pool(const onnx_call *c) {
    value *x = input_at(c, 0), *wide = widened(x);
    shape overhang;
    sliding windows = pool_windows(c, x, &overhang), counted = windows;
    shape plane = spatial_sizes(x);
    if (attribute_int(c, "count_include_pad", 0)) // but never the overhang, as in PyTorch and ONNX Runtime
        for (int i = 0; i < plane.rank; i++) {
            REQUIRE(
                !overhang.at[i] || windows.dilations.at[i] == 1, FG_ERROR_UNSUPPORTED,
                "count_include_pad is not supported for a dilated window that overhangs the padding: ONNX's "
                "tests and ONNX Runtime divide it by different counts");
            plane.at[i] = size_add(size_add(plane.at[i], windows.before.at[i]),
                                   size_sub(windows.after.at[i], overhang.at[i]));
            counted.before.at[i] = 0;
            counted.after.at[i] = overhang.at[i];
        }
    value *counts = window_sums(ir_full(shape_joined(SHAPE(1, 1), plane), wide->dtype, 1), &counted);
    return ir_convert(ir_div(window_sums(wide, &windows), counts), x->dtype);
}

static int64_t order_of_norm(const onnx_call *c) {
    int64_t p = attribute_int(c, "p", 2);
    REQUIRE(p > 0, FG_ERROR_ARGUMENT, "p must be positive");
    return p;
}

static value *norm_pool(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape overhang;
    sliding windows = pool_windows(c, x, &overhang);
    int64_t p = order_of_norm(c);
    return ir_convert(CALL("pow", window_sums(CALL("pow", ir_abs(widened(x)), p), &windows), 1 / (double)p),
                      x->dtype);
}

static shape dims_of_plane(const onnx_call *c) {
    const value *x = input_at(c, 0);
    require_rank(x, "the input", 3, MAX_RANK);
    return dims_between(2, x->shape.rank);
}

static value *global_average_pool(const onnx_call *c) {
    return CALL("mean", input_at(c, 0), dims_of_plane(c), true);
}

static value *global_max_pool(const onnx_call *c) {
    return CALL("amax", input_at(c, 0), dims_of_plane(c), true);
}

static value *global_norm_pool(const onnx_call *c) {
    return CALL("linalg_vector_norm", input_at(c, 0), order_of_norm(c), dims_of_plane(c), true);
}

static value *max_unpool(const onnx_call *c) {
    value *x = input_at(c, 0);
    sliding windows = windows_over(c, x, attribute_ints(c, "kernel_shape", (shape){0}));
    shape sizes = x->shape;
    for (int i = 0; i < windows.sizes.rank; i++)
        sizes.at[2 + i] =
            size_add(size_mul(size_sub(sizes.at[2 + i], 1), windows.steps.at[i]),
                     size_sub(windows.sizes.at[i], size_add(windows.before.at[i], windows.after.at[i])));
    value *zeros = ir_full(has_input(c, 2) ? known_sizes(c, 2) : sizes, x->dtype, 0);
    return ir_reshape(CALL("scatter", ir_flatten(zeros), 0, ir_flatten(input_at(c, 1)), ir_flatten(x)),
                      zeros->shape);
}

static const onnx_op rows[] = {
    {"MaxPool", WINDOW_ATTRIBUTES " ceil_mode storage_order", .several = max_pool},
    {"AveragePool", WINDOW_ATTRIBUTES " ceil_mode count_include_pad", .one = average_pool},
    {"LpPool", WINDOW_ATTRIBUTES " ceil_mode p", .one = norm_pool},
    {"GlobalAveragePool", .one = global_average_pool},
    {"GlobalMaxPool", .one = global_max_pool},
    {"GlobalLpPool", "p", .one = global_norm_pool},
    {"MaxUnpool", "kernel_shape pads strides", .one = max_unpool},
};

const onnx_op_group onnx_pools = {rows, LENGTH(rows)};
