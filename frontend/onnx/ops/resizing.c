/* ONNX's Resize. It has many more ways than `interpolate` to say where a sample lies and what it mixes. All
 * come to a table for each dim, of the few slices that each new slice is a weighted sum of. */
#include "frontend/onnx/call.h"

typedef enum mixing { NEAREST, LINEAR, CUBIC } mixing;
typedef enum rounding { HALF_DOWN, HALF_UP, DOWN, UP } rounding;
typedef enum placing { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, FROM_MIDDLE } placing;

enum { LARGEST_TABLE = 1 << 20 };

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
    double scale;      /* about `to` over `from` */
    double start, end; /* of the crop, from 0 to 1 */
} resized_dim;

/* Where the new element `i` lies, counted in old elements. */
static double source_place(placing places, const resized_dim *d, int64_t i) {
    double place = (double)i, last = (double)(d->from - 1), centered = (place + 0.5) / d->scale - 0.5;
    double steps = (double)(d->to - 1), span = (d->end - d->start) * last;
    switch (places) {
    case HALF_PIXEL: return centered;
    case SYMMETRIC: return centered + ((double)d->from - (double)d->to / d->scale) / 2;
    case PYTORCH: return d->to > 1 ? centered : 0;
    case ALIGN_CORNERS: return d->to > 1 ? place * last / steps : 0;
    case ASYMMETRIC: return place / d->scale;
    case CROP: return d->start * last + (d->to > 1 ? place * span / steps : span / 2);
    case FROM_MIDDLE: break;
    }
    return centered + 0.5;
}

static double rounded(rounding rounds, double place) {
    return rounds == HALF_DOWN ? ceil(place - 0.5)
           : rounds == HALF_UP ? floor(place + 0.5)
           : rounds == UP      ? ceil(place)
                               : floor(place);
}

/* A triangle, or Keys' cubic. */
static double filter(const resizing *how, double distance) {
    double t = fabs(distance), a = how->cubic_slope;
    if (how->mixes == LINEAR)
        return fmax(1 - t, 0);
    return t <= 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : t < 2 ? a * (((t - 5) * t + 8) * t - 4) : 0;
}

/* Each array is [taps, to]. */
typedef struct tap_table {
    int64_t taps;
    int64_t *places;
    double *weights;
    bool *is_outside; /* [to]: the sample is beyond the input, in a crop */
} tap_table;

static void fill_column(const resizing *how, const resized_dim *d, double squeeze, tap_table *t, int64_t i) {
    double place = source_place(how->places, d, i), last = (double)(d->from - 1), total = 0;
    int64_t before = t->taps / 2 - 1;
    double first = how->mixes == NEAREST ? rounded(how->rounds, place) : floor(place) - (double)before;
    t->is_outside[i] = how->places == CROP && (place < 0 || place > last);
    for (int64_t tap = 0; tap < t->taps; tap++) {
        double at = first + (double)tap, inside = fmin(fmax(at, 0), last);
        t->places[tap * d->to + i] = (int64_t)inside;
        total += t->weights[tap * d->to + i] =
            how->excludes_outside && at != inside ? 0 : filter(how, (at - place) * squeeze);
    }
    for (int64_t tap = 0; total != 0 && tap < t->taps; tap++)
        t->weights[tap * d->to + i] /= total;
}

/* Against aliasing, the filter widens as much as the image shrinks. */
static tap_table table_for(const resizing *how, const resized_dim *d) {
    double squeeze = how->antialias ? fmin(d->scale, 1) : 1;
    double taps = how->mixes == NEAREST ? 1 : 2 * ceil((how->mixes == LINEAR ? 1 : 2) / squeeze);
    REQUIRE(taps * (double)d->to <= LARGEST_TABLE, FG_ERROR_LIMIT,
            "a size of %" PRId64 " is too large to resize to", d->to);
    int64_t count = (int64_t)taps * d->to;
    tap_table t = {(int64_t)taps, NEW(int64_t, count), NEW(double, count), NEW(bool, d->to)};
    for (int64_t i = 0; i < d->to; i++)
        fill_column(how, d, squeeze, &t, i);
    return t;
}

static bool repeats_evenly(const tap_table *t, const resized_dim *d) {
    bool repeats = t->taps == 1 && d->to % d->from == 0;
    for (int64_t i = 0; repeats && i < d->to; i++)
        repeats = t->places[i] == i / (d->to / d->from);
    return repeats;
}

static value *resize_dim(const resizing *how, const resized_dim *d, value *x) {
    if (!d->to)
        return ir_narrow(x, d->dim, 0, 0);
    REQUIRE(d->from > 0, FG_ERROR_SHAPE, "dim %d has nothing to resize", d->dim);
    tap_table t = table_for(how, d);
    int rank = x->shape.rank;
    value *y = repeats_evenly(&t, d) ? CALL("repeat_interleave", x, d->to / d->from, d->dim) : NULL;
    for (int64_t tap = y ? t.taps : 0; tap < t.taps; tap++) {
        value *slices =
            take_slices(x, d->dim, constant_value(&(constant){FG_I64, SHAPE(d->to), t.places + tap * d->to}));
        value *weights = constant_value(&(constant){FG_F64, SHAPE(d->to), t.weights + tap * d->to});
        y = t.taps == 1
                ? slices
                : ir_accumulate(y, ir_mul(slices, along_dim(ir_convert(weights, x->dtype), d->dim, rank)));
    }
    if (how->places != CROP)
        return y;
    value *is_outside =
        along_dim(constant_value(&(constant){FG_BOOL, SHAPE(d->to), t.is_outside}), d->dim, rank);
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

/* One of `scales` and `sizes` is given. A scale is an f32, and so is its product with a size. */
static resized_dims dims_to_resize(const value *x, shape axes, const constant *scales,
                                   const constant *sizes) {
    REQUIRE(!scales != !sizes, FG_ERROR_ARGUMENT, "either scales or sizes must be given");
    resized_dims dims = {0};
    for (int i = 0; i < axes.rank; i++) {
        resized_dim d = {(int)axes.at[i], x->shape.at[axes.at[i]], .end = 1};
        d.to = whole_size(scales ? (float)constant_real(scales, i) * (float)d.from : constant_real(sizes, i));
        d.scale = scales ? constant_real(scales, i) : d.from ? (double)d.to / (double)d.from : 1;
        PUSH(dims, d);
    }
    return dims;
}

static void keep_aspect_ratio(resized_dims dims, bool covers) {
    double scale = covers ? 0 : INFINITY;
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
