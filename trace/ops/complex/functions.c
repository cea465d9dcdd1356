/* The elementary functions of a complex number z = a + bi. Their derivatives are the slopes of their real
 * rows, so nothing here is differentiated.
 *
 * The square root, tanh and the inverse functions follow W. Kahan, "Branch Cuts for Complex Elementary
 * Functions" (1987), whose formulas neither cancel nor lose the sign of a zero. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/idioms.h"

static complex_parts input_of(op_args args) {
    return ir_parts(get_tensor(args, "input"));
}

static value *joined(complex_parts z) {
    return ir_complex(z.real, z.imaginary);
}

/* Each circular function is a hyperbolic one, turned by a right angle. */
static complex_parts times_i(complex_parts z) {
    return (complex_parts){ir_neg(z.imaginary), z.real};
}

static complex_parts over_i(complex_parts z) {
    return (complex_parts){z.imaginary, ir_neg(z.real)};
}

static value *scaled(complex_parts z, double factor) {
    return joined((complex_parts){ir_mul(z.real, factor), ir_mul(z.imaginary, factor)});
}

static complex_parts plus(complex_parts z, double number) {
    return (complex_parts){ir_add(z.real, number), z.imaginary};
}

/* A product that is 0 where `factor` is, even if `growth` has overflowed. */
static value *grown(value *factor, value *growth) {
    return ir_where(ir_eq(factor, 0), factor, ir_mul(factor, growth));
}

/* Roots, powers and logarithms. */

/* The root's larger part is sqrt((|z| + |a|) / 2), and twice the product of its two parts is b. */
static complex_parts square_root(complex_parts z) {
    value *size = CALL("hypot", z.real, z.imaginary), *is_left = ir_lt(z.real, 0);
    value *larger = ir_sqrt(ir_add(ir_mul(size, 0.5), ir_mul(ir_abs(z.real), 0.5)));
    value *smaller = ir_where(ir_eq(larger, 0), 0, ir_div(ir_mul(ir_abs(z.imaginary), 0.5), larger));
    value *is_infinite = CALL("isinf", z.imaginary);
    larger = ir_where(is_infinite, INFINITY, larger), smaller = ir_where(is_infinite, INFINITY, smaller);
    return (complex_parts){ir_where(is_left, smaller, larger),
                           CALL("copysign", ir_where(is_left, larger, smaller), z.imaginary)};
}

value *complex_sqrt(op_args args) {
    return joined(square_root(input_of(args)));
}

static complex_parts at_angle(value *size, value *angle) {
    return (complex_parts){ir_mul(size, CALL("cos", angle)), grown(CALL("sin", angle), size)};
}

value *complex_exp(op_args args) {
    complex_parts z = input_of(args);
    return joined(at_angle(ir_exp(z.real), z.imaginary));
}

value *complex_exp2(op_args args) {
    complex_parts z = input_of(args);
    return joined(at_angle(CALL("exp2", z.real), ir_mul(z.imaginary, M_LN2)));
}

/* e^a cos b - 1 = (e^a - 1) cos b - 2 sin^2(b / 2), in which no 1 is subtracted. */
value *complex_expm1(op_args args) {
    complex_parts z = input_of(args);
    value *versine = ir_mul(CALL("square", CALL("sin", ir_mul(z.imaginary, 0.5))), 2);
    value *real = ir_sub(ir_mul(CALL("expm1", z.real), CALL("cos", z.imaginary)), versine);
    return ir_complex(real, at_angle(ir_exp(z.real), z.imaginary).imaginary);
}

/* Near the unit circle log |z| is small, so there it comes from `excess`, which is |z|^2 - 1. */
static complex_parts logarithm(complex_parts z, value *excess) {
    value *near = ir_mul(CALL("log1p", excess), 0.5), *far = ir_log(CALL("hypot", z.real, z.imaginary));
    return (complex_parts){ir_where(ir_lt(ir_abs(excess), 0.5), near, far),
                           CALL("atan2", z.imaginary, z.real)};
}

static complex_parts natural_log(complex_parts z) {
    value *factored = ir_mul(ir_sub(z.real, 1), ir_add(z.real, 1));
    return logarithm(z, ir_add(factored, CALL("square", z.imaginary)));
}

value *complex_log(op_args args) {
    return joined(natural_log(input_of(args)));
}

value *complex_log2(op_args args) {
    return scaled(natural_log(input_of(args)), M_LOG2E);
}

value *complex_log10(op_args args) {
    return scaled(natural_log(input_of(args)), M_LOG10E);
}

value *complex_log1p(op_args args) {
    complex_parts z = input_of(args);
    value *factored = ir_mul(z.real, ir_add(z.real, 2));
    return joined(logarithm(plus(z, 1), ir_add(factored, CALL("square", z.imaginary))));
}

/* exp(w log z) magnifies the rounding of the product, so c64 is worked in c128. At z = 0 the logarithm is
 * infinite, but the power is 1 for w = 0, and 0 if w has a positive real part. */
value *complex_pow(op_args args) {
    value *z = get_tensor(args, "input"), *w = get_tensor(args, "exponent");
    value *power = ir_exp(ir_mul(ir_log(ir_convert(z, FG_C128)), ir_convert(w, FG_C128)));
    value *vanishes = ir_and(ir_eq(z, 0), ir_gt(ir_parts(w).real, 0));
    return ir_where(ir_eq(w, 0), 1, ir_where(vanishes, 0, ir_convert(power, z->dtype)));
}

/* The term with the larger real part is taken out, and keeps its imaginary part, as in PyTorch. */
value *complex_logaddexp(op_args args) {
    value *x = get_tensor(args, "input"), *y = get_tensor(args, "other");
    value *size = ir_parts(x).real, *is_less = ir_lt(size, ir_parts(y).real);
    value *larger = ir_where(is_less, y, x), *smaller = ir_where(is_less, x, y);
    value *adds_nothing = ir_eq(ir_parts(smaller).real, -INFINITY);
    return ir_where(adds_nothing, larger, ir_add(larger, CALL("log1p", ir_exp(ir_sub(smaller, larger)))));
}

/* Hyperbolic and circular functions. */

static complex_parts hyperbolic_sine(complex_parts z) {
    return (complex_parts){ir_mul(CALL("sinh", z.real), CALL("cos", z.imaginary)),
                           grown(CALL("sin", z.imaginary), CALL("cosh", z.real))};
}

static complex_parts hyperbolic_cosine(complex_parts z) {
    return (complex_parts){ir_mul(CALL("cosh", z.real), CALL("cos", z.imaginary)),
                           grown(CALL("sin", z.imaginary), CALL("sinh", z.real))};
}

/* (sinh a cosh a + i sin b cos b) / (sinh^2 a + cos^2 b). Past `FLAT` the real part rounds to 1 and the
 * divisor is e^|2a| / 4, so its growth is put back as a factor that can only underflow. */
static complex_parts hyperbolic_tangent(complex_parts z) {
    const double FLAT = 20;
    value *a = ir_minimum(ir_maximum(z.real, -FLAT), FLAT), *cosine = CALL("cos", z.imaginary);
    value *sine = CALL("sinh", a), *squares = CALL("square", sine);
    value *divisor = ir_add(squares, CALL("square", cosine));
    value *decay = ir_exp(ir_mul(ir_abs(ir_sub(z.real, a)), -2));
    return (complex_parts){ir_div(ir_mul(sine, ir_sqrt(ir_add(squares, 1))), divisor),
                           ir_mul(ir_div(ir_mul(CALL("sin", z.imaginary), cosine), divisor), decay)};
}

value *complex_sinh(op_args args) {
    return joined(hyperbolic_sine(input_of(args)));
}

value *complex_cosh(op_args args) {
    return joined(hyperbolic_cosine(input_of(args)));
}

value *complex_tanh(op_args args) {
    return joined(hyperbolic_tangent(input_of(args)));
}

value *complex_sin(op_args args) {
    return joined(over_i(hyperbolic_sine(times_i(input_of(args)))));
}

value *complex_cos(op_args args) {
    return joined(hyperbolic_cosine(times_i(input_of(args))));
}

value *complex_tan(op_args args) {
    return joined(over_i(hyperbolic_tangent(times_i(input_of(args)))));
}

/* Their inverses. Three are made from the square roots of z's distances to its two branch points. */

static complex_parts root_of_one_minus(complex_parts z) {
    return square_root((complex_parts){ir_sub(1, z.real), ir_neg(z.imaginary)});
}

/* The imaginary part of conj(u) v. */
static value *cross(complex_parts u, complex_parts v) {
    value *first = ir_mul(u.real, v.imaginary);
    return ir_sub(first, ir_mul(u.imaginary, v.real));
}

static complex_parts arcsine(complex_parts z) {
    complex_parts u = root_of_one_minus(z), v = square_root(plus(z, 1));
    value *reals = ir_mul(u.real, v.real), *cosine = ir_sub(reals, ir_mul(u.imaginary, v.imaginary));
    return (complex_parts){CALL("atan2", z.real, cosine), CALL("asinh", cross(u, v))};
}

value *complex_asin(op_args args) {
    return joined(arcsine(input_of(args)));
}

value *complex_asinh(op_args args) {
    return joined(over_i(arcsine(times_i(input_of(args)))));
}

value *complex_acos(op_args args) {
    complex_parts z = input_of(args), u = root_of_one_minus(z), v = square_root(plus(z, 1));
    return joined((complex_parts){ir_mul(CALL("atan2", u.real, v.real), 2), CALL("asinh", cross(v, u))});
}

value *complex_acosh(op_args args) {
    complex_parts z = input_of(args), u = square_root(plus(z, -1)), v = square_root(plus(z, 1));
    value *reals = ir_mul(u.real, v.real), *sine = ir_add(reals, ir_mul(u.imaginary, v.imaginary));
    return joined((complex_parts){CALL("asinh", sine), ir_mul(CALL("atan2", u.imaginary, v.real), 2)});
}

/* Half of log((1 + z) / (1 - z)). Its real part is odd in a, and nothing cancels for a >= 0. */
static complex_parts inverse_tanh(complex_parts z) {
    value *a = ir_abs(z.real), *gap = ir_sub(1, a), *distance = CALL("hypot", gap, z.imaginary);
    value *excess = ir_mul(ir_div(ir_div(a, distance), distance), 4);
    value *along = ir_mul(gap, ir_add(a, 1)), *across = ir_mul(z.imaginary, 2);
    along = ir_sub(along, CALL("square", z.imaginary));
    return (complex_parts){CALL("copysign", ir_mul(CALL("log1p", excess), 0.25), z.real),
                           ir_mul(CALL("atan2", across, along), 0.5)};
}

value *complex_atanh(op_args args) {
    return joined(inverse_tanh(input_of(args)));
}

value *complex_atan(op_args args) {
    return joined(over_i(inverse_tanh(times_i(input_of(args)))));
}
