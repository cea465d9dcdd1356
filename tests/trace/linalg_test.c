/* Products, solvers and factorizations. The values are PyTorch's. */
#include "support/op_cases.h"

#define SYSTEM "x: f32[2, 2] = [1, 2, 4, 3]; y: f32[2, 1] = [1, 2]"
#define DEFINITE "x: f32[2, 2] = [4, 2, 2, 10]"

static const op_case cases[] = {
    {SYSTEM, "mm(x, y), flatten(y) @ x, dot(flatten(y), flatten(y)), outer(flatten(y), flatten(y))",
     "out0: f32[2, 1] = [5, 10]; out1: f32[2] = [9, 8]; out2: f32[] = [5]; out3 = [1, 2, 2, 4]; "
     "x.grad = [2, 3, 3, 4]; y.grad = [16, 22]"},
    {"x: i64[2, 1, 2] = [1, 2, 3, 4]; y: i64[1, 2, 1] = [5, 6]", "x @ y, bmm(x, expand(y, [2, 2, 1]))",
     "out0: i64[2, 1, 1] = [17, 39]; out1: i64[2, 1, 1] = [17, 39]"},
    {"x: f32[2, 0]", "x @ t(x)", "out0: f32[2, 2] = [0, 0, 0, 0]"},
    {SYSTEM, "addmm(y, x, x, beta=2, alpha=-1)",
     "out0 = [-7, -6, -12, -13]; x.grad = [-8, -12, -8, -12]; y.grad = [4, 4]"},
    {SYSTEM, "addmm(y * nan, x, y, beta=0)", "out0: f32[2, 1] = [5, 10]"},
    {SYSTEM, "einsum(\"ii\", x), einsum(\"ji\", x), einsum(\"...j,jk,ki->...i\", x, x, t(t(x)))",
     "out0: f32[] = [4]; out1 = [1, 4, 2, 3]; out2 = [41, 42, 84, 83]; x.grad = [59, 94, 58, 95]"},
    {"x: f32[3] = [1, 2, 3]; y: f32[3] = [0, -1, 2]", "linalg_cross(x, y)",
     "out0 = [7, -2, -1]; x.grad = [-3, 2, 1]"},
    {SYSTEM, "linalg_solve(x, y)",
     "out0: f32[2, 1] = [0.2, 0.4]; x.grad = [-0.04, -0.08, -0.04, -0.08]; y.grad = [0.2, 0.2]; "
     "out0.tangent = [0.12, -0.36]"},
    {SYSTEM, "linalg_solve(x, t(y), left=False), linalg_solve(x, flatten(y)), linalg_inv(x)",
     "out0: f32[1, 2] = [1, 0]; out1: f32[2] = [0.2, 0.4]; out2 = [-0.6, 0.4, 0.8, -0.2]"},
    {SYSTEM,
     "linalg_solve_triangular(x, y, upper=True), linalg_solve_triangular(x, y, upper=False, "
     "unitriangular=True)",
     "out0: f32[2, 1] = [-0.33333, 0.66667]; out1: f32[2, 1] = [1, -2]; "
     "x.grad = [0.33333, -0.66667, -1, 0.22222]"},
    {SYSTEM, "cholesky_solve(y, tril(x))",
     "out0: f32[2, 1] = [1.8889, -0.22222]; x.grad = [-4.2222, 0, 0.55556, -0.44444]; "
     "y.grad = [2.3333, -0.33333]"},
    {SYSTEM, "linalg_slogdet(x)",
     "out0: f32[] = [-1]; out1: f32[] = [1.6094]; x.grad = [-0.6, 0.8, 0.4, -0.2]"},
    {"x: f32[2, 2] = [1, 2, 2, 4]", "linalg_slogdet(x)", "out0: f32[] = [0]; out1: f32[] = [-inf]"},
    {DEFINITE, "linalg_cholesky(x), linalg_cholesky(x, upper=True)",
     "out0 = [2, 0, 1, 3]; out1 = [2, 1, 0, 3]; x.grad = [0.33333, 0.33333, 0.33333, 0.33333]; "
     "out0.tangent = [0.25, 0, 0.375, 0.041667]"},
    {SYSTEM, "linalg_eigvalsh(x), linalg_eigvalsh(x, \"U\")",
     "out0: f32[2] = [-2.1231, 6.1231]; out1: f32[2] = [-0.23607, 4.2361]; x.grad = [2, 0, 0, 2]"},
    {SYSTEM, "linalg_svdvals(x), linalg_svdvals(y)",
     "out0: f32[2] = [5.3983, 0.92621]; out1: f32[1] = [2.2361]; "
     "x.grad = [-0.31623, 0.94868, 0.94868, 0.31623]; y.grad = [0.44721, 0.89443]"},
    {"x: f32[0, 0]", "linalg_inv(x), linalg_cholesky(x), linalg_svdvals(x)",
     "out0: f32[0, 0]; out1: f32[0, 0]; out2: f32[0]"},

    /* A singular matrix has a gradient of zeros, and the `_ex` forms report a failure without raising it. */
    {"x: f32[2, 2, 2] = [1, 2, 3, 4, 1, 2, 2, 4]", "linalg_det(x)",
     "out0 = [-2, 0]; x.grad = [4, -3, -2, 1, 0, 0, 0, 0]"},
    {"x: f32[3, 1, 1] = [-1, 0, 1]", "logdet(x)", "out0 = [nan, -inf, 0]"},
    {"x: f32[4, 2, 2] = [4, 0, 0, 1, -1, 0, 0, 1, 1, 2, 2, 1, 1, 0, 0, nan]", "linalg_cholesky_ex(x)",
     "out1: i32[4] = [0, 1, 2, 2]"},
    {"x: f32[3, 2, 2] = [2, 0, 0, 1, 0, 1, 0, 2, 1, 2, 2, 4]", "linalg_inv_ex(x)",
     "out1: i32[3] = [0, 1, 2]"},
    {"x: f32[2, 2] = [1, 2, 2, 4]", "linalg_solve_ex(x, ones(3, 2, 1))",
     "out0: f32[3, 2, 1]; out1: i32[] = [2]"},

    {"x: f32[2, 2] = [0, 0, 3, 4]; y: f32[1, 2] = [0, 0]",
     "cdist(x, y), cdist(x, y, 2, \"use_mm_for_euclid_dist\")",
     "out0: f32[2, 1] = [0, 5]; out1 = [0, 5]; x.grad = [0, 0, 1.2, 1.6]"},
    {"x: f32[4, 1] = [0, 1, 3, 7]", "pdist(x)", "out0 = [1, 3, 7, 2, 6, 4]"},
    {"x: f32[1, 2] = [1, 2]; w: f32[1, 2, 2] = [1, 10, 100, 1000]", "bilinear(x, x + 2, w)",
     "out0: f32[1, 1] = [8643]"},
    {"x: f32[2, 1, 1] = [2, 3]; y: f32[1] = [nan]",
     "baddbmm(y, x, x, beta=0), addbmm(ones(1), x, x, alpha=2)", "out0 = [4, 9]; out1: f32[1, 1] = [27]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {SYSTEM, "y @ x", FG_ERROR_SHAPE, "[2, 1]|[2, 2]"},
    {"x: f32[2, 2]; y: f64[2, 2]", "x @ y", FG_ERROR_DTYPE, "same dtype"},
    {SYSTEM, "dot(x, y)", FG_ERROR_SHAPE, "dims"},
    {"x: f32[2, 1, 1]; y: f32[1, 1, 1]", "bmm(x, y)", FG_ERROR_SHAPE, "batch"},
    {SYSTEM, "addmm(x, x, y)", FG_ERROR_SHAPE, "broadcast"},
    {SYSTEM, "einsum(\"i,j\", x, y)", FG_ERROR_SHAPE, "subscripts"},
    {SYSTEM, "einsum(\"ij->k\", x)", FG_ERROR_ARGUMENT, "subscript k"},
    {SYSTEM, "einsum(\"ii\", y)", FG_ERROR_SHAPE, "repeated"},
    {SYSTEM, "linalg_cross(x, x)", FG_ERROR_SHAPE, "size 3"},
    {SYSTEM, "linalg_inv(y)", FG_ERROR_SHAPE, "square"},
    {"x: bf16[2, 2]", "linalg_cholesky(x)", FG_ERROR_DTYPE, "f32, f64, c64 or c128"},
    {SYSTEM, "linalg_solve(x, t(y))", FG_ERROR_SHAPE, "A X = B"},
    {SYSTEM, "linalg_eigh(x, \"X\")", FG_ERROR_ARGUMENT, "UPLO"},
    {"x: f32[1, 1] = [0]", "linalg_inv_ex(x, check_errors=True)", FG_ERROR_LINALG, "singular"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
