/* Factories: their elements, dtypes, layouts and flags. */
#include "support/program.h"

#define PROGRAM(body) "def f(x: \"f64[2, 3] requires_grad strides=[1, 2]\"):\n    " body "\n"

static const claimed_text results[] = {
    {PROGRAM("return tensor(2), tensor([[True], [False]]), tensor([1, 2.5]), tensor([[], []])"),
     "out0: i64[] = [2]; out1: bool[2, 1] = [True, False]; out2: f32[2] = [1, 2.5]; out3: f32[2, 0]"},
    {PROGRAM("return tensor([0.1], dtype=f64), tensor(x)"),
     "out0 = [0.1]; out1: f64[2, 3]; out1.requires_grad is false"},
    {PROGRAM("return zeros(1, 2), ones([], dtype=bool), full([2], 7), full([1], sum(ones_like(x)))"),
     "out0: f32[1, 2] = [0, 0]; out1 = [True]; out2: i64[2] = [7, 7]; out3: f32[1] = [6]"},
    {PROGRAM("return full([2], -1, dtype=u8), full([], -1e9, dtype=f16)"),
     "out0 = [255, 255]; out1 = [-inf]"},
    {PROGRAM("y = zeros(3)\n    fill_(select(y, 0, 1), 2)\n    return y, zeros(3)"),
     "out0 = [0, 2, 0]; out1 = [0, 0, 0]"},
    {PROGRAM("return arange(3), arange(1, 0, -0.4), arange(2, 2)"),
     "out0: i64[3] = [0, 1, 2]; out1: f32[3] = [1, 0.6, 0.2]; out2: i64[0]"},
    {PROGRAM("return arange(9007199254740992, 9007199254740993)"), "out0 = [9007199254740992]"},
    {PROGRAM("return arange(0.5, 7.5, 2.5, dtype=i64), arange(0.5, 7.5, 2.5, dtype=i32)"),
     "out0 = [0, 2, 4, 6]; out1 = [0, 2, 4]"},
    {PROGRAM("return linspace(1, 0, 5), linspace(3, 9, 1), linspace(0, 5, 4, dtype=i32)"),
     "out0 = [1, 0.75, 0.5, 0.25, 0]; out1 = [3]; out2 = [0, 1, 3, 5]"},
    {PROGRAM("return eye(2, 3), eye(1, dtype=bool)"), "out0 = [1, 0, 0, 0, 1, 0]; out1: bool[1, 1] = [True]"},
    {PROGRAM("return view(t(full_like(x, 2.5, dtype=i8)), 6), zeros_like(x)"),
     "out0: i8[6] = [2, 2, 2, 2, 2, 2]; out1: f64[2, 3]; out1.requires_grad is false"},
    {PROGRAM("with no_grad():\n        y = ones(2, requires_grad=True)\n    return y"),
     "out0.requires_grad is true; out0.is_leaf is true"},
};

TEST_LOOP(results_are_as_in_pytorch, LENGTH(results)) {
    expect_outputs(expect_executors_agree(results[_i].program, (test_run){0}), results[_i].expected);
}

static const refused_text refusals[] = {
    {PROGRAM("return tensor([[1], [2, 3]])"), FG_ERROR_SHAPE, "ragged"},
    {PROGRAM("return tensor([1, [2]])"), FG_ERROR_SHAPE, "ragged"},
    {PROGRAM("return tensor([x])"), FG_ERROR_ARGUMENT, "use stack"},
    {PROGRAM("return tensor([300], dtype=u8)"), FG_ERROR_DTYPE, "300|overflow"},
    {PROGRAM("return zeros(2, -1)"), FG_ERROR_SHAPE, "negative"},
    {PROGRAM("return ones(2, dtype=i64, requires_grad=True)"), FG_ERROR_AUTOGRAD, "floating-point"},
    {PROGRAM("return full([2], 1e10, dtype=f16)"), FG_ERROR_DTYPE, "overflow"},
    {PROGRAM("return view(zeros_like(x), 6)"), FG_ERROR_SHAPE, "strides [1, 2]"},
    {PROGRAM("return arange(0, 1, 0)"), FG_ERROR_ARGUMENT, "nonzero"},
    {PROGRAM("return arange(0, 2, 0.3, dtype=i64)"), FG_ERROR_ARGUMENT, "nonzero"},
    {PROGRAM("return arange(0, -3, 2)"), FG_ERROR_ARGUMENT, "from 0 to -3"},
    {PROGRAM("return arange(inf)"), FG_ERROR_ARGUMENT, "inf"},
    {PROGRAM("return arange(1e30)"), FG_ERROR_LIMIT, "too long"},
    {PROGRAM("return linspace(0, 1, -1)"), FG_ERROR_ARGUMENT, "negative"},
    {PROGRAM("return eye(-1)"), FG_ERROR_SHAPE, "negative"},
};

TEST_LOOP(bad_arguments_are_refused, LENGTH(refusals)) {
    expect_refusal(refusals[_i].program, (test_run){0}, refusals[_i].status, refusals[_i].fragments);
}
