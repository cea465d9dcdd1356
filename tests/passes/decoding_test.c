/* Products and embeddings read a large quantized weight without ever holding it at full size. */
#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/program.h"

/* `w` has 512 x 512 elements, or a few more. */
static const struct {
    const char *x, *w, *body;
} USES[] = {
    {"1, 512", "512, 512", "return linear(x, w)"},
    {"1, 512", "512, 512", "return x @ w"},
    {"2, 3, 512", "521, 512", "return gelu(linear(x, w)) + 1"},
    {"5, 521", "521, 512", "return x @ w"},
    {"5, 515", "521, 515", "return linear(x, w)"},
    {"4, 512", "512, 512", "y = tanh(linear(x, w))\n    dx, = grad(sum(y), [x])\n    return dx"},
    {"4, 512", "512, 512", "with autocast(bf16):\n        return linear(x, w)"},
    {"2, 3", "521, 515", "return embedding(to(abs(x) * 250, i64), w)"},
};

static const char *program_text(int round) {
    return format("def f(x: \"f32[%s] requires_grad\", w: \"f32[%s] quantized=%s\"):\n    %s\n",
                  USES[round / SCHEME_COUNT].x, USES[round / SCHEME_COUNT].w,
                  SCHEMES[round % SCHEME_COUNT].name, USES[round / SCHEME_COUNT].body);
}

static void check_workspace(void *context) {
    target machine = *host_target();
    machine.l2_bytes = 128 << 10; // beside which these weights are large
    const program *p = program_new(parse_text(program_text(*(int *)context)));
    const schedule *planned = &lower(p->forward, &machine).plan->schedule;
    ck_assert_int_le(schedule_workspace_bytes(planned, 1), sizeof(float[512][512]) / 2);
}

TEST_LOOP(the_workspace_has_no_room_for_the_weight, LENGTH(USES) * SCHEME_COUNT) {
    with_test_arena(check_workspace, &_i);
}

static void check_results(void *context) {
    expect_executors_agree(program_text(*(int *)context), (test_run){0});
}

/* Each use, in one scheme after another. */
TEST_LOOP(the_results_are_the_interpreters, LENGTH(USES)) {
    with_test_arena(check_results, &(int){_i * SCHEME_COUNT + (SCHEME_COUNT - 1 + _i) % SCHEME_COUNT});
}

static void check_rows(void *context) {
    const char *text = format("def f(w: \"bf16[5, 37] quantized=%s\", i: \"i64[2, 2]\"):\n"
                              "    # i = [4, 0, 3, 4]\n"
                              "    return all(eq(embedding(i, w), embedding(i, dequantize(w) * 1)))\n",
                              SCHEMES[*(int *)context].name);
    expect_outputs(expect_executors_agree(text, (test_run){0}), "out0 = [1]");
}

TEST_LOOP(rows_that_are_looked_up_equal_those_of_the_decoded_table, SCHEME_COUNT) {
    with_test_arena(check_rows, &_i);
}
