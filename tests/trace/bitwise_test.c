/* Ops on bits. */
#include "support/op_cases.h"

static const op_case cases[] = {
    {"x: i64[3] = [12, -1, 4294967296]; y: i32[3] = [10, 5, -1]",
     "bitwise_and(x, y), bitwise_or(x, y), eq(bitwise_xor(x, y), tensor([6, -6, -4294967297]))",
     "out0: i64[3] = [8, 5, 4294967296]; out1 = [14, -1, -1]; out2 = [1, 1, 1]"},
    {"x: bool[4] = [0, 0, 1, 1]; y: bool[4] = [0, 1, 0, 1]",
     "bitwise_and(x, y), bitwise_or(x, y), bitwise_xor(x, y), bitwise_not(x), bitwise_xor(x, 3)",
     "out0: bool[4] = [0, 0, 0, 1]; out1 = [0, 1, 1, 1]; out2 = [0, 1, 1, 0]; out3 = [1, 1, 0, 0]; "
     "out4: i64[4] = [3, 3, 2, 2]"},
    {"x: u8[2] = [0, 171]", "bitwise_not(x), bitwise_right_shift(x, 4), bitwise_left_shift(x, 4)",
     "out0: u8[2] = [255, 84]; out1 = [0, 10]; out2 = [0, 176]"},

    /* A count outside the width shifts every bit out. */
    {"x: i32[5] = [-8, -8, -8, 8, 1]; n: i32[5] = [1, 32, -1, 33, 31]",
     "bitwise_left_shift(x, n), bitwise_right_shift(x, n)",
     "out0 = [-16, 0, 0, 0, -2147483648]; out1 = [-4, -1, -1, 0, 0]"},
    {"x: u8[1] = [255]", "bitwise_right_shift(x, 8), bitwise_left_shift(1, x - 252)",
     "out0 = [0]; out1 = [8]"},

    {"x: f32[3] = [0, 0.5, nan]; y: i64[3] = [0, 0, 2]", "logical_xor(x, y)", "out0: bool[3] = [0, 1, 0]"},
    {"x: f64[4] = [-0.0, 0, -inf, 1]", "signbit(x), signbit(to(x, f16))",
     "out0 = [1, 0, 1, 0]; out1 = [1, 0, 1, 0]"},
    {"x: f32[3] = [2, -3, 0]; y: f32[3] = [-0.0, -1, 1]", "copysign(x, y)",
     "out0 = [-2, -3, 0]; x.grad = [-1, 1, 0]; y.grad = [0, 0, 0]"},
};

TEST_CASES(bits_are_combined_and_shifted, cases)

static const op_refusal refusals[] = {
    {"x: f32[2]", "bitwise_and(x, 1)", FG_ERROR_DTYPE, "takes integers and bools, not f32"},
    {"x: bool[2]", "bitwise_left_shift(x, x)", FG_ERROR_DTYPE, "takes integers, not bool"},
    {"x: bool[2]", "bitwise_or_(x, 2)", FG_ERROR_DTYPE, "cannot be cast in place"},
};

TEST_REFUSALS(other_dtypes_are_refused, refusals)
