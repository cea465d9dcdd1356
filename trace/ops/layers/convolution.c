/* Convolution is one contraction of the weight with a view of the input's windows, so no patch matrix is
 * formed, and its derivatives are those of `contract` and `windows`. The transposed convolution is the same
 * steps transposed: a contraction, whose windows are then folded. */
#include "trace/ops/layers/images.h"

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING };

/* Checks the weight and reads the windows, but for their padding. */
static sliding kernel_of(op_args args, arg dilation, int64_t groups, int spatial) {
    value *weight = args.at[WEIGHT].tensor;
    require_rank(weight, "weight", spatial + 2, spatial + 2);
    require_same_dtype(args.at[INPUT].tensor, weight);
    refuse_bool(args);
    REQUIRE(shape_count(weight->shape) > 0, FG_ERROR_SHAPE, "weight of shape %s is empty",
            shape_text(weight->shape));
    REQUIRE(groups > 0 && weight->shape.at[0] % groups == 0, FG_ERROR_SHAPE,
            "groups = %" PRId64 " must be positive and divide the first size of the weight, of shape %s",
            groups, shape_text(weight->shape));
    return (sliding){.sizes = shape_part(weight->shape, 2, spatial + 2),
                     .steps = per_dim(args.at[STRIDE], "stride", spatial, 1),
                     .dilations = per_dim(dilation, "dilation", spatial, 1)};
}

/* Splits `dim` into a group and a channel within it. A lone group gets no dim. */
static value *split_groups(value *x, int dim, int64_t groups) {
    if (groups == 1)
        return x;
    return ir_reshape(x, shape_inserted(shape_with(x->shape, dim, x->shape.at[dim] / groups), dim, groups));
}

/* The input as [batch, *spatial, (group,) channel]. */
static value *grouped_input(op_args args, int64_t channels, int64_t groups, int spatial) {
    value *x = channels_last(args.at[INPUT].tensor, spatial);
    REQUIRE(x->shape.at[spatial + 1] == channels, FG_ERROR_SHAPE,
            "a weight of shape %s with groups = %" PRId64 " needs %" PRId64
            " channels, but the input has shape %s",
            shape_text(args.at[WEIGHT].tensor->shape), groups, channels,
            shape_text(args.at[INPUT].tensor->shape));
    return split_groups(widened(x), spatial + 1, groups);
}

/* From [batch, *spatial, (group,) channel] to the op's result. */
static value *finish(value *y, op_args args, int spatial) {
    value *bias = args.at[BIAS].tensor;
    int64_t channels = shape_count(shape_part(y->shape, spatial + 1, y->shape.rank));
    y = ir_reshape(y, shape_joined(shape_part(y->shape, 0, spatial + 1), SHAPE(channels)));
    if (bias) {
        require_shape(bias, "bias", SHAPE(channels));
        require_same_dtype(args.at[INPUT].tensor, bias);
        y = ir_add(y, widened(bias));
    }
    return channels_first(ir_convert(y, args.at[INPUT].tensor->dtype), args.at[INPUT].tensor);
}

static void read_padding(sliding *windows, arg padding) {
    int spatial = windows->sizes.rank;
    windows->before = windows->after =
        per_dim(padding.kind == ARG_STRING ? ARG(SHAPE(0)) : padding, "padding", spatial, 0);
    if (padding.kind != ARG_STRING || choice_of(padding, "padding", "valid, same") == 0)
        return;
    for (int i = 0; i < spatial; i++) {
        REQUIRE(windows->steps.at[i] == 1, FG_ERROR_ARGUMENT, "padding=\"same\" needs a stride of 1");
        windows->before.at[i] = (window_span(windows, i) - 1) / 2;
        windows->after.at[i] = window_span(windows, i) / 2;
    }
}

/* Letters: n batch, hw position, ij place in the window, g group, c input channel, o output channel. */
static value *convolve(op_args args, int spatial) {
    int64_t groups = args.at[6].integer;
    sliding windows = kernel_of(args, args.at[5], groups, spatial);
    read_padding(&windows, args.at[PADDING]);
    value *weight = args.at[WEIGHT].tensor;
    value *patches =
        slide(grouped_input(args, weight->shape.at[1] * groups, groups, spatial), &windows, ARG(0));
    patches = ir_movedim(patches, patches->shape.rank - 1 - spatial, patches->shape.rank - 1);

    weight = ir_permute(widened(weight), shape_joined(dims_between(2, spatial + 2), SHAPE(1, 0)));
    weight = split_groups(weight, spatial + 1, groups);
    const char *hw = spatial == 1 ? "w" : "hw", *ij = spatial == 1 ? "j" : "ij", *g = groups == 1 ? "" : "g";
    return finish(ir_contract(patches, weight, format("n%s%s%sc,%sc%so->n%s%so", hw, g, ij, ij, g, hw, g)),
                  args, spatial);
}

static value *conv1d(op_args args) {
    return convolve(args, 1);
}

static value *conv2d(op_args args) {
    return convolve(args, 2);
}

static value *conv_transpose2d(op_args args) {
    int64_t groups = args.at[6].integer;
    sliding windows = kernel_of(args, args.at[7], groups, 2);
    shape padding = per_dim(args.at[PADDING], "padding", 2, 0),
          extra = per_dim(args.at[5], "output_padding", 2, 0);
    value *weight = args.at[WEIGHT].tensor, *x = grouped_input(args, weight->shape.at[0], groups, 2);

    weight = split_groups(ir_permute(widened(weight), SHAPE(0, 2, 3, 1)), 0, groups);
    value *patches = ir_contract(x, weight, groups == 1 ? "nhwc,cijo->nhwijo" : "nhwgc,gcijo->nhwijgo");
    int last = patches->shape.rank - 1;
    patches = ir_movedim(ir_movedim(patches, 3, last), 3, last);

    shape sizes = shape_part(patches->shape, 0, last - 1), crop = padding;
    for (int i = 0; i < 2; i++) {
        REQUIRE(extra.at[i] < max_i64(windows.steps.at[i], windows.dilations.at[i]), FG_ERROR_ARGUMENT,
                "output_padding %s must be less than the stride or the dilation", shape_text(extra));
        sizes.at[1 + i] = (sizes.at[1 + i] - 1) * windows.steps.at[i] + window_span(&windows, i);
        REQUIRE(sizes.at[1 + i] + extra.at[i] > 2 * padding.at[i], FG_ERROR_SHAPE,
                "padding %s leaves nothing of the result, for an input of shape %s", shape_text(padding),
                shape_text(args.at[INPUT].tensor->shape));
        crop.at[i] = -padding.at[i];
    }
    value *y = ir_fold(patches, sizes, SHAPE(1, 2), windows.steps, windows.dilations);
    return finish(pad_image(pad_image(y, SHAPE(0, 0), extra, ARG(0)), crop, crop, ARG(0)), args, 2);
}

#define OPERANDS "input: Tensor, weight: Tensor, bias: Tensor? = None, stride: Ints = 1, "
#define PADDED_BY_SIZE OPERANDS "padding: Ints = 0, dilation: Ints = 1, groups: Int = 1"
#define PADDED_BY_NAME OPERANDS "padding: Str = \"valid\", dilation: Ints = 1, groups: Int = 1"

static const op rows[] = {
    {"conv1d", PADDED_BY_SIZE, .autocast = AUTOCAST_LOWER, .decompose = conv1d},
    {"conv1d", PADDED_BY_NAME, .autocast = AUTOCAST_LOWER, .decompose = conv1d},
    {"conv2d", PADDED_BY_SIZE, .autocast = AUTOCAST_LOWER, .decompose = conv2d},
    {"conv2d", PADDED_BY_NAME, .autocast = AUTOCAST_LOWER, .decompose = conv2d},
    {"conv_transpose2d",
     OPERANDS "padding: Ints = 0, output_padding: Ints = 0, groups: Int = 1, dilation: Ints = 1",
     .autocast = AUTOCAST_LOWER, .decompose = conv_transpose2d},
};

const op_group convolution_ops = {"layers", rows, LENGTH(rows)};
