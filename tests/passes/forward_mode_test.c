/* Tangents have nothing to do with requires_grad; nor has the choice of an op's cheaper form. */
#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/cases.h"
#include "trace/print.h"

#include <string.h>

#define X "x: 'f32[2]'"
#define W ", w: 'f32[2]'"

static const program_case cases[] = {
    {X W, "return x * w, w * 2",
     "out0.tangent = [10, 20]; out0.requires_grad is false; out1.tangent is absent", "x"},
    {X ", w: 'f32[2] requires_grad'", "return x * w, w * 2",
     "out0.tangent = [10, 20]; out0.requires_grad is true; out1.tangent is absent", "x"},
    {X W, "return x * w", "out0.tangent = [11, 22]", "x,w"},
    {X, "with no_grad():\n  y = x * x\nreturn y, detach(y), gt(y, 0)",
     "out0.tangent = [2, 4]; out1.tangent is absent; out2.tangent is absent", "x"},
    {X, "return to(x * x, f64), floor(x), x",
     "out0.tangent: f64[2] = [2, 4]; out1.tangent = [0, 0]; out2.tangent = [1, 1]", "x"},
    {X, "y = requires_grad_(x * x)\nreturn y * 3", "out0.tangent = [6, 12]", "x"},
    {"x: 'f32[2] requires_grad'", "return grad(sum(x ** 3), [x])", "out0 = [3, 12]; out0.tangent = [6, 12]",
     "x"},
};

TEST_LOOP(tangents_flow_whatever_the_flags, LENGTH(cases)) {
    expect_case(cases[_i]);
}

/* At ties and nans PyTorch's tangents are not always the transpose of its gradients. The values are
 * PyTorch's. */
#define PAIR "x: 'f32[5]', w: 'f32[5]'"
#define PAIR_DATA                                                                                            \
    "# x = [nan, 1, nan, 1, 2]\n# w = [1, nan, nan, 1, 1]\n"                                                 \
    "# x.tangent = [1, 2, 3, 4, 5]\n# w.tangent = [10, 20, 30, 40, 50]\n"

static const program_case edges[] = {
    {PAIR, PAIR_DATA "return maximum(x, w), minimum(x, w)",
     "out0.tangent = [10, 20, 30, 22, 5]; out1.tangent = [10, 20, 30, 22, 50]", "x,w"},
    {PAIR, PAIR_DATA "return maximum(x, w), maximum(w, x)",
     "out0.tangent = [0, 0, 0, 2, 5]; out1.tangent = [1, 2, 3, 2, 5]", "x"},
    {PAIR, PAIR_DATA "return max(x), min(w)", "out0.tangent = [nan]; out1.tangent = [nan]", "x,w"},
    {PAIR, PAIR_DATA "return clamp(x, w), clamp(x, max=w), clamp(x, w, w), clamp(x, w + 1, w * 0.5)",
     "out0.tangent = [10, 20, 30, 40, 5]; out1.tangent = [10, 20, 30, 40, 50]; "
     "out2.tangent = [1, 2, 3, 4, 50]; out3.tangent = [5, 2, 3, 20, 25]",
     "x,w"},
    {PAIR, PAIR_DATA "return clamp(x, 1), clamp(to(x, f16), max=1), clamp_(clone(x), w)",
     "out0.tangent = [0, 2, 0, 4, 5]; out1.tangent = [0, 2, 0, 4, 0]; out2.tangent = [0, 0, 0, 0, 5]", "x"},
    {"x: 'f32[1, 2]', w: 'f32[1, 1]'",
     "# x = [nan, 1]\nreturn addmm(x, w, cat([w, w], 1), beta=0), addmm(x * x, w, cat([w, w], 1), beta=0)",
     "out0.tangent = [20, 20]; out1 = [100, 100]; out1.tangent = [nan, 20]", "x,w"},
};

TEST_LOOP(tangents_at_ties_and_nans_are_pytorchs, LENGTH(edges)) {
    expect_case(edges[_i]);
}

/* Nothing here requires grad. */
static const struct {
    program_case program;
    const char *extra; /* in the printed trace, the mark of work that only a derivative needs, if any */
} value_only[] = {
    {{"x: 'f64[2, 2]'", "# x = [2, 1, 1, 2]\nreturn linalg_eigvalsh(x)",
      "out0 = [1, 3]; out0.tangent = [0, 2]", "x"},
     "None, 2)"},
    {{"x: 'f64[2, 2]'", "# x = [3, 1, 1, 3]\nreturn linalg_svdvals(x)",
      "out0 = [4, 2]; out0.tangent = [2, 0]", "x"},
     "None, 1)"},
    {{"x: 'f32[1, 4]'", "# x = [1, 5, 7, 7]\n# x.tangent = [1, 2, 3, 4]\nreturn max_pool1d(x, 2)",
      "out0 = [5, 7]; out0.tangent = [2, 3]", "x"},
     "reduce_min"},
    {{"x: 'f32[3, 2]', i: 'i64[2, 2]'",
      "# x = [1, 6, 3, 4, 5, 2]\n# x.tangent = [1, 2, 3, 4, 5, 6]\n# i = [0, 1, 2, 1]\n"
      "return embedding_bag(i, x, mode='max')",
      "out0 = [3, 6, 5, 4]; out0.tangent = [3, 2, 5, 4]", "x"},
     NULL},
};

typedef struct printing {
    const char *program_text;
    bool requires_grad;
    const char *call, *with_tangent;
} printing;

static const char *as_compiled(const trace *functional) {
    return print_trace(lower(functional, host_target()).simplified, NULL);
}

static void print_both(void *context) {
    printing *job = context;
    const trace *captured = parse_text(job->program_text);
    captured->parameters.at[0].requires_grad = job->requires_grad;
    const program *p = program_new(captured);
    bool *present = NEW(bool, p->slot_count);
    present[0] = true;
    job->call = as_compiled(p->forward);
    job->with_tangent = as_compiled(program_jvp(p, present).trace);
}

static int count_returned(const char *printed) {
    return count_occurrences(strstr(printed, "return "), ",") + 1;
}

TEST_LOOP(the_value_only_form_runs_unless_a_derivative_is_needed, LENGTH(value_only)) {
    printing plain = {case_text(value_only[_i].program)}, flagged = {plain.program_text, true};
    with_test_arena(print_both, &plain);
    with_test_arena(print_both, &flagged);
    ck_assert_int_eq(count_returned(plain.call), 1);
    ck_assert_int_gt(count_returned(flagged.call), 1); // what backward needs
    if (!value_only[_i].extra)
        return;
    ck_assert_msg(!strstr(plain.call, value_only[_i].extra), "%s", plain.call);
    expect_fragments(plain.with_tangent, value_only[_i].extra);
    expect_fragments(flagged.call, value_only[_i].extra);
}

TEST_LOOP(an_op_with_a_value_only_form_has_the_right_tangent, LENGTH(value_only)) {
    expect_case(value_only[_i].program);
}
