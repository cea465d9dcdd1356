/* Activation functions. A rule reads the result rather than the input where it can: the next layer keeps
 * the result anyway. Where it cannot, it repeats the forward's expressions, so that the two are merged. */
#include "trace/ops/idioms.h"

static value *relu(op_args args) {
    return ir_maximum(args.at[0], 0);
}

static value *relu_slope(const node *n, int operand, value *d) {
    return ir_where(ir_le(result_of(n), 0), 0, d);
}

/* For an op (input, factor) that scales what is below 0: the result, if that keeps the input's sign. */
static value *signed_like_input(const node *n) {
    return n->args[1].real > 0 ? result_of(n) : operand_of(n, 0);
}

static value *leaky_relu(op_args args) {
    return ir_where(ir_gt(args.at[0], 0), args.at[0], ir_mul(args.at[0], args.at[1]));
}

static value *leaky_relu_slope(const node *n, int operand, value *d) {
    return ir_where(ir_gt(signed_like_input(n), 0), d, ir_mul(d, n->args[1]));
}

static value *elu(op_args args) {
    return ir_where(ir_gt(args.at[0], 0), args.at[0],
                    ir_mul(ir_unary(PRIM_EXPM1, args.at[0].tensor), args.at[1]));
}

static value *elu_slope(const node *n, int operand, value *d) {
    return ir_where(ir_le(signed_like_input(n), 0), ir_mul(d, ir_add(result_of(n), n->args[1])), d);
}

/* gelu(x) is x times the normal distribution function, or times (1 + tanh(a x + b x^3)) / 2. */
static const double GELU_LINEAR = M_2_SQRTPI * M_SQRT1_2, GELU_CUBIC = 0.044715 * M_2_SQRTPI * M_SQRT1_2;

static bool approximates(op_args args) {
    return choice_of(args.at[1], "approximate", "none, tanh");
}

static value *gelu_gate(op_args args) {
    value *x = args.at[0].tensor;
    value *odd = approximates(args)
                     ? ir_unary(PRIM_TANH, ir_mul(x, ir_add(ir_mul(ir_mul(x, x), GELU_CUBIC), GELU_LINEAR)))
                     : ir_unary(PRIM_ERF, ir_mul(x, M_SQRT1_2));
    return ir_add(ir_mul(odd, 0.5), 0.5);
}

static value *gelu(op_args args) {
    return ir_mul(args.at[0], gelu_gate(args));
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
    return ir_div(1, ir_add(ir_exp(ir_neg(args.at[0].tensor)), 1));
}

static value *sigmoid_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_mul(result_of(n), ir_sub(1, result_of(n))));
}

static value *silu(op_args args) {
    return ir_mul(args.at[0], CALL("sigmoid", args.at[0]));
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
    return ir_mul(args.at[0], mish_gate(args.at[0].tensor));
}

static value *mish_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *gate = mish_gate(x);
    return ir_mul(d, ir_add(ir_mul(CALL("silu", x), ir_sub(1, CALL("square", gate))), gate));
}

static value *tanh_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_sub(1, CALL("square", result_of(n))));
}

static value *softplus(op_args args) {
    value *sharpened = ir_mul(args.at[0], args.at[1]);
    return ir_where(ir_gt(sharpened, args.at[2]), args.at[0],
                    ir_div(ir_unary(PRIM_LOG1P, ir_exp(sharpened)), args.at[1]));
}

static value *softplus_slope(const node *n, int operand, value *d) {
    value *sharpened = ir_mul(n->args[0], n->args[1]);
    return ir_where(ir_gt(sharpened, n->args[2]), d, ir_mul(d, CALL("sigmoid", sharpened)));
}

/* Unlike clamp's, the bounds take the input's dtype, and the slope on them is 0. */
static value *hardtanh(op_args args) {
    value *x = args.at[0].tensor;
    REQUIRE(!(args.at[1].real > args.at[2].real), FG_ERROR_ARGUMENT,
            "min_val %g cannot be greater than max_val %g", args.at[1].real, args.at[2].real);
    REQUIRE(x->dtype != FG_U8 || args.at[1].real > -1, FG_ERROR_ARGUMENT,
            "min_val cannot be negative for u8, but is %g", args.at[1].real);
    return CALL("clamp", x, ir_operand(args.at[1], x->dtype), ir_operand(args.at[2], x->dtype));
}

static value *hardtanh_slope(const node *n, int operand, value *d) {
    return ir_where(ir_or(ir_le(result_of(n), n->args[1]), ir_ge(result_of(n), n->args[2])), 0, d);
}

static value *hardswish(op_args args) {
    return ir_mul(args.at[0], CALL("clamp", ir_mul(ir_add(args.at[0], 3), 1. / 6), 0, 1));
}

static value *hardswish_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *between = ir_mul(d, ir_add(ir_mul(x, 1. / 3), 0.5));
    return ir_where(ir_le(x, -3), 0, ir_where(ir_lt(x, 3), between, d));
}

static value *logsigmoid(op_args args) {
    value *x = args.at[0].tensor;
    return ir_sub(ir_minimum(x, 0), ir_unary(PRIM_LOG1P, ir_exp(ir_neg(ir_abs(x)))));
}

static value *logsigmoid_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("sigmoid", ir_neg(operand_of(n, 0))));
}

static value *glu(op_args args) {
    value *x = args.at[0].tensor;
    require_rank(x, "input", 1, MAX_RANK);
    int dim = wrap_dim(args.at[1].integer, x->shape.rank);
    int64_t half = x->shape.at[dim] / 2;
    REQUIRE(x->shape.at[dim] % 2 == 0, FG_ERROR_SHAPE, "the size of dim %d must be even, but the shape is %s",
            dim, shape_text(x->shape));
    return ir_mul(ir_narrow(x, dim, 0, half), CALL("sigmoid", ir_narrow(x, dim, half, half)));
}

/* These take (input, dim, dtype). */
static fg_dtype softmax_dtype(op_args args) {
    return args.at[2].kind == ARG_NONE ? args.at[0].tensor->dtype : (fg_dtype)args.at[2].integer;
}

static value *sum_along(op_args args, value *x) {
    return ir_reduce_keeping(PRIM_REDUCE_SUM, x, wrap_dims(args.at[1], x->shape.rank));
}

/* The scores less their greatest, so that no exp overflows. */
static value *below_peak(op_args args) {
    value *x = widened(ir_convert(args.at[0].tensor, softmax_dtype(args)));
    require_floating(x, "input");
    return ir_sub(x, ir_reduce_keeping(PRIM_REDUCE_MAX, ir_detach(x), wrap_dims(args.at[1], x->shape.rank)));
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

#define INPUT "input: Tensor"
#define IN_PLACE ", inplace: Bool = False"
#define ALONG_DIM INPUT ", dim: Int, dtype: Dtype? = None"
#define WITH_SLOPE(function) .decompose = function, .slope = function##_slope
#define ON_FLOATS(function) ARITHMETIC, .check = require_float, WITH_SLOPE(function)

static const op rows[] = {
    {"relu", INPUT IN_PLACE, OP_POINTWISE, .check = refuse_bool, WITH_SLOPE(relu)},
    {"leaky_relu", INPUT ", negative_slope: Float = 0.01" IN_PLACE, ON_FLOATS(leaky_relu)},
    {"elu", INPUT ", alpha: Float = 1.0" IN_PLACE, ON_FLOATS(elu)},
    {"gelu", INPUT ", approximate: Str = \"none\"", ON_FLOATS(gelu)},
    {"silu", INPUT IN_PLACE, ON_FLOATS(silu)},
    {"mish", INPUT IN_PLACE, ON_FLOATS(mish)},
    {"sigmoid", INPUT, REAL_FUNCTION, WITH_SLOPE(sigmoid)},
    {"tanh", INPUT, REAL_FUNCTION, .primitive = PRIM_TANH, .infer = infer_like_first, .slope = tanh_slope},
    {"softplus", INPUT ", beta: Float = 1.0, threshold: Float = 20.0", ON_FLOATS(softplus)},
    {"hardtanh", INPUT ", min_val: Number = -1.0, max_val: Number = 1.0" IN_PLACE, ARITHMETIC,
     .check = refuse_bool, WITH_SLOPE(hardtanh)},
    {"hardswish", INPUT IN_PLACE, ON_FLOATS(hardswish)},
    {"logsigmoid", INPUT, ON_FLOATS(logsigmoid)},
    {"glu", INPUT ", dim: Int = -1", OP_WIDEN, .check = require_float, .decompose = glu},
    {"softmax", ALONG_DIM, WITH_SLOPE(softmax)},
    {"log_softmax", ALONG_DIM, .decompose = log_softmax, .vjp = log_softmax_vjp, .jvp = log_softmax_jvp},
};

const op_group activations_ops = {"activations", rows, LENGTH(rows)};
