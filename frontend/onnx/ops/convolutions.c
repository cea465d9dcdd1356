/* ONNX's convolutions. */
#include "frontend/onnx/ops/windows.h"

value *apply_convolution(const onnx_call *c, value *image, value *weight, value *bias) {
    sliding windows = windows_over(c, image, spatial_sizes(weight));
    bool is_even = shape_equal(windows.before, windows.after) && !shape_has_names(windows.before);
    image = is_even ? image : pad_spatial(image, windows.before, windows.after, ARG(0));
    return CALL(spatial_op("conv", image), image, weight, bias, windows.steps,
                is_even ? windows.before : SHAPE(0), windows.dilations, attribute_int(c, "group", 1));
}

static value *convolution(const onnx_call *c) {
    return apply_convolution(c, input_at(c, 0), input_at(c, 1), input_if_given(c, 2));
}

/* The whole result is cut down to size. The padding says where, unless the size is given and decides the
 * padding. */
static value *transposed_convolution(const onnx_call *c) {
    value *x = input_at(c, 0), *weight = input_at(c, 1), *bias = input_if_given(c, 2);
    sliding windows = listed_windows(c, spatial_sizes(weight));
    value *whole = CALL(spatial_op("conv_transpose", x), x, weight, arg_none(), windows.steps, 0, 0,
                        attribute_int(c, "group", 1), windows.dilations);
    int spatial = windows.sizes.rank;
    shape extra = per_dim(ARG(attribute_ints(c, "output_padding", SHAPE(0))), "output_padding", spatial, 0);
    shape wanted = attribute_ints(c, "output_shape", (shape){0}), before = extra, after = extra;
    if (wanted.rank) // it may start with the batch and the channels
        wanted = per_dim(ARG(shape_part(wanted, wanted.rank == spatial + 2 ? 2 : 0, wanted.rank)),
                         "output_shape", spatial, 0);
    auto_padding mode = auto_padding_of(c);
    for (int i = 0; i < spatial; i++) {
        int64_t made = whole->shape.at[2 + i], full = size_add(made, extra.at[i]);
        int64_t start = mode == PADS_LISTED ? windows.before.at[i] : 0;
        int64_t size = size_sub(full, start + (mode == PADS_LISTED ? windows.after.at[i] : 0));
        if (wanted.rank || mode >= PADS_MORE_AFTER) {
            size = wanted.rank ? wanted.at[i] : size_mul(x->shape.at[2 + i], windows.steps.at[i]);
            int64_t cut = size_greater(size_sub(full, size), 0);
            start = mode == PADS_MORE_AFTER ? size_div(cut, 2) : size_sub(cut, size_div(cut, 2));
        }
        before.at[i] = size_sub(0, start);
        after.at[i] = size_sub(size_add(start, size), made);
    }
    value *y = pad_spatial(whole, before, after, ARG(0));
    return bias ? CALL("add", y, along_dim(bias, 1, y->shape.rank)) : y;
}

/* Each channel is convolved with its own past. The state is the steps that the next call will need. */
static values causal_convolution(const onnx_call *c) {
    value *x = input_at(c, 0), *weight = input_at(c, 1), *past = input_if_given(c, 3);
    require_rank(x, "input", 3, 3);
    require_rank(weight, "weight", 3, 3);
    shape dilation = per_dim(ARG(SHAPE(attribute_int(c, "dilation", 1))), "dilation", 1, 1);
    int64_t steps = x->shape.at[2],
            kept = (per_dim(ARG(shape_fixed(spatial_sizes(weight))), "the kernel", 1, 1).at[0] - 1) *
                   dilation.at[0];
    if (past)
        require_shape(past, "past_state", shape_with(x->shape, 2, kept));
    value *all = past ? CALL("cat", TUPLE(past, x), 2) : pad_dim(x, 2, kept, 0);
    value *y = steps ? CALL("conv1d", all, weight, input_if_given(c, 2), 1, 0, dilation, x->shape.at[1]) : x;
    return TUPLE(attribute_choice(c, "activation", "none, silu, swish") ? CALL("silu", y) : y,
                 ir_narrow(all, 2, steps, kept));
}

/* The input is [batch, channels * window, positions]. Each window is added into its place in the image. */
static value *columns_to_image(const onnx_call *c) {
    value *x = input_at(c, 0);
    require_rank(x, "input", 3, 3);
    sliding windows = listed_windows(c, known_ints(c, 2));
    int spatial = windows.sizes.rank;
    shape padded = per_dim(ARG(known_ints(c, 1)), "image_shape", spatial, 1), positions = padded;
    for (int i = 0; i < spatial; i++) {
        padded.at[i] += windows.before.at[i] + windows.after.at[i];
        positions.at[i] = (padded.at[i] - window_span(&windows, i)) / windows.steps.at[i] + 1;
        windows.before.at[i] *= -1;
        windows.after.at[i] *= -1;
    }
    x = CALL("unflatten", CALL("unflatten", x, 2, positions), 1, shape_inserted(windows.sizes, 0, -1));
    x = CALL("movedim", x, dims_between(2, 2 + spatial), dims_between(2 + spatial, 2 + 2 * spatial));
    value *image = ir_fold(widened(x), shape_joined(shape_part(x->shape, 0, 2), padded),
                           dims_between(2, 2 + spatial), windows.steps, windows.dilations);
    return ir_convert(pad_spatial(image, windows.before, windows.after, ARG(0)), x->dtype);
}

static const onnx_op rows[] = {
    {"Conv", WINDOW_ATTRIBUTES " group", .one = convolution, .kernels = PLACE(1)},
    {"ConvTranspose", WINDOW_ATTRIBUTES " group output_padding output_shape", .one = transposed_convolution},
    {"CausalConvWithState", "activation dilation", .several = causal_convolution},
    {"Col2Im", "dilations pads strides", .one = columns_to_image},
};

const onnx_op_group onnx_convolutions = {rows, LENGTH(rows)};
