/* Attention over sequences that are long enough to be streamed, against its formula. */
#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/program.h"

/* No length is a whole number of blocks. */
#define OPERANDS(heads, queries, keys)                                                                       \
    "q: 'f32[" heads ", " queries ", 3] requires_grad', k: 'f32[" heads ", " keys ", 3] requires_grad', "    \
    "v: 'f32[" heads ", " keys ", 2] requires_grad'"
#define SCORES "q @ transpose(k, -1, -2) / 3 ** 0.5"
#define SEEN(queries, keys) "le(arange(" keys "), unsqueeze(arange(" queries "), 1))"
#define FAR_AHEAD "gt(arange(1040), 600 + unsqueeze(arange(1030), 1))"

typedef struct formula_case {
    const char *parameters, *call, *formula;
} formula_case;

static const formula_case cases[] = {
    {OPERANDS("1", "1030", "1300"), "q, k, v", "softmax(" SCORES ", -1) @ v"},
    {OPERANDS("3", "1030", "1300"), "q, k, v, is_causal=True",
     "softmax(where(" SEEN("1030", "1300") ", " SCORES ", -inf), -1) @ v"},
    {OPERANDS("1", "1400", "1025"), "q, k, v, is_causal=True",
     "softmax(where(" SEEN("1400", "1025") ", " SCORES ", -inf), -1) @ v"},
    {OPERANDS("2", "1030", "1040") ", m: 'bool[1030, 1040]'", "q, k, v, m",
     "softmax(where(m, " SCORES ", -inf), -1) @ v"},
    {OPERANDS("2, 2", "1030", "1040") ", m: 'f32[2, 1, 1, 1040]'", "q, k, v, m",
     "softmax(" SCORES " + m, -1) @ v"},
    {OPERANDS("2", "1030", "1040") ", m: 'f32[2, 1, 1040] requires_grad'", "q, k, v, m",
     "softmax(" SCORES " + m, -1) @ v"},

    /* Some queries see no key, and the others none in their first blocks. */
    {OPERANDS("1", "1030", "1040"), "q, k, v, " FAR_AHEAD,
     "softmax(where(" FAR_AHEAD ", " SCORES ", -1e9), -1) @ v * unsqueeze(lt(arange(1030), 439), 1)"},
    {"q: 'f32[4, 1030, 3] requires_grad', k: 'f32[2, 1030, 3] requires_grad', v: 'f32[2, 1030, 2]'",
     "q, k, v, scale=0.25, enable_gqa=True",
     "softmax(q @ transpose(repeat_interleave(k, 2, 0), 1, 2) / 4, -1) @ repeat_interleave(v, 2, 0)"},
};

static const char *attending(const char *parameters, const char *call, const char *returned) {
    return format("def f(%s):\n  y = scaled_dot_product_attention(%s)\n  return %s", parameters, call,
                  returned);
}

static const char *by_formula(formula_case given, const char *returned) {
    return format("def f(%s):\n  y = %s\n  return %s", given.parameters, given.formula, returned);
}

static void expect_formula(formula_case given, const char *returned, test_run how) {
    expect_close(run_text(attending(given.parameters, given.call, returned), how),
                 run_text(by_formula(given, returned), how));
}

static void check_case(void *context) {
    expect_formula(cases[*(int *)context], "y", (test_run){.backward = true});
}

TEST_LOOP(streaming_gives_the_formulas_values_and_gradients, LENGTH(cases)) {
    with_test_arena(check_case, &_i);
}

static void check_other_derivatives(void *context) {
    expect_formula(cases[2], "y", (test_run){.jvp = "q,k,v"});
    expect_formula(cases[2], "grad(sum(sin(y)), [q, k], create_graph=True)", (test_run){.backward = true});
}

TEST(long_attention_has_tangents_and_second_derivatives) {
    with_test_arena(check_other_derivatives, NULL);
}

static int64_t workspace_for(int64_t length) {
    const char *parameters = format("q: 'f32[2, %d, 32] requires_grad'", (int)length);
    const trace *step =
        parse_text(attending(parameters, "q, q, q, is_causal=True", "grad(sum(sin(y)), [q])"));
    const plan *p = lower(program_new(step)->forward, library_target("x86_64-linux-gnu", "x86-64-v3")).plan;
    return schedule_workspace_bytes(&p->schedule, 2);
}

static void check_memory(void *context) {
    ck_assert_int_lt(workspace_for(1 << 16), 9 * workspace_for(1 << 13));
    ck_assert_int_lt(workspace_for(1 << 13), 40 << 20); // the scores would take 512 MB
}

TEST(memory_is_linear_in_the_length) {
    with_test_arena(check_memory, NULL);
}
