/* Normalization layers. They differ in the dims that they take statistics over, and share one core,
 * `standardize`, whose gradient has a closed form with two sums. */
#include "trace/ops/idioms.h"

#include <float.h>

/* The statistics keep their dims, with size 1. */
typedef struct moments {
    value *mean, *deviation, *variance;
} moments;

/* In two passes, so that a large mean cancels before anything is squared. Uncentered, the mean counts as 0.
 */
static moments moments_of(value *x, shape dims, bool centered) {
    moments m = {.mean = centered ? center_of(x, dims) : NULL};
    m.deviation = centered ? ir_sub(x, m.mean) : x;
    m.variance = mean_keeping(ir_mul(m.deviation, m.deviation), dims);
    return m;
}

static value *inverse_spread(value *variance, double eps) {
    return CALL("rsqrt", ir_add(variance, eps));
}

/* The op takes the statistics of `x` as data, since its rule accounts for them. They are made outside it, so
 * that a backward can keep them, and higher derivatives can pass through them. */
static value *standardized(value *x, shape dims, double eps, bool centered) {
    moments m = moments_of(x, dims, centered);
    return CALL("standardize", x, m.mean, inverse_spread(m.variance, eps), dims);
}

static value *standardize(op_args args) {
    value *x = get_tensor(args, "x"), *mean = get_tensor(args, "mean");
    return ir_mul(mean ? ir_sub(x, mean) : x, get_tensor(args, "inverse_spread"));
}

/* The Jacobian is symmetric. */
static value *standardize_slope(const node *n, int operand, value *d) {
    shape dims = get_ints(n, "dims");
    value *y = result_of(n), *along_y = ir_mul(y, mean_keeping(ir_mul(d, y), dims));
    return ir_mul(ir_sub(is_given(n, "mean") ? ir_sub(d, mean_keeping(d, dims)) : d, along_y),
                  get_tensor(n, "inverse_spread"));
}

/* A layer's weight, bias or statistic, or NULL. It has the input's dtype, or f32 beside half precision. */
static value *layer_parameter(op_args args, const char *name, shape sizes) {
    value *x = get_tensor(args, "input"), *given = get_tensor(args, name);
    if (!given)
        return NULL;
    require_shape(given, name, sizes);
    if (!dtype_is_half(x->dtype) || given->dtype != FG_F32)
        require_same_dtype(x, given);
    return widened(given);
}

/* The same, with an entry for each channel, and laid along dim 1. */
static value *channel_parameter(op_args args, const char *name) {
    shape sizes = get_tensor(args, "input")->shape;
    value *vector = layer_parameter(args, name, SHAPE(sizes.at[1]));
    return vector ? along_dim(vector, 1, sizes.rank) : NULL;
}

static value *scale_and_shift(value *y, value *weight, value *bias, fg_dtype dtype) {
    y = weight ? ir_mul(y, weight) : y;
    return ir_convert(bias ? ir_add(y, bias) : y, dtype);
}

static shape trailing_dims(const value *x, shape sizes) {
    int rank = x->shape.rank, first = rank - sizes.rank;
    require_floating(x, "input");
    REQUIRE(sizes.rank > 0 && first >= 0 && shape_equal(shape_part(x->shape, first, rank), sizes),
            FG_ERROR_SHAPE, "normalized_shape %s must be the last sizes of the input, of shape %s",
            shape_text(sizes), shape_text(x->shape));
    return dims_between(first, rank);
}

static value *layer_norm(op_args args) {
    value *x = get_tensor(args, "input");
    shape sizes = get_ints(args, "normalized_shape"), dims = trailing_dims(x, sizes);
    value *weight = layer_parameter(args, "weight", sizes), *bias = layer_parameter(args, "bias", sizes);
    return scale_and_shift(standardized(widened(x), dims, get_float(args, "eps"), true), weight, bias,
                           x->dtype);
}

static value *rms_norm(op_args args) {
    value *x = get_tensor(args, "input"), *weight = get_tensor(args, "weight");
    shape sizes = get_ints(args, "normalized_shape"), dims = trailing_dims(x, sizes);
    if (weight)
        require_shape(weight, "weight", sizes);
    double eps = is_given(args, "eps") ? get_float(args, "eps")
                 : x->dtype == FG_F64  ? DBL_EPSILON
                                       : FLT_EPSILON;
    return scale_and_shift(standardized(widened(x), dims, eps, false), weight, NULL, x->dtype);
}

static void require_channels(const value *x) {
    require_floating(x, "input");
    require_rank(x, "input", 2, MAX_RANK);
}

static value *group_norm(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t groups = get_int(args, "num_groups");
    require_channels(x);
    REQUIRE(groups > 0 && size_fixed(x->shape.at[1]) % groups == 0, FG_ERROR_SHAPE,
            "num_groups = %" PRId64 " must divide the channels of shape %s", groups, shape_text(x->shape));
    REQUIRE(!size_is(shape_count(x->shape), groups), FG_ERROR_SHAPE,
            "shape %s leaves a single value to each group", shape_text(x->shape));
    value *weight = channel_parameter(args, "weight"), *bias = channel_parameter(args, "bias");
    shape grouped = shape_inserted(shape_with(x->shape, 1, x->shape.at[1] / groups), 1, groups);
    value *y = standardized(ir_reshape(widened(x), grouped), dims_between(2, grouped.rank),
                            get_float(args, "eps"), true);
    return scale_and_shift(ir_reshape(y, x->shape), weight, bias, x->dtype);
}

static shape all_but_channels(const value *x) {
    return shape_without(shape_range(x->shape.rank), 1);
}

/* This is batch_norm without its writes. Given no
 * statistics, it uses the batch's. */
static value *normalize_channels(op_args args) {
    value *x = get_tensor(args, "input");
    require_channels(x);
    value *mean = channel_parameter(args, "running_mean"), *variance = channel_parameter(args, "running_var");
    value *weight = channel_parameter(args, "weight"), *bias = channel_parameter(args, "bias");
    if (!mean || !variance)
        return scale_and_shift(standardized(widened(x), all_but_channels(x), get_float(args, "eps"), true),
                               weight, bias, x->dtype);
    value *scale = inverse_spread(variance, get_float(args, "eps"));
    return scale_and_shift(ir_sub(widened(x), mean), weight ? ir_mul(scale, weight) : scale, bias, x->dtype);
}

static void update_statistic(value *running, value *old, value *observed, double momentum) {
    value *kept = ir_mul(ir_detach(old), 1 - momentum);
    value *updated = ir_reshape(ir_add(kept, ir_mul(observed, momentum)), running->shape);
    ir_write(running, updated);
}

/* count / (count - 1), which corrects a variance for the mean that was taken from the same elements. */
static value *unbiased(value *variance, int64_t count) {
    if (!size_is_named(count))
        return ir_mul(variance, (double)count / ((double)count - 1));
    return ir_mul(variance, ir_div(ir_size(count, FG_F64), size_sub(count, 1)));
}

static value *normalize_batch(op_args args) {
    value *x = get_tensor(args, "input"), *running_mean = get_tensor(args, "running_mean"),
          *running_var = get_tensor(args, "running_var");
    value *weight = get_tensor(args, "weight"), *bias = get_tensor(args, "bias");
    bool training = get_bool(args, "training");
    double momentum = get_float(args, "momentum"), eps = get_float(args, "eps");
    if (shape_equal(x->shape, SHAPE(0))) /* PyTorch lets this one through, though it has no channel dim */
        return CALL("clone", x);
    require_channels(x);
    REQUIRE(!running_mean == !running_var && (training || running_mean), FG_ERROR_ARGUMENT,
            "give both running_mean and running_var; only training can do with neither");
    if (!training)
        return CALL("normalize_channels", x, running_mean, running_var, weight, bias, eps);

    int64_t count = reduced_count(x, all_but_channels(x));
    value *y = CALL("normalize_channels", x, arg_none(), arg_none(), weight, bias, eps);
    value *old_mean = channel_parameter(args, "running_mean"),
          *old_var = channel_parameter(args, "running_var");
    if (running_mean && size_below(0, count)) {
        moments m = moments_of(widened(ir_detach(x)), all_but_channels(x), true);
        update_statistic(running_mean, old_mean, m.mean, momentum);
        update_statistic(running_var, old_var, unbiased(m.variance, count), momentum);
    }
    return y;
}

/* ATen's op leaves these checks to torch.nn.functional. */
static value *batch_norm(op_args args) {
    const value *x = get_tensor(args, "input");
    bool training = get_bool(args, "training");
    double eps = get_float(args, "eps");
    REQUIRE(training ? eps > 0 : eps >= 0, FG_ERROR_ARGUMENT, "eps must be positive, but is %g", eps);
    REQUIRE(!training || x->shape.rank < 2 || !size_is(reduced_count(x, all_but_channels(x)), 1),
            FG_ERROR_SHAPE, "training needs more than one value per channel, but the input has shape %s",
            shape_text(x->shape));
    return normalize_batch(args);
}

/* Each channel of each sample is a group. The running statistics follow their means over the batch. */
static value *instance_norm(op_args args) {
    value *x = get_tensor(args, "input"), *running_mean = get_tensor(args, "running_mean"),
          *running_var = get_tensor(args, "running_var");
    value *weight = get_tensor(args, "weight"), *bias = get_tensor(args, "bias");
    double momentum = get_float(args, "momentum"), eps = get_float(args, "eps");
    if (!get_bool(args, "use_input_stats"))
        return CALL("contiguous",
                    CALL("batch_norm", x, running_mean, running_var, weight, bias, false, momentum, eps));
    require_channels(x);
    REQUIRE(!running_mean == !running_var, FG_ERROR_ARGUMENT,
            "give both running_mean and running_var, or neither");
    shape spatial = dims_between(2, x->shape.rank);
    int64_t count = reduced_count(x, spatial);
    REQUIRE(!size_is(count, 1), FG_ERROR_SHAPE,
            "each channel needs more than one value, but the input has shape %s", shape_text(x->shape));
    value *y = CALL("contiguous", CALL("group_norm", x, max_i64(x->shape.at[1], 1), weight, bias, eps));
    if (running_mean && size_below(0, count)) {
        moments m = moments_of(widened(ir_detach(x)), spatial, true);
        update_statistic(running_mean, channel_parameter(args, "running_mean"),
                         mean_keeping(m.mean, SHAPE(0)), momentum);
        update_statistic(running_var, channel_parameter(args, "running_var"),
                         unbiased(mean_keeping(m.variance, SHAPE(0)), count), momentum);
    }
    return y;
}

/* The weight that nn.utils.weight_norm makes: each slice of v along `dim` is given the length g. With a dim
 * of -1, all of v is. */
static value *weight_norm(op_args args) {
    value *v = get_tensor(args, "v");
    int64_t dim = get_int(args, "dim");
    require_rank(v, "v", dim == -1 ? 0 : 1, MAX_RANK);
    shape others = shape_range(v->shape.rank);
    if (dim != -1)
        others = shape_without(others, wrap_dim(dim, v->shape.rank));
    value *lengths = others.rank ? CALL("linalg_vector_norm", v, 2, others, true) : ir_abs(v);
    return ir_mul(v, ir_div(get_tensor(args, "g"), lengths));
}

/* A layer's result, then the mean and the inverse spread of its input over `dims`, in the shape `sizes`. ATen
 * gives these for its own backward. They have no derivatives, and have the dtype of the layer's parameters.
 */
static values with_statistics(op_args args, value *y, shape dims, shape sizes) {
    value *x = get_tensor(args, "input"), *weight = get_tensor(args, "weight");
    moments m = moments_of(widened(CALL("detach", x)), dims, true);
    values made = TUPLE(y, m.mean, inverse_spread(m.variance, get_float(args, "eps")));
    for (int i = 1; i < made.count; i++)
        made.at[i] = ir_convert(ir_reshape(made.at[i], sizes), weight ? weight->dtype : x->dtype);
    return made;
}

static values native_layer_norm(op_args args) {
    value *x = get_tensor(args, "input");
    shape normalized = get_ints(args, "normalized_shape"), dims = trailing_dims(x, normalized);
    value *y = CALL("layer_norm", x, normalized, get_tensor(args, "weight"), get_tensor(args, "bias"),
                    get_float(args, "eps"));
    shape rows = shape_part(x->shape, 0, x->shape.rank - dims.rank);
    return with_statistics(args, y, dims, shape_joined(rows, shape_filled(dims.rank, 1)));
}

/* Outside training, the statistics are empty. */
static values native_batch_norm(op_args args) {
    value *x = get_tensor(args, "input"), *y = normalize_batch(args);
    require_channels(x);
    values made = with_statistics(args, y, all_but_channels(x), SHAPE(x->shape.at[1]));
    for (int i = 1; i < made.count && !get_bool(args, "training"); i++)
        made.at[i] = CALL("clone", ir_full(SHAPE(0), made.at[i]->dtype, 0));
    return made;
}

static value *normalize(op_args args) {
    value *x = get_tensor(args, "input");
    value *length = CALL("linalg_vector_norm", x, get_float(args, "p"), get_arg(args, "dim"), true);
    return ir_div(x, CALL("clamp", length, get_float(args, "eps")));
}

/* As in PyTorch, the gradient reaches a length that `eps` has replaced. */
static value *direction_of(value *x, int64_t dim, double eps) {
    value *length = CALL("linalg_vector_norm", x, 2, dim, true), *clamped = CALL("clamp", length, eps);
    return ir_div(x, ir_graft(clamped, length, clamped));
}

static value *cosine_similarity(op_args args) {
    value *x1 = get_tensor(args, "x1"), *x2 = get_tensor(args, "x2");
    int64_t dim = get_int(args, "dim");
    double eps = get_float(args, "eps");
    require_floating(x1, "x1 or x2");
    REQUIRE(eps >= 0, FG_ERROR_ARGUMENT, "eps cannot be negative, but is %g", eps);
    shape sizes = broadcast_shapes(x1->shape, x2->shape);
    value *first = direction_of(ir_broadcast(x1, sizes), dim, eps);
    value *second = direction_of(ir_broadcast(x2, sizes), dim, eps);
    return CALL("sum", ir_mul(first, second), dim);
}

#define AFFINE "weight: Tensor? = None, bias: Tensor? = None, "

static const op rows[] = {
    {"layer_norm", "input: Tensor, normalized_shape: Sizes, " AFFINE "eps: Float = 1e-5",
     .decompose = layer_norm},
    {"rms_norm", "input: Tensor, normalized_shape: Sizes, weight: Tensor? = None, eps: Float? = None",
     .order = ORDER_OF_IMAGE, .decompose = rms_norm},
    {"group_norm", "input: Tensor, num_groups: Int, " AFFINE "eps: Float = 1e-5", .order = ORDER_OF_IMAGE,
     .decompose = group_norm},
    {"batch_norm",
     "input: Tensor, running_mean: Tensor?, running_var: Tensor?, " AFFINE
     "training: Bool = False, momentum: Float = 0.1, eps: Float = 1e-5",
     OP_SEE_THROUGH, .decompose = batch_norm},
    {"instance_norm",
     "input: Tensor, running_mean: Tensor? = None, running_var: Tensor? = None, " AFFINE
     "use_input_stats: Bool = True, momentum: Float = 0.1, eps: Float = 1e-5",
     OP_SEE_THROUGH, .decompose = instance_norm},
    {"weight_norm", "v: Tensor, g: Tensor, dim: Int = 0", OP_WIDEN, .decompose = weight_norm},
    {"normalize", "input: Tensor, p: Float = 2.0, dim: Ints? = 1, eps: Float = 1e-12", OP_WIDEN | OP_COMPLEX,
     .order = ORDER_OF_FIRST, .decompose = normalize},
    {"cosine_similarity", "x1: Tensor, x2: Tensor, dim: Int = 1, eps: Float = 1e-8", OP_PROMOTE | OP_WIDEN,
     .decompose = cosine_similarity},
    {"native_layer_norm", "input: Tensor, normalized_shape: Ints, weight: Tensor?, bias: Tensor?, eps: Float",
     OP_SEE_THROUGH | OP_INTERNAL, .decompose_tuple = native_layer_norm},
    {"native_batch_norm",
     "input: Tensor, weight: Tensor?, bias: Tensor?, running_mean: Tensor?, running_var: Tensor?, "
     "training: Bool, momentum: Float, eps: Float",
     OP_SEE_THROUGH | OP_INTERNAL, .decompose_tuple = native_batch_norm},
    {"standardize", "x: Tensor, mean: Data?, inverse_spread: Data, dims: Ints", OP_INTERNAL,
     .decompose = standardize, .slope = standardize_slope, .batch = batch_shifting_dims},
    {"normalize_channels",
     "input: Tensor, running_mean: Tensor?, running_var: Tensor?, weight: Tensor?, bias: Tensor?, "
     "eps: Float",
     OP_INTERNAL, .order = ORDER_OF_IMAGE, .decompose = normalize_channels},
};

const op_group norms_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
