/* Static programs in which only a prefix of some dims counts: prefix_of, and loops with `steps`. */
#include "codegen/llvm/object.h"
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/ir/print.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/prefixes.h"
#include "support/program.h"
#include "support/settings.h"
#include "trace/prefixes.h"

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

/* A recurrent layer over the rows below `n`. It sums over them, and may also carry a count of its steps,
 * which the first block of rows must give even if there are none. */
static const char *recurrence_over_rows(int rows, bool counts_steps) {
    const char *state = format("'f32[%d, 32]'", rows);
    return format(
        "def f(h: %s, xs: 'f32[600, %d, 32]', w: 'f32[32, 32]', total: 'f32[32]', c: 'f32[]', n: 'i64[]'):\n"
        "  def body(h: %s, total: 'f32[32]', c: 'f32[]', x: %s, w: 'f32[32, 32]', n: 'i64[]'):\n"
        "    g = tanh(h @ w / 8 + x)\n"
        "    return prefix_of(g, 0, n), total + sum(prefix_of(g, 0, n, 0), 0), c + 1, prefix_of(g, 0, n)\n"
        "  h, total, c, gs = loop('for', body, [prefix_of(h, 0, n), total, c], xs=[prefix_of(xs, 1, n)], "
        "length=600, captured=[w, n])\n"
        "  return prefix_of(h, 0, n), total, prefix_of(gs, 1, n)%s",
        state, rows, state, state, counts_steps ? ", c" : "");
}

static lowering lowered(const char *program) {
    return lower(program_new(parse_text(program))->forward, library_target("x86_64-linux-gnu", "x86-64-v3"));
}

static bool skips_blocks(const node *n) {
    return node_is_loop(n) && is_given(n, "steps");
}

/* Blocks of one row, of several, and with some rows left over. */
static const int row_counts[] = {8, 64, 67};

static void check_rows(void *context) {
    int round = *(int *)context, rows = row_counts[round / 2];
    const char *program = recurrence_over_rows(rows, round % 2);
    ck_assert(find_nested_node(lowered(program).simplified, skips_blocks));
    const shape counts[] = {SHAPE(0), SHAPE(1), SHAPE(rows / 2 + 1), SHAPE(rows - 1), SHAPE(rows)};
    expect_prefixes_agree(parse_text(program), counts, LENGTH(counts));
}

TEST_LOOP(a_loop_skips_the_blocks_of_rows_that_are_not_needed, 2 * LENGTH(row_counts)) {
    with_test_arena(check_rows, &_i);
}

/* What the plans look like. */

#define ROWS "def f(x: 'f32[512, 96]', y: 'f32[512, 64]', w: 'f32[96, 64]', n: 'i64[]'):\n"
#define MASKED(x) "prefix_of(" #x ", 0, n, 0)"

typedef struct planned_text {
    const char *program;
    int nests, limited; /* how many it has in all, and how many of those have limits */
    const char *fragments;
} planned_text;

static const planned_text plans[] = {
    // A marker reaches back through a product, and costs no copy.
    {ROWS "  return prefix_of(relu(x @ w), 0, n)", 2, 2, "while"},
    // A product of masked operands reads them where they are.
    {ROWS "  return t(" MASKED(y) ") @ " MASKED(y), 1, 1, "only if"},
    // So does each level of a long sum.
    {"def f(x: 'f32[100000]', n: 'i64[]'):\n  return sum(" MASKED(x) ")", 2, 2, "only if"},
    // An update stays in place.
    {ROWS "  add_(w, t(" MASKED(x) ") @ " MASKED(y) ")\n  return n", 2, 1, "only if"},
    // Rows that are flattened have a multiple of the count.
    {ROWS "  return prefix_of(flatten(exp(x)), 0, n * 96)", 1, 1, "< 96 n[0]"},
    // A value is made in full if one of its readers needs it so.
    {ROWS "  e = x @ w\n  return prefix_of(sin(e), 0, n), sum(e, 1)", 3, 1, "while"},
    // A zero times a nan is a nan, so a mask on one operand cannot end the sum.
    {ROWS "  return t(" MASKED(x) ") @ y", 2, 0, "where"},
};

static void check_plan(void *context) {
    const planned_text *expected = context;
    const plan *p = lowered(expected->program).plan;
    int nests = 0, limited = 0;
    EACH (k, p->kernels)
        EACH (n, k->untiled)
            nests++, limited += nest_count_limits(*n) > 0;
    ck_assert_msg(nests == expected->nests && limited == expected->limited, "%d nests, %d limited:\n%s",
                  nests, limited, print_plan(p));
    expect_fragments(print_plan(p), expected->fragments);
}

TEST_LOOP(nests_stop_where_no_more_is_needed, LENGTH(plans)) {
    with_test_arena(check_plan, (void *)&plans[_i]);
}

/* The tiles of a nest that start within its limits, if the count is `count`. */
static int64_t count_busy_tasks(const nest *tiled, int64_t count) {
    int64_t busy = 0;
    for (int64_t i = 0; i < tiled->loops[0].extent; i++)
        for (int64_t j = 0; j < tiled->loops[1].extent; j++) {
            bool is_busy = true;
            EACH (a, tiled->accesses)
                is_busy &= !access_is_limit(a) ||
                           a->at.offset + i * a->at.stride[0] + j * a->at.stride[1] < count * a->limit_scale;
            busy += is_busy;
        }
    return busy;
}

static void check_cores_are_busy(void *context) {
    const plan *p = lowered("def f(x: 'f32[2048, 256]', w: 'f32[256, 48]', n: 'i64[]'):\n"
                            "  return prefix_of(softmax(x @ w, 1), 0, n)")
                        .plan;
    EACH (k, p->kernels)
        ck_assert_int_ge(count_busy_tasks(k->nests.at[0], 2048 / 4), p->program->machine->cores);
}

TEST(every_core_has_a_tile_at_a_quarter_of_the_bound) {
    with_test_arena(check_cores_are_busy, NULL);
}

/* Once the marker is gone, the scatter is the count's only reader, and would add to it where it lies. */
static void check_count_is_kept(void *context) {
    const shape counts[] = {SHAPE(40)};
    expect_prefixes_agree(parse_text("def f(x: 'f32[64]', i: 'i64[1]', n: 'i64[]'):\n  m = abs(n)\n"
                                     "  less = add_along(reshape(m, [1]), 0, i, i - 100)\n"
                                     "  return less, prefix_of(x + less, 0, m)"),
                          counts, LENGTH(counts));
}

TEST(a_count_is_not_updated_in_place_while_limits_read_it) {
    with_test_arena(check_count_is_kept, NULL);
}

/* The loop needs only the first of the row sums. But the total after it has no mask of its own, and relies on
 * the others being zero. */
static void check_zeros_are_kept(void *context) {
    const shape counts[] = {SHAPE(5)};
    expect_prefixes_agree(parse_text("def f(x: 'f32[256, 16]', h: 'f32[256]', n: 'i64[]'):\n"
                                     "  def body(h: 'f32[256]', sums: 'f32[256]', n: 'i64[]'):\n"
                                     "    return prefix_of(sin(h + sums), 0, n)\n"
                                     "  sums = reduce_sum(prefix_of(x, 0, n, 0), [1])\n"
                                     "  h, = loop('for', body, [h], length=3, captured=[sums, n])\n"
                                     "  return prefix_of(h, 0, n), reduce_sum(sums, [0])"),
                          counts, LENGTH(counts));
}

TEST(a_value_keeps_its_fill_from_one_piece_to_the_next) {
    with_test_arena(check_zeros_are_kept, NULL);
}
