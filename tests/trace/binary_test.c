/* Arithmetic, comparisons and selection: promotion, rounding, ties and kinks. The values are PyTorch's. */
#include "support/op_cases.h"

#define SIGNS "x: f32[4] = [-7, 7, -7, 7.5]; y: f32[4] = [2, -2, -2, 2]"
#define INTEGERS "x: i8[4] = [-7, 7, -128, 6]; y: i8[4] = [2, -2, 127, 3]"
#define TIED "x: f32[3] = [1, 2, 3]; y: f32[3] = [3, 2, 1]"

static const op_case cases[] = {
    /* Promotion. */
    {"x: u8[2] = [200, 3]", "x + 100, x * 2.5, x / 2, add(x, x, alpha=2)",
     "out0 = [44, 103]; out1: f32[2] = [500, 7.5]; out2: f32[2] = [100, 1.5]; out3 = [88, 9]"},
    {"x: bf16[1] = [3]; y: f64[] = [2]; z: f16[1] = [1]", "x * y, x + z, y + 1",
     "out0 = [6]; out1: f32[1] = [4]; out2: f64[] = [3]"},
    {"x: bool[2] = [0, 1]", "x + x, x * x, x + 1, maximum(x, x)",
     "out0 = [0, 1]; out1 = [0, 1]; out2: i64[2] = [1, 2]; out3 = [0, 1]"},
    {TIED, "sub(x, y, alpha=0.5)",
     "out0 = [-0.5, 1, 2.5]; x.grad = [1, 1, 1]; y.grad = [-0.5, -0.5, -0.5]; out0.tangent = [1, 1, 1]"},
    {"x: f32[2] = [1, 2]; rate: f32[] = [0.5]",
     "sub(x, x, alpha=rate), addcmul(x, x, x, value=rate), addcdiv(x, x, x, value=rate)",
     "out0 = [0.5, 1]; out1 = [1.5, 4]; out2 = [1.5, 2.5]"},

    /* Rounded division. */
    {SIGNS, "remainder(x, y)", "out0 = [1, -1, -1, 1.5]; x.grad = [1, 1, 1, 1]; y.grad = [4, 4, -3, -3]"},
    {SIGNS, "div(x, y, rounding_mode=\"floor\"), div(x, y, rounding_mode=\"trunc\")",
     "out0 = [-4, -4, 3, 3]; out1 = [-3, -3, 3, 3]; x.grad = [0, 0, 0, 0]"},
    {SIGNS, "div(x, y, rounding_mode=None)",
     "out0 = [-3.5, -3.5, 3.5, 3.75]; x.grad = [0.5, -0.5, -0.5, 0.5]; "
     "y.grad = [1.75, -1.75, 1.75, -1.875]"},
    {INTEGERS, "floor_divide(x, y), remainder(x, y), div(x, y, rounding_mode=\"trunc\")",
     "out0 = [-4, -4, -2, 2]; out1 = [1, -1, 126, 0]; out2 = [-3, -3, -1, 2]"},
    {"x: f32[3] = [1, -1, 0]",
     "floor_divide(x, 0.1), floor_divide(x, 0), remainder(x, 0), floor_divide(x, inf)",
     "out0 = [9, -10, 0]; out1 = [inf, -inf, nan]; out2 = [nan, nan, nan]; out3 = [0, -1, 0]"},
    {"x: i64[1] = [9007199254740995]", "floor_divide(x, -2), remainder(x, 2)",
     "out0 = [-4503599627370498]; out1 = [1]"},

    /* Powers. */
    {"x: f32[3] = [-2, 0, 1.5]", "pow(x, 0), x ** 3, x ** 7",
     "out0 = [1, 1, 1]; out1 = [-8, 0, 3.375]; out2 = [-128, 0, 17.086]; x.grad = [460, 0, 86.484]"},
    {"x: f32[3] = [-inf, 0, 4]", "x ** 0.5, x ** -0.5, x ** -2, x ** 1.5",
     "out0 = [nan, 0, 2]; out1 = [nan, inf, 0.5]; out2 = [0, inf, 0.0625]; out3 = [inf, 0, 8]"},
    {"x: f32[3] = [0, 0, 2]; y: f32[3] = [0, 2, 3]", "pow(x, y)",
     "out0 = [1, 0, 8]; x.grad = [0, 0, 12]; y.grad = [0, 0, 5.5452]"},
    {"x: i32[3] = [-1, 2, 3]", "x ** 9, pow(x, x), pow(2, x), x ** 2.0",
     "out0 = [-1, 512, 19683]; out1 = [-1, 4, 27]; out2 = [0, 4, 8]; out3: f32[3] = [1, 4, 9]"},

    /* Ties and kinks. */
    {TIED, "maximum(x, y)",
     "out0 = [3, 2, 3]; x.grad = [0, 0.5, 1]; y.grad = [1, 0.5, 0]; out0.tangent = [0, 0.5, 1]"},
    {TIED, "minimum(x, y)", "out0 = [1, 2, 1]; x.grad = [1, 0.5, 0]; y.grad = [0, 0.5, 1]"},
    {TIED, "clamp(x, 2, 3)", "out0 = [2, 2, 3]; x.grad = [0, 1, 1]; out0.tangent = [0, 1, 1]"},
    {"x: f32[3] = [1, 2, 3]", "clamp_min(x, full([3], 2.0)), clamp_max(x, 2)",
     "out0 = [2, 2, 3]; out1 = [1, 2, 2]; x.grad = [1, 2, 1]; out0.tangent = [0, 1, 1]"},
    {"x: f16[3] = [-inf, -0.0, 4]", "pow(x, -0.5), pow(to(x, f32), -0.5)",
     "out0 = [0, inf, 0.5]; out1 = [nan, -inf, 0.5]"},
    {TIED, "clamp_max(x, y)", "out0 = [1, 2, 1]; x.grad = [1, 1, 0]; y.grad = [0, 0, 1]"},
    {TIED, "clamp(x, y)", "out0 = [3, 2, 3]; x.grad = [0, 1, 1]; y.grad = [1, 0, 0]"},
    {"x: f32[3] = [0, 5, 0]; y: f32[3] = [1, 1, 3]; z: f32[] = [2]", "clamp(x, y, z)",
     "out0 = [1, 2, 2]; x.grad = [0, 0, 0]; y.grad = [1, 0, 0]; z.grad = [2]"},
    {"x: f32[2] = [nan, 1]", "maximum(x, flip(x, [0])), clamp(x, max=0), clamp(x, nan)",
     "out0 = [nan, nan]; out1 = [nan, 0]; out2 = [nan, nan]"},
    {"x: f32[3] = [0, 1, 0]; y: f32[3] = [0, 0, -1]", "atan2(x, y)",
     "out0 = [0, 1.5708, 3.1416]; x.grad = [0, 0, -1]; y.grad = [0, -1, 0]"},
    {"x: f32[4] = [0, 0, 0, 2]; y: f32[4] = [0, nan, 2, 3]", "xlogy(x, y)",
     "out0 = [0, nan, 0, 2.1972]; x.grad = [0, nan, 0.69315, 1.0986]"},
    {"x: f32[4] = [inf, -inf, 100, 1]; y: f32[4] = [inf, -inf, -100, 1]", "logaddexp(x, y)",
     "out0 = [inf, -inf, 100, 1.6931]"},
    {TIED, "logaddexp(x, y)",
     "out0 = [3.1269, 2.6931, 3.1269]; x.grad = [0.1192, 0.5, 0.8808]; y.grad = [0.8808, 0.5, 0.1192]"},
    {"x: f32[2] = [1e20, 1]; y: f32[2] = [1, 1e20]; z: f32[2] = [1, 0]", "lerp(x, y, z), lerp(x, y, 1) - y",
     "out0 = [1, 1]; out1 = [0, 0]"},
    {TIED, "lerp(x, y, 0.25), addcmul(x, x, y, value=2), addcdiv(x, x, y)",
     "out0 = [1.5, 2, 2.5]; out1 = [7, 10, 9]; out2 = [1.3333, 3, 6]; x.grad = [9.0833, 7.25, 5.75]; "
     "y.grad = [2.1389, 3.75, 3.25]"},

    /* Comparisons and selection. */
    {"x: f32[4] = [nan, -inf, 1, 2]", "gt(x, 1), ge(x, 1), ne(x, x), isinf(x), isfinite(x), isnan(x)",
     "out0: bool[4] = [0, 0, 0, 1]; out1: bool[4] = [0, 0, 1, 1]; out2: bool[4] = [1, 0, 0, 0]; "
     "out3: bool[4] = [0, 1, 0, 0]; out4: bool[4] = [0, 0, 1, 1]; out5: bool[4] = [1, 0, 0, 0]"},
    {"x: bf16[1] = [0.1]", "eq(x, 0.1), gt(x, 0.1)", "out0: bool[1] = [1]; out1: bool[1] = [0]"},
    {"x: i32[2] = [0, 2]; y: f32[] = [nan]",
     "logical_and(x, y), logical_or(x, y), logical_not(x), isfinite(x), lt(x, 0.5)",
     "out0: bool[2] = [0, 1]; out1: bool[2] = [1, 1]; out2: bool[2] = [1, 0]; out3: bool[2] = [1, 1]; "
     "out4: bool[2] = [1, 0]"},
    {"x: f32[2] = [nan, 2]; mask: bool[2] = [1, 0]", "where(mask, 1, x), masked_fill(x, mask, -inf)",
     "out0 = [1, 2]; out1 = [-inf, 2]; x.grad = [0, 2]; out0.tangent = [0, 1]"},
    {"x: i32[2] = [1, 2]; mask: bool[2, 1] = [1, 0]", "masked_fill(x, mask, 7.9), where(mask, x, 0.5)",
     "out0: i32[2, 2] = [7, 7, 1, 2]; out1: f32[2, 2] = [1, 2, 0.5, 0.5]"},
    {"x: i32[3] = [-7, 7, 6]", "fmod(x, 3), fmod(x, -2.5)",
     "out0: i32[3] = [-1, 1, 0]; out1: f32[3] = [-2, 2, 1]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {"x: f32[2]; y: f32[3]", "x + y", FG_ERROR_SHAPE, "[2]|[3]|broadcast"},
    {"x: f32[2]; y: bool[2]", "x - y", FG_ERROR_DTYPE, "logical_not"},
    {INTEGERS, "add(x, y, alpha=0.5)", FG_ERROR_DTYPE, "alpha"},
    {TIED, "add(x, y, alpha=True)", FG_ERROR_DTYPE, "alpha"},
    {TIED, "div(x, y, rounding_mode=\"up\")", FG_ERROR_ARGUMENT, "trunc, floor"},
    {INTEGERS, "x ** -1", FG_ERROR_ARGUMENT, "negative"},
    {"x: bool[2]", "remainder(x, x)", FG_ERROR_DTYPE, "bool"},
    {TIED, "clamp(x)", FG_ERROR_ARGUMENT, "min and max"},
    {INTEGERS, "addcdiv(x, x, y)", FG_ERROR_DTYPE, "integers"},
    {"x: f32[2]; y: f64[2]", "lerp(x, y, 0.5)", FG_ERROR_DTYPE, "same dtype"},
    {TIED, "where(x, x, y)", FG_ERROR_DTYPE, "condition"},
    {TIED, "masked_fill(x, y, 0)", FG_ERROR_DTYPE, "mask"},
    {"x: f16[2]; mask: bool[2]", "masked_fill(x, mask, -1e9)", FG_ERROR_DTYPE, "overflow"},
    {TIED, "masked_fill(x, lt(x, 0), y)", FG_ERROR_SHAPE, "value"},
    {"x: i32[1] = [0]", "fmod(3, x)", FG_ERROR_DIVIDE_BY_ZERO, "division by zero"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
