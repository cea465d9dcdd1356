/* The rewrites that give a nest whole vectors to work on: that each happens, and that it changes no result.
 */
#include "codegen/llvm/object.h"
#include "passes/kernels/ir/print.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/program.h"
#include "support/settings.h"

#include <string.h>

#define GROUP_NORM(sizes, channels, groups)                                                                  \
    "def f(x: 'f32[" sizes ", " channels "] requires_grad', w: 'f32[" channels "] requires_grad'):\n"        \
    "  y = silu(group_norm(permute(x, [0, 3, 1, 2]), " groups ", w))\n"                                      \
    "  dx, dw = grad(sum(sin(y)), [x, w])\n  return y, dx, dw"
#define ADAM(sizes, inputs, loss)                                                                            \
    "def f(w: 'f32[" sizes "] requires_grad', m: 'f32[" sizes "]', v: 'f32[" sizes                           \
    "]', step: 'f32[]', " inputs "):\n"                                                                      \
    "  # v in 1 .. 2\n  # step = [3]\n  # w in -0.1 .. 0.1\n  g, = grad(" loss ", [w])\n"                    \
    "  with no_grad(): adam_step_(w, g, step, m, v, lr=0.01)\n  return"

static const struct {
    const char *program;
    const char *present, *absent; /* in the printed plan; either may be NULL */
} cases[] = {
    // Groups of channels that lie last leave no short loop inside a large nest.
    {GROUP_NORM("3, 12, 10", "96", "32"), "< 96:", "< 120, i4 < 32, i5 < 3:"},
    {GROUP_NORM("2, 9, 7", "50", "5"), "< 50:", NULL},
    // Winograd's weights are records of nine, and its planes here are whole pages apart.
    {"def f(x: 'f32[4, 64, 16, 16]', w: 'f32[64, 64, 3, 3]'):\n  # w in -0.1 .. 0.1\n  return conv2d(x, w, "
     "padding=1)",
     "< 9:", "9 i3 + 8]"},
    {ADAM("40, 48, 3, 3", "x: 'f32[3, 48, 7, 7]'", "sum(sin(conv2d(x, w, stride=2)))"), NULL, NULL},
    // A quantized weight's words are not put together from bytes.
    {"def f(x: 'f32[1, 320]', w: 'f32[700, 320] quantized=nvfp4'):\n  return linear(x, w)",
     "w: parameter i32", NULL},
    {"def f(x: 'f32[70, 328]', w: 'f32[900, 328] quantized=nvfp4'):\n  return linear(x, w)",
     "w: parameter i32", NULL},
    // Few rows take wide panels.
    {"def f(x: 'f32[3, 70]', w: 'f32[70, 150]'):\n  return x @ w", "blocks of 3 rows by 4 vectors", NULL},
    {"def f(x: 'f32[2, 70]', w: 'f32[131, 70]'):\n  return linear(x, w)", "blocks of 2 rows by 4 vectors",
     NULL},
    // The batch of these matrices lies innermost.
    {"def f(x: 'f32[5, 7, 6, 12]', w: 'f32[7, 9, 6, 12]'):\n  return einsum('bixy,ioxy->boxy', [x, w])",
     "reduction", "product"},
};

static const char *printed_plan(const char *program_text) {
    const target *machine = library_target("x86_64-linux-gnu", "x86-64-v3");
    return print_plan(lower(program_new(parse_text(program_text))->forward, machine).plan);
}

static void check_rewrite(void *context) {
    int i = *(int *)context;
    const char *printed = printed_plan(cases[i].program);
    ck_assert_msg(!cases[i].present || strstr(printed, cases[i].present), "%.3000s", printed);
    ck_assert_msg(!cases[i].absent || !strstr(printed, cases[i].absent), "%.3000s", printed);
    for (int machine = IMAGINED_NONE; machine < IMAGINED_COUNT; machine++) {
        imagine_machine(machine);
        expect_executors_agree(cases[i].program, (test_run){0});
    }
    imagine_machine(IMAGINED_NONE);
}

TEST_LOOP(a_rewrite_happens_and_changes_no_result, LENGTH(cases)) {
    with_test_arena(check_rewrite, &_i);
}

TEST_LOOP(they_keep_to_named_sizes, 2) {
    test_run how = {.sizes = {{"n", 2 + _i, 4}}};
    expect_executors_agree(GROUP_NORM("n, 12, 10", "96", "32"), how);
}

static int count_kernels_with(const plan *p, const char *kind, int64_t steps, int *nests) {
    int kernels = 0;
    EACH (k, p->kernels) {
        int before = *nests;
        EACH (n, k->untiled)
            *nests +=
                strcmp(nest_kind(*n), kind) == 0 && count_steps(*n, nest_extents(*n).at) == (double)steps;
        kernels += *nests > before;
    }
    return kernels;
}

static void check_grouping(void *context) {
    const target *machine = library_target("x86_64-linux-gnu", "x86-64-v3");
    int maps = 0, sorts = 0;
    const plan *update =
        lower(program_new(parse_text(ADAM("64, 80", "x: 'f32[9, 80]'", "sum(linear(x, w) @ w)")))->forward,
              machine)
            .plan;
    count_kernels_with(update, "map", (int64_t)64 * 80, &maps);
    ck_assert_int_eq(maps, 1);
    const char *two_sorts =
        "def f(x: 'i64[2, 30000]'):\n  return argsort(select(x, 0, 0)), argsort(select(x, 0, 1))";
    ck_assert_int_eq(count_kernels_with(lower(program_new(parse_text(two_sorts))->forward, machine).plan,
                                        "routine", 1, &sorts),
                     2);
}

TEST(an_update_is_one_nest_and_two_sorts_are_two_kernels) {
    with_test_arena(check_grouping, NULL);
}

/* The last block of rows is filled up with the first ones, which must not count twice in any gradient. */
TEST_LOOP(a_loop_takes_a_batch_that_the_cores_cannot_share_evenly, IMAGINED_COUNT + 1) {
    imagine_machine(_i - 1);
    expect_executors_agree(
        "def f(x: 'f64[60, 7, 64] requires_grad', h: 'f64[7, 64] requires_grad', w: 'f64[64, 64] "
        "requires_grad'):\n"
        "  # w in -0.1 .. 0.1\n  def step(h, row):\n    y = tanh(h @ w + row)\n    return y, y\n"
        "  last, all = scan(step, [h], [x])\n  dx, dh, dw = grad(sum(sin(all)) + sum(last), [x, h, w])\n  "
        "return all, dx, dh, dw",
        (test_run){0});
    imagine_machine(IMAGINED_NONE);
}
