/* Random ops. Each draws a key, and an element is a pure function of that key and its row-major position. So
 * no fusion, order or thread count can change it, and a backward that recomputes a mask gets the forward's.
 */
#include "trace/ops/factories.h"

static value *fresh_bits(shape sizes) {
    value *key = apply(primitive_op(PRIM_DRAW), NULL).at[0];
    int64_t count = shape_count(ir_full(sizes, FG_BOOL, 0)->shape); // the value checks the sizes
    return ir_binary(PRIM_RANDOM_BITS, ARG(key), ARG(ir_reshape(ir_iota(SHAPE(count), 0, FG_I64), sizes)));
}

static int significant_bits(fg_dtype dtype) {
    static const int bits[] = {[FG_F16] = 11, [FG_BF16] = 8, [FG_F32] = 24, [FG_F64] = 53};
    return bits[dtype];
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
        ir_mul(ir_convert(fresh_bits(sizes), word), INT64_C(1) << (width - significant_bits(dtype)));
    return ir_add(ir_mul(ir_convert(kept, real), ldexp(1, -width)), 0.5);
}

/* By the Box-Muller transform, as f32 or f64. */
static value *unit_normal(shape sizes, fg_dtype dtype) {
    fg_dtype real = sampling_dtype(dtype);
    value *radius = ir_sqrt(ir_mul(ir_log(ir_sub(1, unit_uniform(sizes, real))), -2));
    return ir_mul(radius, ir_unary(PRIM_COS, ir_mul(unit_uniform(sizes, real), 2 * M_PI)));
}

/* The first arg is a list of sizes, or a tensor to imitate. */
static value *sampled(op_args args, value *(*distribution)(shape, fg_dtype)) {
    value *model = args.at[0].tensor;
    fg_dtype dtype = chosen_dtype(args, model ? model->dtype : FG_F32);
    value *x = distribution(model ? model->shape : arg_shape(args.at[0]), dtype);
    return new_tensor(ir_convert(x, dtype), model, args);
}

static value *rand_uniform(op_args args) {
    return sampled(args, unit_uniform);
}

static value *rand_normal(op_args args) {
    return sampled(args, unit_normal);
}

static value *fill_uniform(op_args args) {
    value *target = args.at[0].tensor, *unit = unit_uniform(target->shape, target->dtype);
    double low = args.at[1].real, high = args.at[2].real;
    REQUIRE(low <= high && isfinite(high - low), FG_ERROR_ARGUMENT, "[%g, %g) is not a finite range", low,
            high);
    require_fill_value(args.at[1], target->dtype);
    require_fill_value(args.at[2], target->dtype);
    require_fill_value(ARG(high - low), target->dtype);
    value *x = ir_convert(ir_add(ir_mul(unit, high - low), low), target->dtype);
    return ir_write(target, ir_where(ir_lt(x, high), x, low)); // rounding can reach the open end
}

static value *fill_normal(op_args args) {
    value *target = args.at[0].tensor;
    REQUIRE(args.at[2].real >= 0, FG_ERROR_ARGUMENT, "std cannot be negative, but is %g", args.at[2].real);
    return ir_write(target,
                    ir_add(ir_mul(unit_normal(target->shape, target->dtype), args.at[2]), args.at[1]));
}

/* The nearest integer that `dtype` holds, below `n` or above it; and `n` if it holds that. */
static int64_t held_integer(int64_t n, fg_dtype dtype, bool above) {
    require_fill_value(ARG((double)n), dtype);
    REQUIRE(dtype != FG_BOOL || n == 0 || n == 1, FG_ERROR_DTYPE, "bool cannot hold %" PRId64, n);
    if (!dtype_is_float(dtype) || n == 0)
        return n;
    int dropped = ilogb((double)n) + 1 - significant_bits(dtype);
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

static value *integers(int64_t low, int64_t high, arg sizes, op_args args) {
    fg_dtype dtype = chosen_dtype(args, FG_I64);
    REQUIRE(low < high, FG_ERROR_ARGUMENT,
            "low must be less than high, but they are %" PRId64 " and %" PRId64, low, high);
    int64_t least = held_integer(low, dtype, true), most = held_integer(high - 1, dtype, false);
    REQUIRE(low <= least && least <= most, FG_ERROR_DTYPE, "%s holds no integer in the range",
            dtype_name(dtype));
    value *x = ir_add(bits_below(arg_shape(sizes), (int64_t)((uint64_t)most - (uint64_t)least + 1)), least);
    return new_tensor(ir_convert(x, dtype), NULL, args);
}

static value *randint_below(op_args args) {
    return integers(0, args.at[0].integer, args.at[1], args);
}

static value *randint(op_args args) {
    return integers(args.at[0].integer, args.at[1].integer, args.at[2], args);
}

static value *randperm(op_args args) {
    fg_dtype dtype = chosen_dtype(args, FG_I64);
    value *order = CALL("argsort", fresh_bits(SHAPE(args.at[0].integer)));
    int64_t last = max_i64(args.at[0].integer - 1, 0);
    REQUIRE(held_integer(last, dtype, false) == last &&
                (!dtype_is_float(dtype) || last <= INT64_C(1) << significant_bits(dtype)),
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

static value *bernoulli(op_args args) {
    value *x = args.at[0].tensor, *uniform = unit_uniform(x->shape, sampling_dtype(x->dtype));
    ir_ensure(ir_and(ir_ge(x, 0), ir_le(x, 1)), FG_ERROR_CHECK, "a probability is not from 0 to 1");
    return outcomes_like(x, ir_lt(uniform, x));
}

static value *bernoulli_with(op_args args) {
    value *x = args.at[0].tensor;
    return outcomes_like(x, ir_lt(unit_uniform(x->shape, FG_F64), checked_probability(args.at[1])));
}

/* By binary search, the first category whose running total exceeds a uniform share of the whole. A probe past
 * the end reads the whole, which no share reaches. */
static value *sample_with_replacement(value *weights, int64_t count) {
    int last = weights->shape.rank - 1;
    int64_t categories = weights->shape.at[last], stride = 1;
    shape sizes = shape_with(weights->shape, last, count);
    value *totals = ir_scan(PRIM_SCAN_SUM, weights, last), *found = ir_full(sizes, FG_I64, 0);
    value *share = ir_mul(unit_uniform(sizes, FG_F64), ir_narrow(totals, last, categories - 1, 1));
    while (2 * stride < categories)
        stride *= 2;
    for (; stride > 0; stride /= 2) {
        value *passed = ir_le(ir_take(totals, last, ir_add(found, stride - 1)), share);
        found = ir_where(passed, ir_add(found, stride), found);
    }
    return found;
}

/* A race: each category arrives after an exponential time, with its weight as the rate. */
static value *sample_without_replacement(value *weights, int64_t count) {
    value *speeds = ir_div(weights, ir_neg(ir_log(unit_uniform(weights->shape, FG_F64))));
    return count == 1 ? CALL("argmax", speeds, -1, KEYWORD(keepdim, true))
                      : CALL_TUPLE("topk", speeds, count).at[1];
}

static value *multinomial(op_args args) {
    require_floating(args.at[0].tensor, "input");
    require_rank(args.at[0].tensor, "input", 1, 2);
    value *weights = ir_convert(ir_detach(args.at[0].tensor), FG_F64);
    int last = weights->shape.rank - 1;
    int64_t count = args.at[1].integer, categories = weights->shape.at[last];
    bool replaces = args.at[2].integer;
    REQUIRE(count > 0 && categories >= (replaces ? 1 : count), FG_ERROR_ARGUMENT,
            "cannot draw %" PRId64 " samples from %" PRId64 " categories %s replacement", count, categories,
            replaces ? "with" : "without");
    ir_ensure(ir_and(ir_ge(weights, 0), ir_lt(weights, INFINITY)), FG_ERROR_CHECK,
              "a probability is negative, inf or nan");
    ir_ensure(ir_gt(ir_reduce(PRIM_REDUCE_MAX, weights, SHAPE(last)), 0), FG_ERROR_CHECK,
              "the probabilities of a row are all zero");
    return CALL("clone", (replaces ? sample_with_replacement : sample_without_replacement)(weights, count));
}

/* It multiplies rather than selects, so that a nan stays one, as in PyTorch. */
static value *dropout(op_args args) {
    value *x = args.at[0].tensor;
    double p = checked_probability(args.at[1]);
    if (!args.at[2].integer || p == 0 || shape_count(x->shape) == 0)
        return x;
    if (p == 1)
        return ir_mul(x, ir_like(x, 0));
    require_floating(x, "input");
    value *kept = ir_ge(unit_uniform(x->shape, FG_F32), p);
    return ir_mul(x, ir_where(kept, ir_like(x, 1 / (1 - p)), 0));
}

static const op rows[] = {
    {"rand", "size: Ints, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = rand_uniform},
    {"randn", "size: Ints, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = rand_normal},
    {"randint", "high: Int, size: Ints, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randint_below},
    {"randint", "low: Int, high: Int, size: Ints, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randint},
    {"rand_like", "input: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = rand_uniform},
    {"randn_like", "input: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = rand_normal},
    {"bernoulli", "input: Tensor", OP_SEE_THROUGH, .decompose = bernoulli},
    {"bernoulli", "input: Tensor, p: Float", OP_SEE_THROUGH, .decompose = bernoulli_with},
    {"multinomial", "input: Data, num_samples: Int, replacement: Bool = False", OP_SEE_THROUGH,
     .decompose = multinomial},
    {"randperm", "n: Int, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = randperm},
    {"dropout", "input: Tensor, p: Float = 0.5, training: Bool = True, inplace: Bool = False", OP_SEE_THROUGH,
     .decompose = dropout},
    {"uniform_", "input: Tensor, from: Float = 0, to: Float = 1", OP_SEE_THROUGH, .decompose = fill_uniform},
    {"normal_", "input: Tensor, mean: Float = 0, std: Float = 1", OP_SEE_THROUGH, .decompose = fill_normal},
};

const op_group random_ops = {"random", rows, LENGTH(rows)};
