/* The Bessel functions of orders 0 and 1, by the formulas of Cephes, and Airy's function. As in PyTorch, only
 * i0, i1 and their scaled forms have derivatives. */
#include "trace/ops/special/bessel_coefficients.h"

/* Clenshaw's sum of Chebyshev polynomials at x / 2, with half of the constant term. Terms that the dtype
 * cannot see are left out. */
static value *chebyshev_sum(value *x, series terms) {
    int first = 0;
    while (fabs(terms.at[first]) < epsilon_of(x) / 256 && x->dtype != FG_F64)
        first++;
    value *newest = ir_like(x, terms.at[first]), *older = ir_like(x, 0), *oldest = older;
    for (int i = first + 1; i < terms.count; i++) {
        oldest = older, older = newest;
        newest = ir_add(ir_sub(ir_mul(x, older), oldest), terms.at[i]);
    }
    return ir_mul(ir_sub(newest, oldest), 0.5);
}

/* The functions of order 1 are odd, and those of order 0 are even. */
static value *with_parity(value *y, value *x, int order) {
    return order ? ir_where(ir_lt(x, 0), ir_neg(y), y) : y;
}

/* exp(-|x|) I(x) */
static value *scaled_i(value *x, int order) {
    value *size = ir_abs(x), *near = chebyshev_sum(ir_sub(ir_mul(size, 0.5), 2), OF_ORDER[order].near_i);
    value *far = ir_div(chebyshev_sum(ir_sub(ir_div(32, size), 2), OF_ORDER[order].far_i), ir_sqrt(size));
    return with_parity(ir_where(ir_le(size, 8), order ? ir_mul(near, size) : near, far), x, order);
}

static value *plain_i(value *x, int order) {
    return ir_mul(scaled_i(x, order), ir_exp(ir_abs(x)));
}

/* K(x), times exp(x) if `is_scaled`. */
static value *k_of(value *x, int order, bool is_scaled) {
    value *smooth = chebyshev_sum(ir_sub(ir_mul(x, x), 2), OF_ORDER[order].near_k);
    value *singular = ir_mul(ir_log(ir_mul(x, 0.5)), plain_i(x, order));
    value *near = order ? ir_add(ir_div(smooth, x), singular) : ir_sub(smooth, singular);
    value *far = ir_div(chebyshev_sum(ir_sub(ir_div(8, x), 2), OF_ORDER[order].far_k), ir_sqrt(x));
    near = is_scaled ? ir_mul(near, ir_exp(x)) : near;
    far = is_scaled ? far : ir_mul(far, ir_exp(ir_neg(x)));
    return ir_where(ir_eq(x, 0), INFINITY, ir_where(ir_le(x, 2), near, far));
}

static value *plain_k(value *x, int order) {
    return k_of(x, order, false);
}

static value *scaled_k(value *x, int order) {
    return k_of(x, order, true);
}

/* Hankel's form, for x > 5: (P cos t - Q sin t) sqrt(2 / pi x), where t is x less some eighths of a turn. Y
 * is the same wave as J, a quarter of a turn later. The angles are subtracted by their sines, as x - pi / 4
 * would be rounded. */
static value *wave(value *x, int order, int quarters) {
    value *w = ir_div(5, x), *square = ir_mul(w, w), *sine = CALL("sin", x), *cosine = CALL("cos", x);
    value *along = ir_add(cosine, sine), *across = ir_sub(sine, cosine); // sqrt(2) times cos and sin
    for (int i = 0; i < order + quarters; i++) {
        value *turned = ir_neg(along);
        along = across, across = turned;
    }
    value *p = ir_mul(rational_at(square, &OF_ORDER[order].p), along);
    value *q = ir_mul(ir_mul(w, rational_at(square, &OF_ORDER[order].q)), across);
    return ir_div(ir_sub(p, q), ir_sqrt(ir_mul(x, M_PI)));
}

static value *near_j(value *x, int order) {
    value *square = ir_mul(x, x), *y = rational_at(square, &OF_ORDER[order].near_j);
    for (int i = 0; i < 2; i++)
        y = ir_mul(y, ir_sub(square, OF_ORDER[order].squared_zeros[i]));
    return order ? ir_mul(y, x) : ir_where(ir_lt(square, 1e-10), ir_sub(1, ir_mul(square, 0.25)), y);
}

static value *j_of(value *x, int order) {
    value *size = ir_abs(x), *far = with_parity(wave(size, order, 0), x, order);
    return ir_where(ir_le(size, 5), near_j(x, order), far);
}

static value *y_of(value *x, int order) {
    value *smooth = rational_at(ir_mul(x, x), &OF_ORDER[order].near_y),
          *singular = ir_mul(near_j(x, order), ir_log(x));
    if (order)
        smooth = ir_mul(smooth, x), singular = ir_sub(singular, ir_div(1, x));
    value *near = ir_where(ir_eq(x, 0), -INFINITY, ir_add(smooth, ir_mul(singular, M_2_PI)));
    return ir_where(ir_le(x, 5), near, wave(x, order, 1));
}

static value *spherical_j(value *x, int order) {
    return ir_where(CALL("isinf", x), 0, ir_where(ir_eq(x, 0), 1, ir_div(CALL("sin", x), x)));
}

/* Airy's function, in f64. */

/* Ai'' = x Ai gives each coefficient of its Taylor series from the one that is three before. */
static value *airy_by_series(value *x) {
    enum { COUNT = 45 };
    double terms[COUNT] = {0};
    terms[COUNT - 1] = pow(3, -2. / 3) / tgamma(2. / 3), terms[COUNT - 2] = -pow(3, -1. / 3) / tgamma(1. / 3);
    for (int degree = 3; degree < COUNT; degree++)
        terms[COUNT - 1 - degree] = terms[COUNT + 2 - degree] / (degree * (degree - 1));
    return polynomial_at(x, (series){terms, COUNT});
}

/* With z = 2/3 x^(3/2), Ai(x) is sqrt(x / 3) K(z) / pi for K of order 1/3; and for a negative x, minus twice
 * the real part of that. exp(z) K(z) is the integral over all s of exp(-s^2) cosh(t / 3) / sqrt(2 z + s^2),
 * where sinh(t / 2) = s / sqrt(2 z). On so smooth a bell, the trapezoid rule is exact to f64. */
static value *airy_by_integral(value *x) {
    enum { NODES = 30 };
    const double spacing = 0.21;
    int last = x->shape.rank;
    value *root = ir_sqrt(ir_convert(x, FG_C128)), *z = ir_mul(ir_mul(root, x), 2. / 3);
    value *s = ir_mul(ir_iota(SHAPE(NODES), 0, FG_F64), spacing), *twice = ir_unsqueeze(ir_mul(z, 2), last);
    value *weights =
        ir_mul(ir_exp(ir_neg(ir_mul(s, s))), ir_where(ir_eq(s, 0), spacing, ir_like(s, 2 * spacing)));
    value *third = ir_mul(CALL("asinh", ir_div(s, ir_sqrt(twice))), 2. / 3);
    value *terms = ir_div(ir_mul(CALL("cosh", third), weights), ir_sqrt(ir_add(twice, ir_mul(s, s))));
    value *y = ir_parts(ir_mul(ir_mul(CALL("sum", terms, last), ir_exp(ir_neg(z))), root)).real;
    return ir_div(ir_where(ir_lt(x, 0), ir_mul(y, -2), y), M_PI * sqrt(3));
}

static value *airy(value *input, int order) {
    value *x = ir_convert(input, FG_F64), *far = airy_by_integral(ir_minimum(x, 200)); // which gives 0
    value *y = ir_where(ir_le(ir_abs(x), 2.5), airy_by_series(x), far);
    return ir_convert(ir_where(CALL("isinf", x), NAN, y), input->dtype);
}

/* The rows. */

/* A row's flags do not cast Data, so that is done here. An op's name tells its order. */
static value *applied(op_args args, value *(*function)(value *x, int order)) {
    value *x = get_tensor(args, "input");
    x = dtype_is_float(x->dtype) ? x : ir_convert(x, FG_F32);
    return ir_convert(function(widened(x), strchr(args.op->name, '1') != NULL), x->dtype);
}

#define DECOMPOSITION(function)                                                                              \
    static value *apply_##function(op_args args) {                                                           \
        return applied(args, function);                                                                      \
    }

DECOMPOSITION(plain_i)
DECOMPOSITION(scaled_i)
DECOMPOSITION(plain_k)
DECOMPOSITION(scaled_k)
DECOMPOSITION(j_of)
DECOMPOSITION(y_of)
DECOMPOSITION(spherical_j)
DECOMPOSITION(airy)

static value *i0_slope(const node *n, int operand, value *d) {
    return ir_mul(d, CALL("special_i1", operand_of(n, 0)));
}

static value *i0e_slope(const node *n, int operand, value *d) {
    value *x = operand_of(n, 0);
    return ir_mul(d, ir_sub(CALL("special_i1e", x), ir_mul(CALL("sign", x), result_of(n))));
}

/* I1' = I0 - I1 / x, which tends to 1/2 at 0. The scale exp(-|x|) adds a term. */
static value *slope_of_order_1(const node *n, value *d, bool is_scaled) {
    value *is_apart = ir_gt(ir_abs(operand_of(n, 0)), epsilon_of(d)),
          *x = ir_where(is_apart, operand_of(n, 0), 1);
    value *rate = is_scaled ? ir_add(ir_div(1, x), CALL("sign", x)) : ir_div(1, x);
    value *slope = ir_sub(CALL(is_scaled ? "special_i0e" : "i0", x), ir_mul(result_of(n), rate));
    return ir_mul(d, ir_where(is_apart, slope, 0.5));
}

static value *i1_slope(const node *n, int operand, value *d) {
    return slope_of_order_1(n, d, false);
}

static value *i1e_slope(const node *n, int operand, value *d) {
    return slope_of_order_1(n, d, true);
}

#define WITH_SLOPE(function, rule)                                                                           \
    "input: Tensor", REAL_FUNCTION, .decompose = apply_##function, .slope = rule
#define OF_DATA(function) "input: Data", OP_POINTWISE, .decompose = apply_##function

static const op rows[] = {
    {"i0", WITH_SLOPE(plain_i, i0_slope)},
    {"special_i1", WITH_SLOPE(plain_i, i1_slope)},
    {"special_i0e", WITH_SLOPE(scaled_i, i0e_slope)},
    {"special_i1e", WITH_SLOPE(scaled_i, i1e_slope)},
    {"special_modified_bessel_i0", OF_DATA(plain_i)},
    {"special_modified_bessel_i1", OF_DATA(plain_i)},
    {"special_modified_bessel_k0", OF_DATA(plain_k)},
    {"special_modified_bessel_k1", OF_DATA(plain_k)},
    {"special_scaled_modified_bessel_k0", OF_DATA(scaled_k)},
    {"special_scaled_modified_bessel_k1", OF_DATA(scaled_k)},
    {"special_bessel_j0", OF_DATA(j_of)},
    {"special_bessel_j1", OF_DATA(j_of)},
    {"special_bessel_y0", OF_DATA(y_of)},
    {"special_bessel_y1", OF_DATA(y_of)},
    {"special_spherical_bessel_j0", OF_DATA(spherical_j)},
    {"special_airy_ai", OF_DATA(airy)},
};

const op_group bessel_ops = {"special", rows, LENGTH(rows), .takes_named_sizes = true};
