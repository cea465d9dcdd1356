/* Scatters of whole rows that are sorted first, or that go straight into a table. The interpreter does
 * neither. */
#include "support/program.h"
#include "support/settings.h"

#include "runtime/arena.h"

#include <math.h>
#include <string.h>

#define GRAPH(edges, result)                                                                                 \
    "def f(x: 'f32[300, 160] requires_grad', to: 'i64[" edges "]', source: 'i64[" edges                      \
    "]', weight: 'f32[" edges ", 1]'):\n"                                                                    \
    "  # to in 0 .. 300\n  # source in 0 .. 300\n  sent = index_select(x, 0, source)\n  return " result
#define SUMMED(terms) "index_add(zeros_like(x), 0, to, " terms ")"

static const struct {
    const char *program;
    int sorts;
} graphs[] = {
    {GRAPH("1000", SUMMED("sent")), 1},
    {GRAPH("1000", SUMMED("relu(detach(sent)) * weight")), 1},
    {GRAPH("1000", "grad(sum(sin(" SUMMED("sent * weight") ")), [x])"), 2},
    {GRAPH("1000", "scatter_reduce(x, 0, expand(unsqueeze(to, 1), [1000, 160]), sent, 'amax')"), 1},
    {GRAPH("400", SUMMED("sent")), 0},             // rows are seldom visited again
    {GRAPH("1000", SUMMED("cumsum(sent, 1)")), 0}, // the terms lie in memory, in their own order
};

TEST_LOOP(a_scatter_of_gathered_rows_is_sorted, LENGTH(graphs)) {
    imagine_machine(IMAGINED_CRAMPED);
    ck_assert_int_eq(count_occurrences(stage_text(graphs[_i].program, "simplified"), "order_of_keys("),
                     graphs[_i].sorts);
    expect_executors_agree(graphs[_i].program, (test_run){0});
    imagine_machine(IMAGINED_NONE);
}

#define DESCENT(entries, rate, update)                                                                       \
    "def f(w: 'f32[9000, 64] requires_grad', i: 'i64[" entries "]', rate: 'f32[]'):\n"                       \
    "  # i in 20 .. 70\n  # rate = [" rate "]\n"                                                             \
    "  g, = grad(sum(sin(embedding(i, w, padding_idx=33))), [w])\n  with no_grad(): " update "\n  return"

static const struct {
    const char *program;
    bool touches_only_rows;
} descents[] = {
    {DESCENT("300", "0.25", "sub_(w, g * rate)"), true},
    {DESCENT("20, 7", "0.25", "add_(w, g, alpha=-0.1)"), true},
    {DESCENT("300", "inf", "sub_(w, rate * g)"), true},
    {DESCENT("300", "0.25", "sub_(w, (g + 0.01 * w) * rate)"), false}, // every row decays
    {DESCENT("3000", "0.25", "sub_(w, g * rate)"), false},
};

TEST_LOOP(descent_on_a_table_costs_its_rows, LENGTH(descents)) {
    imagine_machine(IMAGINED_CRAMPED);
    ck_assert_int_eq(strstr(stage_text(descents[_i].program, "simplified"), "prefix_of") != NULL,
                     descents[_i].touches_only_rows);
    expect_executors_agree(descents[_i].program, (test_run){0});
    imagine_machine(IMAGINED_NONE);
}

TEST(a_rate_that_is_not_finite_reaches_every_row) {
    ck_assert(isnan(
        element_of(run_text(DESCENT("300", "inf", "sub_(w, g * rate)"), (test_run){0}), "w", 8999 * 64)));
}
