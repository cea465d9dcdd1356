/* ONNX's Resize. It has many more ways than `interpolate` to say where a sample lies and what it mixes. All
 * come to a table for each dim, of the few slices that each new slice is a weighted sum of. The call computes
 * it, in f64, since the sizes may be named. */
#include "frontend/onnx/call.h"

#include "trace/ops/layers/images.h"

typedef enum mixing { NEAREST, LINEAR, CUBIC } mixing;
typedef enum rounding { HALF_DOWN, HALF_UP, DOWN, UP } rounding;
typedef enum placing { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, FROM_MIDDLE } placing;

enum { MOST_TAPS = 1 << 14 };

typedef struct resizing {
    mixing mixes;
    rounding rounds;
    placing places;
    double cubic_slope, outside;
    bool antialias, excludes_outside;
} resizing;

typedef struct resized_dim {
    int dim;
    int64_t from, to;
    double scale;      /* about `to` over `from`; or 0 for just that, if it is no plain number */
    double start, end; /* of the crop, from 0 to 1 */
} resized_dim;

static value *real_size(int64_t size) {
    return ir_size(size, FG_F64);
}

/* Where each new element lies, counted in old elements. */
static value *source_places(placing places, const resized_dim *d) {
    value *from = real_size(d->from), *to = real_size(d->to), *place = ir_iota(SHAPE(d->to), 0, FG_F64);
    value *scale = d->scale != 0 ? ir_full((shape){0}, FG_F64, d->scale) : ir_div(to, from);
    value *centered = ir_sub(ir_div(ir_add(place, 0.5), scale), 0.5), *are_several = ir_gt(to, 1);
    value *last = ir_sub(from, 1), *steps = ir_sub(to, 1), *span = ir_mul(last, d->end - d->start);
    switch (places) {
    case HALF_PIXEL: return centered;
    case SYMMETRIC: return ir_add(centered, ir_div(ir_sub(from, ir_div(to, scale)), 2));
    case PYTORCH: return ir_where(are_several, centered, 0);
    case ALIGN_CORNERS: return ir_where(are_several, ir_div(ir_mul(place, last), steps), 0);
    case ASYMMETRIC: return ir_div(place, scale);
    case CROP:
        return ir_add(ir_mul(last, d->start),
                      ir_where(are_several, ir_div(ir_mul(place, span), steps), ir_div(span, 2)));
    case FROM_MIDDLE: break;
    }
    return ir_add(centered, 0.5);
}

static value *rounded(rounding rounds, value *place) {
    place = rounds == HALF_DOWN ? ir_sub(place, 0.5) : rounds == HALF_UP ? ir_add(place, 0.5) : place;
    return CALL(rounds == HALF_DOWN || rounds == UP ? "ceil" : "floor", place);
}

/* A triangle, or Keys' cubic. */
static value *filter(const resizing *how, value *distance) {
    value *t = ir_abs(distance);
    return how->mixes == LINEAR ? ir_maximum(ir_sub(1, t), 0)
                                : ir_where(ir_lt(t, 2), cubic_kernel(t, how->cubic_slope), 0);
}

static value *clamped(value *places, const resized_dim *d) {
    return ir_minimum(ir_maximum(places, 0), real_size(size_sub(d->from, 1)));
}

/* Against aliasing, the filter widens as much as the image shrinks. */
static value *mixed(const resizing *how, const resized_dim *d, value *x, value *place) {
    if (how->antialias && d->scale == 0)
        shape_fixed(SHAPE(d->from, d->to));
    double squeeze = how->antialias ? fmin(d->scale, 1) : 1,
           reach = ceil((how->mixes == LINEAR ? 1 : 2) / squeeze);
    REQUIRE(2 * reach <= MOST_TAPS, FG_ERROR_LIMIT, "dim %d shrinks too much for antialias", d->dim);
    int64_t taps = 2 * (int64_t)reach;

    // These are [taps, to].
    value *at = ir_add(ir_sub(CALL("floor", place), reach - 1), ir_iota(SHAPE(taps, 1), 0, FG_F64));
    value *inside = clamped(at, d), *weights = filter(how, ir_mul(ir_sub(at, place), squeeze));
    weights = how->excludes_outside ? ir_where(ir_eq(at, inside), weights, 0) : weights;
    value *total = ir_reduce(PRIM_REDUCE_SUM, weights, SHAPE(0));
    weights = ir_convert(ir_div(weights, ir_where(ir_eq(total, 0), 1, total)), x->dtype);

    value *y = NULL, *indices = ir_convert(inside, FG_I64);
    for (int64_t tap = 0; tap < taps; tap++)
        y = ir_accumulate(y, ir_mul(take_slices(x, d->dim, CALL("select", indices, 0, tap)),
                                    along_dim(CALL("select", weights, 0, tap), d->dim, x->shape.rank)));
    return y;
}

/* Whether each old element is the nearest to just the next `scale` new ones. */
static bool repeats_evenly(const resizing *how, const resized_dim *d) {
    bool is_centered = how->places == HALF_PIXEL || how->places == SYMMETRIC || how->places == PYTORCH;
    bool is_from_edge = how->places == ASYMMETRIC || how->places == FROM_MIDDLE;
    return how->mixes == NEAREST && d->scale >= 1 && d->scale <= INT32_MAX && d->scale == floor(d->scale) &&
           d->to == size_mul(d->from, (int64_t)d->scale) &&
           (how->rounds == DOWN ? is_from_edge : how->rounds != UP && is_centered);
}

static value *resize_dim(const resizing *how, const resized_dim *d, value *x) {
    if (!d->to)
        return ir_narrow(x, d->dim, 0, 0);
    if (repeats_evenly(how, d))
        return CALL("repeat_interleave", x, (int64_t)d->scale, d->dim);
    REQUIRE(size_at_most(1, d->from), FG_ERROR_SHAPE, "dim %d has nothing to resize", d->dim);
    value *place = source_places(how->places, d);
    value *y = how->mixes == NEAREST
                   ? take_slices(x, d->dim, ir_convert(clamped(rounded(how->rounds, place), d), FG_I64))
                   : mixed(how, d, x, place);
    if (how->places != CROP)
        return y;
    value *is_outside = along_dim(ir_ne(place, clamped(place, d)), d->dim, x->shape.rank);
    return ir_where(is_outside, ir_operand(ARG(how->outside), y->dtype), y);
}

typedef VECTOR(resized_dim) resized_dims;

static value *resized(const resizing *how, resized_dims dims, value *given) {
    bool is_rounded = how->mixes != NEAREST && !dtype_is_float(given->dtype);
    value *x = is_rounded ? ir_convert(given, FG_F32) : widened(given);
    EACH (d, dims)
        if (d->to != d->from || d->scale != 1 || d->start != 0 || d->end != 1)
            x = resize_dim(how, d, x);
    if (is_rounded)
        x = CALL("clamp", CALL("round", x), (double)DTYPES[given->dtype].lowest,
                 (double)DTYPES[given->dtype].highest);
    return ir_convert(x, given->dtype);
}

/* An input that is empty counts as absent. Any other must have `count` elements. */
static const constant *listed_input(const onnx_call *c, int place, int count) {
    const constant *known =
        has_input(c, place) && shape_count(input_at(c, place)->shape) ? known_input(c, place) : NULL;
    REQUIRE(!known || shape_count(known->shape) == count, FG_ERROR_SHAPE, "'%s' must have %d elements",
            c->node->input[place], count);
    return known;
}

static int64_t whole_size(double size) {
    REQUIRE(size >= 0 && size <= INT32_MAX, FG_ERROR_SHAPE, "%g is not a size to resize to", size);
    return (int64_t)size;
}

/* A scale is an f32, and so is its product with a size. With a named size, that must be exact. */
static int64_t scaled_size(int64_t size, double scale) {
    enum { FINEST = 256 };
    if (size_is_named(size) && scale > 0 && scale <= FINEST && scale * FINEST == floor(scale * FINEST)) {
        int64_t parts = (int64_t)(scale * FINEST), significand = parts / (parts & -parts);
        if (significand == 1 || size_at_most(size, (1 << 24) / significand))
            return size_div(size_mul(size, parts), FINEST);
    }
    return whole_size((float)scale * (float)size_fixed(size));
}

static double ratio_of(int64_t to, int64_t from) {
    if (!size_is_named(to) && !size_is_named(from))
        return from ? (double)to / (double)from : 1;
    return size_divides(from, to) && !size_is_named(size_div(to, from)) ? (double)size_div(to, from) : 0;
}

/* One of `scales` and `sizes` is given. */
static resized_dims dims_to_resize(const value *x, shape axes, const constant *scales,
                                   const constant *sizes) {
    REQUIRE(!scales != !sizes, FG_ERROR_ARGUMENT, "either scales or sizes must be given");
    resized_dims dims = {0};
    for (int i = 0; i < axes.rank; i++) {
        resized_dim d = {(int)axes.at[i], x->shape.at[axes.at[i]], .end = 1};
        d.to = scales ? scaled_size(d.from, constant_real(scales, i)) : constant_size(sizes, i);
        whole_size((double)size_typical(d.to));
        d.scale = scales ? constant_real(scales, i) : ratio_of(d.to, d.from);
        PUSH(dims, d);
    }
    return dims;
}

static void keep_aspect_ratio(resized_dims dims, bool covers) {
    double scale = covers ? 0 : INFINITY;
    EACH (d, dims)
        shape_fixed(SHAPE(d->from, d->to));
    EACH (d, dims)
        scale = covers ? fmax(scale, d->scale) : fmin(scale, d->scale);
    EACH (d, dims) {
        d->scale = scale;
        d->to = whole_size(scale * (double)d->from + 0.5);
    }
}

/* Upsample, and Resize before opset 11. */
static value *upsample(const onnx_call *c) {
    value *x = input_at(c, 0);
    int rank = x->shape.rank;
    const attribute_message *listed = find_attribute(c, "scales");
    const constant *scales = listed && listed->n_floats == (size_t)rank
                                 ? new_constant(FG_F32, SHAPE(rank), listed->floats)
                                 : listed_input(c, 1, rank);
    resizing how = {(mixing)attribute_choice(c, "mode", "nearest, linear"), DOWN, ASYMMETRIC};
    return resized(&how, dims_to_resize(x, shape_range(rank), scales, NULL), x);
}

static value *resize(const onnx_call *c) {
    if (opset_of(c) < 11)
        return upsample(c);
    value *x = input_at(c, 0);
    resizing how = {
        (mixing)attribute_choice(c, "mode", "nearest, linear, cubic"),
        (rounding)attribute_choice(c, "nearest_mode", "round_prefer_floor, round_prefer_ceil, floor, ceil"),
        (placing)attribute_choice(
            c, "coordinate_transformation_mode",
            "half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric, "
            "tf_crop_and_resize, tf_half_pixel_for_nn"),
        attribute_float(c, "cubic_coeff_a", -0.75),
        attribute_float(c, "extrapolation_value", 0),
        attribute_int(c, "antialias", 0),
        attribute_int(c, "exclude_outside", 0)};
    shape axes = checked_axes(attribute_ints(c, "axes", shape_range(x->shape.rank)), x->shape.rank);
    const constant *sizes = listed_input(c, 3, axes.rank);
    resized_dims dims = dims_to_resize(x, axes, listed_input(c, 2, axes.rank), sizes);
    int policy = attribute_choice(c, "keep_aspect_ratio_policy", "stretch, not_larger, not_smaller");
    if (sizes && policy)
        keep_aspect_ratio(dims, policy == 2);
    const constant *crop = how.places == CROP ? listed_input(c, 1, 2 * axes.rank) : NULL;
    for (int i = 0; crop && i < dims.count; i++) {
        dims.at[i].start = constant_real(crop, i);
        dims.at[i].end = constant_real(crop, dims.count + i);
    }
    return resized(&how, dims, x);
}

static const onnx_op rows[] = {
    {"Resize",
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     .one = resize, .settings = PLACE(1) | PLACE(2)},
    {"Upsample", "mode scales", .one = upsample, .settings = PLACE(1)},
};

const onnx_op_group onnx_resizing = {rows, LENGTH(rows)};
