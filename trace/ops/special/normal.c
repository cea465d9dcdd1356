/* The normal distribution's tail, in forms that do not underflow, and its quantiles. */
#include "trace/ops/special/series.h"

/* exp(x^2) magnifies the rounding of the square, so x is split into a short part, whose square is exact, and
 * the rest. Past 64 it has overflowed anyway. */
static value *exp_of_square(value *x) {
    value *size = ir_minimum(ir_abs(x), 64), *head = ir_div(ir_unary(PRIM_FLOOR, ir_mul(size, 64)), 64);
    value *of_head = ir_exp(ir_mul(head, head));
    return ir_mul(of_head, ir_exp(ir_mul(ir_sub(size, head), ir_add(size, head))));
}

/* exp(x^2) erfc(x). Just before erfc underflows, the asymptotic series takes over. Its term k is
 * (2k - 1)!! / (-2 x^2)^k, over x sqrt(pi). */
static value *scaled_erfc(op_args args) {
    const series asymptotic = SERIES(135135, 10395, 945, 105, 15, 3, 1, 1);
    value *x = get_tensor(args, "input"), *near = ir_mul(exp_of_square(x), ir_unary(PRIM_ERFC, x));
    value *far = ir_div(ir_mul(polynomial_at(ir_div(-0.5, ir_mul(x, x)), asymptotic), M_2_SQRTPI / 2), x);
    return ir_where(ir_gt(x, x->dtype == FG_F64 ? 26 : 9), far, near);
}

static value *scaled_erfc_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_sub(ir_mul(ir_mul(operand_of(n, 0), result_of(n)), 2), M_2_SQRTPI));
}

static value *log_cdf(op_args args) {
    value *x = get_tensor(args, "input"), *t = ir_mul(x, M_SQRT1_2);
    value *left = ir_sub(ir_log(ir_mul(CALL("special_erfcx", ir_neg(t)), 0.5)), ir_mul(t, t));
    return ir_where(ir_lt(x, -1), left, ir_unary(PRIM_LOG1P, ir_mul(ir_unary(PRIM_ERFC, t), -0.5)));
}

static const double PEAK_DENSITY = M_2_SQRTPI * M_SQRT1_2 / 2;

/* The density over the distribution function. Both have the factor exp(-x^2 / 2), which is taken out. */
static value *log_cdf_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0);
    value *left = ir_div(2, CALL("special_erfcx", ir_mul(ir_minimum(x, 0), -M_SQRT1_2)));
    value *right = ir_exp(ir_neg(ir_add(result_of(n), ir_mul(CALL("square", x), 0.5))));
    return ir_mul(d, ir_mul(ir_where(ir_lt(x, -1), left, right), PEAK_DENSITY));
}

/* M. J. Wichura, "Algorithm AS 241: The Percentage Points of the Normal Distribution" (1988). */
// clang-format off
static const rational MIDDLE = {
    SERIES(2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987, 13731.69376550946,
           1971.5909503065513, 133.14166789178438, 3.3871328727963665),
    SERIES(5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597, 5394.196021424751,
           687.1870074920579, 42.31333070160091, 1.0)};
static const rational TAIL = {
    SERIES(0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
           3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835),
    SERIES(1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
           0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0)};
static const rational FAR_TAIL = {
    SERIES(2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
           0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103),
    SERIES(2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
           0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0)};
// clang-format on

static value *quantile(op_args args) {
    value *p = get_tensor(args, "input"), *q = ir_sub(p, 0.5), *mass = ir_minimum(p, ir_sub(1, p));
    value *middle = ir_mul(q, rational_at(ir_sub(0.180625, ir_mul(q, q)), &MIDDLE));
    value *r = ir_sqrt(ir_neg(ir_log(mass))), *tail = rational_at(ir_sub(r, 1.6), &TAIL);
    tail = ir_where(ir_le(r, 5), tail, rational_at(ir_sub(r, 5), &FAR_TAIL));
    tail = CALL("copysign", ir_where(ir_eq(mass, 0), INFINITY, tail), q);
    return ir_where(ir_le(ir_abs(q), 0.425), middle, tail);
}

static value *quantile_slope(const node *n, int operand, value *d) {
    return ir_mul(d, ir_div(ir_exp(ir_mul(CALL("square", result_of(n)), 0.5)), PEAK_DENSITY));
}

#define FUNCTION(name) "input: Tensor", REAL_FUNCTION, .decompose = name, .slope = name##_slope

static const op rows[] = {
    {"special_erfcx", FUNCTION(scaled_erfc)},
    {"special_log_ndtr", FUNCTION(log_cdf)},
    {"special_ndtri", FUNCTION(quantile)},
};

const op_group normal_ops = {"special", rows, LENGTH(rows), .takes_named_sizes = true};
