/* Products that leave out the rows of a gradient that are zeros. The interpreter multiplies all of them. */
#include "support/program.h"
#include "support/settings.h"

#include "runtime/arena.h"

#include <math.h>
#include <string.h>

/* Two layers on 5 sentences, and attention between them. `kept` is false for padding. */
#define ENCODER(length, mask, loss)                                                                          \
    "def f(x: 'f64[5, " length ", 384] requires_grad', first: 'f64[400, 384] requires_grad',\n"              \
    "      second: 'f64[392, 400] requires_grad', kept: 'bool[5, " length "]'):\n"                           \
    "  # first in -0.1 .. 0.1\n  # second in -0.1 .. 0.1\n"                                                  \
    "  heads = transpose(reshape(linear(x, first), [5, " length ", 2, 200]), 1, 2)\n"                        \
    "  mixed = scaled_dot_product_attention(heads, heads, heads" mask ")\n"                                  \
    "  y = linear(tanh(reshape(transpose(mixed, 1, 2), [5, " length ", 400])), second)\n"                    \
    "  return " loss
#define MASK(length) ", attn_mask=reshape(kept, [5, 1, 1, " length "])"
#define GRADIENTS(loss) "grad(" loss ", [x, first, second])"
#define POOLED "sum(mul(sin(y), unsqueeze(kept, 2)))"
#define FIRST_TOKEN "sum(sin(select(y, 1, 0)))"

static const struct {
    const char *program;
    int searches; /* one for the live rows of each gradient, and one for the dead rows */
} cases[] = {
    {ENCODER("14", MASK("14"), GRADIENTS(POOLED)), 4},
    {ENCODER("14", MASK("14"), GRADIENTS(FIRST_TOKEN)), 4},
    {ENCODER("14", MASK("14"), GRADIENTS("sum(sin(y))")), 4},         // no row is dead
    {ENCODER("14", MASK("14"), GRADIENTS("sum(mul(sin(y), 0))")), 4}, // all are
    {ENCODER("14", MASK("14"), "grad(" POOLED ", [x])"), 2},          // the weights are frozen
    {ENCODER("14", "", GRADIENTS(FIRST_TOKEN)), 2},                   // attention fills the rows in
    {ENCODER("14", ", is_causal=True", GRADIENTS("sum(sin(y))")), 0},
    {ENCODER("9", MASK("9"), GRADIENTS(POOLED)), 0}, // too few rows
};

TEST_LOOP(rows_are_looked_for_where_some_may_be_zeros, LENGTH(cases)) {
    imagine_machine(IMAGINED_WIDE);
    const char *simplified = stage_text(cases[_i].program, "simplified");
    ck_assert_int_eq(count_occurrences(simplified, "scan_sum"), cases[_i].searches);
    imagine_machine(IMAGINED_NONE);
}

static void check_results(void *context) {
    int round = *(int *)context;
    imagine_machine(round % (IMAGINED_COUNT + 1) - 1);
    expect_executors_agree(cases[round].program, (test_run){0});
    imagine_machine(IMAGINED_NONE);
}

enum { REWRITTEN_CASES = 6 };

TEST_LOOP(they_give_the_whole_product, REWRITTEN_CASES) {
    with_test_arena(check_results, &_i);
}

static const char *const with_names[] = {ENCODER("n", MASK("n"), GRADIENTS(POOLED)),
                                         ENCODER("n", MASK("n"), GRADIENTS("sum(sin(y))")),
                                         ENCODER("n", MASK("n"), FIRST_TOKEN)};

TEST_LOOP(rows_beyond_a_named_size_are_left_out_too, 3 * LENGTH(with_names)) {
    static const int64_t lengths[] = {1, 7, 16};
    test_run how = {.backward = _i / 3 == 2, .sizes = {{"n", lengths[_i % 3]}}};
    const fg_safetensors *expected = run_text(with_names[_i / 3], how);
    how.sizes[0].at_most = 16;
    expect_close(run_text(with_names[_i / 3], how), expected);
}

/* Only row 0 has a gradient. The input has an infinity in a dead row and in the live one, and the weight has
 * one too. */
static const char with_infinities[] =
    "def f(x: 'f32[64, 400] requires_grad', w: 'f32[400, 400] requires_grad'):\n"
    "  # x in 1 .. 2\n  # w in 1 .. 2\n"
    "  places = reshape(arange(160000), [400, 400])\n"
    "  input = where(logical_or(eq(narrow(places, 0, 0, 64), 1), eq(narrow(places, 0, 0, 64), 2002)), inf, "
    "x)\n"
    "  weight = where(eq(places, 3), inf, w)\n"
    "  return grad(sum(select(linear(input, weight), 0, 0)), [input, weight])";

TEST(zero_times_an_infinity_is_still_nan) {
    ck_assert_ptr_nonnull(strstr(stage_text(with_infinities, "simplified"), "scan_sum"));
    const fg_safetensors *outputs = expect_executors_agree(with_infinities, (test_run){0});
    ck_assert(element_of(outputs, "out0", 3) == INFINITY && isnan(element_of(outputs, "out0", 9 * 400 + 3)));
    ck_assert(element_of(outputs, "out0", 9 * 400 + 4) == 0);
    ck_assert(element_of(outputs, "out1", 7 * 400 + 1) == INFINITY &&
              isnan(element_of(outputs, "out1", 7 * 400 + 2)));
    ck_assert(isfinite(element_of(outputs, "out1", 7 * 400 + 3)));
}
