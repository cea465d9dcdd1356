/* `grad` and `jacobian` inside a trace, and gradients of gradients across calls. */
#include "support/calls.h"
#include "support/cases.h"

#define X "x: 'f64[2] requires_grad'"
#define W ", w: 'f64[2] requires_grad'"

static const program_case cases[] = {
    {X,
     "a, = grad(sum(x ** 5), [x], create_graph=True)\nb, = grad(sum(a), [x], create_graph=True)\n"
     "c, = grad(sum(b), [x], create_graph=True)\nreturn detach(a), detach(b), c",
     "out0 = [5, 80]; out1 = [20, 160]; out2 = [60, 240]; x.grad = [120, 240]"},
    {X W, "g, = grad(x * x, [x], [w], create_graph=True)\nreturn g",
     "out0 = [20, 80]; x.grad = [20, 40]; w.grad = [2, 4]"},
    {X, "y = x * x\nreturn grad(sum(y * x), [y, x])",
     "out0 = [1, 2]; out1 = [3, 12]; out1.requires_grad is false"},
    {X W, "return grad(sum(x), [x, w], allow_unused=True)", "out0 = [1, 1]; out1 = [0, 0]"},
    {X, "y = sum(x * x)\na, = grad(y, [x])\nb, = grad(y, [x])\nneg_(a)\nreturn a, b",
     "out0 = [-2, -4]; out1 = [2, 4]"},
    {X, "y = sum(x * x)\ng, = grad(y, [x], retain_graph=True)\nreturn y", "x.grad = [2, 4]"},
    {X, "return jacobian(x * sum(x), x)", "out0: f64[2, 2] = [4, 1, 2, 5]; out0.requires_grad is false"},
    {X, "g, = grad(sum(x) * sum(x * x), [x], create_graph=True)\nreturn jacobian(g, x)",
     "out0 = [10, 6, 6, 14]"},

    // Two steps of descent in one trace.
    {X,
     "g, = grad(sum(x * x), [x])\nwith no_grad():\n  sub_(x, 0.25 * g)\n"
     "h, = grad(sum(x * x), [x])\nwith no_grad():\n  sub_(x, 0.25 * h)\nreturn h",
     "out0 = [1, 2]; x = [0.25, 0.5]"},
};

TEST_LOOP(gradients_are_right_to_any_order, LENGTH(cases)) {
    expect_case(cases[_i]);
}

static const program_case refused[] = {
    {X, "y = sum(x * x)\ng, = grad(y, [x])\nreturn y", "freed|retain_graph"},
    {X, "g, = grad(sum(x * x), [x])\nreturn grad(sum(g), [x])", ":3:|line 2 did not have create_graph"},
};

TEST_LOOP(a_graph_that_was_not_kept_is_an_error, LENGTH(refused)) {
    expect_case_refused(refused[_i], FG_ERROR_AUTOGRAD);
}

static void square(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_mul(args[0], args[0]));
}

static fg_tensor *gradient_with_graph(fg_tensor *y, fg_tensor *x) {
    fg_tensor *gradient = NULL;
    fg_backward_options options = {sizeof options, .create_graph = true, .inputs = &x, .gradients = &gradient,
                                   .input_count = 1};
    expect_success(fg_backward_with(&y, 1, &options));
    return keep_tensor(gradient);
}

TEST(create_graph_works_across_calls_to_any_order) {
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_F64, FG_SHAPE(), (double[]){3}));
    expect_success(fg_tensor_set_requires_grad(x, true));
    fg_function *function = keep_function(fg_jit(square, NULL));
    fg_tensor *derivative = call_function(function, call_function(function, &x, 1), 1)[0];
    static const double of_fourth_power[] = {108, 108, 72, 24};
    for (int order = 0; order < LENGTH(of_fourth_power); order++) {
        derivative = gradient_with_graph(derivative, x);
        ck_assert_double_eq(fg_tensor_item(derivative), of_fourth_power[order]);
    }
    ck_assert_ptr_null(fg_tensor_grad(x));
}

static void slope_of_cube(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_at(fg_grad(fg_pow(args[0], 3), args[0], fg_kw(create_graph, true)), 0));
}

TEST(a_gradient_taken_in_one_call_is_differentiated_through_the_next) {
    fg_tensor *x = sample_tensor(FG_SHAPE(), true);
    fg_tensor **slope = call_function(interpreted(slope_of_cube, NULL), &x, 1);
    expect_success(fg_backward(call_function(interpreted(square, NULL), slope, 1)[0]));
    double at = fg_tensor_item(x);
    ck_assert_double_eq_tol(fg_tensor_item(fg_tensor_grad(x)), 36 * at * at * at, 1e-12);
}
