/* Questions about a trace while it is recorded. */
#include "passes/inquiry.h"
#include "support/calls.h"
#include "trace/build.h"

static value *add_input(bool requires_grad) {
    parameter *added = trace_parameter("x", FG_F32, SHAPE(2, 3));
    added->requires_grad = requires_grad;
    return added->value;
}

static void ask_as_the_trace_grows(void *context) {
    trace_inquiry *asked = context;
    const trace *t = trace_begin("growing", KEEP_ALL);
    value *x = CALL("clone", add_input(false)), *view = CALL("t", x);
    tensor_state before = inquire_state(asked, t, view);
    ck_assert(!before.requires_grad && before.writes == 0 && before.strides.at[0] == 1);

    value *late = add_input(true);
    CALL_TUPLE("add_", x, late);
    tensor_state after = inquire_state(asked, t, view);
    ck_assert(after.requires_grad && !after.is_leaf && after.writes == 1);
    ck_assert_int_eq(after.memory, inquire_state(asked, t, CALL("detach", x)).memory);
    ck_assert_int_ne(after.memory, inquire_state(asked, t, late).memory);
}

static void expect_reached(trace_inquiry *asked, value *output, values targets, const char *expected) {
    const bool *reached = inquire_reached(asked, current_trace, one(output), targets);
    for (int i = 0; i < targets.count; i++)
        ck_assert_msg(reached[i] == (expected[i] == 'y'), "target %d of %s", i, expected);
}

static void switch_flags(void *context) {
    trace_begin("adversarial", KEEP_ALL);
    value *a = add_input(true), *b = add_input(false), *unused = add_input(true);
    value *first = CALL("mul", a, b);
    expect_reached(context, first, TUPLE(a, b, unused), "ynn");
    CALL_TUPLE("requires_grad_", a, false);
    CALL_TUPLE("requires_grad_", b, true);
    value *second = CALL("mul", a, CALL("t", CALL("t", b)));
    expect_reached(context, second, TUPLE(a, b, unused), "nyn");
    expect_reached(context, first, TUPLE(a, b, unused), "nnn");
    CALL_TUPLE("requires_grad_", a, true);
    expect_reached(context, first, TUPLE(a, b, first, second), "ynyn");
    expect_reached(context, second, TUPLE(a, b, first, second), "nyny");
}

static void go_through_a_gradient(void *context) {
    trace_begin("penalty", KEEP_ALL);
    value *x = add_input(true), *weight = add_input(true), *bias = add_input(true);
    value *y = CALL("sum", CALL("add", CALL("mul", x, weight), bias));
    expect_reached(context, CALL("grad", y, x, KEYWORD(create_graph, true)), TUPLE(weight, bias), "yn");
}

static void (*const questions[])(void *context) = {ask_as_the_trace_grows, switch_flags,
                                                   go_through_a_gradient};

TEST_LOOP(answers_follow_the_trace, LENGTH(questions)) {
    trace_inquiry asked = {0};
    with_test_arena(questions[_i], &asked);
    inquiry_end(&asked);
}

BODY(loses_the_gradient) {
    fg_tensor_proxy action = fg_to(fg_gt(fg_linear_layer(context, args[0]), 0), FG_F64);
    fg_module_backward(context, fg_named("loss", fg_mean(action)));
}

TEST(why_explains_a_loss_that_a_module_refuses) {
    fg_module *layer = fg_add_linear(keep_module(fg_module_new(FG_F64)), "layer", 2, 1);
    fg_function *function = JIT(loses_the_gradient, layer);
    expect_failure(fg_call(function, INPUTS(REALS(1, 2)), NULL, 0), FG_ERROR_AUTOGRAD,
                   "inquiry_test.c:|fg_module_backward|depends on nothing that requires grad");
    char *why = fg_inspect(function, INPUTS(REALS(1, 2)),
                           &(fg_inspect_options){sizeof(fg_inspect_options), .why = "loss"});
    expect_fragments(why, "loss does not require grad|gt gives bool");
    fg_text_free(why);
}
