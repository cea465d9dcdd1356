/* `interpolate`. Every mode but "area" resamples one dim at a time: each element of the result is a weighted
 * sum of a few slices of the input, which are gathered. */
#include "trace/ops/layers/images.h"

typedef enum mode { NEAREST, LINEAR, BILINEAR, TRILINEAR, BICUBIC, NEAREST_EXACT, AREA } mode;

static mode mode_of(op_args args) {
    return (mode)get_choice(args, "mode",
                            "nearest, linear, bilinear, trilinear, bicubic, nearest-exact, area");
}

/* One dim of an interpolation. */
typedef struct resampling {
    int dim;
    int64_t from, to; /* sizes */
    double step;      /* in the input, between neighbours in the result */
    bool aligns_corners;
    int64_t factor; /* `to` over `from`, if that is whole and the step follows it; else 0 */
} resampling;

/* `offset` is the point of each target element that is looked up: 0 for its start, and 0.5 for its middle.
 * Which side of a boundary that falls on depends on rounding, so this rounds to f32 where PyTorch does. */
static value *resample_nearest(value *x, resampling r, double offset) {
    if (r.factor)
        return CALL("repeat_interleave", x, r.factor, r.dim);
    value *places = ir_convert(ir_mul(ir_add(ir_iota(SHAPE(r.to), 0, FG_F32), offset), r.step), FG_I64);
    return take_slices(x, r.dim, ir_minimum(places, r.from - 1));
}

/* Where the middle of each target element is, counted in the input's elements. */
static value *source_places(resampling r, fg_dtype dtype) {
    value *targets = ir_iota(SHAPE(r.to), 0, dtype);
    if (r.aligns_corners)
        return ir_mul(targets, r.to > 1 ? (double)(r.from - 1) / (double)(r.to - 1) : 0);
    return ir_sub(ir_mul(ir_add(targets, 0.5), r.step), 0.5);
}

static value *weighted_slices(value *x, resampling r, value *index, value *weights) {
    return ir_mul(take_slices(x, r.dim, index), along_dim(weights, r.dim, x->shape.rank));
}

static value *resample_linear(value *x, resampling r) {
    if (r.to == r.from)
        return x;
    value *places = ir_maximum(source_places(r, x->dtype), 0);
    value *below = ir_minimum(ir_convert(places, FG_I64), size_sub(r.from, 1)),
          *above = ir_minimum(ir_add(below, 1), size_sub(r.from, 1));
    value *share = ir_minimum(ir_sub(places, below), 1);
    value *from_below = weighted_slices(x, r, below, ir_sub(1, share));
    return ir_add(from_below, weighted_slices(x, r, above, share));
}

static value *resample_cubic(value *x, resampling r) {
    value *places = source_places(r, x->dtype), *below = ir_unary(PRIM_FLOOR, places), *sum = NULL;
    for (int offset = -1; offset <= 2; offset++) {
        value *index =
            ir_minimum(ir_maximum(ir_add(ir_convert(below, FG_I64), offset), 0), size_sub(r.from, 1));
        value *weights = cubic_kernel(ir_sub(ir_sub(places, below), offset), SHARP_CUBIC);
        sum = ir_accumulate(sum, weighted_slices(x, r, index, weights));
    }
    return sum;
}

/* To shrink without aliasing, the kernel is stretched by the step. The weights that fall on the input add up
 * to 1. */
static value *resample_smoothly(value *x, resampling r, mode how) {
    if (r.to == r.from)
        return x;
    double step = !r.aligns_corners ? r.step : r.to > 1 ? (double)(r.from - 1) / (double)(r.to - 1) : 0;
    double stretch = fmax(step, 1), reach = (how == BICUBIC ? 2 : 1) * stretch;
    int64_t taps = min_i64(2 * (int64_t)ceil(reach) + 1, r.from);
    value *middles = ir_mul(ir_add(ir_iota(SHAPE(r.to, 1), 0, x->dtype), 0.5), step);
    value *first = ir_maximum(ir_convert(ir_add(middles, 0.5 - reach), FG_I64), 0);
    value *index = ir_add(first, ir_iota(SHAPE(taps), 0, FG_I64));
    value *distance = ir_abs(ir_div(ir_add(ir_sub(index, middles), 0.5), stretch));
    value *weights = how == BICUBIC ? cubic_kernel(ir_minimum(distance, 2), SMOOTH_CUBIC)
                                    : ir_maximum(ir_sub(1, distance), 0);
    weights = ir_where(ir_lt(index, r.from), weights, 0);
    weights = ir_div(weights, CALL("sum", weights, 1, true));
    value *terms = weighted_slices(x, r, ir_flatten(ir_minimum(index, r.from - 1)), ir_flatten(weights));
    return CALL("sum", CALL("unflatten", terms, r.dim, index->shape), r.dim + 1);
}

static value *resample(value *x, resampling r, mode how) {
    if (how == NEAREST || how == NEAREST_EXACT)
        return resample_nearest(x, r, how == NEAREST ? 0 : 0.5);
    if (how == BICUBIC)
        return resample_cubic(x, r);
    if (x->dtype == FG_U8)
        return ir_convert(ir_add(resample_linear(ir_convert(x, FG_F32), r), 0.5), FG_U8);
    return resample_linear(x, r);
}

/* The factor for `dim`, from a list of numbers or from one for all. */
static double scale_factor(op_args args, int dim) {
    arg scales = get_arg(args, "scale_factor");
    int spatial = get_tensor(args, "input")->shape.rank - 2;
    REQUIRE(!arg_is_list(scales) || scales.count == spatial, FG_ERROR_ARGUMENT,
            "scale_factor needs %d entries", spatial);
    arg entry = arg_is_list(scales) ? arg_item(scales, dim - 2) : scales;
    REQUIRE(entry.real > 0 && entry.real <= INT32_MAX, FG_ERROR_ARGUMENT,
            "scale_factor must be a positive number");
    return entry.real;
}

/* Whether `dim` has a named size, and can keep it: all else about the dim then follows from a whole factor.
 */
static bool multiplies_named_size(op_args args, int dim) {
    return size_is_named(get_tensor(args, "input")->shape.at[dim]) && !is_given(args, "size") &&
           !get_bool(args, "align_corners") && !get_bool(args, "antialias") && mode_of(args) != AREA &&
           scale_factor(args, dim) == floor(scale_factor(args, dim));
}

static int64_t target_size(op_args args, int dim) {
    shape sizes = get_tensor(args, "input")->shape;
    int spatial = sizes.rank - 2;
    REQUIRE(is_given(args, "size") != is_given(args, "scale_factor"), FG_ERROR_ARGUMENT,
            "give either size or scale_factor");
    if (is_given(args, "size")) {
        REQUIRE(!get_bool(args, "recompute_scale_factor"), FG_ERROR_ARGUMENT,
                "recompute_scale_factor needs a scale_factor");
        return per_dim(get_arg(args, "size"), "size", spatial, 1).at[dim - 2];
    }
    double scale = scale_factor(args, dim);
    if (multiplies_named_size(args, dim))
        return size_mul(sizes.at[dim], (int64_t)scale);
    int64_t size = (int64_t)fmin((double)size_fixed(sizes.at[dim]) * scale, 0x1p61);
    REQUIRE(size > 0, FG_ERROR_SHAPE, "scale_factor %g leaves nothing of dim %d of shape %s", scale, dim,
            shape_text(sizes));
    return size;
}

/* PyTorch's kernel for small images disregards a factor that, once rounded, keeps a size or doubles it. */
static bool disregards_factor(op_args args, resampling r) {
    enum { SMALL = 128 }; // the result's height plus its width
    return mode_of(args) == NEAREST && get_tensor(args, "input")->shape.rank == 4 &&
           (r.to == r.from || r.to == 2 * r.from) &&
           size_at_most(size_add(target_size(args, 2), target_size(args, 3)), SMALL);
}

static resampling resampling_of(op_args args, int dim) {
    resampling r = {dim, get_tensor(args, "input")->shape.at[dim], target_size(args, dim),
                    .aligns_corners = get_bool(args, "align_corners")};
    if (multiplies_named_size(args, dim)) {
        r.factor = (int64_t)scale_factor(args, dim);
        r.step = 1 / (double)r.factor;
        return r;
    }
    double ratio = (double)size_fixed(r.from) / (double)r.to;
    bool by_sizes = is_given(args, "size") || get_bool(args, "recompute_scale_factor");
    r.step = by_sizes ? ratio : 1 / scale_factor(args, dim);
    if (r.step != ratio && disregards_factor(args, r))
        r.step = ratio;
    r.factor = r.step == ratio && r.to % r.from == 0 ? r.to / r.from : 0;
    return r;
}

static void check_input(op_args args, mode how) {
    static const int required_dims[AREA + 1] = {[LINEAR] = 1, [BILINEAR] = 2, [TRILINEAR] = 3, [BICUBIC] = 2};
    const value *input = get_tensor(args, "input");
    int spatial = required_dims[how];
    require_rank(input, "input", 2 + (spatial ? spatial : 1), 2 + (spatial ? spatial : MAX_SPATIAL_DIMS));
    if (input->dtype != FG_U8 || how == TRILINEAR || how == BICUBIC || get_bool(args, "antialias"))
        require_floating(input, "input");
    REQUIRE(spatial == 2 || !get_bool(args, "antialias"), FG_ERROR_ARGUMENT,
            "antialias needs the mode \"bilinear\" or \"bicubic\"");
    REQUIRE(spatial || !is_given(args, "align_corners"), FG_ERROR_ARGUMENT,
            "mode \"%s\" takes no align_corners", get_string(args, "mode"));
    REQUIRE(size_below(0, shape_count(shape_without(input->shape, 0))), FG_ERROR_SHAPE,
            "only the batch may be empty, but the input has shape %s", shape_text(input->shape));
}

static value *average_areas(op_args args) {
    value *x = get_tensor(args, "input");
    shape sizes = {0};
    for (int dim = 2; dim < x->shape.rank; dim++)
        shape_push(&sizes, target_size(args, dim));
    return CALL(format("adaptive_avg_pool%dd", sizes.rank), x, sizes);
}

/* Along the last dim, elements are gathered one by one, and along the others in whole rows. So the last is
 * resampled when the image is smallest: after the dims that shrink, and before those that grow. Bytes are
 * rounded after each dim, and so must keep PyTorch's order. */
static shape resampling_order(op_args args) {
    const value *input = get_tensor(args, "input");
    shape order = {0};
    for (int dim = input->shape.rank - 1; dim >= 2; dim--) {
        bool goes_first = input->dtype != FG_U8 &&
                          size_typical(target_size(args, dim)) < size_typical(input->shape.at[dim]);
        order = shape_inserted(order, goes_first ? 0 : order.rank, dim);
    }
    return order;
}

static value *interpolate(op_args args) {
    mode how = mode_of(args);
    check_input(args, how);
    if (how == AREA)
        return average_areas(args);
    value *x = get_tensor(args, "input");
    shape order = resampling_order(args);
    for (int i = 0; i < order.rank; i++) {
        resampling r = resampling_of(args, (int)order.at[i]);
        x = get_bool(args, "antialias") ? resample_smoothly(x, r, how) : resample(x, r, how);
    }
    return x;
}

/* Then it is adaptive_avg_pool3d, and has that op's autocast class and order. */
static bool pools_volume(op_args args) {
    return get_tensor(args, "input")->shape.rank == 2 + MAX_SPATIAL_DIMS && mode_of(args) == AREA;
}

static autocast_class interpolate_autocast(op_args args) {
    return pools_volume(args) ? AUTOCAST_F32 : AUTOCAST_KEEP;
}

static result_order interpolate_order(op_args args) {
    return pools_volume(args) ? ORDER_DEFAULT : ORDER_OF_IMAGE;
}

static const op rows[] = {
    {"interpolate",
     "input: Tensor, size: Ints? = None, scale_factor: Any = None, mode: Str = \"nearest\", "
     "align_corners: Bool? = None, recompute_scale_factor: Bool? = None, antialias: Bool = False",
     OP_WIDEN, .autocast_of = interpolate_autocast, .order_of = interpolate_order, .decompose = interpolate},
};

const op_group resizing_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
