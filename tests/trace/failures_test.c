/* Ops that fail on their data: the call names the line, has a status of its own, and changes nothing. */
#include "support/program.h"

/* Line 2 writes to an input before line 3 fails, whose result nothing uses. */
#define PROGRAM(failing)                                                                                     \
    "def f(x: \"f32[2, 2]\", i: \"i64[2]\"):\n    mul_(x, 2)\n    unused = " failing "\n    add_(i, 1)\n"    \
    "# x = [1, 2, 2, 4]\n# i = [0, 2]\n"

typedef struct failure {
    const char *program;
    fg_status status;
    const char *fragments;
} failure;

static const failure failures[] = {
    {PROGRAM("index_select(x, 0, i)"), FG_ERROR_INDEX, "index_select|[0, 2)"},
    {PROGRAM("index_select(x, 0, i - 1)"), FG_ERROR_INDEX, "index_select|[0, 2)"},
    {PROGRAM("gather(x, 1, unsqueeze(i, 0))"), FG_ERROR_INDEX, "gather|[0, 2)"},
    {PROGRAM("scatter(x, 0, unsqueeze(i, 1), 7)"), FG_ERROR_INDEX, "scatter|[0, 2)"},
    {PROGRAM("scatter_add_(x, 0, unsqueeze(i, 1), x + 1)"), FG_ERROR_INDEX, "scatter_add_|[0, 2)"},
    {PROGRAM("index_add(x, 1, i, x)"), FG_ERROR_INDEX, "index_add|[0, 2)"},
    {PROGRAM("index_copy_(x, 0, i, x + 1)"), FG_ERROR_INDEX, "index_copy_|[0, 2)"},
    {PROGRAM("one_hot(i, 2)"), FG_ERROR_INDEX, "one_hot|[0, 2)"},
    {PROGRAM("embedding(i, x)"), FG_ERROR_INDEX, "embedding|[0, 2)"},
    {PROGRAM("embedding_bag(i * 0, x, flip(i, [0]))"), FG_ERROR_INDEX, "embedding_bag|offsets"},
    {PROGRAM("cross_entropy(x, i)"), FG_ERROR_INDEX, "cross_entropy|[0, 2)"},
    {PROGRAM("nll_loss(x, i)"), FG_ERROR_INDEX, "nll_loss|[0, 2)"},

    {PROGRAM("linalg_cholesky(x - eye(2))"), FG_ERROR_LINALG, "linalg_cholesky|not positive definite"},
    {PROGRAM("linalg_cholesky(x * nan)"), FG_ERROR_LINALG, "linalg_cholesky|not positive definite"},
    {PROGRAM("linalg_inv(x)"), FG_ERROR_LINALG, "linalg_inv|singular"},
    {PROGRAM("linalg_solve(x, x)"), FG_ERROR_LINALG, "linalg_solve|singular"},
    {PROGRAM("linalg_svdvals(x * inf)"), FG_ERROR_LINALG, "linalg_svdvals|non-finite"},

    {PROGRAM("floor_divide(7, i)"), FG_ERROR_DIVIDE_BY_ZERO, "floor_divide|division by zero"},
    {PROGRAM("remainder(i, 0)"), FG_ERROR_DIVIDE_BY_ZERO, "remainder|division by zero"},
    {PROGRAM("div(i, i, rounding_mode=\"trunc\")"), FG_ERROR_DIVIDE_BY_ZERO, "div|division by zero"},
    {PROGRAM("div_(i, i * 3, rounding_mode=\"floor\")"), FG_ERROR_DIVIDE_BY_ZERO, "div_|division by zero"},
};

static void call_and_fail(fg_function *function, fg_tensor *const *inputs, int count, void *context) {
    const failure *expected = context;
    ck_assert_int_eq(fg_call(function, inputs, count, NULL, 0), expected->status);
    expect_fragments(fg_last_error(), "test.fg:3:");
    expect_fragments(fg_last_error(), expected->fragments);

    const float x[] = {1, 2, 2, 4};
    const int64_t i[] = {0, 2};
    ck_assert_mem_eq(fg_tensor_data(inputs[0]), x, sizeof x);
    ck_assert_mem_eq(fg_tensor_data(inputs[1]), i, sizeof i);
}

TEST_LOOP(a_failed_call_says_why_and_changes_nothing, LENGTH(failures)) {
    void *expected = (void *)&failures[_i];
    with_text_function(failures[_i].program, (test_run){FG_EXECUTOR_INTERPRETER}, call_and_fail, expected);
    with_text_function(failures[_i].program, (test_run){FG_EXECUTOR_JIT}, call_and_fail, expected);
}
