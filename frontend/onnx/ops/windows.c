#include "frontend/onnx/ops/windows.h"

shape spatial_sizes(const value *image) {
    require_rank(image, "an image", 3, 2 + MAX_SPATIAL_DIMS);
    return shape_part(image->shape, 2, image->shape.rank);
}

static shape each_dim(const onnx_call *c, const char *name, int count, int64_t least) {
    return per_dim(ARG(attribute_ints(c, name, SHAPE(least))), name, count, least);
}

sliding listed_windows(const onnx_call *c, shape kernel) {
    int spatial = kernel.rank;
    REQUIRE(spatial >= 1 && spatial <= MAX_SPATIAL_DIMS, FG_ERROR_UNSUPPORTED,
            "a kernel must have 1 to %d dims, not %d", MAX_SPATIAL_DIMS, spatial);
    shape pads = each_dim(c, "pads", 2 * spatial, 0);
    return (sliding){per_dim(ARG(shape_fixed(kernel)), "kernel_shape", spatial, 1),
                     each_dim(c, "strides", spatial, 1), each_dim(c, "dilations", spatial, 1),
                     shape_part(pads, 0, spatial), shape_part(pads, spatial, 2 * spatial)};
}

auto_padding auto_padding_of(const onnx_call *c) {
    if (!*attribute_string(c, "auto_pad", ""))
        return PADS_LISTED;
    return (auto_padding)attribute_choice(c, "auto_pad", "NOTSET, VALID, SAME_UPPER, SAME_LOWER");
}

/* The same size, but for the stride, takes as much padding as the last window overhangs. */
sliding windows_over(const onnx_call *c, const value *image, shape kernel) {
    shape sizes = spatial_sizes(image);
    REQUIRE(kernel.rank == sizes.rank, FG_ERROR_SHAPE,
            "a kernel of shape %s does not suit an input of shape %s", shape_text(kernel),
            shape_text(image->shape));
    sliding windows = listed_windows(c, kernel);
    auto_padding mode = auto_padding_of(c);
    for (int i = 0; mode != PADS_LISTED && i < sizes.rank; i++) {
        int64_t step = windows.steps.at[i],
                last_start = size_mul(size_sub(size_ceil_div(sizes.at[i], step), 1), step);
        int64_t total =
            mode == PADS_NONE
                ? 0
                : size_greater(size_sub(size_add(last_start, window_span(&windows, i)), sizes.at[i]), 0);
        windows.before.at[i] =
            mode == PADS_MORE_AFTER ? size_div(total, 2) : size_sub(total, size_div(total, 2));
        windows.after.at[i] = size_sub(total, windows.before.at[i]);
    }
    return windows;
}

value *pad_spatial(value *image, shape before, shape after, arg fill) {
    return ir_pad(image, shape_joined(SHAPE(0, 0), before), shape_joined(SHAPE(0, 0), after), fill);
}

const char *spatial_op(const char *stem, const value *image) {
    return format("%s%dd", stem, spatial_sizes(image).rank);
}
