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
    moments m = {.mean = centered ? mean_keeping(x, dims) : NULL};
    m.deviation = centered ? ir_sub(x, m.mean) : x;
    m.variance = mean_keeping(ir_mul(m.deviation, m.deviation), dims);
    return m;
}

static value *inverse_spread(value *variance, arg eps) {
    return CALL("rsqrt", ir_add(variance, eps));
}

/* standardize(x, dims, eps, centered) */
static value *standardize(const arg *args) {
    moments m = moments_of(args[0].tensor, arg_shape(args[1]), args[3].integer);
    return ir_mul(m.deviation, inverse_spread(m.variance, args[2]));
}

/* The Jacobian is symmetric. The statistics are built again, which lets higher derivatives pass through
 * them; they are then merged with the forward's. */
static value *standardize_slope(const node *n, int operand, value *d) {
    shape dims = arg_shape(n->args[1]);
    bool centered = n->args[3].integer;
    value *y = n->results.at[0], *variance = moments_of(n->operands.at[operand], dims, centered).variance;
    value *along_y = ir_mul(y, mean_keeping(ir_mul(d, y), dims));
    return ir_mul(ir_sub(centered ? ir_sub(d, mean_keeping(d, dims)) : d, along_y),
                  inverse_spread(variance, n->args[2]));
}

/* A layer's weight, bias or statistic, or NULL. It has the input's dtype, or f32 beside half precision. */
static value *layer_parameter(arg given, const char *name, const value *x, shape sizes) {
    if (!given.tensor)
        return NULL;
    require_shape(given.tensor, name, sizes);
    if (!dtype_is_half(x->dtype) || given.tensor->dtype != FG_F32)
        require_same_dtype(x, given.tensor);
    return widened(given.tensor);
}

/* The same, with an entry for each channel, and laid along dim 1. */
static value *channel_parameter(arg given, const char *name, const value *x) {
    value *vector = layer_parameter(given, name, x, SHAPE(x->shape.at[1]));
    return vector ? along_dim(vector, 1, x->shape.rank) : NULL;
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

static value *layer_norm(const arg *args) {
    value *x = args[0].tensor;
    shape sizes = arg_shape(args[1]), dims = trailing_dims(x, sizes);
    value *weight = layer_parameter(args[2], "weight", x, sizes),
          *bias = layer_parameter(args[3], "bias", x, sizes);
    return scale_and_shift(CALL("standardize", widened(x), dims, args[4], true), weight, bias, x->dtype);
}

static value *rms_norm(const arg *args) {
    value *x = args[0].tensor, *weight = args[2].tensor;
    shape sizes = arg_shape(args[1]), dims = trailing_dims(x, sizes);
    if (weight)
        require_shape(weight, "weight", sizes);
    double eps = args[3].kind != ARG_NONE ? args[3].real : x->dtype == FG_F64 ? DBL_EPSILON : FLT_EPSILON;
    return scale_and_shift(CALL("standardize", widened(x), dims, eps, false), weight, NULL, x->dtype);
}

static void require_channels(const value *x) {
    require_floating(x, "input");
    require_rank(x, "input", 2, MAX_RANK);
}

static value *group_norm(const arg *args) {
    value *x = args[0].tensor;
    int64_t groups = args[1].integer;
    require_channels(x);
    REQUIRE(groups > 0 && x->shape.at[1] % groups == 0, FG_ERROR_SHAPE,
            "num_groups = %" PRId64 " must divide the channels of shape %s", groups, shape_text(x->shape));
    REQUIRE(shape_count(x->shape) != groups, FG_ERROR_SHAPE, "shape %s leaves a single value to each group",
            shape_text(x->shape));
    value *weight = channel_parameter(args[2], "weight", x), *bias = channel_parameter(args[3], "bias", x);
    shape grouped = shape_inserted(shape_with(x->shape, 1, x->shape.at[1] / groups), 1, groups);
    value *y =
        CALL("standardize", ir_reshape(widened(x), grouped), dims_between(2, grouped.rank), args[4], true);
    return scale_and_shift(ir_reshape(y, x->shape), weight, bias, x->dtype);
}

static shape all_but_channels(const value *x) {
    return shape_without(shape_range(x->shape.rank), 1);
}

/* normalize_channels(input, mean, var, weight, bias, eps) is batch_norm without its writes. Given no
 * statistics, it uses the batch's. */
static value *normalize_channels(const arg *args) {
    value *x = args[0].tensor;
    require_channels(x);
    value *mean = channel_parameter(args[1], "running_mean", x),
          *variance = channel_parameter(args[2], "running_var", x);
    value *weight = channel_parameter(args[3], "weight", x), *bias = channel_parameter(args[4], "bias", x);
    if (!mean || !variance)
        return scale_and_shift(CALL("standardize", widened(x), all_but_channels(x), args[5], true), weight,
                               bias, x->dtype);
    value *scale = inverse_spread(variance, args[5]);
    return scale_and_shift(ir_sub(widened(x), mean), weight ? ir_mul(scale, weight) : scale, bias, x->dtype);
}

static void update_statistic(value *running, value *old, value *observed, double momentum) {
    value *kept = ir_mul(ir_detach(old), 1 - momentum);
    value *updated = ir_reshape(ir_add(kept, ir_mul(observed, momentum)), running->shape);
    ir_write(running, updated);
}

static value *batch_norm(const arg *args) {
    value *x = args[0].tensor, *running_mean = args[1].tensor, *running_var = args[2].tensor;
    bool training = args[5].integer;
    double momentum = args[6].real, eps = args[7].real;
    if (shape_equal(x->shape, SHAPE(0))) /* PyTorch lets this one through, though it has no channel dim */
        return CALL("clone", x);
    require_channels(x);
    REQUIRE(!running_mean == !running_var && (training || running_mean), FG_ERROR_ARGUMENT,
            "give both running_mean and running_var; only training can do with neither");
    REQUIRE(training ? eps > 0 : eps >= 0, FG_ERROR_ARGUMENT, "eps must be positive, but is %g", eps);
    if (!training)
        return CALL("normalize_channels", x, running_mean, running_var, args[3], args[4], eps);

    double count = (double)reduced_count(x, all_but_channels(x));
    REQUIRE(count != 1, FG_ERROR_SHAPE,
            "training needs more than one value per channel, but the input has shape %s",
            shape_text(x->shape));
    value *y = CALL("normalize_channels", x, arg_none(), arg_none(), args[3], args[4], eps);
    value *old_mean = channel_parameter(args[1], "running_mean", x),
          *old_var = channel_parameter(args[2], "running_var", x);
    if (running_mean && count > 0) {
        moments m = moments_of(widened(ir_detach(x)), all_but_channels(x), true);
        update_statistic(running_mean, old_mean, m.mean, momentum);
        update_statistic(running_var, old_var, ir_mul(m.variance, count / (count - 1)), momentum);
    }
    return y;
}

static value *normalize(const arg *args) {
    value *length = CALL("linalg_vector_norm", args[0], args[1], args[2], true);
    return ir_div(args[0], CALL("clamp", length, args[3]));
}

/* As in PyTorch, the gradient reaches a length that `eps` has replaced. */
static value *direction_of(value *x, arg dim, arg eps) {
    value *length = CALL("linalg_vector_norm", x, 2, dim, true), *clamped = CALL("clamp", length, eps);
    return ir_div(x, ir_graft(clamped, length, clamped));
}

static value *cosine_similarity(const arg *args) {
    require_floating(args[0].tensor, "x1 or x2");
    REQUIRE(args[3].real >= 0, FG_ERROR_ARGUMENT, "eps cannot be negative, but is %g", args[3].real);
    shape sizes = broadcast_shapes(args[0].tensor->shape, args[1].tensor->shape);
    value *first = direction_of(ir_broadcast(args[0].tensor, sizes), args[2], args[3]);
    value *second = direction_of(ir_broadcast(args[1].tensor, sizes), args[2], args[3]);
    return CALL("sum", ir_mul(first, second), args[2]);
}

#define AFFINE "weight: Tensor? = None, bias: Tensor? = None, "

static const op rows[] = {
    {"layer_norm", "input: Tensor, normalized_shape: Ints, " AFFINE "eps: Float = 1e-5",
     .decompose = layer_norm},
    {"rms_norm", "input: Tensor, normalized_shape: Ints, weight: Tensor? = None, eps: Float? = None",
     .decompose = rms_norm},
    {"group_norm", "input: Tensor, num_groups: Int, " AFFINE "eps: Float = 1e-5", .decompose = group_norm},
    {"batch_norm",
     "input: Tensor, running_mean: Tensor?, running_var: Tensor?, " AFFINE
     "training: Bool = False, momentum: Float = 0.1, eps: Float = 1e-5",
     OP_SEE_THROUGH, .decompose = batch_norm},
    {"normalize", "input: Tensor, p: Float = 2.0, dim: Ints? = 1, eps: Float = 1e-12", OP_WIDEN,
     .decompose = normalize},
    {"cosine_similarity", "x1: Tensor, x2: Tensor, dim: Int = 1, eps: Float = 1e-8", OP_PROMOTE | OP_WIDEN,
     .decompose = cosine_similarity},
    {"standardize", "x: Tensor, dims: Ints, eps: Float, centered: Bool", OP_INTERNAL,
     .decompose = standardize, .slope = standardize_slope, .batch = batch_shifting_dims},
    {"normalize_channels",
     "input: Tensor, mean: Tensor?, var: Tensor?, weight: Tensor?, bias: Tensor?, eps: Float", OP_INTERNAL,
     .decompose = normalize_channels},
};

const op_group norms_ops = {"layers", rows, LENGTH(rows)};
