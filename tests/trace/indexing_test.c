/* Ops that move elements, by their arguments or by indices that are data. The values are PyTorch's. */
#include "support/op_cases.h"

#define MATRIX "x: f32[2, 2] = [1, 2, 3, 4]"
#define ROW "x: f32[1, 3] = [1, 2, 3]"
#define INDEXED "x: f32[3, 1] = [1, 2, 3]; i: i64[3] = [2, 0, 2]"

static const op_case cases[] = {
    {"x: i32[1, 2] = [1, 2]; y: f16[1, 1] = [3]; z: f16[0]", "cat([x, z, y], -1), stack([x, x + 2], 2)",
     "out0: f16[1, 3] = [1, 2, 3]; out1: i32[1, 2, 2] = [1, 3, 2, 4]"},
    {ROW, "repeat(x, 2, 1, 1), repeat_interleave(x, 2)",
     "out0: f32[2, 1, 3] = [1, 2, 3, 1, 2, 3]; out1: f32[6] = [1, 1, 2, 2, 3, 3]; x.grad = [4, 4, 4]"},
    {MATRIX, "flip(x, [0, -1]), roll(x, 1), roll(x, [-1, 2], [0, 1])",
     "out0 = [4, 3, 2, 1]; out1 = [4, 1, 2, 3]; out2 = [3, 4, 1, 2]"},
    {ROW, "pad(x, [1, -1], value=9)", "out0 = [9, 1, 2]; x.grad = [1, 1, 0]; out0.tangent = [0, 1, 1]"},
    {ROW, "pad(x, [2, 1], \"reflect\"), pad(x, [0, 2], \"replicate\"), pad(x, [1, 1], \"circular\")",
     "out0: f32[1, 6] = [3, 2, 1, 2, 3, 2]; out1: f32[1, 5] = [1, 2, 3, 3, 3]; "
     "out2: f32[1, 5] = [3, 1, 2, 3, 1]; x.grad = [4, 5, 7]"},
    {"x: f32[2, 2] = [1, nan, 3, 4]", "tril(x), triu(x, 1), diag(x, -1)",
     "out0 = [1, 0, 3, 4]; out1 = [0, nan, 0, 0]; out2: f32[1] = [3]"},
    {"x: bool[1] = [1]", "diag(x, 1)", "out0: bool[2, 2] = [0, 1, 0, 0]"},

    /* Indices. */
    {INDEXED, "index_select(x, 0, i), gather(x, -2, unsqueeze(i, 1))",
     "out0 = [3, 1, 3]; out1 = [3, 1, 3]; x.grad = [2, 0, 4]"},
    {INDEXED, "index_add(x, 0, i, x, alpha=2), scatter_add(x, 0, unsqueeze(i, 1), x)",
     "out0 = [5, 2, 11]; out1 = [3, 2, 7]; x.grad = [5, 5, 5]; out0.tangent = [3, 1, 5]"},
    {"x: f32[3] = [1, 2, 3]; y: f32[2] = [8, 9]; i: i64[2] = [2, 0]",
     "scatter(x, 0, i, y), index_copy(x, 0, i, y)",
     "out0 = [9, 2, 8]; out1 = [9, 2, 8]; x.grad = [0, 2, 0]; y.grad = [2, 2]"},
    {INDEXED, "scatter(x, 0, unsqueeze(i, 1), 2), scatter(x, 0, unsqueeze(i, 1), 2, reduce=\"multiply\")",
     "out0 = [2, 2, 2]; out1 = [2, 2, 12]"},
    {"x: f32[3] = [1, 2, 3]; i: i64[3] = [2, 0, 2]; y: f32[3] = [4, 5, 6]",
     "scatter(x, 0, i, y, reduce='add'), scatter_(clone(x), 0, i, y, reduce='multiply')",
     "out0 = [6, 2, 13]; out1 = [5, 2, 72]"},
    {"x: f32[] = [5]; i: i64[] = [0]", "gather(x, 0, i), index_select(x, 0, i), scatter_add(x, 0, i, x)",
     "out0 = [5]; out1 = [5]; out2 = [10]"},
    {"x: f32[2] = [1, 2]; i: i64[0]", "gather(x, 0, i), scatter(x, 0, i, 7)",
     "out0: f32[0]; out1 = [1, 2]; x.grad = [1, 1]"},
    {"i: i64[2] = [2, 0]", "one_hot(i, 3)", "out0: i64[2, 3] = [0, 0, 1, 1, 0, 0]"},
    {INDEXED, "embedding(i, x, padding_idx=0)",
     "out0 = [3, 1, 3]; x.grad = [0, 0, 2]; out0.tangent = [1, 1, 1]"},
    {INDEXED, "embedding_bag(i, x, tensor([0, 2, 2]))", "out0 = [2, 0, 3]; x.grad = [0.5, 0, 1.5]"},
    {INDEXED, "embedding_bag(i, x, tensor([0, 1, 3]), mode=\"max\", include_last_offset=True)",
     "out0: f32[2, 1] = [3, 3]; x.grad = [0, 0, 2]"},
    {INDEXED, "embedding_bag(i, x, tensor([0]), mode=\"sum\", per_sample_weights=flatten(x), padding_idx=0)",
     "out0: f32[1, 1] = [12]; x.grad = [3, 0, 7]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {"x: f32[2, 2]; y: f32[1, 3]", "cat([x, y])", FG_ERROR_SHAPE, "[2, 2]|[1, 3]"},
    {MATRIX, "cat([])", FG_ERROR_ARGUMENT, "empty"},
    {"x: f32[2]; y: f32[3]", "stack([x, y])", FG_ERROR_SHAPE, "[2]|[3]"},
    {MATRIX, "repeat(x, 2)", FG_ERROR_SHAPE, "each dim"},
    {MATRIX, "repeat_interleave(x, -1)", FG_ERROR_ARGUMENT, "-1"},
    {MATRIX, "roll(x, [1, 1], 0)", FG_ERROR_ARGUMENT, "a shift for each"},
    {ROW, "pad(x, [3, 0], \"reflect\")", FG_ERROR_SHAPE, "too small"},
    {ROW, "pad(x, [1])", FG_ERROR_SHAPE, "two numbers"},
    {ROW, "pad(x, [-2, -2])", FG_ERROR_SHAPE, "negative"},
    {"x: f32[2]", "tril(x)", FG_ERROR_SHAPE, "at least 2"},
    {MATRIX, "gather(x, 0, x)", FG_ERROR_DTYPE, "i64 or i32"},
    {INDEXED, "gather(x, 0, i)", FG_ERROR_SHAPE, "dims of input"},
    {INDEXED, "index_add(x, 0, i, t(x))", FG_ERROR_SHAPE, "source"},
    {INDEXED, "one_hot(i)", FG_ERROR_ARGUMENT, "num_classes"},
    {INDEXED, "embedding(i, x, 3)", FG_ERROR_ARGUMENT, "padding_idx"},
    {INDEXED, "embedding_bag(i, x)", FG_ERROR_ARGUMENT, "offsets"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
