/* Activations: their kinks, and their slopes where an exp would overflow. The values are PyTorch's. */
#include "support/op_cases.h"

#define KINKS "x: f32[5] = [-3, -1, 0, 1, 3]"
#define FAR "x: f32[4] = [-200, -30, 30, 200]"
#define SCORES "x: f32[2, 2] = [1000, 1001, -inf, 0]"

static const op_case cases[] = {
    {KINKS, "relu(x)", "out0 = [0, 0, 0, 1, 3]; x.grad = [0, 0, 0, 1, 1]"},
    {KINKS, "leaky_relu(x, 0.2)", "out0 = [-0.6, -0.2, 0, 1, 3]; x.grad = [0.2, 0.2, 0.2, 1, 1]"},
    {KINKS, "leaky_relu(x, -2)", "out0 = [6, 2, 0, 1, 3]; x.grad = [-2, -2, -2, 1, 1]"},
    {KINKS, "elu(x, 0.5)", "out0 = [-0.47511, -0.31606, 0, 1, 3]; x.grad = [0.024894, 0.18394, 0.5, 1, 1]"},
    {KINKS, "elu(x, -0.5)", "out0 = [0.47511, 0.31606, 0, 1, 3]; x.grad = [-0.024894, -0.18394, -0.5, 1, 1]"},
    {KINKS, "gelu(x)",
     "out0 = [-0.0040502, -0.15866, 0, 0.84134, 2.9959]; "
     "x.grad = [-0.011946, -0.083315, 0.5, 1.0833, 1.0119]"},
    {KINKS, "gelu(x, approximate=\"tanh\")",
     "out0 = [-0.0036374, -0.15881, 0, 0.84119, 2.9964]; "
     "x.grad = [-0.011584, -0.082964, 0.5, 1.083, 1.0116]"},
    {KINKS, "silu(x)",
     "out0 = [-0.14228, -0.26894, 0, 0.73106, 2.8577]; "
     "x.grad = [-0.088104, 0.072329, 0.5, 0.92767, 1.0881]"},
    {KINKS, "mish(x)",
     "out0 = [-0.14565, -0.3034, 0, 0.8651, 2.9865]; x.grad = [-0.093393, 0.059217, 0.6, 1.049, 1.0211]"},
    {KINKS, "softplus(x, 2, 1)",
     "out0 = [0.0012378, 0.063464, 0.34657, 1, 3]; x.grad = [0.0024726, 0.1192, 0.5, 1, 1]"},
    {KINKS, "hardtanh(x)", "out0 = [-1, -1, 0, 1, 1]; x.grad = [0, 0, 1, 0, 0]"},
    {KINKS, "hardswish(x)", "out0 = [0, -0.33333, 0, 0.66667, 3]; x.grad = [0, 0.16667, 0.5, 0.83333, 1]"},
    {KINKS, "logsigmoid(x)",
     "out0 = [-3.0486, -1.3133, -0.69315, -0.31326, -0.048587]; "
     "x.grad = [0.95257, 0.73106, 0.5, 0.26894, 0.047426]"},
    {FAR, "sigmoid(x), tanh(x)",
     "out0 = [0, 9.3576e-14, 1, 1]; out1 = [-1, -1, 1, 1]; x.grad = [0, 9.3576e-14, 0, 0]; "
     "out0.tangent = [0, 9.3576e-14, 0, 0]"},
    {FAR, "silu(x), mish(x)",
     "out0 = [0, -2.8073e-12, 30, 200]; out1 = [0, -2.8073e-12, 30, 200]; x.grad = [0, -5.4274e-12, 2, 2]; "
     "out0.tangent = [0, -2.7137e-12, 1, 1]"},
    {FAR, "softplus(x), logsigmoid(x)",
     "out0 = [0, 9.3576e-14, 30, 200]; out1 = [-200, -30, -9.3576e-14, 0]; x.grad = [1, 1, 1, 1]; "
     "out0.tangent = [0, 9.3576e-14, 1, 1]"},
    {FAR, "gelu(x), gelu(x, approximate=\"tanh\"), elu(x)",
     "out0 = [0, 0, 30, 200]; out1 = [0, 0, 30, 200]; out2 = [-1, -1, 30, 200]; "
     "x.grad = [0, 9.3576e-14, 3, 3]; out0.tangent = [0, 0, 1, 1]"},
    {"x: f32[2] = [nan, -inf]", "relu(x), elu(x), hardtanh(x), sigmoid(x)",
     "out0 = [nan, 0]; out1 = [nan, -1]; out2 = [nan, -1]; out3 = [nan, 0]"},
    {"x: i32[2] = [-2, 3]", "relu(x), hardtanh(x, -1.5, 2.5), sigmoid(x)",
     "out0 = [0, 3]; out1 = [-1, 2]; out2: f32[2] = [0.1192, 0.95257]"},
    {"x: f32[4] = [1, 2, 0, -1]", "glu(x)",
     "out0: f32[2] = [0.5, 0.53788]; x.grad = [0.5, 0.26894, 0.25, 0.39322]"},
    {SCORES, "softmax(x, -1) * tensor([1, 2])",
     "out0 = [0.26894, 1.4621, 0, 2]; x.grad = [-0.19661, 0.19661, 0, 0]; out0.tangent = [0, 0, 0, 0]"},
    {SCORES, "log_softmax(x, 1)", "out0 = [-1.3133, -0.31326, -inf, 0]; x.grad = [0.46212, -0.46212, 1, -1]"},
    {"x: f32[2] = [-inf, -inf]", "softmax(x, 0)", "out0 = [nan, nan]"},
    {"x: f32[] = [3]", "softmax(x, 0), log_softmax(x, -1)", "out0 = [1]; out1 = [0]; x.grad = [0]"},
    {"x: i64[2] = [0, 1]", "softmax(x, 0, dtype=f64)", "out0: f64[2] = [0.26894142137, 0.73105857863]"},
    {"x: bf16[2, 0]", "softmax(x, 1)", "out0: bf16[2, 0]"},
    {"x: f32[3] = [-inf, 0, 1000]", "selu(x), celu(x, 2), threshold(x, 0, 5)",
     "out0 = [-1.7580993, 0, 1050.701]; out1 = [-2, 0, 1000]; out2 = [5, 5, 1000]; x.grad = [0, 2.7580993, "
     "3.050701]"},
    {"x: f32[3] = [-3, 0, 3]", "hardsigmoid(x)", "out0 = [0, 0.5, 1]; x.grad = [0, 0.16666667, 0]"},
    {"x: f32[4] = [-2, 0.5, 1, nan]", "softshrink(x)", "out0 = [-1.5, 0, 0.5, nan]; x.grad = [1, 0, 1, 1]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {"x: bool[2]", "relu(x)", FG_ERROR_DTYPE, "bool"},
    {"x: i32[2]", "gelu(x)", FG_ERROR_DTYPE, "floating-point"},
    {KINKS, "gelu(x, approximate=\"fast\")", FG_ERROR_ARGUMENT, "none, tanh"},
    {KINKS, "hardtanh(x, 2, 1)", FG_ERROR_ARGUMENT, "min_val"},
    {"x: u8[2]", "hardtanh(x)", FG_ERROR_ARGUMENT, "negative"},
    {KINKS, "glu(x)", FG_ERROR_SHAPE, "even"},
    {"x: i32[2]", "softmax(x, 0)", FG_ERROR_DTYPE, "floating point"},
    {KINKS, "log_softmax(x, 1)", FG_ERROR_SHAPE, "out of range"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
