/* Combining scatters, and indexing by several tensors. */
#include "support/op_cases.h"

#define WRITES "x: f32[3] = [1, 2, 3]; i: i64[3] = [0, 2, 0]; y: f32[3] = [5, -1, 3]"
#define CUBE                                                                                                 \
    "x: f32[2, 2, 3] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]; i: i64[2] = [1, 0]; j: i32[2] = [-1, 0]"

static const op_case cases[] = {
    {WRITES, "scatter_reduce(x, 0, i, y, \"amax\"), index_reduce(x, 0, i, y, \"amin\", include_self=False)",
     "out0 = [5, 2, 3]; out1 = [3, 2, -1]; x.grad = [0, 2, 1]; y.grad = [1, 1, 1]"},
    {WRITES, "scatter_reduce(x, 0, i, y, \"mean\"), scatter_reduce(x, 0, i, y, \"mean\", include_self=False)",
     "out0 = [3, 2, 1]; out1 = [4, 2, -1]"},
    {WRITES, "index_reduce(x, 0, i, y - 3, \"prod\")",
     "out0 = [0, 2, -12]; x.grad = [0, 1, -4]; y.grad = [0, 3, 2]"},
    {"x: i32[1] = [0]; i: i64[2] = [0, 0]; y: i32[2] = [-3, -1]", "scatter_reduce(x, 0, i, y, \"mean\")",
     "out0: i32[1] = [-2]"},
    {"x: f32[2] = [0, 0]; i: i64[3] = [0, 0, 1]; y: f32[3] = [nan, -1, 1]",
     "scatter_reduce(x, 0, i, y, \"amin\"), scatter_reduce(x, 0, i, y, \"amax\")",
     "out0 = [nan, 0]; out1 = [nan, 1]"},

    /* Ties share the gradient. An element that is replaced by its equal counts as one, but gets nothing. */
    {"x: f32[1] = [2]; i: i64[3] = [0, 0, 0]; y: f32[3] = [2, 2, 2]",
     "scatter_reduce(x, 0, i, y, \"amax\", include_self=False)", "x.grad = [0]; y.grad = [0.25, 0.25, 0.25]"},

    {WRITES, "index_fill(x, 0, i - 3, sum(y)), take(x, i - 3)",
     "out0 = [7, 2, 7]; out1 = [1, 3, 1]; x.grad = [2, 1, 1]; y.grad = [2, 2, 2]"},
    {WRITES, "masked_scatter(x, eq(i, 0), y)", "out0 = [5, 2, -1]; x.grad = [0, 1, 0]; y.grad = [1, 1, 0]"},
    {WRITES, "repeat_interleave(x, flip(i, 0) + eq(y, 3), output_size=3)",
     "out0 = [2, 2, 3]; x.grad = [0, 2, 1]"},

    {CUBE, "index(x, [None, i, j]), index(x, [i, None, j]), index(x, [unsqueeze(i, 1), i])",
     "out0: f32[2, 2] = [5, 0, 11, 6]; out1: f32[2, 2] = [8, 11, 0, 3]; "
     "out2: f32[2, 2, 3] = [9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2]"},
    {CUBE "; y: f32[2] = [20, 30]", "index_put(x, [i, None, j], y)",
     "out0 = [20, 1, 2, 30, 4, 5, 6, 7, 20, 9, 10, 30]; y.grad = [2, 2]"},
    {WRITES, "index_put(x, [i], y, True), index_put(x, [eq(i, 0)], sum(y))",
     "out0 = [9, 2, 2]; out1 = [7, 2, 7]"},
    {"x: f32[4] = [1, 2, 3, 4]", "unfold_dim(x, 0, 2, 1)",
     "out0: f32[3, 2] = [1, 2, 2, 3, 3, 4]; x.grad = [1, 2, 2, 1]"},
    {"x: f32[5] = [1, 2, 3, 4, 5]", "neg_(unfold_dim(x, 0, 2, 3)) + 0", "x = [-1, -2, 3, -4, -5]"},
};

TEST_CASES(elements_are_read_and_written_at_their_indices, cases)

static const op_refusal refusals[] = {
    {CUBE, "index(x, [i, j + 2])", FG_ERROR_INDEX, "outside the range [-2, 2)"},
    {CUBE, "index(x, [i, i, i, i])", FG_ERROR_INDEX, "too many"},

    {WRITES, "index_put(x, [eq(i, 0)], y)", FG_ERROR_SHAPE, "as many as the true elements"},
    {WRITES, "index_reduce(x, 0, i, y, \"sum\")", FG_ERROR_ARGUMENT, "prod, mean, amax, amin"},
    {WRITES, "masked_scatter(x, eq(i, 0), sum(y))", FG_ERROR_SHAPE, "source has fewer elements"},
    {WRITES, "repeat_interleave(x, i, output_size=3)", FG_ERROR_SHAPE, "not the sum of repeats"},
    {WRITES, "add_(unfold_dim(x, 0, 2, 1), 1)", FG_ERROR_SHAPE, "windows that overlap"},
};

TEST_REFUSALS(bad_indices_are_refused, refusals)
