/* Random ops. Each draws a key, and an element is a pure function of that key and its row-major position. So
 * no fusion, order or thread count can change it, and a backward that recomputes a mask gets the forward's.
 */
#include "trace/ops/factories.h"

static value *fresh_bits(shape sizes) {
    value *key = apply(primitive_op(PRIM_DRAW), NULL).at[0];
    sizes = ir_full(sizes, FG_BOOL, 0)->shape; // the value checks the sizes
    return ir_binary(PRIM_RANDOM_BITS, ARG(key), ARG(ir_positions(sizes)));
}

static fg_dtype sampling_dtype(fg_dtype dtype) {
    REQUIRE(dtype_is_float(dtype), FG_ERROR_DTYPE, "needs a floating-point dtype, not %s", dtype_name(dtype));
    return dtype == FG_F64 ? FG_F64 : FG_F32;
}

/* Evenly spaced numbers in [0, 1) that `dtype` holds exactly, as f32 or f64. A wrapping product keeps just as
 * many bits as fit, so nothing is rounded and none becomes 1. */
static value *unit_uniform(shape sizes, fg_dtype dtype) {
    fg_dtype real = sampling_dtype(dtype), word = real == FG_F64 ? FG_I64 : FG_I32;
    int width = 8 * (int)dtype_size(word);
    value *kept =
        ir_mul(ir_convert(fresh_bits(sizes), word), INT64_C(1) << (width - DTYPES[dtype].precision));
    return ir_add(ir_mul(ir_convert(kept, real), ldexp(1, -width)), 0.5);
}

/* By the Box-Muller transform, as f32 or f64. */
static value *unit_normal(shape sizes, fg_dtype dtype) {
    fg_dtype real = sampling_dtype(dtype);
    value *radius = ir_sqrt(ir_mul(ir_log(ir_sub(1, unit_uniform(sizes, real))), -2));
    return ir_mul(radius, ir_unary(PRIM_COS, ir_mul(unit_uniform(sizes, real), 2 * M_PI)));
}

/* The tensor that a `_like` op imitates, or NULL for an op that is given a size. */
static value *model_of(op_args args) {
    return has_parameter(args, "input") ? get_tensor(args, "input") : NULL;
}

static shape sizes_of(op_args args) {
    return model_of(args) ? model_of(args)->shape : get_ints(args, "size");
}

/* The parts of a complex number are drawn by themselves, and then multiplied by `share`. */
static value *sampled(op_args args, value *(*distribution)(shape, fg_dtype), double share) {
    value *model = model_of(args);
    fg_dtype dtype = chosen_dtype(args, model ? model->dtype : FG_F32);
    value *x = distribution(sizes_of(args), dtype_of_parts(dtype));
    if (dtype_is_complex(dtype))
        x = ir_complex(ir_mul(x, share), ir_mul(distribution(x->shape, x->dtype), share));
    return new_tensor(ir_convert(x, dtype), model, args);
}

/* A complex tensor is filled as its parts would be. */
static value *fill_parts(op_args args) {
    value *target = get_tensor(args, "input");
    apply(args.op, args_with(args, "input", ARG(CALL("view_as_real", target))).at);
    return target;
}

static value *rand_uniform(op_args args) {
    return sampled(args, unit_uniform, 1);
}

static value *rand_normal(op_args args) {
    return sampled(args, unit_normal, M_SQRT1_2);
}

static value *fill_uniform(op_args args) {
    value *target = get_tensor(args, "input"), *unit = unit_uniform(target->shape, target->dtype);
    double low = get_float(args, "from"), high = get_float(args, "to");
    REQUIRE(low <= high && isfinite(high - low), FG_ERROR_ARGUMENT, "[%g, %g) is not a finite range", low,
            high);
    require_fill_value(get_arg(args, "from"), target->dtype);
    require_fill_value(get_arg(args, "to"), target->dtype);
    require_fill_value(ARG(high - low), target->dtype);
    value *x = ir_convert(ir_add(ir_mul(unit, high - low), low), target->dtype);
    return ir_write(target, ir_where(ir_lt(x, high), x, low)); // rounding can reach the open end
}

/* `mean` and `std` are numbers or tensors. The result is f32 or f64. */
static value *normal_around(op_args args, shape sizes, fg_dtype dtype) {
    arg spread = get_arg(args, "std");
    if (spread.tensor)
        ir_ensure(ir_ge(spread, 0), FG_ERROR_CHECK, "an element of std is negative or nan");
    else
        REQUIRE(spread.real >= 0, FG_ERROR_ARGUMENT, "std cannot be negative, but is %g", spread.real);
    return ir_add(ir_mul(unit_normal(sizes, dtype), spread), get_arg(args, "mean"));
}

static value *fill_normal(op_args args) {
    value *target = get_tensor(args, "input");
    return ir_write(target, normal_around(args, target->shape, target->dtype));
}

/* The two parts share the variance, and each has the whole mean, as in PyTorch. */
static value *fill_complex_normal(op_args args) {
    return fill_parts(args_with(args, "std", ARG(get_float(args, "std") * M_SQRT1_2)));
}

static value *normal_of_size(op_args args) {
    fg_dtype dtype = chosen_dtype(args, FG_F32);
    return new_tensor(ir_convert(normal_around(args, get_ints(args, "size"), dtype), dtype), NULL, args);
}

/* As in PyTorch, the result requires grad if a parameter does, and its derivative is zero. */
static value *normal_of_tensors(op_args args) {
    value *mean = get_tensor(args, "mean"), *spread = get_tensor(args, "std");
    REQUIRE(mean || spread, FG_ERROR_ARGUMENT, "give a size, or a tensor for mean or std");
    values given = mean && spread ? TUPLE(mean, spread) : one(mean ? mean : spread);
    fg_dtype dtype = given.at[0]->dtype;
    value *x =
        normal_around(args, broadcast_shapes(given.at[0]->shape, given.at[given.count - 1]->shape), dtype);
    return CALL("tie", ir_convert(ir_detach(x), dtype), given);
}

/* By inverting the distribution function. The result is never 0, since its users take its logarithm. */
static value *fill_exponential(op_args args) {
    value *target = get_tensor(args, "input");
    double rate = get_float(args, "lambd");
    REQUIRE(rate > 0, FG_ERROR_ARGUMENT, "lambd must be positive, but is %g", rate);
    fg_dtype real = sampling_dtype(target->dtype);
    value *uniform = ir_maximum(unit_uniform(target->shape, real), ldexp(0.5, -DTYPES[real].precision));
    value *x = ir_mul(ir_unary(PRIM_LOG1P, ir_neg(uniform)), -1 / rate);
    double least_normal = ldexp(1, 1 - ilogb(dtype_largest(target->dtype)));
    return ir_write(target, isinf(rate) ? x : ir_maximum(x, least_normal));
}

/* The nearest integer that `dtype` holds, below `n` or above it; and `n` if it holds that. */
static int64_t held_integer(int64_t n, fg_dtype dtype, bool above) {
    require_fill_value(ARG((double)n), dtype);
    REQUIRE(dtype != FG_BOOL || n == 0 || n == 1, FG_ERROR_DTYPE, "bool cannot hold %" PRId64, n);
    if (!dtype_is_float(dtype) || n == 0)
        return n;
    int dropped = ilogb((double)n) + 1 - DTYPES[dtype].precision;
    int64_t spacing = INT64_C(1) << max_i64(dropped, 0), below = n & -spacing;
    return above && below < n && below <= INT64_MAX - spacing ? below + spacing : below;
}

/* In [0, span), where a span of 2^63 or more has wrapped around, as the results then do. */
static value *bits_below(shape sizes, int64_t span) {
    value *bits = fresh_bits(sizes);
    if (span < 0)
        return ir_where(ir_and(ir_lt(bits, 0), ir_ge(bits, span)), ir_sub(bits, span), bits);
    value *rest = ir_binary(PRIM_FMOD, ARG(bits), ARG(span));
    return ir_where(ir_lt(rest, 0), ir_add(rest, span), rest);
}

static value *integers(int64_t low, int64_t high, shape sizes, fg_dtype dtype) {
    REQUIRE(size_below(low, high), FG_ERROR_ARGUMENT, "low must be less than high, but they are %s and %s",
            size_text(low), size_text(high));
    if (size_is_named(high) && dtype == FG_I64)
        return ir_add(bits_below(sizes, size_sub(high, low)), low);
    high = size_fixed(high);
    int64_t least = held_integer(low, dtype, true), most = held_integer(high - 1, dtype, false);
    REQUIRE(low <= least && least <= most, FG_ERROR_DTYPE, "%s holds no integer in the range",
            dtype_name(dtype));
    value *x = ir_add(bits_below(sizes, (int64_t)((uint64_t)most - (uint64_t)least + 1)), least);
    return ir_convert(x, dtype);
}

static value *randint(op_args args) {
    value *model = model_of(args);
    int64_t low = has_parameter(args, "low") ? get_int(args, "low") : 0;
    fg_dtype dtype = chosen_dtype(args, model ? model->dtype : FG_I64);
    return new_tensor(integers(low, get_int(args, "high"), sizes_of(args), dtype), model, args);
}

static value *fill_integers(op_args args) {
    value *target = get_tensor(args, "input");
    int64_t low = has_parameter(args, "from") ? get_int(args, "from") : 0;
    return ir_write(target, integers(low, get_int(args, "to"), target->shape, target->dtype));
}

static value *randperm(op_args args) {
    fg_dtype dtype = chosen_dtype(args, FG_I64);
    value *order = CALL("argsort", fresh_bits(SHAPE(get_int(args, "n"))));
    int64_t last = max_i64(get_int(args, "n") - 1, 0);
    REQUIRE(held_integer(last, dtype, false) == last &&
                (!dtype_is_float(dtype) || last <= INT64_C(1) << DTYPES[dtype].precision),
            FG_ERROR_DTYPE, "%s cannot hold every integer up to %" PRId64, dtype_name(dtype), last);
    return new_tensor(ir_convert(order, dtype), NULL, args);
}

static double checked_probability(arg p) {
    REQUIRE(p.real >= 0 && p.real <= 1, FG_ERROR_ARGUMENT, "the probability p must be from 0 to 1, but is %g",
            p.real);
    return p.real;
}

/* As in PyTorch, the result requires grad if the input does, and its derivative is zero. */
static value *outcomes_like(value *x, value *outcomes) {
    return CALL("tie", ir_convert(outcomes, x->dtype), x);
}

/* True with the probability `p`: a number, or a tensor that broadcasts to `sizes`. */
static value *trials(shape sizes, arg p) {
    if (!p.tensor)
        return ir_lt(unit_uniform(sizes, FG_F64), checked_probability(p));
    value *uniform = unit_uniform(sizes, sampling_dtype(p.tensor->dtype));
    ir_ensure(ir_and(ir_ge(p, 0), ir_le(p, 1)), FG_ERROR_CHECK, "a probability is not from 0 to 1");
    return ir_lt(uniform, ir_broadcast(p.tensor, sizes));
}

static value *bernoulli(op_args args) {
    value *x = get_tensor(args, "input");
    return outcomes_like(x, trials(x->shape, has_parameter(args, "p") ? get_arg(args, "p") : ARG(x)));
}

/* The number of trials up to the first success, by inverting the distribution function. */
static value *fill_geometric(op_args args) {
    value *target = get_tensor(args, "input");
    double p = get_float(args, "p");
    REQUIRE(p > 0 && p < 1, FG_ERROR_ARGUMENT, "p must lie between 0 and 1, but is %g", p);
    value *failures = ir_div(ir_unary(PRIM_LOG1P, ir_neg(unit_uniform(target->shape, FG_F64))), log1p(-p));
    return ir_write(target, ir_convert(ir_add(ir_unary(PRIM_FLOOR, failures), 1), target->dtype));
}

static value *fill_bernoulli(op_args args) {
    value *target = get_tensor(args, "input");
    return ir_write(target, trials(target->shape, get_arg(args, "p")));
}

/* The first category whose running total exceeds a uniform share of the whole. */
static value *sample_with_replacement(value *weights, int64_t count) {
    int last = weights->shape.rank - 1;
    value *totals = ir_scan(PRIM_SCAN_SUM, weights, last);
    value *whole = ir_narrow(totals, last, size_sub(weights->shape.at[last], 1), 1);
    value *share = ir_mul(unit_uniform(shape_with(weights->shape, last, count), FG_F64), whole);
    return CALL("searchsorted", totals, share, KEYWORD(right, true));
}

/* A race: each category arrives after an exponential time, with its weight as the rate. */
static value *sample_without_replacement(value *weights, int64_t count) {
    value *speeds = ir_div(weights, ir_neg(ir_log(unit_uniform(weights->shape, FG_F64))));
    return count == 1 ? CALL("argmax", speeds, -1, KEYWORD(keepdim, true))
                      : CALL_TUPLE("topk", speeds, count).at[1];
}

static value *multinomial(op_args args) {
    require_floating(get_tensor(args, "input"), "input");
    require_rank(get_tensor(args, "input"), "input", 1, 2);
    value *weights = ir_convert(ir_detach(get_tensor(args, "input")), FG_F64);
    int last = weights->shape.rank - 1;
    int64_t count = get_int(args, "num_samples"), categories = weights->shape.at[last];
    bool replaces = get_bool(args, "replacement");
    REQUIRE(count > 0 && size_at_most(replaces ? 1 : count, categories), FG_ERROR_ARGUMENT,
            "cannot draw %" PRId64 " samples from %s categories %s replacement", count, size_text(categories),
            replaces ? "with" : "without");
    ir_ensure(ir_and(ir_ge(weights, 0), ir_lt(weights, INFINITY)), FG_ERROR_CHECK,
              "a probability is negative, inf or nan");
    ir_ensure(ir_gt(ir_reduce(PRIM_REDUCE_MAX, weights, SHAPE(last)), 0), FG_ERROR_CHECK,
              "the probabilities of a row are all zero");
    return CALL("clone", (replaces ? sample_with_replacement : sample_without_replacement)(weights, count));
}

/* It multiplies rather than selects, so that a nan stays one, as in PyTorch. */
static value *dropout(op_args args) {
    value *x = get_tensor(args, "input");
    double p = checked_probability(get_arg(args, "p"));
    if (!get_bool(args, "training") || p == 0 || shape_count(x->shape) == 0)
        return x;
    if (p == 1)
        return ir_mul(x, ir_like(x, 0));
    require_floating(x, "input");
    value *kept = ir_ge(unit_uniform(x->shape, FG_F32), p);
    return ir_mul(x, ir_where(kept, ir_like(x, 1 / (1 - p)), 0));
}

/* A leaky_relu whose slope is drawn for each element while training, and is their mean otherwise. */
static value *randomized_relu(op_args args) {
    value *x = get_tensor(args, "input");
    double lower = get_float(args, "lower"), upper = get_float(args, "upper");
    require_floating(x, "input");
    REQUIRE(lower <= upper, FG_ERROR_ARGUMENT, "lower = %g cannot exceed upper = %g", lower, upper);
    if (!get_bool(args, "training"))
        return CALL("leaky_relu", x, (lower + upper) / 2);
    value *slopes = ir_add(ir_mul(unit_uniform(x->shape, FG_F32), upper - lower), lower);
    return ir_mul(x, ir_convert(ir_where(ir_le(x, 0), slopes, 1), x->dtype));
}

static const op rows[] = {
    {"rand", "size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = rand_uniform},
    {"randn", "size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = rand_normal},
    {"randint", "high: Size, size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randint},
    {"randint", "low: Int, high: Size, size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randint},
    {"rand_like", "input: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = rand_uniform},
    {"randn_like", "input: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = rand_normal},
    {"randint_like", "input: Data, high: Int, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randint},
    {"randint_like", "input: Data, low: Int, high: Int, " FACTORY_OPTIONS, OP_SEE_THROUGH,
     .decompose = randint},
    {"normal", "mean: Float, std: Float, size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH,
     .decompose = normal_of_size},
    {"normal", "mean: Operand = 0, std: Operand = 1", OP_SEE_THROUGH, .decompose = normal_of_tensors},
    {"bernoulli", "input: Tensor", OP_SEE_THROUGH, .decompose = bernoulli},
    {"bernoulli", "input: Tensor, p: Float", OP_SEE_THROUGH, .decompose = bernoulli},
    {"multinomial", "input: Data, num_samples: Int, replacement: Bool = False", OP_SEE_THROUGH,
     .decompose = multinomial},
    {"randperm", "n: Int, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randperm},
    {"dropout", "input: Tensor, p: Float = 0.5, training: Bool = True, inplace: Bool = False", OP_SEE_THROUGH,
     .decompose = dropout},
    {"rrelu",
     "input: Tensor, lower: Float = 0.125, upper: Float = 0.3333333333333333, training: Bool = False, "
     "inplace: Bool = False",
     OP_SEE_THROUGH, .decompose = randomized_relu},
    {"uniform_", "input: Tensor, from: Float = 0, to: Float = 1", OP_SEE_THROUGH, .decompose = fill_uniform,
     .of_complex = fill_parts},
    {"normal_", "input: Tensor, mean: Float = 0, std: Float = 1", OP_SEE_THROUGH, .decompose = fill_normal,
     .of_complex = fill_complex_normal},
    {"exponential_", "input: Tensor, lambd: Float = 1", OP_SEE_THROUGH, .decompose = fill_exponential},
    {"bernoulli_", "input: Tensor, p: Operand = 0.5", OP_SEE_THROUGH, .decompose = fill_bernoulli},
    {"geometric_", "input: Tensor, p: Float", OP_SEE_THROUGH, .decompose = fill_geometric},
    {"random_", "input: Tensor, to: Int", OP_SEE_THROUGH, .decompose = fill_integers},
    {"random_", "input: Tensor, from: Int, to: Int", OP_SEE_THROUGH, .decompose = fill_integers},
};

const op_group random_ops = {"random", rows, LENGTH(rows), .takes_named_sizes = true};
