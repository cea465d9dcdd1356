/* ONNX's ops on single elements. Most are an op of ours under another name. */
#include "frontend/onnx/call.h"

static value *divide(const onnx_call *c) {
    value *a = input_at(c, 0), *b = input_at(c, 1);
    return dtype_is_float(a->dtype) ? CALL("div", a, b) : CALL("div", a, b, KEYWORD(rounding_mode, "trunc"));
}

static value *modulo(const onnx_call *c) {
    return CALL(attribute_int(c, "fmod", 0) ? "fmod" : "remainder", input_at(c, 0), input_at(c, 1));
}

/* The exponent may have another dtype, and the result has the base's. */
static value *power(const onnx_call *c) {
    value *base = input_at(c, 0);
    bool is_fractional = !dtype_is_float(base->dtype) && dtype_is_float(input_at(c, 1)->dtype);
    return ir_convert(CALL("pow", is_fractional ? ir_convert(base, FG_F64) : base, number_or_input(c, 1)),
                      base->dtype);
}

static value *shift_bits(const onnx_call *c) {
    required_attribute(c, "direction");
    return CALL(attribute_choice(c, "direction", "LEFT, RIGHT") ? "bitwise_right_shift"
                                                                : "bitwise_left_shift",
                input_at(c, 0), input_at(c, 1));
}

static value *combined(const onnx_call *c, const char *op_name) {
    value *total = input_at(c, 0);
    for (int i = 1; i < c->inputs.count; i++)
        total = CALL(op_name, total, input_at(c, i));
    return total;
}

static value *maximum(const onnx_call *c) {
    return combined(c, "maximum");
}

static value *minimum(const onnx_call *c) {
    return combined(c, "minimum");
}

static value *sum(const onnx_call *c) {
    return combined(c, "add");
}

static value *mean(const onnx_call *c) {
    return CALL("div", sum(c), c->inputs.count);
}

static arg bound(const onnx_call *c, int place, const char *attribute) {
    return find_attribute(c, attribute) ? ARG(attribute_float(c, attribute, 0)) : number_or_input(c, place);
}

static value *clip(const onnx_call *c) {
    arg low = bound(c, 1, "min"), high = bound(c, 2, "max");
    return low.kind == ARG_NONE && high.kind == ARG_NONE ? input_at(c, 0)
                                                         : CALL("clamp", input_at(c, 0), low, high);
}

static value *is_infinite(const onnx_call *c) {
    value *x = input_at(c, 0);
    bool negative = attribute_int(c, "detect_negative", 1), positive = attribute_int(c, "detect_positive", 1);
    if (negative == positive)
        return positive ? CALL("isinf", x) : ir_full(x->shape, FG_BOOL, false);
    return CALL("eq", x, positive ? INFINITY : -INFINITY);
}

/* Casts. Their other attributes are for the dtypes of 8 bits or fewer. */

static value *cast(const onnx_call *c) {
    return ir_convert(input_at(c, 0), onnx_dtype(required_int(c, "to")));
}

static value *cast_like(const onnx_call *c) {
    return ir_convert(input_at(c, 0), input_at(c, 1)->dtype);
}

static value *cast_bits(const onnx_call *c) {
    value *x = input_at(c, 0);
    fg_dtype to = onnx_dtype(required_int(c, "to"));
    bool are_whole = !dtype_is_float(x->dtype) && !dtype_is_float(to);
    REQUIRE(dtype_size(to) == dtype_size(x->dtype) && (are_whole || to == x->dtype || dtype_size(to) >= 4),
            FG_ERROR_UNSUPPORTED, "the bits of %s cannot be read as %s", dtype_name(x->dtype),
            dtype_name(to));
    return are_whole || to == x->dtype ? ir_convert(x, to) : ir_unary(PRIM_REINTERPRET, x);
}

/* Activations. */

static value *gelu(const onnx_call *c) {
    return CALL("gelu", input_at(c, 0), attribute_string(c, "approximate", "none"));
}

static value *swish(const onnx_call *c) {
    value *x = input_at(c, 0);
    double alpha = attribute_float(c, "alpha", 1);
    return alpha == 1 ? CALL("silu", x) : ir_mul(x, CALL("sigmoid", ir_mul(x, alpha)));
}

static value *gated_gelu(const onnx_call *c) {
    return ir_mul(gelu(c), input_at(c, 1));
}

static value *gated_swish(const onnx_call *c) {
    return ir_mul(swish(c), input_at(c, 1));
}

static value *selu(const onnx_call *c) {
    return ir_mul(CALL("elu", input_at(c, 0), attribute_float(c, "alpha", 1.67326319217681884765625)),
                  attribute_float(c, "gamma", 1.05070102214813232421875));
}

static value *hard_sigmoid(const onnx_call *c) {
    value *line =
        ir_add(ir_mul(input_at(c, 0), attribute_float(c, "alpha", 0.2)), attribute_float(c, "beta", 0.5));
    return CALL("hardtanh", line, 0.0, 1.0);
}

static value *thresholded_relu(const onnx_call *c) {
    return CALL("threshold", input_at(c, 0), attribute_float(c, "alpha", 1), 0.0);
}

static value *parametric_relu(const onnx_call *c) {
    value *x = input_at(c, 0);
    return ir_where(ir_gt(x, 0), x, ir_mul(x, input_at(c, 1)));
}

static value *shrink(const onnx_call *c) {
    value *x = input_at(c, 0);
    double bias = attribute_float(c, "bias", 0), limit = attribute_float(c, "lambd", 0.5);
    value *above = ir_where(ir_gt(x, limit), ir_sub(x, bias), 0);
    return ir_convert(ir_where(ir_lt(x, -limit), ir_add(x, bias), above), x->dtype);
}

static value *softsign(const onnx_call *c) {
    value *x = input_at(c, 0);
    return ir_div(x, ir_add(ir_abs(x), 1));
}

static const onnx_op rows[] = {
    {"Add", .op = "add"},
    {"Sub", .op = "sub"},
    {"Mul", .op = "mul"},
    {"Div", .one = divide},
    {"Mod", "fmod", .one = modulo},
    {"Pow", .one = power},
    {"Max", .one = maximum},
    {"Min", .one = minimum},
    {"Sum", .one = sum},
    {"Mean", .one = mean},
    {"Clip", "min max", .one = clip},

    {"Abs", .op = "abs"},
    {"Neg", .op = "neg"},
    {"Sign", .op = "sign"},
    {"Ceil", .op = "ceil"},
    {"Floor", .op = "floor"},
    {"Round", .op = "round"},
    {"Reciprocal", .op = "reciprocal"},
    {"Sqrt", .op = "sqrt"},
    {"Exp", .op = "exp"},
    {"Expm1", .op = "expm1"},
    {"Log", .op = "log"},
    {"Log1p", .op = "log1p"},
    {"Erf", .op = "erf"},
    {"Sin", .op = "sin"},
    {"Cos", .op = "cos"},
    {"Tan", .op = "tan"},
    {"Asin", .op = "asin"},
    {"Acos", .op = "acos"},
    {"Atan", .op = "atan"},
    {"Sinh", .op = "sinh"},
    {"Cosh", .op = "cosh"},
    {"Tanh", .op = "tanh"},
    {"Asinh", .op = "asinh"},
    {"Acosh", .op = "acosh"},
    {"Atanh", .op = "atanh"},

    {"Equal", .op = "eq"},
    {"Less", .op = "lt"},
    {"LessOrEqual", .op = "le"},
    {"Greater", .op = "gt"},
    {"GreaterOrEqual", .op = "ge"},
    {"IsNaN", .op = "isnan"},
    {"IsInf", "detect_negative detect_positive", .one = is_infinite},
    {"Where", .op = "where"},
    {"Not", .op = "logical_not"},
    {"And", .op = "logical_and"},
    {"Or", .op = "logical_or"},
    {"Xor", .op = "logical_xor"},
    {"BitwiseNot", .op = "bitwise_not"},
    {"BitwiseAnd", .op = "bitwise_and"},
    {"BitwiseOr", .op = "bitwise_or"},
    {"BitwiseXor", .op = "bitwise_xor"},
    {"BitShift", "direction", .one = shift_bits},

    {"Cast", "to saturate round_mode", .one = cast},
    {"CastLike", "saturate round_mode", .one = cast_like, .types = PLACE(1)},
    {"BitCast", "to", .one = cast_bits},

    {"Relu", .op = "relu"},
    {"LeakyRelu", "alpha", .op = "leaky_relu", .usual = 0.01},
    {"Elu", "alpha", .op = "elu", .usual = 1},
    {"Celu", "alpha", .op = "celu", .usual = 1},
    {"Selu", "alpha gamma", .one = selu},
    {"PRelu", .one = parametric_relu},
    {"ThresholdedRelu", "alpha", .one = thresholded_relu},
    {"Gelu", "approximate", .one = gelu},
    {"GeGLU", "approximate", .one = gated_gelu},
    {"Swish", "alpha", .one = swish},
    {"SwiGLU", "alpha", .one = gated_swish},
    {"Mish", .op = "mish"},
    {"Sigmoid", .op = "sigmoid"},
    {"HardSigmoid", "alpha beta", .one = hard_sigmoid},
    {"HardSwish", .op = "hardswish"},
    {"Softplus", .op = "softplus"},
    {"Softsign", .one = softsign},
    {"Shrink", "bias lambd", .one = shrink},
};

const onnx_op_group onnx_elementwise = {rows, LENGTH(rows)};
