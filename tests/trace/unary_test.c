/* Functions of one tensor, at the points where a careless formula goes wrong. The values are PyTorch's. */
#include "support/op_cases.h"

#define EDGES "x: f32[5] = [-inf, -1, 0, inf, nan]"
#define HALVES "x: f32[5] = [-2.5, -0.5, 0.5, 1.5, 2.7]"

static const op_case cases[] = {
    {EDGES, "abs(x), sign(x), neg(x)",
     "out0 = [inf, 1, 0, inf, nan]; out1 = [-1, -1, 0, 1, 0]; out2 = [inf, 1, 0, -inf, nan]"},
    {EDGES, "reciprocal(x), rsqrt(x), log2(x)",
     "out0 = [0, -1, inf, 0, nan]; out1 = [nan, nan, inf, 0, nan]; out2 = [nan, nan, -inf, inf, nan]"},
    {EDGES, "asin(x), acos(x), atan(x), atanh(x)",
     "out0 = [nan, -1.5708, 0, nan, nan]; out1 = [nan, 3.1416, 1.5708, nan, nan]; "
     "out2 = [-1.5708, -0.7854, 0, 1.5708, nan]; out3 = [nan, -inf, 0, nan, nan]"},
    {EDGES, "sinh(x), cosh(x), expm1(x), erf(x)",
     "out0 = [-inf, -1.1752, 0, inf, nan]; out1 = [inf, 1.5431, 1, inf, nan]; "
     "out2 = [-1, -0.63212, 0, inf, nan]; out3 = [-1, -0.8427, 0, 1, nan]"},
    {EDGES, "nan_to_num(x, 7, 8, 9)", "out0 = [9, -1, 0, 8, 7]; x.grad = [0, 1, 1, 0, 0]"},
    {"x: f16[2] = [inf, -inf]", "nan_to_num(x)", "out0 = [65504, -65504]"},
    {HALVES, "floor(x), ceil(x), round(x), trunc(x)",
     "out0 = [-3, -1, 0, 1, 2]; out1 = [-2, 0, 1, 2, 3]; out2 = [-2, 0, 0, 2, 3]; out3 = [-2, 0, 0, 1, 2]; "
     "x.grad = [0, 0, 0, 0, 0]; out0.tangent = [0, 0, 0, 0, 0]"},
    {"x: f32[2] = [1234.567, -150]", "round(x, decimals=-2), round(x, decimals=1) - x",
     "out0 = [1200, -200]; out1 = [0.032959, 0]"},
    {"x: f32[3] = [-2, 0, 3]", "abs(x)", "out0 = [2, 0, 3]; x.grad = [-1, 0, 1]; out0.tangent = [-1, 0, 1]"},
    {"x: f32[2] = [0, 4]", "sqrt(x)", "out0 = [0, 2]; x.grad = [inf, 0.25]"},
    {"x: f64[4] = [0.25, 30, -1.5, -3]", "lgamma(x)",
     "out0 = [1.2880225247, 71.257038967, 0.86004701538, inf]; "
     "x.grad = [-4.2274535334, 3.3844381327, 0.70315664065, nan]"},

    {"x: f32[2] = [-0.0, 0]", "1 / trunc(x), 1 / sinh(x), 1 / atanh(x)",
     "out0 = [-inf, inf]; out1 = [-inf, inf]; out2 = [-inf, inf]"},

    /* Precision at the ends of the range. */
    {"x: f32[2] = [-89, 89]", "sinh(x), cosh(x)",
     "out0 = [-2.2448e+38, 2.2448e+38]; out1 = [2.2448e+38, 2.2448e+38]"},
    {"x: f32[2] = [1e-20, -1e-7]", "sinh(x) / x, atanh(x) / x, asin(x) / x",
     "out0 = [1, 1]; out1 = [1, 1]; out2 = [1, 1]"},
    {"x: f64[3] = [8, 536870912, 1e15]", "floor(log2(x)), floor(log10(x))",
     "out0 = [3, 29, 49]; out1 = [0, 8, 15]"},
    {"x: f32[3] = [8192, 32768, 1000]", "floor(log2(x)), ceil(log2(x)), floor(log10(x))",
     "out0 = [13, 15, 9]; out1 = [13, 15, 10]; out2 = [3, 4, 3]"},

    /* Dtypes. */
    {"x: i8[3] = [-128, 0, 12]", "abs(x), sign(x), square(x), floor(x)",
     "out0 = [-128, 0, 12]; out1 = [-1, 0, 1]; out2 = [0, 0, -112]; out3 = [-128, 0, 12]"},
    {"x: u8[2] = [0, 200]", "neg(x), sign(x), exp(sign(x))",
     "out0 = [0, 56]; out1 = [0, 1]; out2: f32[2] = [1, 2.7183]"},
    {"x: bool[2] = [0, 1]", "square(x), sign(x), sin(x)",
     "out0: i64[2] = [0, 1]; out1 = [0, 1]; out2: f32[2] = [0, 0.84147]"},
    {"x: bf16[0, 2]", "log10(x)", "out0: bf16[0, 2]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {"x: bool[2]", "neg(x)", FG_ERROR_DTYPE, "bool"},
    {"x: bool[2]", "abs(x)", FG_ERROR_DTYPE, "bool"},
    {"x: bool[2]", "floor(x)", FG_ERROR_DTYPE, "bool"},
    {"x: i32[2]", "round(x, decimals=1)", FG_ERROR_DTYPE, "floating point"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
