/* Reductions, scans and sorting: ties, zeros, nan, no elements, and precision. The values are PyTorch's. */
#include "support/op_cases.h"

#define MATRIX "x: f32[2, 3] = [1, 5, 5, 2, 0, -3]"
#define HOLED "x: f32[4] = [1, nan, 3, nan]"
#define EMPTY "x: f32[0, 2]"

static const op_case cases[] = {
    {MATRIX, "sum(x), sum(x, -1, True), mean(x, [0]), sum(x, [])",
     "out0: f32[] = [10]; out1: f32[2, 1] = [11, -1]; out2: f32[3] = [1.5, 2.5, 1]; out3: f32[] = [10]"},
    {MATRIX, "prod(x, 1)", "out0: f32[2] = [25, 0]; x.grad = [25, 5, 5, 0, -6, 0]; out0.tangent = [35, -6]"},
    {MATRIX, "cumprod(x, 1), cumsum(x, -2)",
     "out0 = [1, 5, 25, 2, 0, 0]; out1 = [1, 5, 5, 3, 5, 2]; x.grad = [33, 8, 7, 2, -3, 1]; "
     "out0.tangent = [1, 6, 35, 1, 2, -6]"},
    {MATRIX, "amax(x, 1)", "out0: f32[2] = [5, 2]; x.grad = [0, 0.5, 0.5, 1, 0, 0]; out0.tangent = [1, 1]"},
    {MATRIX, "max(x, 1)",
     "out0: f32[2] = [5, 2]; out1: i64[2] = [1, 0]; x.grad = [0, 1, 0, 1, 0, 0]; out0.tangent = [1, 1]"},
    {MATRIX, "max(x), min(x), amin(x, 0)",
     "out0: f32[] = [5]; out1: f32[] = [-3]; out2: f32[3] = [1, 0, -3]; x.grad = [1, 0.5, 0.5, 0, 1, 2]"},
    {MATRIX, "argmax(x), argmin(x, 0, True), all(x, 1), any(x)",
     "out0: i64[] = [1]; out1: i64[1, 3] = [0, 1, 1]; out2: bool[2] = [1, 0]; out3: bool[] = [1]"},
    {MATRIX, "var(x, 1), std(x, 0, correction=0)",
     "out0: f32[2] = [5.3333, 6.3333]; out1: f32[3] = [0.5, 2.5, 4]; "
     "x.grad = [-3.1667, 1.8333, 1.8333, 2.8333, -0.16667, -3.1667]"},
    {"x: f32[2] = [3e25, -1e25]", "std(x, correction=0), std(x * 1e-25 * 1e-25, correction=0)",
     "out0 = [2e25]; out1 = [2e-25]; x.grad = [0.5, -0.5]"},
    {"x: f32[] = [54321.987]", "std(expand(x, [777])), std(expand(to(x, f64) / 7, [777]))",
     "out0 = [0]; out1 = [0]; x.grad = [0]"},
    {MATRIX, "logsumexp(x, 1)",
     "out0: f32[2] = [5.7023, 2.1328]; x.grad = [0.0090747, 0.49546, 0.49546, 0.8756, 0.1185, 0.0058998]"},
    {MATRIX, "sort(x, descending=True, stable=True)",
     "out0 = [5, 5, 1, 2, 0, -3]; out1: i64[2, 3] = [1, 2, 0, 0, 1, 2]"},
    {MATRIX, "topk(x, 1, 0, False)",
     "out0: f32[1, 3] = [1, 0, -3]; out1: i64[1, 3] = [0, 1, 1]; x.grad = [1, 0, 0, 0, 1, 1]"},
    {MATRIX,
     "linalg_vector_norm(x), linalg_vector_norm(x, 1), linalg_vector_norm(x, 3), linalg_vector_norm(x, inf)",
     "out0: f32[] = [8]; out1: f32[] = [16]; out2: f32[] = [6.5885]; out3: f32[] = [5]; "
     "x.grad = [1.148, 2.7009, 2.7009, 1.3421, 0, -1.5823]"},
    {MATRIX, "linalg_vector_norm(x, 0, 1)", "out0: f32[2] = [3, 2]; x.grad is absent; out0.tangent = [0, 0]"},
    {"x: f32[2] = [0, 0]", "linalg_vector_norm(x), std(x)",
     "out0: f32[] = [0]; out1: f32[] = [0]; x.grad = [0, 0]"},
    {HOLED, "amax(x), argmax(x), argmin(x), argsort(x, stable=True)",
     "out0: f32[] = [nan]; out1: i64[] = [1]; out2: i64[] = [1]; out3: i64[4] = [0, 2, 1, 3]"},
    {"x: f32[2, 2] = [-inf, -inf, inf, 1]", "logsumexp(x, 1)", "out0: f32[2] = [-inf, inf]"},
    {EMPTY, "sum(x, 0), prod(x), mean(x), any(x), all(x), logsumexp(x, 0)",
     "out0: f32[2] = [0, 0]; out1: f32[] = [1]; out2: f32[] = [nan]; out3: bool[] = [0]; "
     "out4: bool[] = [1]; out5: f32[2] = [-inf, -inf]"},
    {EMPTY, "var(x, 0)", "out0: f32[2] = [nan, nan]; out0.tangent = [0, 0]"},
    {"x: f32[] = [2]", "sum(x, -1), cumsum(x, 0), argmax(x, 0), var(x)",
     "out0 = [2]; out1 = [2]; out2: i64[] = [0]; out3 = [nan]"},

    /* Accumulators. */
    {"x: u8[2] = [200, 200]", "sum(x), cumprod(x, 0), sum(x, dtype=u8), any(x)",
     "out0: i64[] = [400]; out1: i64[2] = [200, 40000]; out2: u8[] = [144]; out3: u8[] = [1]"},
    {"x: bf16[1] = [1]",
     "sum(expand(x, [4096])), mean(expand(x, [4096])), select(cumsum(expand(x, [4096]), 0), 0, -1)",
     "out0: bf16[] = [4096]; out1: bf16[] = [1]; out2: bf16[] = [4096]"},
    {"x: f16[1] = [1]",
     "sum(expand(x, [8192])), mean(expand(x * 100, [8192])), linalg_vector_norm(expand(x * 100, [100]))",
     "out0: f16[] = [8192]; out1: f16[] = [100]; out2: f16[] = [1000]"},
    {"x: bf16[1, 1] = [1]", "expand(x, [1, 4096]) @ expand(x, [4096, 1])", "out0 = [4096]"},
    {"x: bf16[1] = [1]; y: bf16[1] = [1]", "sum(x * expand(y, [4096]))",
     "out0: bf16[] = [4096]; x.grad = [4096]"},
    {"x: f32[1] = [0.1]", "sum(expand(x, [1000000]))", "out0: f32[] = [1e+05]"},
    {"x: f32[1] = [0.1]", "select(cumsum(expand(x, [1000000]), 0), 0, -1)", "out0: f32[] = [1e+05]"},
    {"x: f32[3] = [100001, 100002, 100003]", "var(x)", "out0: f32[] = [1]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {MATRIX, "sum(x, 2)", FG_ERROR_SHAPE, "out of range"},
    {MATRIX, "amax(x, [0, -2])", FG_ERROR_SHAPE, "repeated"},
    {EMPTY, "amax(x, 0)", FG_ERROR_SHAPE, "no elements"},
    {EMPTY, "argmin(x)", FG_ERROR_SHAPE, "no elements"},
    {EMPTY, "linalg_vector_norm(x, inf)", FG_ERROR_SHAPE, "no elements"},
    {"x: i32[2]", "mean(x)", FG_ERROR_DTYPE, "floating-point"},
    {"x: i32[2]", "var(x)", FG_ERROR_DTYPE, "floating point"},
    {MATRIX, "prod(x, [0, 1])", FG_ERROR_ARGUMENT, "one dim"},
    {MATRIX, "topk(x, 4)", FG_ERROR_SHAPE, "k = 4"},
    {MATRIX, "linalg_vector_norm(x, dtype=f16)", FG_ERROR_DTYPE, "cannot hold"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
