/* Special functions, against the C library over their whole range, and at their special points. */
#include "support/op_cases.h"

#include <float.h>
#include <math.h>

static const op_case cases[] = {
    {"x: f32[5] = [-inf, -1e30, 0, 1, nan]", "asinh(x)", "out0 = [-inf, -69.7707, 0, 0.8813736, nan]"},
    {"x: f32[4] = [-1e30, 0.5, 1, inf]", "acosh(x)", "out0 = [nan, nan, 0, inf]"},
    {"x: f32[5] = [-inf, -149, 10, 128, nan]", "eq(exp2(x), tensor([0, 1.4e-45, 1024, inf, 0]))",
     "out0 = [1, 1, 1, 1, 0]"},
    {"x: f32[3] = [0, 0.5, 1]", "sinc(x)", "out0 = [1, 0.6366198, 0]; x.grad = [0, -1.2732395, -1]"},
    {"x: f32[4] = [-inf, 0, inf, nan]", "erfc(x)", "out0 = [2, 1, 0, nan]"},
    {"x: f32[4] = [-1, 0, 1, 1.5]", "erfinv(x)",
     "out0 = [-inf, 0, inf, nan]; x.grad = [inf, 0.886227, inf, nan]"},
    {"x: f32[5] = [1, 0, -0.0, -1, -0.5]", "digamma(x)", "out0 = [-0.5772157, -inf, inf, nan, 0.03649]"},
    {"x: f32[2] = [3, 0]; y: f32[2] = [-4, 2]", "hypot(x, y)",
     "out0 = [5, 2]; x.grad = [0.6, 0]; y.grad = [-0.8, 1]"},
    {"x: f32[3] = [inf, nan, 0]; y: f32[3] = [nan, 1, 0]", "hypot(x, y)", "out0 = [inf, nan, 0]"},
    {"x: i64[2] = [0, 3]", "exp2(x), erfc(x * 0)", "out0: f32[2] = [1, 8]; out1: f32[2] = [1, 1]"},
    {"x: f32[1] = [0.001]", "sinc(x)", "x.grad = [-0.003289865]"},
    {"x: f32[4] = [0, 0.5, 1, 2]", "logit(x)", "out0 = [-inf, 0, inf, nan]; x.grad = [inf, 4, inf, nan]"},
    {"x: f32[2] = [0, 0.75]", "logit(x, 0.25)", "out0 = [-1.0986123, 1.0986123]; x.grad = [0, 5.3333333]"},
    {"x: f32[3] = [-1, 0, 1]", "special_entr(x)", "out0 = [-inf, 0, 0]; x.grad = [nan, inf, -1]"},
    {"x: f32[2] = [0, 0]; y: f32[2] = [1, -1]", "special_xlog1py(x, y)",
     "out0 = [0, 0]; x.grad = [0.6931472, 0]"},
    {"x: f64[4] = [-7, -2.45, 1, 3]", "special_airy_ai(x)",
     "out0 = [0.184280835251, -0.0780689276336, 0.135292416313, 0.00659113935746]"},
    {"x: f64[2] = [2, 6]", "special_bessel_j0(x), special_bessel_j1(x)",
     "out0 = [0.223890779141, 0.150645257251]; out1 = [0.576724807757, -0.276683858128]"},
    {"x: f64[2] = [2, 6]", "special_bessel_y0(x), special_bessel_y1(x)",
     "out0 = [0.51037567265, -0.288194683982]; out1 = [-0.107032431541, -0.1750103443]"},
    {"x: f32[4] = [1.4e-45, -3, 0, 3e38]", "frexp(x)",
     "out0 = [0.5, -0.75, 0, 0.8816208]; out1 = [-148, 2, 0, 128]"},
    {"x: f32[3] = [0, 1, -1]", "eq(nextafter(x, tensor(-2.0)), tensor([-1.4e-45, 0.99999994, -1.0000001]))",
     "out0 = [1, 1, 1]"},
};

TEST_CASES(special_points_have_their_values, cases)

static long double hypot_with_half(long double x) {
    return hypotl(x, x / 2);
}

/* By bisection, on whichever of erf and erfc is the more exact there. */
static long double inverse_erf(long double y) {
    long double low = 0, high = fminl(7, 8 * y);
    for (int i = 0; i < 80; i++) {
        long double middle = (low + high) / 2;
        *((y < 0.5 ? erfl(middle) < y : erfcl(middle) > 1 - y) ? &low : &high) = middle;
    }
    return low;
}

/* `input` is made of t, which goes evenly from 0 to 1, and of `range`, the logarithm of a huge number. */
static const struct sweep {
    const char *input, *result;
    long double (*exact)(long double);
    double most_error; /* relative, in units of the dtype's epsilon */
} sweeps[] = {
    {"exp((2 * t - 1) * range)", "asinh(x)", asinhl, 3},
    {"1 + exp(t * (range + 15) - 15)", "acosh(x)", acoshl, 3},
    {"(2 * t - 1) * range * 1.4", "exp2(x)", exp2l, 3},
    {"(1.3 * t - 0.3) * sqrt(range - 4)", "erfc(x)", erfcl, 6},
    {"exp(-t * range) * 0.99", "erfinv(x)", inverse_erf, 6},
    {"1 - exp(-t * sqrt(range) * 1.3)", "erfinv(x)", inverse_erf, 6},
    {"exp((2 * t - 1) * range)", "hypot(x, x / 2)", hypot_with_half, 2},
};

enum { POINTS = 400 };

static void check_sweep(void *context) {
    int which = *(int *)context;
    const struct sweep *tested = &sweeps[which / 2];
    bool is_f64 = which % 2;
    const char *program =
        format("def f():\n    t = linspace(0, 1, %d, dtype=f64)\n"
               "    range = full([], %d, dtype=f64)\n    x = to(%s, %s)\n    return x, %s\n",
               POINTS, is_f64 ? 700 : 86, tested->input, is_f64 ? "f64" : "f32", tested->result);
    for (int interprets = 0; interprets < 2; interprets++) {
        const fg_safetensors *outputs =
            run_text(program, (test_run){interprets ? FG_EXECUTOR_INTERPRETER : FG_EXECUTOR_JIT});
        const double *x = elements_of(outputs, "out0"), *y = elements_of(outputs, "out1");
        for (int i = 0; i < POINTS; i++) {
            long double exact = tested->exact(x[i]);
            ck_assert_msg(fabsl(y[i] - exact) <=
                              tested->most_error * (is_f64 ? DBL_EPSILON : FLT_EPSILON) * exact,
                          "%s at %.17g is %.17g, not %.17Lg", tested->result, x[i], y[i], exact);
        }
    }
}

TEST_LOOP(functions_keep_their_accuracy_over_their_range, 2 * LENGTH(sweeps)) {
    with_test_arena(check_sweep, &_i);
}
