/* Views and copies: which elements they give, and whether they share memory. */
#include "support/program.h"

#define PROGRAM(body)                                                                                        \
    "# x = [0, 1, 2, 3, 4, 5]\ndef f(x: \"f32[2, 3]\", w: \"f32[3] requires_grad\"):\n    " body "\n"

static const claimed_text results[] = {
    {PROGRAM("return view(x, 3, -1), reshape(t(x), [-1])"),
     "out0: f32[3, 2] = [0, 1, 2, 3, 4, 5]; out1 = [0, 3, 1, 4, 2, 5]"},
    {PROGRAM("return flatten(sum(x)), unflatten(x, -1, [1, -1])"), "out0: f32[1] = [15]; out1: f32[2, 1, 3]"},
    {PROGRAM("y = view(x, 1, 2, 1, 3)\n    return squeeze(y), squeeze(y, [1, -2]), squeeze(y, [])"),
     "out0: f32[2, 3]; out1: f32[1, 2, 3]; out2: f32[1, 2, 1, 3]"},
    {PROGRAM("return unsqueeze(x, -1), t(sum(x))"), "out0: f32[2, 3, 1]; out1: f32[] = [15]"},
    {PROGRAM("y = view(x, 1, 2, 3)\n    return permute(y, -1, 0, 1), movedim(y, [0, 2], [2, 1])"),
     "out0: f32[3, 1, 2] = [0, 3, 1, 4, 2, 5]; out1: f32[2, 3, 1]"},
    {PROGRAM("return expand(narrow(x, 1, -1, 1), 1, -1, 2), expand_as(w, x)"),
     "out0: f32[1, 2, 2] = [2, 2, 5, 5]; out1: f32[2, 3]"},
    {PROGRAM("return slice(x, 1, -9, 9, 2), slice(x, 1, 2, 1), select(x, 1, -2)"),
     "out0 = [0, 2, 3, 5]; out1: f32[2, 0]; out2 = [1, 4]"},
    {PROGRAM("return slice(x, 0, 1, 9223372036854775807, 9223372036854775807)"), "out0 = [3, 4, 5]"},
    {PROGRAM("return split(x, 2, 1)"), "out0 = [0, 1, 3, 4]; out1 = [2, 5]"},
    {PROGRAM("return split(x, [0, 2])"), "out0: f32[0, 3]; out1: f32[2, 3]"},
    {PROGRAM("return chunk(flatten(x), 4)"), "out2 = [4, 5]; out3 is absent"},
    {PROGRAM("return chunk(narrow(x, 0, 2, 0), 2)"), "out1: f32[0, 3]; out2 is absent"},
    {PROGRAM("return unbind(x, -1)"), "out0 = [0, 3]; out2 = [2, 5]"},
    {PROGRAM("return diagonal(x, 1), diagonal(x, 1, 1, 0), diagonal(x, -7)"),
     "out0 = [1, 5]; out1 = [3]; out2: f32[0]"},
    {PROGRAM("zero_(diagonal(x, 1))\n    mul_(reshape(x, 6), 2)"), "x = [0, 0, 4, 6, 8, 0]"},
    {PROGRAM("zero_(reshape(t(x), 6))\n    zero_(clone(x))\n    zero_(contiguous(t(x)))\n    zero_(to(x, "
             "f32, copy=True))"),
     "x is absent"},
    {PROGRAM("add_(contiguous(x), 1)\n    add_(to(x, w), 1)"), "x = [2, 3, 4, 5, 6, 7]"},
    {PROGRAM("return view(t(clone(t(x))), 6), to(x * 0.7, i32)"),
     "out0 = [0, 1, 2, 3, 4, 5]; out1: i32[2, 3] = [0, 0, 1, 2, 2, 3]"},
    {PROGRAM("return flatten(w), view(w, 3), transpose(w, 0, 0), slice(w)"),
     "out0.is_leaf is true; out1.is_leaf is false; out2.is_leaf is false; out3.is_leaf is false"},
};

TEST_LOOP(results_are_as_in_pytorch, LENGTH(results)) {
    expect_outputs(expect_executors_agree(results[_i].program, (test_run){0}), results[_i].expected);
}

static const refused_text refusals[] = {
    {PROGRAM("return view(t(x), 6)"), FG_ERROR_SHAPE, "test.fg:3|strides [1, 3]|use reshape"},
    {PROGRAM("return view(x, 4, -1)"), FG_ERROR_SHAPE, "[4, -1]|6 elements"},
    {PROGRAM("return reshape(x, -1, -1)"), FG_ERROR_SHAPE, "one size may be -1"},
    {PROGRAM("return reshape(narrow(x, 0, 0, 0), 0, -1)"), FG_ERROR_SHAPE, "any size"},
    {PROGRAM("return reshape(x, 4294967296, 4294967296, -1)"), FG_ERROR_LIMIT, "too large"},
    {PROGRAM("return flatten(x, 1, 0)"), FG_ERROR_SHAPE, "start_dim 1"},
    {PROGRAM("return unflatten(x, 0, [])"), FG_ERROR_SHAPE, "empty"},
    {PROGRAM("return unsqueeze(x, 3)"), FG_ERROR_SHAPE, "-3 to 2"},
    {PROGRAM("return t(unsqueeze(x, 0))"), FG_ERROR_SHAPE, "0 to 2"},
    {PROGRAM("return permute(x, 0, -2)"), FG_ERROR_SHAPE, "repeated"},
    {PROGRAM("return permute(x, 0)"), FG_ERROR_SHAPE, "each dim"},
    {PROGRAM("return movedim(x, [0, 1], 0)"), FG_ERROR_SHAPE, "same number"},
    {PROGRAM("return expand(x, 4, 3)"), FG_ERROR_SHAPE, "[2, 3] to [4, 3]"},
    {PROGRAM("return expand(x, -1, 2, 3)"), FG_ERROR_SHAPE, "negative"},
    {PROGRAM("return slice(x, 0, 1, 0, -1)"), FG_ERROR_ARGUMENT, "use flip"},
    {PROGRAM("return select(x, 0, 2)"), FG_ERROR_INDEX, "index 2"},
    {PROGRAM("return select(sum(x), 0, 0)"), FG_ERROR_SHAPE, "at least 1"},
    {PROGRAM("return narrow(x, 1, 2, 2)"), FG_ERROR_SHAPE, "out of range"},
    {PROGRAM("return split(x, 0)"), FG_ERROR_ARGUMENT, "pieces of 0"},
    {PROGRAM("return split(x, [3, -1])"), FG_ERROR_SHAPE, "sum to 2"},
    {PROGRAM("return chunk(x, 0)"), FG_ERROR_ARGUMENT, "positive"},
    {PROGRAM("return unbind(expand(x, 1099511627776, 2, 3))"), FG_ERROR_LIMIT, "limit"},
    {PROGRAM("return diagonal(x, 0, 1, -1)"), FG_ERROR_SHAPE, "repeated"},
    {PROGRAM("a, b, c = unbind(w * 2)\n    zero_(a)"), FG_ERROR_AUTOGRAD, "several views that unbind gave"},
};

TEST_LOOP(bad_arguments_are_refused, LENGTH(refusals)) {
    expect_refusal(refusals[_i].program, (test_run){0}, refusals[_i].status, refusals[_i].fragments);
}
