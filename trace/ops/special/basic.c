/* Special functions: pointwise, and each with a formula that keeps its accuracy over the whole range. In the
 * rules, d is what is multiplied by the slope. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/special/series.h"

/* Past this, x^2 + 1 rounds to x^2 even in f64, so asinh and acosh are both log 2x. */
static const double HUGE_ARGUMENT = 0x1p28;

/* log(1 + excess) for an ordinary x, and log 2x for a huge one, whose `excess` may have overflowed. */
static value *inverse_hyperbolic(value *x, value *excess) {
    value *is_huge = ir_gt(x, HUGE_ARGUMENT);
    value *logarithm = ir_unary(PRIM_LOG1P, ir_where(is_huge, ir_sub(x, 1), excess));
    return ir_where(is_huge, ir_add(logarithm, M_LN2), logarithm);
}

/* asinh x = log(x + sqrt(x^2 + 1)), and sqrt(x^2 + 1) - 1 = x^2 / (sqrt(x^2 + 1) + 1) does not cancel. */
static value *inverse_sinh(op_args args) {
    value *x = get_tensor(args, "input"), *size = ir_abs(x), *square = ir_mul(x, x);
    value *excess = ir_add(size, ir_div(square, ir_add(ir_sqrt(ir_add(square, 1)), 1)));
    return CALL("copysign", inverse_hyperbolic(size, excess), x);
}

static value *inverse_sinh_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("rsqrt", ir_add(CALL("square", operand_of(n, 0)), 1)));
}

/* Factored, so that nothing cancels near 1. */
static value *square_minus_one(value *x) {
    return ir_mul(ir_sub(x, 1), ir_add(x, 1));
}

static value *inverse_cosh(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_where(ir_lt(x, 1), NAN,
                    inverse_hyperbolic(x, ir_add(ir_sub(x, 1), ir_sqrt(square_minus_one(x)))));
}

/* Left of the imaginary axis, the root of the product has the other sign. */
static value *inverse_cosh_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0);
    if (dtype_is_complex(x->dtype))
        return ir_mul(d, ir_mul(CALL("rsqrt", ir_sub(x, 1)), CALL("rsqrt", ir_add(x, 1))));
    return ir_mul(d, CALL("rsqrt", square_minus_one(x)));
}

static int exponent_bias(fg_dtype dtype) {
    return ilogb(dtype_largest(dtype));
}

/* 2^whole, made from its bits. It must be a normal number. */
static value *power_of_two(value *whole) {
    value *exponent = ir_convert(ir_convert(whole, FG_I32), whole->dtype == FG_F64 ? FG_I64 : FG_I32);
    value *biased = ir_add(exponent, exponent_bias(whole->dtype));
    return ir_unary(PRIM_REINTERPRET,
                    ir_binary(PRIM_SHIFT_LEFT, ARG(biased), ARG(DTYPES[whole->dtype].precision - 1)));
}

/* The whole part of x is applied exactly, as two factors, since one could not reach the subnormals. */
static value *binary_exp(op_args args) {
    value *x = get_tensor(args, "input");
    double limit = 1.5 * exponent_bias(x->dtype); // well past where the result is 0 or inf
    x = ir_minimum(ir_maximum(x, -limit), limit);
    value *whole = ir_unary(PRIM_ROUND, x), *half = ir_unary(PRIM_FLOOR, ir_mul(whole, 0.5));
    value *of_rest = ir_exp(ir_mul(ir_sub(x, whole), M_LN2));
    return ir_mul(ir_mul(of_rest, power_of_two(half)), power_of_two(ir_sub(whole, half)));
}

static value *binary_exp_slope(const node *n, int operand, value *d) {
    return ir_mul(ir_mul(d, result_of(n)), M_LN2);
}

static value *sinc(op_args args) {
    value *x = get_tensor(args, "input"), *angle = ir_mul(x, M_PI);
    return ir_where(ir_eq(x, 0), 1, ir_div(ir_unary(PRIM_SIN, angle), angle));
}

/* (cos t - sinc x) / x with t = pi x. That cancels near 0, where the series -pi t (1 - t^2 / 10) / 3 is used
 * instead. Their relative errors, 3 epsilon / t^2 and t^4 / 280, are equal at `crossing`. */
static value *sinc_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *t = ir_mul(x, M_PI);
    double crossing = pow(840 * ldexp(1, 1 - DTYPES[x->dtype].precision), 1.0 / 6);
    value *is_near = ir_lt(ir_abs(t), crossing);
    value *near = ir_mul(ir_mul(t, -M_PI / 3), ir_sub(1, ir_mul(ir_mul(t, t), 0.1)));
    value *far = ir_div(ir_sub(ir_unary(PRIM_COS, t), result_of(n)), ir_where(is_near, 1, x));
    return ir_mul(d, ir_where(is_near, near, far));
}

/* With an `eps`, x is first kept that far from 0 and 1. */
static value *logit(op_args args) {
    value *x = get_tensor(args, "input");
    double eps = get_float(args, "eps");
    if (is_given(args, "eps") && eps >= 0)
        x = ir_where(ir_lt(x, eps), eps, ir_where(ir_gt(x, 1 - eps), 1 - eps, x));
    return ir_log(ir_div(x, ir_sub(1, x)));
}

static value *logit_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0);
    bool clamps = is_given(n, "eps") && get_float(n, "eps") >= 0;
    double margin = clamps ? get_float(n, "eps") : 0;
    value *is_outside = ir_or(ir_lt(x, margin), ir_gt(x, 1 - margin));
    return ir_where(is_outside, clamps ? 0 : NAN, ir_div(d, ir_mul(x, ir_sub(1, x))));
}

static value *entropy(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_where(ir_lt(x, 0), -INFINITY, ir_where(ir_eq(x, 0), 0, ir_mul(ir_neg(x), ir_log(x))));
}

static value *entropy_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_sub(-1, ir_log(operand_of(n, 0))));
}

/* x log(1 + y), which is 0 where x is, unless y is nan. */
static value *xlog1py(op_args args) {
    value *x = get_tensor(args, "input"), *y = get_tensor(args, "other");
    return ir_where(ir_and(ir_eq(x, 0), ir_eq(y, y)), 0, ir_mul(x, ir_unary(PRIM_LOG1P, y)));
}

static value *xlog1py_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *y = operand_of(n, 1);
    if (operand == 1)
        return ir_div(ir_mul(d, x), ir_add(y, 1));
    return ir_where(ir_and(ir_eq(x, 0), ir_le(y, -1)), 0, CALL("special_xlog1py", d, y));
}

static value *erfc_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_mul(ir_exp(ir_neg(CALL("square", operand_of(n, 0)))), -M_2_SQRTPI));
}

/* The slope of erfinv where its value is x. */
static value *inverse_erf_rate(value *x) {
    return ir_mul(ir_exp(CALL("square", x)), 1 / M_2_SQRTPI);
}

/* Winitzki's approximation of erfinv, for y in [0, 1). It is within 0.4%. */
static value *rough_inverse_erf(value *y) {
    const double shape_constant = 0.147;
    value *logarithm = ir_unary(PRIM_LOG1P, ir_neg(ir_mul(y, y)));
    value *middle = ir_add(ir_mul(logarithm, 0.5), M_2_PI / shape_constant);
    value *depth = ir_mul(logarithm, -1 / shape_constant);
    return ir_sqrt(ir_div(depth, ir_add(ir_sqrt(ir_add(ir_mul(middle, middle), depth)), middle)));
}

/* Moves x toward erfinv y by the Taylor series of erfinv around erf x: with u as Newton's step, that is
 * x + u + x u^2 + (1 + 4 x^2) u^3 / 3, which has four times the correct digits. Near 1, only erfc can tell
 * how far off x is. */
static value *refined_inverse_erf(value *x, value *y) {
    value *shortfall = ir_where(ir_lt(y, 0.5), ir_sub(y, ir_unary(PRIM_ERF, x)),
                                ir_sub(ir_unary(PRIM_ERFC, x), ir_sub(1, y)));
    value *u = ir_mul(shortfall, inverse_erf_rate(x));
    value *cubic = ir_add(ir_mul(CALL("square", x), 4.0 / 3), 1.0 / 3);
    return ir_add(x, ir_mul(u, ir_add(ir_mul(u, ir_add(ir_mul(u, cubic), x)), 1)));
}

/* M. Giles, "Approximating the erfinv function" (2010): two polynomials in w = -log(1 - y^2). */
static value *inverse_erf_in_f32(value *y) {
    const series middle = SERIES(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06,
                                 0.00021858087, -0.00125372503, -0.00417768164, 0.246640727, 1.50140941);
    const series tail = SERIES(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
                               -0.0076224613, 0.00943887047, 1.00167406, 2.83297682);
    value *w = ir_neg(ir_log(ir_mul(ir_sub(1, y), ir_add(1, y))));
    value *in_middle = polynomial_at(ir_sub(w, 2.5), middle);
    return ir_mul(y, ir_where(ir_lt(w, 5), in_middle, polynomial_at(ir_sub(ir_sqrt(w), 3), tail)));
}

static value *inverse_erf(op_args args) {
    value *input = get_tensor(args, "input"), *y = ir_abs(input);
    value *x = y->dtype == FG_F64 ? refined_inverse_erf(refined_inverse_erf(rough_inverse_erf(y), y), y)
                                  : inverse_erf_in_f32(y);
    return CALL("copysign", ir_where(ir_eq(y, 1), INFINITY, x), input);
}

static value *inverse_erf_slope(const node *n, int operand, value *d) {
    return ir_mul(d, inverse_erf_rate(result_of(n)));
}

/* Both sides are scaled by a power of two, which rounds nothing, to where their squares are safe. */
static value *hypotenuse(op_args args) {
    require_floating(get_tensor(args, "input"), "input or other");
    value *a = ir_abs(get_tensor(args, "input")), *b = ir_abs(get_tensor(args, "other"));
    value *longer = ir_maximum(a, b);
    double limit = a->dtype == FG_F64 ? 0x1p400 : 0x1p50, shift = limit * limit;
    value *scale =
        ir_where(ir_gt(longer, limit), 1 / shift, ir_where(ir_lt(longer, 1 / limit), shift, ir_like(a, 1)));
    value *squares = ir_add(CALL("square", ir_mul(a, scale)), CALL("square", ir_mul(b, scale)));
    value *is_infinite = ir_or(ir_eq(a, INFINITY), ir_eq(b, INFINITY)); // even beside a nan
    return ir_where(is_infinite, INFINITY, ir_div(ir_sqrt(squares), scale));
}

static value *hypotenuse_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_div(operand_of(n, operand), result_of(n)));
}

/* The `abs` of a complex number, from its parts. Unlike `hypot`, it has a slope of 0 at the origin. */
static value *modulus(op_args args) {
    return CALL("hypot", get_tensor(args, "real"), get_tensor(args, "imag"));
}

static value *modulus_slope(const node *n, int operand, value *d) {
    value *is_zero = ir_eq(result_of(n), 0);
    return ir_mul(d,
                  ir_where(is_zero, 0, ir_div(operand_of(n, operand), ir_where(is_zero, 1, result_of(n)))));
}

/* Neighbouring floats have neighbouring bits. A bf16 is the upper half of an f32, which is how it comes here.
 */
static value *next_after(op_args args) {
    value *input = get_tensor(args, "input"), *other = get_tensor(args, "other");
    require_floating(input, "input or other");
    REQUIRE(input->dtype != FG_F16, FG_ERROR_UNSUPPORTED, "f16 is not supported");
    value *x = widened(input), *toward = widened(other);
    int64_t unit = input->dtype == FG_BF16 ? 1 << 16 : 1;
    value *start = ir_where(ir_eq(x, 0), CALL("copysign", x, toward), x),
          *bits = ir_unary(PRIM_REINTERPRET, start);
    value *is_outward = ir_eq(ir_lt(toward, x), ir_lt(bits, 0));
    value *next = ir_unary(PRIM_REINTERPRET, ir_where(is_outward, ir_add(bits, unit), ir_sub(bits, unit)));
    next = ir_where(ir_or(ir_isnan(x), ir_isnan(toward)), NAN, ir_where(ir_eq(x, toward), toward, next));
    return ir_convert(next, input->dtype);
}

static value *next_after_slope(const node *n, int operand, value *d) {
    return operand ? ir_like(d, 0) : ir_where(ir_ne(operand_of(n, 0), operand_of(n, 1)), d, 0);
}

/* A subnormal number is first made normal. The power of two is applied in halves, since it could overflow. */
static values mantissa_and_exponent(op_args args) {
    enum { LIFT = 64 };
    value *x = get_tensor(args, "input"), *size = ir_abs(ir_detach(x));
    require_floating(x, "input");
    value *is_small = ir_lt(size, 1),
          *bits = ir_unary(PRIM_REINTERPRET, ir_where(is_small, ir_mul(size, ldexp(1, LIFT)), size));
    value *field =
        ir_convert(ir_binary(PRIM_SHIFT_RIGHT, ARG(bits), ARG(DTYPES[x->dtype].precision - 1)), FG_I32);
    value *exponent =
        ir_sub(ir_where(is_small, ir_sub(field, (int)LIFT), field), exponent_bias(x->dtype) - 1);
    exponent = ir_where(ir_and(ir_gt(size, 0), ir_lt(size, INFINITY)), exponent, 0);
    value *whole = ir_convert(ir_neg(exponent), x->dtype), *half = ir_unary(PRIM_FLOOR, ir_mul(whole, 0.5));
    return TUPLE(ir_mul(ir_mul(x, power_of_two(half)), power_of_two(ir_sub(whole, half))), exponent);
}

#define INPUT "input: Tensor"
#define WITH_SLOPE(function) .decompose = function, .slope = function##_slope

static const op rows[] = {
    {"asinh", INPUT, ANALYTIC, WITH_SLOPE(inverse_sinh), .of_complex = complex_asinh},
    {"acosh", INPUT, ANALYTIC, WITH_SLOPE(inverse_cosh), .of_complex = complex_acosh},
    {"exp2", INPUT, ANALYTIC, WITH_SLOPE(binary_exp), .of_complex = complex_exp2},
    {"sinc", INPUT, ANALYTIC, WITH_SLOPE(sinc)},
    {"logit", "input: Tensor, eps: Float? = None", REAL_FUNCTION, .decompose = logit, .slope = logit_slope},
    {"special_entr", INPUT, REAL_FUNCTION, WITH_SLOPE(entropy)},
    {"special_xlog1py", "input: Operand, other: Operand", REAL_FUNCTION | OP_ROUND_NUMBERS,
     .decompose = xlog1py, .slope = xlog1py_slope},
    {"erfc", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_ERFC, .infer = infer_like_first,
     .slope = erfc_slope},
    {"erfinv", INPUT, REAL_FUNCTION, WITH_SLOPE(inverse_erf)},
    {"hypot", "input: Tensor, other: Tensor", ARITHMETIC, .decompose = hypotenuse, .slope = hypotenuse_slope},
    {"nextafter", "input: Tensor, other: Tensor", OP_POINTWISE, WITH_SLOPE(next_after)},
    {"frexp", INPUT, ARITHMETIC, .decompose_tuple = mantissa_and_exponent},
    {"modulus", "real: Tensor, imag: Tensor", ARITHMETIC | OP_INTERNAL, WITH_SLOPE(modulus)},
};

const op_group special_ops = {"special", rows, LENGTH(rows), .takes_named_sizes = true};
