/* A convolution of a few positions by large weights, which becomes a product of plain matrices. */
#include "support/program.h"

#include <string.h>

#define STEP(image, weights, options)                                                                        \
    "def f(x: 'f64[" image "] requires_grad', w: 'f64[" weights "] requires_grad'):\n  # w in -0.1 .. 0.1\n" \
    "  y = conv2d(x, w" options ")\n  dx, dw = grad(sum(sin(y)), [x, w])\n  return y, dx, dw"

static const struct {
    const char *program;
    int matrices;
} cases[] = {
    {STEP("2, 30, 2, 3", "50, 30, 3, 3", ", padding=1"), 3},
    {STEP("1, 60, 5, 5", "80, 30, 3, 3", ", stride=2, groups=2"), 3},
    {STEP("2, 30, 4, 4", "50, 30, 2, 2", ", stride=2"), 3},
    {STEP("2, 30, 6, 6", "50, 30, 3, 3", ", padding=1"), 0}, // the patches are larger than the weights
};

TEST_LOOP(the_weights_are_read_as_they_lie, LENGTH(cases)) {
    ck_assert_int_eq(count_occurrences(stage_text(cases[_i].program, "simplified"), "bmk,bkn->bmn"),
                     cases[_i].matrices);
    expect_executors_agree(cases[_i].program, (test_run){0});
}

TEST_LOOP(the_sizes_may_be_named, 3) {
    const char *program = STEP("n, 30, 2, m", "90, 30, 3, 3", ", padding=1");
    test_run how = {.sizes = {{"n", 1 + _i}, {"m", 3 - _i}}};
    const fg_safetensors *expected = run_text(program, how);
    how.sizes[0].at_most = how.sizes[1].at_most = 3;
    expect_close(run_text(program, how), expected);
}
