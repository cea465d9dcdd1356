/* Activation functions. A derivative reads the result rather than the input where it can, because the next
 * layer keeps the result anyway. Elsewhere it repeats the forward's expressions, so that the two are merged.
 */
#include "trace/ops/complex/forms.h"
#include "trace/ops/idioms.h"

static value *relu(op_args args) {
    return ir_maximum(get_tensor(args, "input"), 0);
}

static value *relu_slope(const node *n, int operand, value *d) {
    return ir_where(ir_le(result_of(n), 0), 0, d);
}

/* For an op that scales what is below 0 by `factor`: a tensor with the input's signs, the result if it can
 * be. */
static value *signed_like_input(const node *n, double factor) {
    return factor > 0 ? result_of(n) : operand_of(n, 0);
}

static value *leaky_relu(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_where(ir_gt(x, 0), x, ir_mul(x, get_float(args, "negative_slope")));
}

static value *leaky_relu_slope(const node *n, int operand, value *d) {
    double negative_slope = get_float(n, "negative_slope");
    return ir_where(ir_gt(signed_like_input(n, negative_slope), 0), d, ir_mul(d, negative_slope));
}

static value *elu(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_where(ir_gt(x, 0), x, ir_mul(ir_unary(PRIM_EXPM1, x), get_float(args, "alpha")));
}

static value *elu_slope(const node *n, int operand, value *d) {
    double alpha = get_float(n, "alpha");
    return ir_where(ir_le(signed_like_input(n, alpha), 0), ir_mul(d, ir_add(result_of(n), alpha)), d);
}

/* The constants are those for which a layer keeps a mean of 0 and a variance of 1. */
static value *selu(op_args args) {
    return ir_mul(CALL("elu", get_tensor(args, "input"), 1.6732632423543773), 1.0507009873554805);
}

static value *celu(op_args args) {
    value *x = get_tensor(args, "input");
    double alpha = get_float(args, "alpha");
    REQUIRE(alpha != 0, FG_ERROR_ARGUMENT, "alpha cannot be 0");
    return ir_where(ir_gt(x, 0), x, ir_mul(ir_unary(PRIM_EXPM1, ir_mul(x, 1 / alpha)), alpha));
}

static value *celu_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0);
    return ir_where(ir_le(x, 0),
                    ir_mul(d, ir_exp(ir_mul(ir_where(ir_le(x, 0), x, 0), 1 / get_float(n, "alpha")))), d);
}

static value *hardsigmoid(op_args args) {
    return ir_div(ir_minimum(ir_maximum(ir_add(get_tensor(args, "input"), 3), 0), 6), 6);
}

static value *hardsigmoid_slope(const node *n, int operand, value *d) {
    return ir_where(ir_lt(ir_abs(operand_of(n, 0)), 3), ir_mul(d, 1.0 / 6), 0);
}

static value *softshrink(op_args args) {
    value *x = get_tensor(args, "input");
    double width = get_float(args, "lambd");
    REQUIRE(width >= 0, FG_ERROR_ARGUMENT, "lambd cannot be negative, but is %g", width);
    return ir_where(ir_le(ir_abs(x), width), 0, ir_where(ir_gt(x, 0), ir_sub(x, width), ir_add(x, width)));
}

static value *threshold(op_args args) {
    value *x = get_tensor(args, "input");
    value *is_low = ir_le(x, ir_operand(get_arg(args, "threshold"), x->dtype));
    return ir_where(is_low, ir_operand(get_arg(args, "value"), x->dtype), x);
}

/* gelu(x) is x times the normal distribution function, or times (1 + tanh(a x + b x^3)) / 2. */
static const double GELU_LINEAR = M_2_SQRTPI * M_SQRT1_2, GELU_CUBIC = 0.044715 * M_2_SQRTPI * M_SQRT1_2;

static bool approximates(op_args args) {
    return get_choice(args, "approximate", "none, tanh");
}

static value *gelu_gate(op_args args) {
    value *x = get_tensor(args, "input");
    value *odd = approximates(args)
                     ? ir_unary(PRIM_TANH, ir_mul(x, ir_add(ir_mul(ir_mul(x, x), GELU_CUBIC), GELU_LINEAR)))
                     : ir_unary(PRIM_ERF, ir_mul(x, M_SQRT1_2));
    return ir_add(ir_mul(odd, 0.5), 0.5);
}

static value *gelu(op_args args) {
    return ir_mul(get_tensor(args, "input"), gelu_gate(args));
}

static value *gelu_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *square = ir_mul(x, x), *gate = gelu_gate(node_args(n));
    value *density =
        approximates(node_args(n))
            ? ir_mul(ir_mul(gate, ir_sub(1, gate)), ir_add(ir_mul(square, 6 * GELU_CUBIC), 2 * GELU_LINEAR))
            : ir_mul(ir_exp(ir_mul(square, -0.5)), GELU_LINEAR / 2);
    return ir_mul(d, ir_add(ir_mul(x, density), gate));
}

static value *sigmoid(op_args args) {
    return ir_div(1, ir_add(ir_exp(ir_neg(get_tensor(args, "input"))), 1));
}

static value *sigmoid_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_mul(result_of(n), ir_sub(1, result_of(n))));
}

static value *silu(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_mul(x, CALL("sigmoid", x));
}

static value *silu_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *gate = CALL("sigmoid", x);
    return ir_mul(ir_mul(d, gate), ir_add(ir_mul(x, ir_sub(1, gate)), 1));
}

/* tanh(softplus(x)) is g / (g + 2), with g = e^x (e^x + 2). From 20 on it is 1, even in f64. */
static value *mish_gate(value *x) {
    value *power = ir_exp(ir_minimum(x, 20)), *g = ir_mul(power, ir_add(power, 2));
    return ir_div(g, ir_add(g, 2));
}

static value *mish(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_mul(x, mish_gate(x));
}

static value *mish_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *gate = mish_gate(x);
    return ir_mul(d, ir_add(ir_mul(CALL("silu", x), ir_sub(1, CALL("square", gate))), gate));
}

static value *tanh_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_sub(1, CALL("square", result_of(n))));
}

static value *softplus(op_args args) {
    double beta = get_float(args, "beta");
    value *x = get_tensor(args, "input"), *sharpened = ir_mul(x, beta);
    return ir_where(ir_gt(sharpened, get_float(args, "threshold")), x,
                    ir_div(ir_unary(PRIM_LOG1P, ir_exp(sharpened)), beta));
}

static value *softplus_slope(const node *n, int operand, value *d) {
    value *sharpened = ir_mul(get_tensor(n, "input"), get_arg(n, "beta"));
    return ir_where(ir_gt(sharpened, get_arg(n, "threshold")), d, ir_mul(d, CALL("sigmoid", sharpened)));
}

/* Unlike clamp's, the bounds take the input's dtype, and the slope on them is 0. */
static value *hardtanh(op_args args) {
    value *x = get_tensor(args, "input");
    arg low = get_arg(args, "min_val"), high = get_arg(args, "max_val");
    REQUIRE(!(low.real > high.real), FG_ERROR_ARGUMENT, "min_val %g cannot be greater than max_val %g",
            low.real, high.real);
    REQUIRE(x->dtype != FG_U8 || low.real > -1, FG_ERROR_ARGUMENT,
            "min_val cannot be negative for u8, but is %g", low.real);
    return CALL("clamp", x, ir_operand(low, x->dtype), ir_operand(high, x->dtype));
}

static value *hardtanh_slope(const node *n, int operand, value *d) {
    return ir_where(
        ir_or(ir_le(result_of(n), get_arg(n, "min_val")), ir_ge(result_of(n), get_arg(n, "max_val"))), 0, d);
}

static value *hardswish(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_mul(x, CALL("clamp", ir_mul(ir_add(x, 3), 1. / 6), 0, 1));
}

static value *hardswish_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *between = ir_mul(d, ir_add(ir_mul(x, 1. / 3), 0.5));
    return ir_where(ir_le(x, -3), 0, ir_where(ir_lt(x, 3), between, d));
}

static value *logsigmoid(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_sub(ir_minimum(x, 0), ir_unary(PRIM_LOG1P, ir_exp(ir_neg(ir_abs(x)))));
}

static value *logsigmoid_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("sigmoid", ir_neg(operand_of(n, 0))));
}

static value *glu(op_args args) {
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 1, MAX_RANK);
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    int64_t half = size_div(x->shape.at[dim], 2);
    REQUIRE(size_is(size_mod(x->shape.at[dim], 2), 0), FG_ERROR_SHAPE,
            "the size of dim %d must be even, but the shape is %s", dim, shape_text(x->shape));
    return ir_mul(ir_narrow(x, dim, 0, half), CALL("sigmoid", ir_narrow(x, dim, half, half)));
}

static fg_dtype softmax_dtype(op_args args) {
    return chosen_dtype(args, get_tensor(args, "input")->dtype);
}

static value *sum_along(op_args args, value *x) {
    return ir_reduce_keeping(PRIM_REDUCE_SUM, x, wrap_dims(get_arg(args, "dim"), x->shape.rank));
}

/* The scores less their greatest, so that no exp overflows. */
static value *below_peak(op_args args) {
    value *x = widened(ir_convert(get_tensor(args, "input"), softmax_dtype(args)));
    require_floating(x, "input");
    return ir_sub(
        x, ir_reduce_keeping(PRIM_REDUCE_MAX, ir_detach(x), wrap_dims(get_arg(args, "dim"), x->shape.rank)));
}

static value *softmax(op_args args) {
    value *powers = ir_exp(below_peak(args));
    return ir_convert(ir_mul(powers, CALL("reciprocal", sum_along(args, powers))), softmax_dtype(args));
}

static value *log_softmax(op_args args) {
    value *scores = below_peak(args);
    return ir_convert(ir_sub(scores, ir_log(sum_along(args, ir_exp(scores)))), softmax_dtype(args));
}

static value *softmax_slope(const node *n, int operand, value *d) {
    value *y = widened(result_of(n));
    d = ir_convert(d, y->dtype);
    return ir_mul(y, ir_sub(d, sum_along(node_args(n), ir_mul(d, y))));
}

static values log_softmax_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *d = widened(cotangents[0]);
    return one(ir_sub(d, ir_mul(ir_exp(widened(result_of(n))), sum_along(node_args(n), d))));
}

static values log_softmax_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *y = widened(result_of(n)), *d = ir_convert(tangents[0], y->dtype);
    return one(ir_sub(d, sum_along(node_args(n), ir_mul(d, ir_exp(y)))));
}

/* A softmax in which a row that is all -inf gives zeros, and passes no derivative. */
static value *safe_softmax(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t dim = get_int(args, "dim");
    value *is_masked = CALL("all", ir_eq(x, -INFINITY), dim, true);
    return ir_where(is_masked, 0, CALL("softmax", ir_where(is_masked, 0, x), dim, get_arg(args, "dtype")));
}

#define INPUT "input: Tensor"
#define IN_PLACE ", inplace: Bool = False"
#define ALONG_DIM INPUT ", dim: Int, dtype: Dtype? = None"
#define WITH_SLOPE(function) .decompose = function, .slope = function##_slope
#define ON_FLOATS(function) ARITHMETIC, .check = require_float, WITH_SLOPE(function)

static const op rows[] = {
    {"relu", INPUT IN_PLACE, OP_POINTWISE, .check = refuse_bool, WITH_SLOPE(relu)},
    {"leaky_relu", INPUT ", negative_slope: Float = 0.01" IN_PLACE, ON_FLOATS(leaky_relu)},
    {"elu", INPUT ", alpha: Float = 1.0" IN_PLACE, ON_FLOATS(elu)},
    {"selu", INPUT IN_PLACE, ARITHMETIC, .check = require_float, .decompose = selu},
    {"celu", INPUT ", alpha: Float = 1.0" IN_PLACE, ON_FLOATS(celu)},
    {"hardsigmoid", INPUT IN_PLACE, ON_FLOATS(hardsigmoid)},
    {"softshrink", INPUT ", lambd: Float = 0.5", ARITHMETIC, .check = require_float, .decompose = softshrink},
    {"threshold", INPUT ", threshold: Number, value: Number" IN_PLACE, ARITHMETIC, .check = refuse_bool,
     .decompose = threshold},
    {"gelu", INPUT ", approximate: Str = \"none\"", ON_FLOATS(gelu)},
    {"silu", INPUT IN_PLACE, ARITHMETIC | OP_HOLOMORPHIC, .check = require_float, WITH_SLOPE(silu)},
    {"mish", INPUT IN_PLACE, ON_FLOATS(mish)},
    {"sigmoid", INPUT, ANALYTIC, WITH_SLOPE(sigmoid)},
    {"tanh", INPUT, ANALYTIC, .primitive = PRIM_TANH, .infer = infer_like_first, .slope = tanh_slope,
     .of_complex = complex_tanh},
    {"softplus", INPUT ", beta: Float = 1.0, threshold: Float = 20.0", ON_FLOATS(softplus)},
    {"hardtanh", INPUT ", min_val: Number = -1.0, max_val: Number = 1.0" IN_PLACE, ARITHMETIC,
     .check = refuse_bool, WITH_SLOPE(hardtanh)},
    {"hardswish", INPUT IN_PLACE, ON_FLOATS(hardswish)},
    {"logsigmoid", INPUT, ON_FLOATS(logsigmoid)},
    {"glu", INPUT ", dim: Int = -1", OP_WIDEN, .check = require_float, .order = ORDER_OF_FIRST,
     .decompose = glu},
    {"softmax", ALONG_DIM, OP_COMPLEX, WITH_SLOPE(softmax)},
    {"log_softmax", ALONG_DIM, OP_COMPLEX, .decompose = log_softmax, .vjp = log_softmax_vjp,
     .jvp = log_softmax_jvp},
    {"safe_softmax", ALONG_DIM, OP_INTERNAL, .decompose = safe_softmax},
};

const op_group activations_ops = {"activations", rows, LENGTH(rows), .takes_named_sizes = true};
