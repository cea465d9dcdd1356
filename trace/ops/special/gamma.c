/* The relatives of the gamma function: its logarithm's derivatives, Hurwitz's zeta, and the incomplete ones.
 */
#include "trace/loop_builder.h"
#include "trace/ops/special/series.h"
#include "trace/refusals.h"

/* Recurrences lead this far to the right, where the asymptotic series are exact to f64. */
enum { STEPS = 10 };

/* B(2k) / 2k for k = 1, 2, ..., with the Bernoulli numbers B. */
static const double BERNOULLI[] = {1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12};

/* For x >= 0. digamma(x) = digamma(x + 1) - 1/x, and the series is log x - 1/2x - the sum of B(2k) / (2k
 * x^2k). */
static value *digamma_of_positive(value *x) {
    value *far = ir_add(x, (int)STEPS), *inverse = ir_div(1, far), *step = CALL("square", inverse);
    value *deficit = ir_like(x, 0);
    for (int k = LENGTH(BERNOULLI) - 1; k >= 0; k--)
        deficit = ir_mul(ir_add(deficit, BERNOULLI[k]), step);
    deficit = ir_add(deficit, ir_mul(inverse, 0.5));
    for (int i = STEPS - 1; i >= 0; i--)
        deficit = ir_add(deficit, CALL("reciprocal", i ? ir_add(x, i) : x)); // adding 0 would lose a -0
    return ir_sub(ir_log(far), deficit);
}

/* Below 0, digamma(x) = digamma(1 - x) - pi / tan(pi x), and the poles are nan. */
static value *digamma(op_args args) {
    value *x = get_tensor(args, "input"), *negative = ir_lt(x, 0);
    value *fraction = ir_where(negative, ir_sub(x, ir_unary(PRIM_ROUND, x)), 0.25);
    value *reflection = ir_where(ir_eq(fraction, 0), NAN, ir_div(M_PI, CALL("tan", ir_mul(fraction, M_PI))));
    value *mirrored = digamma_of_positive(ir_where(negative, ir_sub(1, x), x));
    return ir_sub(mirrored, ir_where(negative, reflection, 0));
}

/* Hurwitz's zeta function: the sum of (q + i)^-s over i = 0, 1, ... These take f64. If `s` is a number, a
 * small power becomes products. */

/* Euler and Maclaurin's formula gives the terms from w on: w^-s times w / (s - 1) + 1/2 + the sum over k of
 * B(2k) / 2k times s (s + 1) ... (s + 2k - 2) / ((2k - 1)! w^(2k - 1)). */
static value *zeta_of_positive(arg exponent, value *q) {
    value *s = ir_operand(exponent, FG_F64), *w = ir_add(q, (int)STEPS), *inverse = ir_div(1, w);
    value *tail = ir_add(ir_div(w, ir_sub(s, 1)), 0.5), *factor = ir_mul(s, inverse);
    for (int k = 1; k <= LENGTH(BERNOULLI); k++) {
        tail = ir_add(tail, ir_mul(factor, BERNOULLI[k - 1]));
        value *growth = ir_mul(ir_div(ir_add(s, 2 * k - 1), 2 * k), ir_div(ir_add(s, 2 * k), 2 * k + 1));
        factor = ir_mul(factor, ir_mul(growth, ir_mul(inverse, inverse)));
    }
    value *total = ir_mul(CALL("pow", inverse, exponent), tail);
    for (int i = STEPS - 1; i >= 0; i--)
        total = ir_add(total, CALL("pow", ir_div(1, ir_add(q, i)), exponent));
    return total;
}

/* A negative q needs a whole s. With f as q's fraction, the terms from f on are zeta(s, f). Those before are,
 * but for their sign, the terms of zeta(s, 1 - f) that zeta(s, 1 - q) lacks. */
static value *zeta_of_any(arg exponent, value *q) {
    value *s = ir_operand(exponent, FG_F64), *whole = ir_unary(PRIM_FLOOR, q), *is_left = ir_le(q, 0);
    value *f = ir_where(is_left, ir_sub(q, whole), q), *parity = ir_binary(PRIM_FMOD, ARG(s), ARG(2));
    value *before = zeta_of_positive(exponent, ir_sub(ir_add(whole, 1), q));
    before = ir_sub(before, zeta_of_positive(exponent, ir_sub(1, q)));
    before = ir_where(ir_eq(parity, 0), before, ir_where(ir_eq(parity, 1), ir_neg(before), NAN));
    value *total = ir_add(zeta_of_positive(exponent, f), ir_where(is_left, before, 0));
    return ir_where(ir_and(is_left, ir_eq(q, whole)), INFINITY, total);
}

static value *hurwitz_zeta(op_args args) {
    value *input = get_tensor(args, "input"), *s = ir_convert(input, FG_F64);
    value *total = zeta_of_any(ARG(s), ir_convert(get_tensor(args, "other"), FG_F64));
    return ir_convert(ir_where(ir_eq(s, 1), INFINITY, ir_where(ir_lt(s, 1), NAN, total)), input->dtype);
}

static value *hurwitz_zeta_slope(const node *n, int operand, value *d) {
    value *s = operand_of(n, 0);
    return operand ? ir_mul(d, ir_mul(ir_neg(s), CALL("special_zeta", ir_add(s, 1), operand_of(n, 1)))) : d;
}

/* As in PyTorch, these functions have a derivative by their second argument alone. Their rules pass `d` on to
 * the first, for this to refuse. */
static value *first_without_derivative(op_args args) {
    return refuse_derivatives(get_tensor(args, "input"), "it has no derivative by its first argument");
}

static value *zeta(op_args args) {
    return CALL("hurwitz_zeta", first_without_derivative(args), get_arg(args, "other"));
}

/* (-1)^(n + 1) n! zeta(n + 1, x) */
static value *polygamma(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t order = get_int(args, "n");
    REQUIRE(order >= 0 && order < INT32_MAX, FG_ERROR_ARGUMENT, "n cannot be %" PRId64, order);
    if (order == 0)
        return CALL("digamma", x);
    value *total = zeta_of_any(ARG(order + 1), ir_convert(x, FG_F64));
    total = order == 1 ? ir_where(ir_eq(x, INFINITY), 0, total) : total;
    return ir_convert(ir_mul(total, (order % 2 ? 1 : -1) * tgamma((double)order + 1)), x->dtype);
}

static value *polygamma_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("polygamma", get_int(n, "n") + 1, operand_of(n, 0)));
}

/* The regularized incomplete gamma functions of a and x, in f64. The lower is P, and the upper is Q = 1 - P.
 */

/* x^a exp(-x) / gamma(a), with `power` in place of the first a. */
static value *gamma_density(value *power, value *a, value *x) {
    return ir_exp(ir_sub(ir_sub(ir_mul(power, ir_log(x)), x), ir_unary(PRIM_LGAMMA, a)));
}

/* P over the density where `is_left`, and Q over it elsewhere. The first is the sum of x^k / (a ... (a + k)),
 * and the second is Legendre's continued fraction, by Lentz's method. Both take about sqrt(a) steps. */
static value *share_of_density(value *a, value *x, value *is_left) {
    enum { GOES_ON, COUNT, TERM, SUM, UPPER, LOWER, FRACTION };
    enum { MOST_STEPS = 10000 };
    value *first = ir_div(1, a), *start = ir_add(ir_sub(x, a), 1), *inverse = ir_div(1, start);
    values before = TUPLE(ir_full((shape){0}, FG_BOOL, 1), ir_full((shape){0}, FG_I64, 0), first, first,
                          ir_like(x, INFINITY), inverse, inverse);
    loop_builder loop = loop_begin((loop_call){LOOP_WHILE, before});
    value **now = loop.carries.at, *count = ir_add(now[COUNT], 1), *k = ir_convert(count, FG_F64);
    value *term = ir_div(ir_mul(now[TERM], x), ir_add(a, k)), *sum = ir_add(now[SUM], term);
    value *above = ir_mul(k, ir_sub(a, k)), *beside = ir_add(start, ir_mul(k, 2));
    value *upper = ir_add(beside, ir_div(above, now[UPPER])),
          *lower = ir_div(1, ir_add(beside, ir_mul(above, now[LOWER])));
    value *change = ir_mul(upper, lower),
          *error = ir_where(is_left, ir_div(term, sum), ir_abs(ir_sub(change, 1)));
    value *goes_on = ir_and(CALL("any", ir_gt(error, 4 * epsilon_of(x))), ir_lt(count, (int)MOST_STEPS));
    values after =
        loop_end(&loop, TUPLE(goes_on, count, term, sum, upper, lower, ir_mul(now[FRACTION], change)));
    return ir_where(is_left, after.at[SUM], after.at[FRACTION]);
}

/* For a large a, the first term of Temme's uniform expansion (DLMF 8.12). With m = x / a - 1, and h as the
 * root of 2 (m - log(1 + m)) that has the sign of m, Q is erfc(h sqrt(a / 2)) / 2 plus (1 / m - 1 / h) exp(-a
 * h^2 / 2) / sqrt(2 pi a). Near m = 0 both differences cancel, and are series. */
static value *by_expansion(value *a, value *x, bool is_upper) {
    const series h_over_m = SERIES(1331. / 12960, -73. / 540, 7. / 36, -1. / 3, 1),
                 gap = SERIES(1. / 864, -2. / 135, 1. / 12, -1. / 3);
    value *m = ir_div(ir_sub(x, a), a), *is_near = ir_lt(ir_abs(m), 2e-3);
    value *h = CALL("copysign", ir_sqrt(ir_mul(ir_sub(m, ir_unary(PRIM_LOG1P, m)), 2)), m);
    h = ir_where(is_near, ir_mul(m, polynomial_at(m, h_over_m)), h);
    value *t = ir_mul(h, ir_sqrt(ir_mul(a, 0.5)));
    value *factor = ir_where(is_near, polynomial_at(h, gap), ir_sub(ir_div(1, m), ir_div(1, h)));
    value *rest = ir_div(ir_mul(factor, ir_exp(ir_neg(ir_mul(t, t)))), ir_sqrt(ir_mul(a, 2 * M_PI)));
    value *most = ir_mul(ir_unary(PRIM_ERFC, is_upper ? t : ir_neg(t)), 0.5);
    return is_upper ? ir_add(most, rest) : ir_sub(most, rest);
}

static value *incomplete_gamma(op_args args) {
    value *input = get_tensor(args, "input"), *a = ir_convert(input, FG_F64);
    value *x = ir_convert(get_tensor(args, "other"), FG_F64);
    bool is_upper = get_bool(args, "upper");
    value *is_large = ir_gt(a, 1e5), *is_left = ir_lt(x, ir_add(a, 1));
    value *share = ir_mul(gamma_density(a, a, x), share_of_density(ir_where(is_large, NAN, a), x, is_left));
    value *y = ir_where(ir_eq(is_left, is_upper), ir_sub(1, share), share);
    y = ir_where(is_large, by_expansion(a, x, is_upper), y);

    double all = !is_upper, none = is_upper;
    y = ir_where(ir_eq(x, INFINITY), all, y);
    y = ir_where(ir_eq(a, INFINITY), ir_where(ir_eq(x, INFINITY), NAN, ir_like(y, none)), y);
    y = ir_where(ir_eq(a, 0), ir_where(ir_gt(x, 0), all, ir_like(y, NAN)), ir_where(ir_eq(x, 0), none, y));
    return ir_convert(ir_where(ir_or(ir_lt(a, 0), ir_lt(x, 0)), NAN, y), input->dtype);
}

static value *incomplete_gamma_slope(const node *n, int operand, value *d) {
    value *a = operand_of(n, 0);
    if (operand == 0)
        return d;
    return ir_mul(get_bool(n, "upper") ? ir_neg(d) : d, gamma_density(ir_sub(a, 1), a, operand_of(n, 1)));
}

static value *lower_gamma(op_args args) {
    return CALL("incomplete_gamma", first_without_derivative(args), get_arg(args, "other"), false);
}

static value *upper_gamma(op_args args) {
    return CALL("incomplete_gamma", first_without_derivative(args), get_arg(args, "other"), true);
}

#define PAIR "input: Tensor, other: Tensor"
#define WITH_SLOPE(function) .decompose = function, .slope = function##_slope

static const op rows[] = {
    {"digamma", "input: Tensor", REAL_FUNCTION, .decompose = digamma},
    {"polygamma", "n: Int, input: Tensor", REAL_FUNCTION, WITH_SLOPE(polygamma)},
    {"special_zeta", "input: Operand, other: Operand", REAL_FUNCTION, .decompose = zeta},
    {"igamma", PAIR, REAL_FUNCTION, .decompose = lower_gamma},
    {"igammac", PAIR, REAL_FUNCTION, .decompose = upper_gamma},
    {"hurwitz_zeta", PAIR, REAL_FUNCTION | OP_INTERNAL, WITH_SLOPE(hurwitz_zeta)},
    {"incomplete_gamma", PAIR ", upper: Bool", REAL_FUNCTION | OP_INTERNAL, WITH_SLOPE(incomplete_gamma)},
};

const op_group gamma_ops = {"special", rows, LENGTH(rows), .takes_named_sizes = true};
