/* Pointwise arithmetic on two or three operands. A row's flags make them tensors of one shape and one
 * dtype before its rules see them. Only a row's `check` sees them as they were given. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/idioms.h"

/* x times a number or a tensor that takes no part in promotion: `alpha`, or `value`. */
static value *scaled(value *x, arg factor) {
    REQUIRE(!dtype_is_complex(RESULT_DTYPE(factor)) || dtype_is_complex(x->dtype), FG_ERROR_DTYPE,
            "the factor cannot be complex when the result is %s", dtype_name(x->dtype));
    if (factor.tensor)
        return ir_mul(x, ir_convert(ir_detach(factor.tensor), x->dtype));
    return times_number(x, factor);
}

static value *times_alpha(value *x, arg alpha) {
    bool fractional = alpha.tensor ? dtype_is_float(alpha.tensor->dtype) : alpha.kind == ARG_FLOAT;
    REQUIRE(!fractional || dtype_is_differentiable(x->dtype), FG_ERROR_DTYPE,
            "alpha cannot be a float when the result is %s", dtype_name(x->dtype));
    REQUIRE(alpha.kind != ARG_BOOL || x->dtype == FG_BOOL, FG_ERROR_DTYPE,
            "alpha cannot be a bool when the result is %s", dtype_name(x->dtype));
    return scaled(x, alpha);
}

static value *add_scaled(op_args args) {
    return ir_add(get_tensor(args, "input"), times_alpha(get_tensor(args, "other"), get_arg(args, "alpha")));
}

static void check_sub(op_args args) {
    arg input = get_arg(args, "input"), other = get_arg(args, "other");
    REQUIRE(result_dtype(&input, 1) != FG_BOOL && result_dtype(&other, 1) != FG_BOOL, FG_ERROR_DTYPE,
            "cannot subtract with a bool; cast it with `to`, or invert a mask with `logical_not`");
}

static value *sub_slope(const node *n, int operand, value *d) {
    return operand == 0 ? d : ir_neg(d);
}

static value *sub_scaled(op_args args) {
    return ir_sub(get_tensor(args, "input"), times_alpha(get_tensor(args, "other"), get_arg(args, "alpha")));
}

static value *mul_slope(const node *n, int operand, value *d) {
    return ir_mul(d, operand_of(n, 1 - operand));
}

/* The two operands share one division. */
static value *div_slope(const node *n, int operand, value *d) {
    value *share = ir_div(d, operand_of(n, 1));
    return operand == 0 ? share : ir_mul(ir_neg(share), result_of(n));
}

/* Returns `divisor`, and makes the call fail if it holds an integer 0. */
static value *checked_divisor(value *divisor) {
    REQUIRE(divisor->dtype != FG_BOOL, FG_ERROR_DTYPE, "does not take two bools; cast one with `to`");
    element number;
    if (!dtype_is_float(divisor->dtype) && !(constant_of(divisor, &number) && number.integer != 0))
        ir_ensure(ir_ne(divisor, 0), FG_ERROR_DIVIDE_BY_ZERO, "integer division by zero");
    return divisor;
}

/* Where a truncated quotient is one more than the floored one: there `rest`, the remainder after truncating,
 * has the opposite sign to the divisor. */
static value *overshoots(value *rest, value *divisor) {
    return ir_and(ir_ne(rest, 0), ir_ne(ir_lt(rest, 0), ir_lt(divisor, 0)));
}

static value *truncated_remainder(op_args args) {
    return ir_binary(PRIM_FMOD, get_arg(args, "input"), ARG(checked_divisor(get_tensor(args, "other"))));
}

static value *floored_remainder(op_args args) {
    value *divisor = checked_divisor(get_tensor(args, "other"));
    value *rest = ir_binary(PRIM_FMOD, get_arg(args, "input"), ARG(divisor));
    return ir_where(overshoots(rest, divisor), ir_add(rest, divisor), rest);
}

static value *remainder_slope(const node *n, int operand, value *d) {
    return operand == 0
               ? d
               : ir_mul(ir_neg(d), CALL("floor_divide", get_tensor(n, "input"), get_tensor(n, "other")));
}

/* On floats it is not floor(a / b), which is one too many where the division rounds up to a whole number. */
static value *floor_divide(op_args args) {
    value *a = get_tensor(args, "input"), *b = checked_divisor(get_tensor(args, "other")),
          *rest = ir_binary(PRIM_FMOD, ARG(a), ARG(b));
    value *excess = ir_convert(overshoots(rest, b), a->dtype);
    if (!dtype_is_float(a->dtype))
        return ir_sub(CALL("quotient", a, b), excess);
    value *truncated = ir_unary(PRIM_ROUND, ir_div(ir_sub(a, rest), b));
    return ir_where(ir_eq(b, 0), ir_div(a, b), ir_sub(truncated, excess));
}

/* As in PyTorch, a quotient of f16 or bf16 tensors is rounded to their dtype before it is truncated. */
static value *truncating_divide(op_args args) {
    value *a = get_tensor(args, "input"), *b = checked_divisor(get_tensor(args, "other"));
    return dtype_is_float(a->dtype) ? CALL("trunc", ir_div(a, b)) : CALL("quotient", a, b);
}

static value *div_rounding(op_args args) {
    if (!is_given(args, "rounding_mode"))
        return ir_div(get_arg(args, "input"), get_arg(args, "other"));
    bool floors = get_choice(args, "rounding_mode", "trunc, floor");
    return CALL(floors ? "floor_divide" : "truncating_divide", get_arg(args, "input"),
                get_arg(args, "other"));
}

/* x to a whole power, by repeated squaring. The error grows with the exponent, so this is for small ones. */
static value *whole_power(value *x, int exponent) {
    if (exponent == 1)
        return x;
    value *root = whole_power(x, exponent / 2), *even = ir_mul(root, root);
    return exponent % 2 ? ir_mul(even, x) : even;
}

/* x to a power that a few products, a root or a division can give; NULL for any other. */
static value *power_by_products(value *x, double exponent) {
    enum { MOST_FACTORS = 8 };
    if (exponent == 0)
        return ir_like(x, 1);
    if (exponent == -0.5 || exponent == -1 || exponent == -2)
        return ir_div(1, power_by_products(x, -exponent));
    if (exponent == 0.5)
        return ir_sqrt(x);
    bool small = exponent > 0 && exponent <= MOST_FACTORS && exponent == floor(exponent);
    return small ? whole_power(x, (int)exponent) : NULL;
}

static value *pow_of_number(op_args args) {
    value *x = get_tensor(args, "input");
    arg exponent = get_arg(args, "exponent");
    fg_dtype dtype = RESULT_DTYPE(x, exponent);
    REQUIRE(dtype_is_differentiable(dtype) || exponent.integer >= 0, FG_ERROR_ARGUMENT,
            "integers cannot be raised to a negative integer power");
    x = widened(ir_convert(x, dtype));
    // For f16 alone, PyTorch takes these roots with C's pow, which drops the sign of -0 and of -inf.
    if (dtype == FG_F16 && fabs(exponent.real) == 0.5)
        x = ir_where(ir_or(ir_eq(x, 0), ir_eq(x, -INFINITY)), ir_abs(x), x);
    value *power = arg_imaginary(exponent) == 0 ? power_by_products(x, exponent.real) : NULL;
    if (!power)
        power = ir_binary(PRIM_POW, ARG(x), ARG(ir_operand(exponent, dtype)));
    return ir_convert(power, dtype);
}

static value *pow_of_number_slope(const node *n, int operand, value *d) {
    arg exponent = get_arg(n, "exponent");
    if (arg_is(exponent, 0))
        return ir_like(d, 0);
    arg lower = exponent.kind == ARG_COMPLEX ? arg_complex(exponent.real - 1, exponent.imaginary)
                                             : ARG(exponent.real - 1);
    return ir_mul(d, ir_mul(CALL("pow", operand_of(n, 0), lower), exponent));
}

/* x^0 is flat in x, and 0^e is flat in e, though the formulas give 0 * inf there. */
static value *pow_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *exponent = operand_of(n, 1);
    if (operand == 0)
        return ir_where(ir_eq(exponent, 0), 0,
                        ir_mul(d, ir_mul(exponent, CALL("pow", x, ir_sub(exponent, 1)))));
    value *flat = ir_and(ir_eq(x, 0), ir_ge(ir_convert(exponent, dtype_of_parts(x->dtype)), 0));
    return ir_mul(d, ir_where(flat, 0, ir_mul(result_of(n), ir_log(x))));
}

/* A tie shares the derivative evenly. */
static value *extreme_slope(const node *n, int operand, value *d) {
    value *own = operand_of(n, operand), *other = operand_of(n, 1 - operand);
    value *loses = node_primitive(n) == PRIM_MAXIMUM ? ir_lt(own, other) : ir_gt(own, other);
    return ir_where(loses, 0, ir_where(ir_eq(own, other), ir_mul(d, 0.5), d));
}

static value *tangent_or_zeros(const node *n, value *const *tangents, int operand) {
    return tangents[operand] ? tangents[operand] : ir_like(result_of(n), 0);
}

/* PyTorch's two modes differ at a nan: both operands get the gradient, but the tangent is the second's. */
static values extreme_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *a = operand_of(n, 0), *b = operand_of(n, 1);
    value *da = tangent_or_zeros(n, tangents, 0), *db = tangent_or_zeros(n, tangents, 1);
    value *a_wins = node_primitive(n) == PRIM_MAXIMUM ? ir_gt(a, b) : ir_lt(a, b);
    return one(ir_where(ir_eq(a, b), ir_add(ir_mul(da, 0.5), ir_mul(db, 0.5)), ir_where(a_wins, da, db)));
}

static value *atan2_slope(const node *n, int operand, value *d) {
    value *y = operand_of(n, 0), *x = operand_of(n, 1);
    value *squares = ir_add(CALL("square", y), CALL("square", x));
    value *inverse = ir_where(ir_eq(squares, 0), 0, CALL("reciprocal", squares));
    return ir_mul(ir_mul(d, operand == 0 ? x : ir_neg(y)), inverse);
}

static value *logaddexp(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "other");
    value *gap = ir_where(ir_eq(a, b), 0, ir_abs(ir_sub(a, b))); /* equal infinities have none */
    return ir_add(ir_maximum(a, b), ir_unary(PRIM_LOG1P, ir_exp(ir_neg(gap))));
}

static value *logaddexp_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("sigmoid", ir_sub(operand_of(n, operand), operand_of(n, 1 - operand))));
}

static value *xlogy(op_args args) {
    value *x = get_tensor(args, "input"), *y = get_tensor(args, "other");
    return ir_where(ir_and(ir_eq(x, 0), ir_eq(y, y)), 0, ir_mul(x, ir_log(y)));
}

static value *xlogy_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0), *y = operand_of(n, 1);
    if (operand == 1)
        return ir_div(ir_mul(d, x), y);
    return ir_where(ir_and(ir_eq(x, 0), ir_le(y, 0)), 0, CALL("xlogy", d, y));
}

static value *clamp(op_args args) {
    value *x = get_tensor(args, "input"), *low = get_tensor(args, "min"), *high = get_tensor(args, "max");
    REQUIRE(low || high, FG_ERROR_ARGUMENT, "at least one of min and max must not be None");
    x = low ? ir_maximum(x, low) : x;
    return high ? ir_minimum(x, high) : x;
}

/* On a bound, the input has all of the derivative. Where the bounds cross, `max` has. */
static value *clamp_slope(const node *n, int operand, value *d) {
    value *x = get_tensor(n, "input"), *low = get_tensor(n, "min"), *high = get_tensor(n, "max"), *chosen;
    if (operand == 0 && low && high)
        chosen = ir_and(ir_ge(x, low), ir_le(x, high));
    else if (operand == 0)
        chosen = low ? ir_ge(x, low) : ir_le(x, high);
    else if (operand == 1 && low)
        chosen = high ? ir_and(ir_lt(x, low), ir_lt(low, high)) : ir_lt(x, low);
    else
        chosen = low ? ir_or(ir_gt(x, high), ir_lt(high, low)) : ir_gt(x, high);
    return ir_where(chosen, d, 0);
}

/* Where the bounds are tensors, PyTorch's tangents are not those of the slope: a lone bound wins a tie and a
 * nan, and between two bounds the input wins both. */
static values clamp_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *x = get_tensor(n, "input"), *low = get_tensor(n, "min"), *high = get_tensor(n, "max");
    value *dx = tangent_or_zeros(n, tangents, 0), *first = tangent_or_zeros(n, tangents, 1);
    if (!low || !high)
        return one(ir_where(low ? ir_gt(x, low) : ir_lt(x, high), dx, first));
    value *second = tangent_or_zeros(n, tangents, 2);
    value *ordered = ir_where(ir_lt(x, low), first, ir_where(ir_gt(x, high), second, dx));
    return one(ir_where(ir_gt(low, high), second, ordered));
}

/* `clamp_min` and `clamp_max`. They differ from `clamp` in one thing: at a tie, the tangent is the input's.
 */
static value *inside_bound(const node *n) {
    value *x = operand_of(n, 0), *bound = operand_of(n, 1);
    return has_parameter(node_args(n), "min") ? ir_ge(x, bound) : ir_le(x, bound);
}

static value *clamp_min(op_args args) {
    return ir_maximum(get_tensor(args, "input"), get_tensor(args, "min"));
}

static value *clamp_max(op_args args) {
    return ir_minimum(get_tensor(args, "input"), get_tensor(args, "max"));
}

static value *one_bound_slope(const node *n, int operand, value *d) {
    if (operand == 0)
        return ir_where(inside_bound(n), d, 0);
    value *x = operand_of(n, 0), *bound = operand_of(n, 1);
    return ir_where(has_parameter(node_args(n), "min") ? ir_lt(x, bound) : ir_gt(x, bound), d, 0);
}

static values one_bound_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *dx = tangent_or_zeros(n, tangents, 0), *d_bound = tangent_or_zeros(n, tangents, 1);
    return one(ir_where(inside_bound(n), dx, d_bound));
}

static void check_lerp(op_args args) {
    value *start = get_tensor(args, "input"), *weight = get_tensor(args, "weight");
    require_float(args);
    require_same_dtype(start, get_tensor(args, "end"));
    if (weight && weight->shape.rank > 0)
        require_same_dtype(start, weight);
}

/* Steps from the nearer end, so that weights of 0 and 1 give the ends exactly. */
static value *lerp(op_args args) {
    value *start = get_tensor(args, "input"), *end = get_tensor(args, "end"),
          *weight = get_tensor(args, "weight");
    value *span = ir_sub(end, start);
    element number;
    if (constant_of(weight, &number))
        return fabs(number.real) < 0.5 ? ir_add(start, ir_mul(span, weight))
                                       : ir_add(end, ir_mul(span, number.real - 1));
    value *near_start = ir_lt(ir_abs(weight), 0.5);
    value *step = ir_mul(span, ir_where(near_start, weight, ir_sub(weight, 1)));
    return ir_add(ir_where(near_start, start, end), step);
}

static value *lerp_slope(const node *n, int operand, value *d) {
    enum { START, END, WEIGHT };
    if (operand == WEIGHT)
        return ir_mul(d, ir_sub(operand_of(n, END), operand_of(n, START)));
    return ir_mul(d, operand == START ? ir_sub(1, operand_of(n, WEIGHT)) : operand_of(n, WEIGHT));
}

static value *addcmul(op_args args) {
    refuse_bool(args);
    value *factor = scaled(get_tensor(args, "tensor1"), get_arg(args, "value"));
    return ir_add(get_tensor(args, "input"), ir_mul(factor, get_tensor(args, "tensor2")));
}

static void check_addcdiv(op_args args) {
    REQUIRE(dtype_is_differentiable(RESULT_DTYPE(get_arg(args, "tensor1"), get_arg(args, "tensor2"))),
            FG_ERROR_DTYPE,
            "does not divide integers; cast one with `to`, or use `div` with a rounding_mode");
}

static value *addcdiv(op_args args) {
    value *dividend = scaled(get_tensor(args, "tensor1"), get_arg(args, "value"));
    return ir_add(get_tensor(args, "input"), ir_div(dividend, get_tensor(args, "tensor2")));
}

#define PAIR "input: Amount, other: Amount"
#define TRIPLE "input: Tensor, tensor1: Tensor, tensor2: Tensor"
#define PRIMITIVE(p) .primitive = p, .infer = infer_like_first

/* A factor may be a tensor, such as a learning rate that changes from call to call. */
static const op rows[] = {
    {"add", PAIR, ARITHMETIC | OP_COMPLEX, PRIMITIVE(PRIM_ADD), .slope = slope_one},
    {"add", PAIR ", *, alpha: Number", ARITHMETIC | OP_COMPLEX, .decompose = add_scaled},
    {"add", PAIR ", *, alpha: Data", ARITHMETIC | OP_COMPLEX, .decompose = add_scaled},
    {"sub", PAIR, ARITHMETIC | OP_COMPLEX, .check = check_sub, PRIMITIVE(PRIM_SUB), .slope = sub_slope},
    {"sub", PAIR ", *, alpha: Number", ARITHMETIC | OP_COMPLEX, .check = check_sub, .decompose = sub_scaled},
    {"sub", PAIR ", *, alpha: Data", ARITHMETIC | OP_COMPLEX, .check = check_sub, .decompose = sub_scaled},
    {"mul", PAIR, ARITHMETIC, PRIMITIVE(PRIM_MUL), .slope = mul_slope, .of_complex = complex_mul},
    {"div", PAIR, ANALYTIC, PRIMITIVE(PRIM_DIV), .slope = div_slope, .of_complex = complex_div},
    {"div", PAIR ", *, rounding_mode: Str?", OP_COMPLEX, .order = ORDER_OF_OPERANDS,
     .decompose = div_rounding},
    {"pow", "input: Tensor, exponent: Number", OP_POINTWISE | OP_HOLOMORPHIC, .decompose = pow_of_number,
     .slope = pow_of_number_slope},
    {"pow", "input: Operand, exponent: Operand", ARITHMETIC | OP_ROUND_NUMBERS | OP_HOLOMORPHIC,
     PRIMITIVE(PRIM_POW), .slope = pow_slope, .of_complex = complex_pow},
    {"remainder", PAIR, ARITHMETIC | OP_ROUND_NUMBERS, .decompose = floored_remainder,
     .slope = remainder_slope},
    {"fmod", PAIR, ARITHMETIC | OP_ROUND_NUMBERS, .decompose = truncated_remainder},
    {"floor_divide", PAIR, ARITHMETIC, .decompose = floor_divide, .slope = slope_zero},
    {"truncating_divide", PAIR, OP_POINTWISE | OP_INTERNAL, .decompose = truncating_divide,
     .slope = slope_zero},
    {"maximum", PAIR, ARITHMETIC, PRIMITIVE(PRIM_MAXIMUM), .slope = extreme_slope, .jvp = extreme_jvp},
    {"minimum", PAIR, ARITHMETIC, PRIMITIVE(PRIM_MINIMUM), .slope = extreme_slope, .jvp = extreme_jvp},
    {"atan2", PAIR, REAL_FUNCTION, PRIMITIVE(PRIM_ATAN2), .slope = atan2_slope},
    {"logaddexp", "input: Tensor, other: Tensor", ANALYTIC, .decompose = logaddexp, .slope = logaddexp_slope,
     .of_complex = complex_logaddexp},
    {"xlogy", PAIR, REAL_FUNCTION | OP_ROUND_NUMBERS, .decompose = xlogy, .slope = xlogy_slope},
    {"clamp", "input: Tensor, min: Tensor? = None, max: Tensor? = None", ARITHMETIC, .decompose = clamp,
     .slope = clamp_slope, .jvp = clamp_jvp},
    {"clamp", "input: Tensor, min: Operand? = None, max: Operand? = None", ARITHMETIC | OP_ROUND_NUMBERS,
     .decompose = clamp, .slope = clamp_slope},
    {"clamp_min", "input: Tensor, min: Operand", ARITHMETIC | OP_ROUND_NUMBERS, .decompose = clamp_min,
     .slope = one_bound_slope, .jvp = one_bound_jvp},
    {"clamp_max", "input: Tensor, max: Operand", ARITHMETIC | OP_ROUND_NUMBERS, .decompose = clamp_max,
     .slope = one_bound_slope, .jvp = one_bound_jvp},
    {"lerp", "input: Tensor, end: Tensor, weight: Operand", ARITHMETIC | OP_HOLOMORPHIC, .check = check_lerp,
     .decompose = lerp, .slope = lerp_slope},
    {"addcmul", TRIPLE ", *, value: Number = 1", ARITHMETIC | OP_COMPLEX, .decompose = addcmul},
    {"addcmul", TRIPLE ", *, value: Data", ARITHMETIC | OP_COMPLEX, .decompose = addcmul},
    {"addcdiv", TRIPLE ", *, value: Number = 1", ARITHMETIC | OP_COMPLEX, .check = check_addcdiv,
     .decompose = addcdiv},
    {"addcdiv", TRIPLE ", *, value: Data", ARITHMETIC | OP_COMPLEX, .check = check_addcdiv,
     .decompose = addcdiv},
};

const op_group binary_ops = {"binary", rows, LENGTH(rows), .takes_named_sizes = true};
