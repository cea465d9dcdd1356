/* Pooling and resizing. A pool reduces a view of the input's windows. Where the windows are irregular, as in
 * adaptive pooling and interpolation, the dims are resampled one at a time by gathering. */
#include "trace/ops/layers/images.h"

enum { INPUT, KERNEL, STRIDE, PADDING };

/* The windows of a pool over `x`, whose channels are last. With `ceil_mode` a last window may overhang the
 * padding, provided that it starts before the input ends. */
static sliding pool_windows(const value *x, op_args args, arg dilation, bool ceil_mode) {
    int spatial = x->shape.rank - 2;
    REQUIRE(shape_count(shape_without(x->shape, 0)) > 0, FG_ERROR_SHAPE,
            "only the batch may be empty, but the input has shape %s",
            shape_text(args.at[INPUT].tensor->shape));
    sliding windows = {.sizes = per_dim(args.at[KERNEL], "kernel_size", spatial, 1),
                       .steps =
                           per_dim(args.at[args.at[STRIDE].count ? STRIDE : KERNEL], "stride", spatial, 1),
                       .dilations = per_dim(dilation, "dilation", spatial, 1),
                       .before = per_dim(args.at[PADDING], "padding", spatial, 0)};
    windows.after = windows.before;
    for (int i = 0; i < spatial; i++) {
        int64_t padding = windows.before.at[i], step = windows.steps.at[i],
                end = padding + x->shape.at[1 + i];
        REQUIRE(padding <= windows.sizes.at[i] / 2, FG_ERROR_ARGUMENT,
                "padding %s must be at most half of kernel_size %s", shape_text(windows.before),
                shape_text(windows.sizes));
        int64_t slack = end + padding - window_span(&windows, i), last_start = round_up(slack, step);
        if (ceil_mode && slack > -step && last_start < end)
            windows.after.at[i] += last_start - slack;
    }
    return windows;
}

static shape window_dims(int spatial) {
    return dims_between(spatial + 2, 2 * spatial + 2);
}

/* The shape of one channel of one image of `x`. */
static shape one_plane(const value *x) {
    return shape_with(shape_with(x->shape, 0, 1), x->shape.rank - 1, 1);
}

/* Each element is known by its place in its plane. That is the index to return, and in every window the
 * first maximum has the least. Indices that nothing uses, not even a derivative, are dead code. */
static values max_pool(op_args args, int spatial) {
    value *input = args.at[INPUT].tensor, *x = channels_last(input, spatial);
    refuse_bool(args);
    sliding windows = pool_windows(x, args, args.at[4], args.at[5].integer);
    int64_t count = shape_count(one_plane(x));
    value *places = ir_reshape(ir_iota(SHAPE(count), 0, position_dtype(count)), one_plane(x));
    element lowest = reduction_identity(PRIM_REDUCE_MAX, x->dtype);
    value *patches = slide(x, &windows, arg_number(lowest, x->dtype));
    values found = CALL_TUPLE("extremum", patches, window_dims(spatial), slide(places, &windows, ARG(count)),
                              true, true);
    value *pooled = channels_first(found.at[0], input);
    return args.at[6].integer ? TUPLE(pooled, channels_first(ir_convert(found.at[1], FG_I64), input))
                              : one(pooled);
}

static values max_pool1d(op_args args) {
    return max_pool(args, 1);
}

static values max_pool2d(op_args args) {
    return max_pool(args, 2);
}

static value *window_sums(value *x, const sliding *windows) {
    return ir_reduce(PRIM_REDUCE_SUM, slide(x, windows, ARG(0)), window_dims(windows->sizes.rank));
}

/* How many elements each window averages. What overhangs the padding never counts. */
static arg window_counts(const value *x, sliding windows, bool with_padding) {
    shape plane = one_plane(x), none = shape_filled(windows.sizes.rank, 0);
    for (int i = 0; with_padding && i < none.rank; i++) {
        plane.at[1 + i] += 2 * windows.before.at[i];
        windows.after.at[i] -= windows.before.at[i];
        windows.before.at[i] = 0;
    }
    if (shape_equal(windows.after, none))
        return ARG(shape_count(windows.sizes));
    return ARG(window_sums(ir_full(plane, x->dtype, 1), &windows));
}

static value *avg_pool2d(op_args args) {
    value *x = channels_last(args.at[INPUT].tensor, 2);
    if (x->dtype != FG_I64)
        require_floating(args.at[INPUT].tensor, "input");
    REQUIRE(args.at[6].kind == ARG_NONE || args.at[6].integer != 0, FG_ERROR_ARGUMENT,
            "divisor_override cannot be 0");
    sliding windows = pool_windows(x, args, ARG(SHAPE(1)), args.at[4].integer);
    value *sums = window_sums(x, &windows);
    arg divisor = args.at[6].kind == ARG_NONE ? window_counts(x, windows, args.at[5].integer) : args.at[6];
    return channels_first(ir_binary(x->dtype == FG_I64 ? PRIM_QUOTIENT : PRIM_DIV, ARG(sums), divisor),
                          args.at[INPUT].tensor);
}

/* Averages `dim` into `count` bins. Bin i covers i * size / count to (i + 1) * size / count, rounded outward.
 */
static value *average_bins(value *x, int dim, int64_t count) {
    int64_t size = x->shape.at[dim];
    int rank = x->shape.rank;
    if (count == 0)
        return ir_narrow(x, dim, 0, 0);
    shape binned = shape_inserted(shape_with(x->shape, dim, size / count), dim, count);
    if (size % count == 0)
        return CALL("mean", ir_reshape(x, binned), dim + 1);

    int64_t widest = binned.at[dim + 1] = size / count + 2;
    value *scaled = ir_mul(along_dim(ir_iota(SHAPE(count), 0, FG_I64), dim, rank + 1), size);
    value *start = ir_binary(PRIM_QUOTIENT, ARG(scaled), ARG(count));
    value *end = ir_binary(PRIM_QUOTIENT, ARG(ir_add(scaled, size + count - 1)), ARG(count));
    value *places = ir_add(start, along_dim(ir_iota(SHAPE(widest), 0, FG_I64), dim + 1, rank + 1));
    value *members = take_slices(x, dim, ir_reshape(ir_minimum(places, size - 1), SHAPE(count * widest)));
    value *sums = CALL("sum", ir_where(ir_lt(places, end), ir_reshape(members, binned), 0), dim + 1);
    return ir_div(sums, ir_squeeze(ir_sub(end, start), dim + 1));
}

/* An entry of an output size: one number stands for all, and None keeps the input's size. */
static int64_t output_size(arg sizes, int i, int64_t input_size) {
    bool is_pair = arg_is_list(sizes) && sizes.count == 2;
    arg entry = is_pair ? arg_item(sizes, i) : sizes;
    if (is_pair && entry.kind == ARG_NONE)
        return input_size;
    REQUIRE(entry.kind == ARG_INT && entry.integer >= 0 && entry.integer <= INT32_MAX, FG_ERROR_ARGUMENT,
            "output_size must be a size, or a list of two that are sizes or None");
    return entry.integer;
}

static value *adaptive_avg_pool2d(op_args args) {
    value *x = args.at[INPUT].tensor;
    require_floating(x, "input");
    require_rank(x, "input", 3, 4);
    for (int i = 0; i < 2; i++) {
        int dim = x->shape.rank - 2 + i;
        REQUIRE(x->shape.at[dim] > 0, FG_ERROR_SHAPE, "an input of shape %s has no pixels",
                shape_text(args.at[INPUT].tensor->shape));
        x = average_bins(x, dim, output_size(args.at[1], i, x->shape.at[dim]));
    }
    return x;
}

/* One dim of an interpolation. */
typedef struct resampling {
    int dim;
    int64_t from, to; /* sizes */
    double step;      /* in the input, between neighbours in the result */
} resampling;

static value *resample_nearest(value *x, resampling r) {
    if (r.step == (double)r.from / (double)r.to && r.to % r.from == 0)
        return CALL("repeat_interleave", x, r.to / r.from, r.dim);
    value *places = ir_convert(ir_mul(ir_iota(SHAPE(r.to), 0, FG_F32), r.step), FG_I64);
    return take_slices(x, r.dim, ir_minimum(places, r.from - 1));
}

static value *resample_linear(value *x, resampling r, bool align_corners) {
    if (r.to == r.from)
        return x;
    value *targets = ir_iota(SHAPE(r.to), 0, x->dtype);
    value *places = align_corners ? ir_mul(targets, r.to > 1 ? (double)(r.from - 1) / (double)(r.to - 1) : 0)
                                  : ir_maximum(ir_sub(ir_mul(ir_add(targets, 0.5), r.step), 0.5), 0);
    value *below = ir_minimum(ir_convert(places, FG_I64), r.from - 1),
          *above = ir_minimum(ir_add(below, 1), r.from - 1);
    value *share = along_dim(ir_minimum(ir_sub(places, below), 1), r.dim, x->shape.rank);
    value *from_below = ir_mul(take_slices(x, r.dim, below), ir_sub(1, share));
    return ir_add(from_below, ir_mul(take_slices(x, r.dim, above), share));
}

/* Entry `i` of `spatial`, from a list of numbers or from one for all. */
static double scale_factor(arg scales, int i, int spatial) {
    REQUIRE(!arg_is_list(scales) || scales.count == spatial, FG_ERROR_ARGUMENT,
            "scale_factor needs %d entries", spatial);
    arg entry = arg_is_list(scales) ? arg_item(scales, i) : scales;
    REQUIRE(entry.real > 0 && entry.real <= INT32_MAX, FG_ERROR_ARGUMENT,
            "scale_factor must be a positive number");
    return entry.real;
}

static resampling resampling_of(op_args args, int dim) {
    enum { SIZE = 1, SCALE_FACTOR = 2, RECOMPUTE = 5 };
    shape sizes = args.at[INPUT].tensor->shape;
    int spatial = sizes.rank - 2;
    resampling r = {.dim = dim, .from = sizes.at[dim]};
    bool by_size = args.at[SIZE].kind != ARG_NONE;
    REQUIRE(by_size == (args.at[SCALE_FACTOR].kind == ARG_NONE), FG_ERROR_ARGUMENT,
            "give either size or scale_factor");
    REQUIRE(!by_size || !args.at[RECOMPUTE].integer, FG_ERROR_ARGUMENT,
            "recompute_scale_factor needs a scale_factor");
    double scale = by_size ? 0 : scale_factor(args.at[SCALE_FACTOR], dim - 2, spatial);
    r.to = by_size ? per_dim(args.at[SIZE], "size", spatial, 1).at[dim - 2]
                   : (int64_t)fmin((double)r.from * scale, 0x1p62);
    REQUIRE(r.to > 0, FG_ERROR_SHAPE, "scale_factor %g leaves nothing of dim %d of shape %s", scale, dim,
            shape_text(sizes));
    /* For images, PyTorch disregards a factor that, once rounded, keeps the size or doubles it. */
    bool is_nearest = strcmp(args.at[3].string, "nearest") == 0;
    bool disregarded = is_nearest && spatial > 1 && (r.to == r.from || r.to == 2 * r.from);
    r.step = by_size || args.at[RECOMPUTE].integer || disregarded ? (double)r.from / (double)r.to : 1 / scale;
    return r;
}

static value *interpolate(op_args args) {
    value *input = args.at[INPUT].tensor;
    int linear_dims = choice_of(args.at[3], "mode", "nearest, linear, bilinear");
    require_rank(input, "input", linear_dims ? linear_dims + 2 : 3, linear_dims ? linear_dims + 2 : 5);
    if (input->dtype != FG_U8)
        require_floating(input, "input");
    REQUIRE(linear_dims || args.at[4].kind == ARG_NONE, FG_ERROR_ARGUMENT,
            "mode \"nearest\" takes no align_corners");
    REQUIRE(shape_count(shape_without(input->shape, 0)) > 0, FG_ERROR_SHAPE,
            "only the batch may be empty, but the input has shape %s", shape_text(input->shape));
    value *x = input;
    for (int dim = input->shape.rank - 1; dim >= 2; dim--) {
        resampling r = resampling_of(args, dim);
        if (!linear_dims)
            x = resample_nearest(x, r);
        else if (x->dtype == FG_U8)
            x = ir_convert(ir_add(resample_linear(ir_convert(x, FG_F32), r, args.at[4].integer), 0.5), FG_U8);
        else
            x = resample_linear(x, r, args.at[4].integer);
    }
    return x;
}

#define POOL "input: Tensor, kernel_size: Ints, stride: Ints? = None, padding: Ints = 0, "
#define MAX_POOL POOL "dilation: Ints = 1, ceil_mode: Bool = False, return_indices: Bool = False"

static const op rows[] = {
    {"max_pool1d", MAX_POOL, OP_WIDEN, .decompose_tuple = max_pool1d},
    {"max_pool2d", MAX_POOL, OP_WIDEN, .decompose_tuple = max_pool2d},
    {"avg_pool2d",
     POOL "ceil_mode: Bool = False, count_include_pad: Bool = True, divisor_override: Int? = None", OP_WIDEN,
     .decompose = avg_pool2d},
    {"adaptive_avg_pool2d", "input: Tensor, output_size: Any", OP_WIDEN, .decompose = adaptive_avg_pool2d},
    {"interpolate",
     "input: Tensor, size: Ints? = None, scale_factor: Any = None, mode: Str = \"nearest\", "
     "align_corners: Bool? = None, recompute_scale_factor: Bool? = None",
     OP_WIDEN, .decompose = interpolate},
};

const op_group pooling_ops = {"layers", rows, LENGTH(rows)};
