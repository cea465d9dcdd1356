/* The checking mode blames the first op that makes a nan or an inf, and no other. */
#include "support/program.h"

#define HEADER(x) "# x = " x "\ndef f(x: \"f32[3] requires_grad\"):\n"

static const struct {
    const char *program_text;
    test_run how;
    const char *fragments;
} faults[] = {
    {HEADER("[1, -1, 2]") "  a = x * 2\n  b = log(a)\n  return sqrt(b - 9)",
     {0},
     "test.fg:4: log: |`b`, f32[3], holds a nan"},
    {HEADER("[1, 0, 2]") "  b = log(x)\n  return b - b", {0}, "test.fg:3: log: |holds an inf"},
    {HEADER("[1, 200, 2]") "  return sum(exp(x))", {0}, "test.fg:3: exp: |holds an inf"},
    {HEADER("[1, 7e4, 2]") "  return to(x, f16)", {0}, "test.fg:3: to: |f16[3], holds an inf"},
    {HEADER("[1, 0, 2]") "  with no_grad():\n    div_(slice(x, 0, 1), 0)", {0}, "test.fg:4: div_: |a nan"},
    {HEADER("[1, 2, 3]") "  m = masked_fill(x, gt(x, 0), -inf)\n  return softmax(m, 0)",
     {0},
     "test.fg:4: softmax: |a nan"},
    {HEADER("[1, nan, 2]") "  return x + 1", {0}, "`x`, f32[3], already holds a nan"},
    {HEADER("[1, 0, 2]") "  y = sqrt(x)\n  return grad(sum(y), [x])",
     {0},
     "test.fg:3: sqrt: its gradient|an inf"},
    {HEADER("[1, 0, 2]") "  y = sqrt(x * x)\n  return sum(y)",
     {.backward = true},
     "test.fg:3: sqrt: its gradient|an inf"},
    {HEADER("[1, 0, 2]") "  return sqrt(x)", {.jvp = "x"}, "test.fg:3: sqrt: |an inf"},
    {HEADER("[9, 1, 1]") "  with no_grad():\n    mul_(x, x)", {.repeat = 6}, "test.fg:4: mul_: |an inf"},
    {HEADER(
         "[1, 2, -3]") "  def g(h, u):\n    v = log(u)\n    return h + v\n  return scan(g, [zeros([])], [x])",
     {0},
     "test.fg:4: log: |`v`, f32[], holds a nan|at step 2 of the loop at test.fg:6"},
    {HEADER("[1, 0, 3]") "  def g(h, u):\n    return h + sqrt(u)\n  return scan(g, [zeros([])], [x])",
     {.backward = true},
     "test.fg:4: sqrt: its gradient|at step 1 of"},
    {HEADER("[1, 2, 3]") "  def c(h):\n    return lt(sum(h), inf)\n  def g(h):\n    return h * h\n"
                         "  return while_loop(c, g, [x])",
     {0},
     "test.fg:6: mul: |an inf|at step 6 of"},
};

static const fg_executor executors[] = {FG_EXECUTOR_INTERPRETER, FG_EXECUTOR_DEFAULT};

TEST_LOOP(the_first_op_to_make_one_is_named, 2 * LENGTH(faults)) {
    test_run how = faults[_i / 2].how;
    how.executor = executors[_i % 2];
    run_text(faults[_i / 2].program_text, how);
    how.check_finite = true;
    expect_refusal(faults[_i / 2].program_text, how, FG_ERROR_CHECK, faults[_i / 2].fragments);
}

static const char *const harmless[] = {
    HEADER("[1, 2, 3]") "  return softmax(masked_fill(x, gt(x, 2), -inf) * 2, 0)",
    HEADER("[1, 200, -200]") "  return softplus(x), sigmoid(x), elu(x), logsumexp(x, 0)",
    HEADER("[1, -inf, 3]") "  return exp(x)",
    HEADER("[1, nan, 3]") "  return where(isnan(x), 0, x)",
    HEADER("[1, 2, 3]") "  return max_pool2d(view(x, [1, 1, 3]), 2, padding=1), sum(slice(x, 0, 0, 0))",
    HEADER("[1, 2, 3]") "  def g(h):\n    m = masked_fill(h, gt(x, 2), -inf)\n    return softmax(m, 0), "
                        "detach(m)\n"
                        "  return scan(g, [x], length=2)",
};

TEST_LOOP(masks_and_the_insides_of_ops_pass, LENGTH(harmless)) {
    expect_close(run_text(harmless[_i], (test_run){.backward = true, .check_finite = true}),
                 run_text(harmless[_i], (test_run){.backward = true}));
}
