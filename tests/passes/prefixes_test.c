/* Static programs in which only a prefix of some dims counts: prefix_of, and loops with `steps`. */
#include "support/prefixes.h"
#include "support/program.h"
#include "support/settings.h"

#define FIVE "# x = [1, 2, 3, 4, 5]\ndef f(x: 'f32[5]', n: 'i64[]'):\n"

static const claimed_text masks[] = {
    {"# n = [2]\n" FIVE "  return prefix_of(x, 0, n, -1)", "out0 = [1, 2, -1, -1, -1]"},
    {"# n = [-3]\n" FIVE "  return sum(prefix_of(x, 0, n, 0))", "out0 = [0]"},
    {"# n = [9]\n" FIVE "  return sum(prefix_of(x, 0, n, 0))", "out0 = [15]"},
    {"# n = [3]\n" FIVE "  return amax(prefix_of(exp(prefix_of(x - 3, 0, n)), 0, n, -inf))", "out0 = [1]"},
};

TEST_LOOP(a_mask_fills_what_is_beyond_its_count, LENGTH(masks)) {
    expect_outputs(expect_executors_agree(masks[_i].program, (test_run){0}), masks[_i].expected);
}

/* A recurrent layer that also sums products over its steps, as a backward does. */
static const char *recurrence(int rows, int width, bool reverse) {
    const char *state = format("'f32[%d, %d]'", rows, width), *weight = format("'f32[%d, %d]'", width, width);
    return format("def f(h: %s, xs: 'f32[12, %d, %d]', w: %s, n: 'i64[]'):\n"
                  "  def body(h: %s, total: %s, x: %s, w: %s):\n"
                  "    g = tanh((h @ w + x @ w) / %d)\n"
                  "    return g, total + t(g) @ x, g\n"
                  "  return loop('for', body, [h, w], xs=[prefix_of(xs, 0, n)], length=12, reverse=%s, "
                  "captured=[w], steps=n)",
                  state, rows, width, weight, state, weight, state, weight, width,
                  reverse ? "True" : "False");
}

/* In registers; in a machine loop; split by rows; and with each step shared among threads. */
static const int recurrences[][2] = {{2, 3}, {4, 32}, {128, 32}, {8, 640}};

static void check_recurrence(void *context) {
    int round = *(int *)context;
    const int *sizes = recurrences[round / 2];
    const shape counts[] = {SHAPE(-1), SHAPE(0), SHAPE(1), SHAPE(7), SHAPE(12), SHAPE(13)};
    expect_prefixes_agree(parse_text(recurrence(sizes[0], sizes[1], round % 2)), counts, LENGTH(counts));
}

TEST_LOOP(a_loop_takes_only_its_steps, 2 * LENGTH(recurrences)) {
    with_test_arena(check_recurrence, &_i);
}
