/* Pooling. A pool reduces a view of the input's windows. An adaptive pool's windows are irregular, so it
 * pools one dim at a time, and gathers each window's members. */
#include "trace/ops/layers/images.h"

/* The windows of a pool over `x`, whose channels are last. With `ceil_mode` a last window may overhang the
 * padding, provided that it starts before the input ends. */
static sliding pool_windows(const value *x, op_args args) {
    int spatial = spatial_dims(args);
    REQUIRE(size_below(0, shape_count(shape_without(x->shape, 0))), FG_ERROR_SHAPE,
            "only the batch may be empty, but the input has shape %s",
            shape_text(get_tensor(args, "input")->shape));
    sliding windows = {.sizes = get_per_dim(args, "kernel_size", 1),
                       .steps =
                           get_per_dim(args, get_arg(args, "stride").count ? "stride" : "kernel_size", 1),
                       .dilations = has_parameter(args, "dilation") ? get_per_dim(args, "dilation", 1)
                                                                    : shape_filled(spatial, 1),
                       .before = get_per_dim(args, "padding", 0)};
    windows.after = windows.before;
    for (int i = 0; i < spatial; i++) {
        int64_t padding = windows.before.at[i], step = windows.steps.at[i];
        REQUIRE(padding <= windows.sizes.at[i] / 2, FG_ERROR_ARGUMENT,
                "padding %s must be at most half of kernel_size %s", shape_text(windows.before),
                shape_text(windows.sizes));
        if (!get_bool(args, "ceil_mode"))
            continue;
        int64_t end = padding + size_fixed(x->shape.at[1 + i]);
        int64_t slack = end + padding - window_span(&windows, i), last_start = round_up(slack, step);
        if (slack > -step && last_start < end)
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

/* A maximum pool knows each element by its place in its plane. That is the index to return, and in every
 * window the first maximum has the least. Indices that nothing uses, not even a derivative, are dead code. */
static value *places_in(shape plane) {
    int64_t count = shape_count(plane);
    if (shape_has_names(plane))
        return ir_convert(ir_positions(plane), position_dtype(count));
    return ir_reshape(ir_iota(SHAPE(count), 0, position_dtype(count)), plane);
}

static values with_indices_if_asked(op_args args, value *pooled, value *places) {
    return get_bool(args, "return_indices") ? TUPLE(pooled, places) : one(pooled);
}

static values max_pool(op_args args) {
    int spatial = spatial_dims(args);
    value *input = get_tensor(args, "input"), *x = channels_last(input, spatial);
    refuse_bool(args);
    sliding windows = pool_windows(x, args);
    element lowest = reduction_identity(PRIM_REDUCE_MAX, x->dtype);
    value *places = slide(places_in(one_plane(x)), &windows, ARG(shape_count(one_plane(x))));
    value *patches = slide(x, &windows, arg_number(lowest, x->dtype));
    values found = CALL_TUPLE("extremum", patches, window_dims(spatial), places, true, true);
    return with_indices_if_asked(args, channels_first(found.at[0], input),
                                 channels_first(ir_convert(found.at[1], FG_I64), input));
}

/* PyTorch casts only for the form without indices. */
static autocast_class max_pool3d_autocast(op_args args) {
    return get_bool(args, "return_indices") ? AUTOCAST_KEEP : AUTOCAST_F32;
}

/* A volume with no batch has the rank of an image, but is never channels-last. */
static result_order max_pool3d_order(op_args args) {
    return get_tensor(args, "input")->shape.rank == 2 + MAX_SPATIAL_DIMS ? ORDER_OF_IMAGE : ORDER_DEFAULT;
}

static value *window_sums(value *x, const sliding *windows) {
    return ir_reduce(PRIM_REDUCE_SUM, slide(x, windows, ARG(0)), window_dims(windows->sizes.rank));
}

/* How many elements each window averages. What overhangs the padding never counts. */
static arg window_counts(const value *x, sliding windows, bool with_padding) {
    shape plane = one_plane(x), none = shape_filled(windows.sizes.rank, 0);
    for (int i = 0; with_padding && i < none.rank; i++) {
        plane.at[1 + i] = size_add(plane.at[1 + i], 2 * windows.before.at[i]);
        windows.after.at[i] -= windows.before.at[i];
        windows.before.at[i] = 0;
    }
    if (shape_equal(windows.after, none))
        return ARG(shape_count(windows.sizes));
    return ARG(window_sums(ir_full(plane, x->dtype, 1), &windows));
}

static value *avg_pool(op_args args) {
    value *input = get_tensor(args, "input"), *x = channels_last(input, spatial_dims(args));
    if (x->dtype != FG_I64)
        require_floating(input, "input");
    arg divisor = has_parameter(args, "divisor_override") ? get_arg(args, "divisor_override") : arg_none();
    REQUIRE(divisor.kind == ARG_NONE || divisor.integer != 0, FG_ERROR_ARGUMENT,
            "divisor_override cannot be 0");
    sliding windows = pool_windows(x, args);
    value *sums = window_sums(x, &windows);
    if (divisor.kind == ARG_NONE)
        divisor = window_counts(x, windows, get_bool(args, "count_include_pad"));
    return channels_first(ir_binary(x->dtype == FG_I64 ? PRIM_QUOTIENT : PRIM_DIV, ARG(sums), divisor),
                          input);
}

/* A dim of `size` elements in `count` bins. Bin i covers i * size / count to (i + 1) * size / count, rounded
 * outward. The tensors have the rank of what is binned: `dim` is the bin, and the next dim a place in it. */
typedef struct bins {
    int dim;
    int64_t size, count;
    value *members, *is_member, *lengths; /* NULL if the bins are even, and so a reshape */
} bins;

/* The entry of `output_size` for `dim` of x. One number stands for all, and None keeps the input's size. */
static int64_t output_size(op_args args, const value *x, int dim) {
    arg sizes = get_arg(args, "output_size");
    int spatial = spatial_dims(args);
    bool is_list = arg_is_list(sizes) && sizes.count == spatial;
    arg entry = is_list ? arg_item(sizes, dim - (x->shape.rank - spatial)) : sizes;
    if (is_list && entry.kind == ARG_NONE)
        return x->shape.at[dim];
    REQUIRE(entry.kind == ARG_INT && entry.integer >= 0 && entry.integer <= INT32_MAX, FG_ERROR_ARGUMENT,
            "output_size must be a size, or a list of %d that are sizes or None", spatial);
    return entry.integer;
}

static bins bins_of(op_args args, const value *x, int dim) {
    bins b = {dim, x->shape.at[dim], output_size(args, x, dim)};
    REQUIRE(size_below(0, b.size), FG_ERROR_SHAPE, "an input of shape %s has no pixels",
            shape_text(get_tensor(args, "input")->shape));
    if (b.count == 1 || b.count == b.size || (b.count > 0 && size_fixed(b.size) % b.count == 0))
        return b;
    int rank = x->shape.rank + 1;
    int64_t divisor = max_i64(b.count, 1), widest = size_fixed(b.size) / divisor + 2;
    value *scaled = ir_mul(along_dim(ir_iota(SHAPE(b.count), 0, FG_I64), dim, rank), b.size);
    value *start = ir_binary(PRIM_QUOTIENT, ARG(scaled), ARG(divisor));
    value *end = ir_binary(PRIM_QUOTIENT, ARG(ir_add(scaled, b.size + b.count - 1)), ARG(divisor));
    value *places = ir_add(start, along_dim(ir_iota(SHAPE(widest), 0, FG_I64), dim + 1, rank));
    b.members = ir_minimum(places, b.size - 1);
    b.is_member = ir_lt(places, end);
    b.lengths = ir_sub(end, start);
    return b;
}

/* x with its dim split into bins. Those that are shorter than the longest are filled up. */
static value *binned(const bins *b, value *x, arg fill) {
    int64_t width = b->members            ? b->members->shape.at[b->dim + 1]
                    : b->count == b->size ? 1
                                          : size_div(b->size, b->count);
    shape sizes = shape_inserted(shape_with(x->shape, b->dim, width), b->dim, b->count);
    if (!b->members)
        return ir_reshape(x, sizes);
    return ir_where(b->is_member, ir_reshape(take_slices(x, b->dim, ir_flatten(b->members)), sizes), fill);
}

/* Checks an adaptive pool's input, and gives the first dim that it pools. */
static int first_pooled_dim(op_args args) {
    const value *x = get_tensor(args, "input");
    int spatial = spatial_dims(args);
    require_floating(x, "input");
    require_rank(x, "input", spatial + 1, spatial + 2);
    return x->shape.rank - spatial;
}

/* The sums of uneven bins, each read as one window of neighbours, so that vectors can run along it. A window
 * is as wide as the widest bin, and starts early where it would pass the end. */
static value *sums_by_windows(const bins *b, value *x) {
    int within = b->dim + 1;
    int64_t width = b->members->shape.at[within];
    value *start = ir_narrow(b->members, within, 0, 1), *from = ir_minimum(start, b->size - width);
    value *windows = ir_windows(x, SHAPE(b->dim), SHAPE(width), SHAPE(1), SHAPE(1));
    value *first = ir_convert(ir_sub(start, from), FG_I32), *place = ir_iota(SHAPE(width), 0, FG_I32);
    value *is_member =
        ir_and(ir_le(first, place), ir_lt(place, ir_add(first, ir_convert(b->lengths, FG_I32))));
    return CALL("sum", ir_where(is_member, take_slices(windows, b->dim, ir_flatten(from)), 0), within);
}

static value *means_of_uneven_bins(const bins *b, value *x) {
    enum { WIDE = 8 };
    value *sums = CALL("sum", binned(b, x, ARG(0)), b->dim + 1);
    // Derivatives keep to the members, since a gradient for all the windows would be far larger than x.
    if (b->dim == x->shape.rank - 1 && b->count > 1 && b->size / b->count >= WIDE)
        sums = ir_graft(sums_by_windows(b, x), sums, sums);
    return ir_div(sums, ir_squeeze(b->lengths, b->dim + 1));
}

static value *adaptive_avg_pool(op_args args) {
    value *x = get_tensor(args, "input");
    for (int dim = first_pooled_dim(args); dim < x->shape.rank; dim++) {
        bins b = bins_of(args, x, dim);
        x = b.lengths ? means_of_uneven_bins(&b, x) : CALL("mean", binned(&b, x, ARG(0)), dim + 1);
    }
    return x;
}

static values adaptive_max_pool(op_args args) {
    value *x = get_tensor(args, "input");
    int first = first_pooled_dim(args);
    shape plane = shape_joined(shape_filled(first, 1), shape_part(x->shape, first, x->shape.rank));
    value *places = places_in(plane);
    for (int dim = first; dim < x->shape.rank; dim++) {
        bins b = bins_of(args, x, dim);
        value *members = binned(&b, x, ARG(-INFINITY));
        values found = CALL_TUPLE("extremum", members, SHAPE(dim + 1),
                                  binned(&b, places, ARG(shape_count(plane))), true, true);
        x = found.at[0];
        places = found.at[1];
    }
    return with_indices_if_asked(args, x, ir_convert(places, FG_I64));
}

/* Fractional pooling (Graham, 2014). Each plane has a random number for each dim, which places its windows.
 */

static int64_t fractional_size(op_args args, const value *x, int i) {
    REQUIRE(is_given(args, "output_size") != is_given(args, "output_ratio"), FG_ERROR_ARGUMENT,
            "give one of output_size and output_ratio");
    if (is_given(args, "output_size"))
        return get_per_dim(args, "output_size", 1).at[i];
    arg ratios = get_arg(args, "output_ratio");
    arg ratio = arg_is_list(ratios) && ratios.count == spatial_dims(args) ? arg_item(ratios, i) : ratios;
    REQUIRE(arg_is_number(ratio) && ratio.real > 0 && ratio.real <= 1, FG_ERROR_ARGUMENT,
            "output_ratio must be a number from 0 to 1, or one for each dim");
    return (int64_t)((double)x->shape.at[x->shape.rank - spatial_dims(args) + i] * ratio.real);
}

/* Where each window starts, as [planes, count], for `samples` of [planes, 1]. The last ends with the dim. */
static value *window_starts(value *samples, int64_t count, int64_t last_start) {
    value *window = ir_iota(SHAPE(count), 0, FG_I64);
    value *pace = ir_full((shape){0}, samples->dtype, (double)last_start / (double)max_i64(count - 1, 1));
    value *starts = ir_convert(ir_mul(ir_add(window, samples), pace), FG_I64);
    return ir_where(ir_eq(window, count - 1), last_start,
                    ir_sub(starts, ir_convert(ir_mul(samples, pace), FG_I64)));
}

static values fractional_max_pool(op_args args) {
    value *x = get_tensor(args, "input"), *samples = get_tensor(args, "_random_samples");
    int first = first_pooled_dim(args), spatial = spatial_dims(args);
    shape kernel = get_per_dim(args, "kernel_size", 1), pooled = shape_fixed(x->shape);
    shape drawn = SHAPE(first == 2 ? x->shape.at[0] : 1, x->shape.at[first - 1], spatial);
    samples = samples ? CALL("detach", samples) : CALL("rand", drawn, KEYWORD(dtype, x->dtype));
    require_rank(samples, "_random_samples", 3, 3);
    samples = ir_narrow(samples, 0, 0, min_i64(samples->shape.at[0], drawn.at[0])); // it may have more
    require_shape(samples, "_random_samples", drawn);
    int64_t planes = drawn.at[0] * drawn.at[1];
    samples = ir_reshape(samples, SHAPE(planes, spatial));

    shape ones = shape_with(shape_filled(1 + 2 * spatial, 1), 0, planes); // [planes, *windows, *kernel]
    value *places = ir_full(ones, FG_I64, 0);
    for (int i = 0; i < spatial; i++) {
        int64_t size = x->shape.at[first + i], count = pooled.at[first + i] = fractional_size(args, x, i);
        REQUIRE(count > 0 && count + kernel.at[i] - 1 <= size, FG_ERROR_SHAPE,
                "%" PRId64 " windows of kernel_size %s do not fit the shape %s", count, shape_text(kernel),
                shape_text(x->shape));
        value *own =
            ir_narrow(samples, 1, spatial == 2 ? 1 - i : i, 1); // for an image, PyTorch has the width's first
        value *starts =
            ir_reshape(window_starts(own, count, size - kernel.at[i]), shape_with(ones, 1 + i, count));
        places = ir_add(ir_add(ir_mul(places, size), starts),
                        along_dim(ir_iota(SHAPE(kernel.at[i]), 0, FG_I64), 1 + spatial + i, ones.rank));
    }
    value *flat = ir_reshape(x, SHAPE(planes, shape_count(shape_part(x->shape, first, x->shape.rank))));
    value *index = ir_reshape(places, SHAPE(planes, shape_count(shape_without(places->shape, 0))));
    value *members = ir_reshape(ir_take(flat, 1, checked_index(index, flat->shape.at[1])), places->shape);
    values found = CALL_TUPLE("extremum", members, dims_between(1 + spatial, ones.rank), places, true, true);
    return with_indices_if_asked(args, CALL("clone", ir_reshape(found.at[0], pooled)),
                                 CALL("clone", ir_reshape(found.at[1], pooled)));
}

#define FRACTIONAL                                                                                           \
    "input: Tensor, kernel_size: Ints, output_size: Ints? = None, output_ratio: Any = None, "                \
    "return_indices: Bool = False, _random_samples: Data? = None",                                           \
        OP_WIDEN | OP_SEE_THROUGH, AUTOCAST_F32
#define POOL "input: Tensor, kernel_size: Ints, stride: Ints? = None, padding: Ints = 0, "
#define MAX_POOL POOL "dilation: Ints = 1, ceil_mode: Bool = False, return_indices: Bool = False"
#define AVG_POOL POOL "ceil_mode: Bool = False, count_include_pad: Bool = True"
#define DIVISOR ", divisor_override: Int? = None"
#define ADAPTIVE "input: Tensor, output_size: Any"
#define ADAPTIVE_MAX ADAPTIVE ", return_indices: Bool = False"

static const op rows[] = {
    {"max_pool1d", MAX_POOL, OP_WIDEN, .decompose_tuple = max_pool},
    {"max_pool2d", MAX_POOL, OP_WIDEN, .order = ORDER_OF_IMAGE, .decompose_tuple = max_pool},
    {"max_pool3d", MAX_POOL, OP_WIDEN, AUTOCAST_F32, .autocast_of = max_pool3d_autocast,
     .order_of = max_pool3d_order, .decompose_tuple = max_pool},
    {"avg_pool1d", AVG_POOL, OP_WIDEN, .order = ORDER_OF_SEQUENCE, .decompose = avg_pool},
    {"avg_pool2d", AVG_POOL DIVISOR, OP_WIDEN, .order = ORDER_OF_IMAGE, .decompose = avg_pool},
    {"avg_pool3d", AVG_POOL DIVISOR, OP_WIDEN, AUTOCAST_F32, .decompose = avg_pool},
    {"fractional_max_pool2d", FRACTIONAL, .decompose_tuple = fractional_max_pool},
    {"fractional_max_pool3d", FRACTIONAL, .decompose_tuple = fractional_max_pool},
    {"adaptive_avg_pool1d", ADAPTIVE, OP_WIDEN, .order = ORDER_OF_SEQUENCE, .decompose = adaptive_avg_pool},
    {"adaptive_avg_pool2d", ADAPTIVE, OP_WIDEN, .order = ORDER_OF_IMAGE, .decompose = adaptive_avg_pool},
    {"adaptive_avg_pool3d", ADAPTIVE, OP_WIDEN, AUTOCAST_F32, .decompose = adaptive_avg_pool},
    {"adaptive_max_pool1d", ADAPTIVE_MAX, OP_WIDEN, .order = ORDER_OF_SEQUENCE,
     .decompose_tuple = adaptive_max_pool},
    {"adaptive_max_pool2d", ADAPTIVE_MAX, OP_WIDEN, .order = ORDER_OF_IMAGE,
     .decompose_tuple = adaptive_max_pool},
    {"adaptive_max_pool3d", ADAPTIVE_MAX, OP_WIDEN, AUTOCAST_F32, .decompose_tuple = adaptive_max_pool},
};

const op_group pooling_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
