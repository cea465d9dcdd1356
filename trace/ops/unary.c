/* Pointwise functions of one tensor. A slope multiplies `d`, which is a tangent or a cotangent, by the
 * function's derivative. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/idioms.h"

#include <float.h>

static values infer_signed(op_args args) {
    refuse_bool(args);
    return infer_like_first(args);
}

static value *abs_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("sign", operand_of(n, 0)));
}

static value *neg_slope(const node *n, int operand, value *d) {
    return ir_neg(d);
}

/* The sign of nan is 0. */
static value *sign(op_args args) {
    value *x = get_tensor(args, "input"), *positive = ir_convert(ir_gt(x, 0), x->dtype);
    return dtype_is_signed(x->dtype) ? ir_where(ir_lt(x, 0), -1, positive) : positive;
}

/* An odd function of x, from its value at |x|. A zero keeps its sign. */
static value *with_sign_of(value *x, value *at_magnitude) {
    return ir_where(ir_lt(x, 0), ir_neg(at_magnitude), ir_where(ir_eq(x, 0), x, at_magnitude));
}

static value *reciprocal(op_args args) {
    return ir_div(1, get_tensor(args, "input"));
}

static value *reciprocal_slope(const node *n, int operand, value *d) {
    return ir_mul(ir_neg(d), CALL("square", result_of(n)));
}

static value *square(op_args args) {
    return CALL("pow", get_tensor(args, "input"), 2);
}

static value *sqrt_slope(const node *n, int operand, value *d) {
    return ir_div(d, ir_mul(result_of(n), 2));
}

static value *rsqrt(op_args args) {
    return ir_div(1, ir_sqrt(get_tensor(args, "input")));
}

static value *rsqrt_slope(const node *n, int operand, value *d) {
    return ir_mul(ir_mul(d, -0.5), CALL("pow", result_of(n), 3));
}

static value *exp_slope(const node *n, int operand, value *d) {
    return ir_mul(d, result_of(n));
}

static value *expm1_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_add(result_of(n), 1));
}

static value *log_slope(const node *n, int operand, value *d) {
    return ir_div(d, operand_of(n, 0));
}

static value *log1p_slope(const node *n, int operand, value *d) {
    return ir_div(d, ir_add(operand_of(n, 0), 1));
}

/* A result within rounding error of a whole number becomes it, so that powers of the base come out exact. */
static value *log_in_base(value *x, double log_of_e) {
    value *y = ir_mul(ir_log(x), log_of_e), *whole = ir_unary(PRIM_ROUND, y);
    value *error = ir_mul(ir_abs(whole), 1.5 * (x->dtype == FG_F64 ? DBL_EPSILON : FLT_EPSILON));
    return ir_where(ir_le(ir_abs(ir_sub(y, whole)), error), whole, y);
}

static value *binary_log(op_args args) {
    return log_in_base(get_tensor(args, "input"), M_LOG2E);
}

static value *binary_log_slope(const node *n, int operand, value *d) {
    return ir_div(d, ir_mul(operand_of(n, 0), M_LN2));
}

static value *decimal_log(op_args args) {
    return log_in_base(get_tensor(args, "input"), M_LOG10E);
}

static value *decimal_log_slope(const node *n, int operand, value *d) {
    return ir_div(d, ir_mul(operand_of(n, 0), M_LN10));
}

static value *sin_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_unary(PRIM_COS, operand_of(n, 0)));
}

static value *cos_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_neg(ir_unary(PRIM_SIN, operand_of(n, 0))));
}

static value *tan_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_add(CALL("square", result_of(n)), 1));
}

/* Factored, so that nothing cancels near 1. */
static value *one_minus_square(value *x) {
    return ir_mul(ir_sub(1, x), ir_add(1, x));
}

static value *arcsine(op_args args) {
    value *x = get_tensor(args, "input");
    return CALL("atan2", x, ir_sqrt(one_minus_square(x)));
}

static value *arcsine_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("rsqrt", one_minus_square(operand_of(n, 0))));
}

static value *arccosine(op_args args) {
    value *x = get_tensor(args, "input");
    return CALL("atan2", ir_sqrt(one_minus_square(x)), x);
}

static value *arccosine_slope(const node *n, int operand, value *d) {
    return ir_neg(arcsine_slope(n, operand, d));
}

static value *arctangent(op_args args) {
    return CALL("atan2", get_tensor(args, "input"), 1);
}

static value *arctangent_slope(const node *n, int operand, value *d) {
    return ir_div(d, ir_add(CALL("square", operand_of(n, 0)), 1));
}

/* sinh and cosh work from w = exp(|x| / 2), since exp(|x|) overflows before they do.
 * sinh |x| = (w - 1) (1 + 1/w) (w + 1/w) / 2, in which only expm1 has anything to cancel. */
static value *hyperbolic_sine(op_args args) {
    value *x = get_tensor(args, "input"), *growth = ir_unary(PRIM_EXPM1, ir_mul(ir_abs(x), 0.5));
    value *w = ir_add(growth, 1), *inverse = ir_div(1, w);
    return with_sign_of(x, ir_mul(ir_mul(growth, ir_add(inverse, 1)), ir_mul(ir_add(w, inverse), 0.5)));
}

static value *hyperbolic_sine_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("cosh", operand_of(n, 0)));
}

static value *hyperbolic_cosine(op_args args) {
    value *w = ir_exp(ir_mul(ir_abs(get_tensor(args, "input")), 0.5)), *larger = ir_mul(ir_mul(w, 0.5), w);
    return ir_add(larger, ir_div(0.25, larger));
}

static value *hyperbolic_cosine_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("sinh", operand_of(n, 0)));
}

static value *inverse_tanh(op_args args) {
    value *x = get_tensor(args, "input"), *magnitude = ir_abs(x);
    value *excess = ir_div(ir_mul(magnitude, 2), ir_sub(1, magnitude));
    return with_sign_of(x, ir_mul(ir_unary(PRIM_LOG1P, excess), 0.5));
}

static value *inverse_tanh_slope(const node *n, int operand, value *d) {
    return ir_div(d, one_minus_square(operand_of(n, 0)));
}

static value *erf_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_mul(ir_exp(ir_neg(CALL("square", operand_of(n, 0)))), M_2_SQRTPI));
}

static value *lgamma_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("digamma", operand_of(n, 0)));
}

static value *round_down(op_args args) {
    value *x = get_tensor(args, "input");
    return dtype_is_float(x->dtype) ? ir_unary(PRIM_FLOOR, x) : x;
}

static value *round_up_to_whole(op_args args) {
    value *x = get_tensor(args, "input");
    return dtype_is_float(x->dtype) ? ir_neg(ir_unary(PRIM_FLOOR, ir_neg(x))) : x;
}

static value *round_toward_zero(op_args args) {
    value *x = get_tensor(args, "input");
    return dtype_is_float(x->dtype) ? with_sign_of(x, ir_unary(PRIM_FLOOR, ir_abs(x))) : x;
}

static value *round_to_nearest(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t decimals = get_int(args, "decimals");
    if (decimals == 0)
        return dtype_is_float(x->dtype) ? ir_unary(PRIM_ROUND, x) : x;
    require_floating(x, "with decimals, input");
    double scale = pow(10, fabs((double)decimals));
    return decimals > 0 ? ir_div(ir_unary(PRIM_ROUND, ir_mul(x, scale)), scale)
                        : ir_mul(ir_unary(PRIM_ROUND, ir_div(x, scale)), scale);
}

static value *nan_to_num(op_args args) {
    value *x = get_tensor(args, "input");
    if (!dtype_is_float(x->dtype))
        return x;
    double highest = is_given(args, "posinf") ? get_float(args, "posinf") : dtype_largest(x->dtype);
    double lowest = is_given(args, "neginf") ? get_float(args, "neginf") : -dtype_largest(x->dtype);
    value *y = ir_where(ir_isnan(x), get_float(args, "nan"), x);
    y = ir_where(ir_eq(x, INFINITY), highest, y);
    return ir_where(ir_eq(x, -INFINITY), lowest, y);
}

#define INPUT "input: Tensor"
#define PRIMITIVE(p) .primitive = p, .infer = infer_like_first
#define COMPOSITE(function) .decompose = function, .slope = function##_slope
#define ROUNDING(function) ARITHMETIC, .check = refuse_bool, .decompose = function, .slope = slope_zero

static const op rows[] = {
    {"abs", INPUT, ARITHMETIC, .primitive = PRIM_ABS, .infer = infer_signed, .slope = abs_slope,
     .of_complex = complex_abs},
    {"neg", INPUT, ARITHMETIC | OP_COMPLEX, .primitive = PRIM_NEG, .infer = infer_signed, .slope = neg_slope},
    {"sign", INPUT, ARITHMETIC, .decompose = sign, .slope = slope_zero},
    {"reciprocal", INPUT, ANALYTIC, COMPOSITE(reciprocal)},
    {"square", INPUT, ARITHMETIC | OP_COMPLEX, .decompose = square},
    {"sqrt", INPUT, ANALYTIC, PRIMITIVE(PRIM_SQRT), .slope = sqrt_slope, .of_complex = complex_sqrt},
    {"rsqrt", INPUT, ANALYTIC, COMPOSITE(rsqrt)},
    {"exp", INPUT, ANALYTIC, PRIMITIVE(PRIM_EXP), .slope = exp_slope, .of_complex = complex_exp},
    {"expm1", INPUT, ANALYTIC, PRIMITIVE(PRIM_EXPM1), .slope = expm1_slope, .of_complex = complex_expm1},
    {"log", INPUT, ANALYTIC, PRIMITIVE(PRIM_LOG), .slope = log_slope, .of_complex = complex_log},
    {"log2", INPUT, ANALYTIC, COMPOSITE(binary_log), .of_complex = complex_log2},
    {"log10", INPUT, ANALYTIC, COMPOSITE(decimal_log), .of_complex = complex_log10},
    {"log1p", INPUT, ANALYTIC, PRIMITIVE(PRIM_LOG1P), .slope = log1p_slope, .of_complex = complex_log1p},
    {"sin", INPUT, ANALYTIC, PRIMITIVE(PRIM_SIN), .slope = sin_slope, .of_complex = complex_sin},
    {"cos", INPUT, ANALYTIC, PRIMITIVE(PRIM_COS), .slope = cos_slope, .of_complex = complex_cos},
    {"tan", INPUT, ANALYTIC, PRIMITIVE(PRIM_TAN), .slope = tan_slope, .of_complex = complex_tan},
    {"asin", INPUT, ANALYTIC, COMPOSITE(arcsine), .of_complex = complex_asin},
    {"acos", INPUT, ANALYTIC, COMPOSITE(arccosine), .of_complex = complex_acos},
    {"atan", INPUT, ANALYTIC, COMPOSITE(arctangent), .of_complex = complex_atan},
    {"sinh", INPUT, ANALYTIC, COMPOSITE(hyperbolic_sine), .of_complex = complex_sinh},
    {"cosh", INPUT, ANALYTIC, COMPOSITE(hyperbolic_cosine), .of_complex = complex_cosh},
    {"atanh", INPUT, ANALYTIC, COMPOSITE(inverse_tanh), .of_complex = complex_atanh},
    {"erf", INPUT, REAL_FUNCTION, PRIMITIVE(PRIM_ERF), .slope = erf_slope},
    {"lgamma", INPUT, REAL_FUNCTION, PRIMITIVE(PRIM_LGAMMA), .slope = lgamma_slope},
    {"floor", INPUT, ROUNDING(round_down)},
    {"ceil", INPUT, ROUNDING(round_up_to_whole)},
    {"round", INPUT ", *, decimals: Int = 0", ROUNDING(round_to_nearest)},
    {"trunc", INPUT, ROUNDING(round_toward_zero)},
    {"nan_to_num", INPUT ", nan: Float? = 0.0, posinf: Float? = None, neginf: Float? = None", OP_POINTWISE,
     .decompose = nan_to_num, .of_complex = of_each_part},
};

const op_group unary_ops = {"unary", rows, LENGTH(rows), .takes_named_sizes = true};
