/* Which tensors require grad, which are leaves, and where gradients end up. */
#include "support/calls.h"
#include "support/cases.h"

#include <stdio.h>

#define X "x: 'f32[2]'"
#define LEAF "x: 'f32[2] requires_grad'"
#define W ", w: 'f32[2] requires_grad'"
#define ON(n) "out" #n ".requires_grad is true; out" #n ".is_leaf is false;"
#define OFF(n) "out" #n ".requires_grad is false; out" #n ".is_leaf is true;"
#define IS_LEAF(n) "out" #n ".requires_grad is true; out" #n ".is_leaf is true;"

static const program_case cases[] = {
    {X W, "return x * w, x + 1, gt(w, 0), to(w, i64)", ON(0) OFF(1) OFF(2) OFF(3) "w.grad = [1, 2]"},
    {LEAF, "return to(to(x, bf16), f64) * 3, to(x, f32)", ON(0) IS_LEAF(1) "x.grad: f32[2] = [4, 4]"},
    {LEAF, "y = x * x\nreturn y, detach(y), detach(y) * x", ON(0) OFF(1) ON(2) "x.grad = [3, 8]"},
    {LEAF W, "return floor(x) + zeros_like(w)", ON(0) "x.grad = [0, 0]; w.grad is absent"},

    // Grad modes nest, and equal expressions in different modes stay apart.
    {LEAF,
     "with no_grad():\n  a = x * x\n  with enable_grad():\n    b = x * x\n  c = x * x\nreturn a, b, c, x * x",
     OFF(0) ON(1) OFF(2) ON(3) "x.grad = [4, 8]"},

    // A view taken under no_grad reports its base's flag and passes no gradient, until it is made a leaf.
    {LEAF W, "with no_grad():\n  v = view(x, [2])\nreturn v, v * w",
     IS_LEAF(0) ON(1) "x.grad is absent; w.grad = [1, 2]"},
    {LEAF, "with no_grad():\n  v = view(x, [2])\nrequires_grad_(v, False)\nreturn v",
     IS_LEAF(0) "out0 = [1, 2]"},
    {LEAF, "with no_grad():\n  v = view(x, [2])\nrequires_grad_(v)\ng, = grad(sum(v * v), [v])\nreturn g",
     "out0 = [2, 4]"},

    // requires_grad_ holds from where it stands.
    {X, "a = x * 2\nrequires_grad_(x)\nreturn a, x * 3, x", OFF(0) ON(1) IS_LEAF(2) "x.grad = [4, 4]"},
    {LEAF W, "requires_grad_(x, False)\nreturn x * w, x * 2", ON(0) OFF(1) "x.grad is absent"},
    {LEAF, "a = x * 2\nrequires_grad_(x, False)\nb = x * 3\nrequires_grad_(x)\nreturn a + b + x * 5",
     "x.grad = [7, 7]"},
    {X, "y = x * 2\nrequires_grad_(y)\ng, = grad(sum(y * y), [y])\nreturn y, g",
     IS_LEAF(0) OFF(1) "out1 = [4, 8]"},
    {LEAF, "y = x * 2\nrequires_grad_(y)\nreturn y", ON(0) "x.grad = [2, 2]"},
    {LEAF, "y = requires_grad_(detach(x))\nreturn y * y", ON(0) "x.grad is absent"},

    // Equal constants are distinct leaves.
    {X,
     "a = ones([2], requires_grad=True)\nb = ones([2], requires_grad=True)\n"
     "return grad(sum(a * x + 5 * b), [a, b])",
     "out0 = [1, 2]; out1 = [5, 5]"},
};

TEST_LOOP(flags_and_gradients_are_those_of_pytorch, LENGTH(cases)) {
    expect_case(cases[_i]);
}

static const char *const factories[] = {
    "tensor([1.0, 2.0], ", "zeros([2], ",    "ones([2], ",
    "full([2], 3.0, ",     "arange(2.0, ",   "linspace(0, 1, 2, ",
    "eye(1, 2, ",          "zeros_like(x, ", "ones_like(x, ",
    "full_like(x, 3, ",    "rand([2], ",     "randn([2], ",
    "rand_like(x, ",       "randn_like(x, ", "randint(0, 5, [2], dtype=f32, ",
};

TEST_LOOP(every_factory_makes_a_leaf_even_under_no_grad, LENGTH(factories)) {
    char body[200];
    (void)snprintf(body, sizeof body,
                   "with no_grad():\n  a = %srequires_grad=True)\ng, = grad(sum(a * x), [a])\nreturn a, g",
                   factories[_i]);
    expect_case((program_case){X, body, IS_LEAF(0) "out1 = [1, 2]"});
}

static const program_case refused[] = {
    {X, "return zeros([2], dtype=i64, requires_grad=True)", ":2:|floating-point"},
    {X, "return requires_grad_(gt(x, 0))", ":2:|floating-point"},
    {LEAF, "y = x * 2\nrequires_grad_(y, False)\nreturn y", ":3:|leaf|detach"},
    {X W, "return grad(sum(x * w), [x])", ":2:|`x` does not require grad"},
    {LEAF, "with no_grad():\n  y = sum(x)\nreturn grad(y, [x])", ":4:|`y`|line 3 ran under no_grad"},
    {LEAF, "y = sum(detach(x))\nreturn grad(y, [x])", ":3:|detach on line 2"},
    {LEAF W, "return grad(sum(x), [w])", ":2:|`w` was not used|allow_unused"},
    {LEAF, "with no_grad():\n  v = view(x, [2])\nreturn grad(sum(v), [v])", ":4:|not used"},
};

TEST_LOOP(a_missing_gradient_is_an_error_that_says_why, LENGTH(refused)) {
    expect_case_refused(refused[_i], FG_ERROR_AUTOGRAD);
}

static void make_leaf(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy leaf = fg_full_like(args[0], 3, fg_kw(requires_grad, true));
    fg_return(trace, leaf);
    fg_return(trace, fg_sum(fg_mul(leaf, leaf)));
}

static void total(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_sum(args[0]));
}

TEST(a_leaf_made_in_a_trace_takes_gradients_from_that_call_and_later_ones) {
    fg_function *maker = interpreted(make_leaf, NULL);
    fg_tensor *like = sample_tensor(FG_SHAPE(), false);
    fg_tensor **made = call_function(maker, INPUTS(like)), **again = call_function(maker, INPUTS(like));
    ck_assert(fg_tensor_is_leaf(made[0]) && fg_tensor_requires_grad(made[0]) && !fg_tensor_grad_fn(made[0]));
    expect_success(fg_backward(made[1]));
    ck_assert_double_eq(fg_tensor_item(fg_tensor_grad(made[0])), 6);
    expect_success(fg_backward(call_function(interpreted(total, NULL), INPUTS(made[0]))[0]));
    ck_assert_double_eq(fg_tensor_item(fg_tensor_grad(made[0])), 7);
    ck_assert_ptr_null(fg_tensor_grad(again[0]));
}

static void mixed_flags(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_mul(args[0], args[1]));
    fg_return(trace, fg_exp(args[1]));
    fg_return(trace, fg_ones_like(args[0], fg_kw(requires_grad, true)));
    bool was_enabled = fg_set_grad_enabled(true);
    fg_return(trace, fg_exp(args[0]));
    fg_set_grad_enabled(was_enabled);
}

static const char *flags_of(fg_tensor *const *results, char letters[static 5]) {
    for (int i = 0; i < 4; i++) // off, a leaf, or with history
        letters[i] = "-LH"[fg_tensor_requires_grad(results[i]) + !fg_tensor_is_leaf(results[i])];
    letters[4] = 0;
    return letters;
}

TEST_LOOP(meta_tensors_get_the_flags_of_real_ones_in_either_grad_mode, 2) {
    fg_tensor *inputs[2];
    for (int i = 0; i < 2; i++)
        inputs[i] =
            _i ? keep_tensor(fg_tensor_meta(FG_F64, FG_SHAPE(3), NULL)) : sample_tensor(FG_SHAPE(3), false);
    fg_function *function = interpreted(mixed_flags, NULL);
    char letters[5];
    ck_assert_str_eq(flags_of(call_function(function, inputs, 2), letters), "--L-");
    expect_success(fg_tensor_set_requires_grad(inputs[0], true));
    fg_tensor **results = call_function(function, inputs, 2);
    ck_assert_str_eq(flags_of(results, letters), "H-LH");
    ck_assert_int_eq(fg_tensor_data(results[0]) == NULL, _i);

    fg_set_grad_enabled(false);
    ck_assert_str_eq(flags_of(call_function(function, inputs, 2), letters), "--LH");
    ck_assert(!fg_set_grad_enabled(true));
}
