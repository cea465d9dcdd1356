/* Convolution is one contraction of the weight with a view of the input's windows, so no patch matrix is
 * formed, and its derivatives are those of `contract` and `windows`. The transposed convolution is the same
 * steps transposed: a contraction, whose windows are then folded. */
#include "trace/ops/layers/images.h"

/* Checks the weight and reads the windows, but for their padding. */
static sliding kernel_of(op_args args) {
    int spatial = spatial_dims(args);
    int64_t groups = get_int(args, "groups");
    value *weight = get_tensor(args, "weight");
    require_rank(weight, "weight", spatial + 2, spatial + 2);
    require_same_dtype(get_tensor(args, "input"), weight);
    refuse_bool(args);
    REQUIRE(shape_count(shape_fixed(weight->shape)) > 0, FG_ERROR_SHAPE, "weight of shape %s is empty",
            shape_text(weight->shape));
    REQUIRE(groups > 0 && weight->shape.at[0] % groups == 0, FG_ERROR_SHAPE,
            "groups = %" PRId64 " must be positive and divide the first size of the weight, of shape %s",
            groups, shape_text(weight->shape));
    return (sliding){.sizes = shape_part(weight->shape, 2, spatial + 2),
                     .steps = get_per_dim(args, "stride", 1),
                     .dilations = get_per_dim(args, "dilation", 1)};
}

/* Splits `dim` into a group and a channel within it. A lone group gets no dim. */
static value *split_groups(value *x, int dim, int64_t groups) {
    if (groups == 1)
        return x;
    return ir_reshape(x, shape_inserted(shape_with(x->shape, dim, x->shape.at[dim] / groups), dim, groups));
}

/* The input as [batch, *spatial, (group,) channel]. */
static value *grouped_input(op_args args, int64_t channels) {
    int spatial = spatial_dims(args);
    int64_t groups = get_int(args, "groups");
    value *input = get_tensor(args, "input"), *x = channels_last(input, spatial);
    REQUIRE(x->shape.at[spatial + 1] == channels, FG_ERROR_SHAPE,
            "a weight of shape %s with groups = %" PRId64 " needs %" PRId64
            " channels, but the input has shape %s",
            shape_text(get_tensor(args, "weight")->shape), groups, channels, shape_text(input->shape));
    return split_groups(widened(x), spatial + 1, groups);
}

/* From [batch, *spatial, (group,) channel] to the op's result. */
static value *finish(value *y, op_args args) {
    int spatial = spatial_dims(args);
    value *input = get_tensor(args, "input"), *bias = get_tensor(args, "bias");
    int64_t channels = shape_count(shape_part(y->shape, spatial + 1, y->shape.rank));
    y = ir_reshape(y, shape_joined(shape_part(y->shape, 0, spatial + 1), SHAPE(channels)));
    if (bias) {
        require_shape(bias, "bias", SHAPE(channels));
        require_same_dtype(input, bias);
        y = ir_add(y, widened(bias));
    }
    return channels_first(ir_convert(y, input->dtype), input);
}

static void read_padding(sliding *windows, op_args args) {
    bool is_named = get_arg(args, "padding").kind == ARG_STRING;
    windows->before = windows->after =
        is_named ? shape_filled(windows->sizes.rank, 0) : get_per_dim(args, "padding", 0);
    if (!is_named || get_choice(args, "padding", "valid, same") == 0)
        return;
    for (int i = 0; i < windows->sizes.rank; i++) {
        REQUIRE(windows->steps.at[i] == 1, FG_ERROR_ARGUMENT, "padding=\"same\" needs a stride of 1");
        windows->before.at[i] = (window_span(windows, i) - 1) / 2;
        windows->after.at[i] = window_span(windows, i) / 2;
    }
}

/* The letters of the contractions. Besides these, n is the batch, c an input channel and o an output one. */
typedef struct letters {
    const char *position, *in_window, *group;
} letters;

static letters letters_of(op_args args) {
    static const char positions[] = "dhw", in_window[] = "kij";
    int unused = MAX_SPATIAL_DIMS - spatial_dims(args);
    return (letters){positions + unused, in_window + unused, get_int(args, "groups") == 1 ? "" : "g"};
}

static value *convolve(op_args args) {
    sliding windows = kernel_of(args);
    read_padding(&windows, args);
    int spatial = windows.sizes.rank;
    int64_t groups = get_int(args, "groups");
    value *weight = get_tensor(args, "weight");
    value *patches = slide(grouped_input(args, weight->shape.at[1] * groups), &windows, ARG(0));
    patches = ir_movedim(patches, patches->shape.rank - 1 - spatial, patches->shape.rank - 1);

    weight = ir_permute(widened(weight), shape_joined(dims_between(2, spatial + 2), SHAPE(1, 0)));
    weight = split_groups(weight, spatial + 1, groups);
    letters l = letters_of(args);
    const char *terms = format("n%s%s%sc,%sc%so->n%s%so", l.position, l.group, l.in_window, l.in_window,
                               l.group, l.position, l.group);
    return finish(ir_contract(patches, weight, terms), args);
}

/* The window that each position of the input spreads into: [batch, *spatial, (group,) channel, *window]. */
static value *spread_windows(op_args args, int spatial) {
    value *weight = get_tensor(args, "weight"), *x = grouped_input(args, weight->shape.at[0]);
    weight = split_groups(ir_movedim(widened(weight), 1, spatial + 1), 0, get_int(args, "groups"));
    letters l = letters_of(args);
    value *patches = ir_contract(x, weight,
                                 format("n%s%sc,%sc%so->n%s%s%so", l.position, l.group, l.group, l.in_window,
                                        l.position, l.in_window, l.group));
    for (int i = 0; i < spatial; i++)
        patches = ir_movedim(patches, 1 + spatial, patches->shape.rank - 1);
    return patches;
}

static value *convolve_transposed(op_args args) {
    sliding windows = kernel_of(args);
    int spatial = windows.sizes.rank;
    shape padding = get_per_dim(args, "padding", 0), extra = get_per_dim(args, "output_padding", 0);
    value *patches = spread_windows(args, spatial);

    shape sizes = shape_part(patches->shape, 0, patches->shape.rank - spatial), crop = padding;
    for (int i = 0; i < spatial; i++) {
        REQUIRE(extra.at[i] < max_i64(windows.steps.at[i], windows.dilations.at[i]), FG_ERROR_ARGUMENT,
                "output_padding %s must be less than the stride or the dilation", shape_text(extra));
        sizes.at[1 + i] =
            size_add(size_mul(size_sub(sizes.at[1 + i], 1), windows.steps.at[i]), window_span(&windows, i));
        REQUIRE(size_below(2 * padding.at[i] - extra.at[i], sizes.at[1 + i]), FG_ERROR_SHAPE,
                "padding %s leaves nothing of the result, for an input of shape %s", shape_text(padding),
                shape_text(get_tensor(args, "input")->shape));
        crop.at[i] = -padding.at[i];
    }
    value *y = ir_fold(patches, sizes, dims_between(1, 1 + spatial), windows.steps, windows.dilations);
    y = pad_image(y, shape_filled(spatial, 0), extra, ARG(0));
    return finish(pad_image(y, crop, crop, ARG(0)), args);
}

/* PyTorch keeps a volume channels-last only in oneDNN, which it does not use for f64, nor always for a single
 * sample. */
static result_order convolution_order(op_args args) {
    const value *x = get_tensor(args, "input");
    if (spatial_dims(args) < MAX_SPATIAL_DIMS)
        return ORDER_OF_ANY_IMAGE;
    bool is_batch = x->shape.rank == 2 + MAX_SPATIAL_DIMS && x->shape.at[0] > 1;
    return is_batch && x->dtype != FG_F64 ? ORDER_OF_ANY_IMAGE : ORDER_DEFAULT;
}

#define OPERANDS "input: Tensor, weight: Tensor, bias: Tensor? = None, stride: Ints = 1, "
#define PADDED_BY(padding)                                                                                   \
    OPERANDS "padding: " padding ", dilation: Ints = 1, groups: Int = 1", RULES(convolve)
#define TRANSPOSED                                                                                           \
    OPERANDS "padding: Ints = 0, output_padding: Ints = 0, groups: Int = 1, dilation: Ints = 1",             \
        RULES(convolve_transposed)
#define RULES(function)                                                                                      \
    OP_COMPLEX, .autocast = AUTOCAST_LOWER, .order_of = convolution_order, .decompose = function

static const op rows[] = {
    {"conv1d", PADDED_BY("Ints = 0")}, {"conv1d", PADDED_BY("Str = \"valid\"")},
    {"conv2d", PADDED_BY("Ints = 0")}, {"conv2d", PADDED_BY("Str = \"valid\"")},
    {"conv3d", PADDED_BY("Ints = 0")}, {"conv3d", PADDED_BY("Str = \"valid\"")},
    {"conv_transpose1d", TRANSPOSED},  {"conv_transpose2d", TRANSPOSED},
    {"conv_transpose3d", TRANSPOSED},
};

const op_group convolution_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
