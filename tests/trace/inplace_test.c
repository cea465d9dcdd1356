/* In-place ops: what they leave in their first argument. */
#include "support/program.h"

#define PROGRAM(body)                                                                                        \
    "# x = [1, -2, 4]\n# n = [5, 6, 7]\ndef f(x: \"f32[3]\", n: \"i32[3]\"):\n    " body "\n"

static const claimed_text results[] = {
    {PROGRAM("add_(x, n, alpha=2)\n    sub_(x, 1)\n    mul_(x, 2)\n    div_(x, 4)"),
     "x = [5, 4.5, 8.5]; n is absent"},
    {PROGRAM("pow_(x, 2)\n    sqrt_(x)\n    neg_(x)"), "x = [-1, -2, -4]"},
    {PROGRAM("embedding_renorm_(view(x, 3, 1), tensor([0, 2, 2]), 1.5, 2)"), "x = [1, -2, 1.5]"},
    {PROGRAM("relu_(x)\n    exp_(x)"), "x = [2.718282, 1, 54.59815]"},
    {PROGRAM("tanh_(x)\n    sigmoid_(x)"), "x = [0.6816997, 0.2760725, 0.7309267]"},
    {PROGRAM("clamp_(x, max=2)\n    lerp_(x, x * 3, 0.5)"), "x = [2, -4, 4]"},
    {PROGRAM("addcmul_(x, x, x, value=0.5)\n    addcdiv_(x, n, full([], 2.0))"), "x = [4, 3, 15.5]"},
    {PROGRAM("masked_fill_(n, lt(x, 0), 0)\n    div_(n, 2, rounding_mode=\"floor\")"), "n = [2, 0, 3]"},
    {PROGRAM("i = tensor([2, 2, 0])\n    index_add_(x, 0, i, x * 2)\n    scatter_add_(n, 0, i, n * 2)"),
     "x = [9, -2, 2]; n = [19, 6, 29]"},
    {PROGRAM(
         "i = tensor([2, 0, 1])\n    index_copy_(x, 0, i, x * 2)\n    scatter_(n, 0, narrow(i, 0, 0, 1), 9)"),
     "x = [-4, 8, 2]; n = [5, 6, 9]"},
    {PROGRAM("copy_(n, x * 0.7)\n    copy_(x, 3)"), "n = [0, -1, 2]; x = [3, 3, 3]"},
    {PROGRAM("fill_(x, select(x, 0, 1))\n    zero_(n)"), "x = [-2, -2, -2]; n = [0, 0, 0]"},
    {PROGRAM("fill_(expand(x, 2, 3), 7)"), "x = [7, 7, 7]"},
    {PROGRAM("w = ones(1, dtype=f64, requires_grad=True)\n    return grad(copy_(x, w), [w], [tensor([1e8, 1, "
             "-1e8])])"),
     "out0: f64[1] = [1]"},
};

TEST_LOOP(results_are_as_in_pytorch, LENGTH(results)) {
    expect_outputs(expect_executors_agree(results[_i].program, (test_run){0}), results[_i].expected);
}

static const refused_text refusals[] = {
    {PROGRAM("add_(n, 0.5)"), FG_ERROR_DTYPE, "test.fg:4|f32|i32"},
    {PROGRAM("sqrt_(n)"), FG_ERROR_DTYPE, "cannot be cast"},
    {PROGRAM("add_(x, ones(2, 3))"), FG_ERROR_SHAPE, "[2, 3]|[3]"},
    {PROGRAM("copy_(x, ones(1, 3))"), FG_ERROR_SHAPE, "[1, 3]|[3]"},
    {PROGRAM("copy_(expand(x, 2, 3), n)"), FG_ERROR_SHAPE, "expanded"},
    {PROGRAM("copy_(narrow(x, 0, 0, 2), narrow(x, 0, 1, 2))"), FG_ERROR_SHAPE, "overlaps"},
    {PROGRAM("fill_(x, ones(1))"), FG_ERROR_SHAPE, "the value"},
    {PROGRAM("fill_(n, 1e10)"), FG_ERROR_DTYPE, "overflow"},
    {PROGRAM("add_(1, x)"), FG_ERROR_ARGUMENT, "must be a tensor"},
};

TEST_LOOP(bad_arguments_are_refused, LENGTH(refusals)) {
    expect_refusal(refusals[_i].program, (test_run){0}, refusals[_i].status, refusals[_i].fragments);
}
