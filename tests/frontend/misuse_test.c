/* Mistakes with the C API are errors that say where and why, and never crashes. */
#include "support/calls.h"

#include <math.h>
#include <stdio.h>

BODY(identity) {
    fg_return(traced, args[0].proxy);
}

BODY(goes_on_after_an_error) {
    *(int *)context = __LINE__ + 1;
    fg_tensor_proxy bad = fg_matmul(args[0], args[1]);
    ck_assert_int_eq(fg_proxy_size(bad, 3), 1);
    fg_add_(args[0], fg_softmax(bad, 7));
    fg_return(traced, fg_at(fg_chunk(FG_OP("no_such_op", bad), 2), 5));
}

TEST(the_first_error_sticks_with_the_users_line) {
    int line = 0;
    fg_function *f = JIT(goes_on_after_an_error, &line);
    for (int i = 0; i < 2; i++) {
        expect_failure(status_of(f, INPUTS(REALS(1, 2), REALS(1, 2, 3))), FG_ERROR_SHAPE, "[2]|[3]");
        char place[64];
        (void)snprintf(place, sizeof place, "misuse_test.c:%d: matmul: ", line);
        expect_fragments(fg_last_error(), place);
    }
}

/* What a careless body kept from an earlier trace. */
typedef struct leftovers {
    int mistake;
    fg_trace *trace;
    fg_tensor_proxy proxy;
    fg_proxy_list list;
    fg_arg ints;
    fg_tensor *slot;
} leftovers;

BODY(leave_things_behind) {
    leftovers *old = context;
    *old = (leftovers){old->mistake, traced, fg_neg(args[0]), fg_unbind(args[0]), fg_ints(2)};
    fg_return(traced, old->proxy);
}

BODY(uses_outer_proxy) {
    fg_return(traced, fg_add(args[0], *(fg_tensor_proxy *)context));
}

static const char *const mistakes[] = {
    "not of the trace in progress",
    "not of the trace in progress",
    "not of the trace in progress",
    "not of the trace in progress",
    "not the trace in progress",
    "uses args[3], but the call has 1 input",
    "'input' must be a tensor, not None",
    "the proxy is None",
    "no result 2 in a list of 2",
    "has 2 results, where one is expected|fg_max_with_indices",
    "no static argument 0",
    "has no dim 1",
    "`slot` is NULL",
    "`address` is NULL",
    "`name` is NULL",
    "the arguments are NULL",
    "the items are NULL",
    "not a kind of argument",
    "takes at most 1 positional argument",
    "only an input or a captured tensor has a `grad`",
    "changed, while it was traced",
    "count is out of range",
    "the optimizer is NULL",
    "fg_linear_layer: the module is NULL",
};

BODY(make_mistake) {
    leftovers *old = context;
    fg_tensor_proxy x = args[0].proxy;
    switch (old->mistake) {
    case 0: fg_add(x, old->proxy); break;
    case 1: fg_stack(old->list); break;
    case 2: fg_view(x, old->ints); break;
    case 3: fg_neg(((fg_tensor_proxy){x.trace_serial, 1 << 30})); break;
    case 4: fg_return(NULL, x); break;
    case 5: fg_neg(args[3]); break;
    case 6: fg_neg(&old->slot); break;
    case 7: fg_return(traced, (fg_tensor_proxy){0}); break;
    case 8: fg_at(fg_unbind(x), 2); break;
    case 9: fg_max(x, 0); break;
    case 10: fg_static(traced, 0); break;
    case 11: fg_proxy_size(x, 1); break;
    case 12: fg_capture(NULL); break;
    case 13: fg_guard(NULL, 1); break;
    case 14: fg_apply(FG_HERE, NULL, NULL, 0); break;
    case 15: fg_apply(FG_HERE, "neg", NULL, 1); break;
    case 16: fg_tensor_list(NULL, 2); break;
    case 17: fg_neg(fg_arg_of_kind(99)); break;
    case 18: fg_neg(x, x); break;
    case 19: fg_get_grad((fg_runtime_tensor_proxy){fg_neg(x)}); break;
    case 20:
        fg_capture(&old->slot);
        old->slot = REALS(1);
        break;
    case 21: fg_view(x, ((fg_shape){99})); break;
    case 22: fg_optimizer_step(NULL, x); break;
    default: fg_linear_layer(NULL, x);
    }
    fg_return(traced, x);
}

TEST_LOOP(a_mistake_in_a_body_fails_the_call, LENGTH(mistakes)) {
    leftovers old = {_i};
    fg_tensor *x = REALS(1, 2);
    expect_success(fg_compile(JIT(leave_things_behind, &old), &x, 1, NULL, NULL));
    ck_assert_int_ne(status_of(JIT(make_mistake, &old), &x, 1), FG_OK);
    expect_fragments(fg_last_error(), mistakes[_i]);
}

enum { STRAY_DTYPES = 7 };

BODY(forgets_the_keyword) {
    fg_dtype dtype = fg_proxy_dtype(args[0].proxy);
    switch (*(int *)context) {
    case 0: fg_zeros(2, 3, FG_F32); break;
    case 1: fg_ones(2, dtype); break;
    case 2: fg_randn(fg_ints(2, 3), FG_BF16); break;
    case 3: fg_eye(3, FG_I32); break;
    case 4: fg_arange(2, FG_I64); break;
    case 5: fg_sum(args[0], FG_BOOL); break;
    default: fg_rand(2, fg_proxy_dtype(args[0].proxy));
    }
    fg_return(traced, args[0].proxy);
}

TEST_LOOP(a_dtype_is_never_taken_for_a_number, STRAY_DTYPES) {
    int which = _i;
    expect_failure(status_of(JIT(forgets_the_keyword, &which), INPUTS(REALS(1, 2))), FG_ERROR_ARGUMENT,
                   "fg_kw(dtype, ...)");
}

BODY(takes_unsigned_sizes) {
    enum side { SHORT = 1, LONG = 2 } rows = LONG;
    unsigned columns = 1;
    int stored_dtype = FG_I32;
    fg_return(traced, fg_ones(rows, columns, fg_kw(dtype, stored_dtype)));
}

TEST(other_enums_are_numbers_and_an_int_can_hold_a_dtype) {
    fg_tensor *ones = result_of(JIT(takes_unsigned_sizes, NULL), NULL, 0);
    ck_assert_int_eq(fg_tensor_dtype(ones), FG_I32);
    ck_assert_int_eq(fg_tensor_count(ones), 2);
}

TEST(proxies_do_nothing_outside_a_trace) {
    leftovers old = {0};
    expect_success(status_of(JIT(leave_things_behind, &old), INPUTS(REALS(1, 2))));
    fg_neg(old.proxy);
    expect_fragments(fg_last_error(), "only inside a function that fg_jit is tracing");
    fg_return(old.trace, old.proxy);
    expect_fragments(fg_last_error(), "fg_return|not the trace in progress");
    ck_assert_int_eq(fg_proxy_shape(old.proxy).rank, 0);
}

BODY(calls_others) {
    fg_tensor_proxy x = args[0].proxy;
    expect_failure(status_of(JIT(uses_outer_proxy, &x), INPUTS(REALS(1))), FG_ERROR_ARGUMENT,
                   "another trace");
    expect_failure(status_of(*(fg_function **)context, INPUTS(REALS(1))), FG_ERROR_ARGUMENT, "calls itself");
    fg_return(traced, fg_mul(x, fg_tensor_item(result_of(JIT(identity, NULL), INPUTS(REALS(3))))));
}

TEST(a_call_made_while_tracing_is_a_trace_of_its_own) {
    fg_function *f = JIT(calls_others, &f);
    expect_tensor(result_of(f, INPUTS(REALS(2))), "f64[1] [6]");
}

TEST(wrong_counts_and_options_are_refused) {
    fg_function *f = JIT(identity, NULL);
    fg_tensor *x = LEAF_OF(1), *results[2];
    expect_failure(fg_call(f, &x, 1, results, 2), FG_ERROR_ARGUMENT,
                   "returns 1 result,|room for 2|fg_return");
    expect_failure(fg_call(f, &x, 1, results, -1), FG_ERROR_ARGUMENT, "room for -1");
    expect_failure(fg_call(f, NULL, 0, results, 1), FG_ERROR_ARGUMENT, "args[0]|0 inputs");
    expect_failure(fg_call(f, &x, -1, results, 1), FG_ERROR_ARGUMENT, "negative");
    expect_failure(fg_call_with(f, &x, 1, results, 1, &(fg_call_options){0}), FG_ERROR_ARGUMENT,
                   "`size` is 0");
    expect_failure(fg_backward_with(&x, 0, NULL), FG_ERROR_ARGUMENT, "at least one root");
    expect_null(fg_jit_with(identity, NULL, &(fg_jit_options){sizeof(fg_jit_options), .executor = 9}),
                FG_ERROR_ARGUMENT, "executor");
}

#define expect_refuses_null(status) expect_failure(status, FG_ERROR_ARGUMENT, "NULL")

TEST(null_is_an_error_everywhere) {
    fg_function *f = JIT(identity, NULL);
    fg_tensor *x = REALS(1), *none = NULL, *y = NULL;
    fg_safetensors *file = keep_file(fg_safetensors_new());
    fg_module *model = keep_module(fg_module_new(FG_F32));
    expect_refuses_null(fg_call(NULL, &x, 1, &y, 1));
    expect_refuses_null(fg_call(f, NULL, 1, &y, 1));
    expect_refuses_null(fg_call(f, &none, 1, &y, 1));
    expect_refuses_null(fg_call(f, &x, 1, NULL, 1));
    expect_refuses_null(fg_compile(NULL, &x, 1, NULL, NULL));
    expect_refuses_null(fg_backward(NULL));
    expect_refuses_null(fg_tensor_set_requires_grad(NULL, true));
    expect_refuses_null(fg_tensor_set_grad(NULL, x));
    expect_refuses_null(fg_tensor_read(x, NULL, 8));
    expect_refuses_null(fg_tensor_write(NULL, "", 0));
    expect_refuses_null(fg_tensor_copy(x, NULL));
    expect_refuses_null(fg_safetensors_save(NULL, "x"));
    expect_refuses_null(fg_safetensors_set(file, NULL, x));
    expect_refuses_null(fg_safetensors_set_metadata(file, "key", NULL));
    expect_refuses_null(fg_module_status(NULL));
    expect_refuses_null(fg_module_set(model, NULL, x));
    expect_refuses_null(fg_module_freeze(NULL, true));
    expect_refuses_null(fg_module_train(NULL, true));
    expect_refuses_null(fg_init_normal(NULL, 0, 1));
    expect_refuses_null(fg_optimizer_update(NULL));
    expect_refuses_null(fg_optimizer_set(NULL, 0, FG_LEARNING_RATE, 1));
    expect_refuses_null(fg_optimizer_add_group(NULL, "*"));
    expect_refuses_null(fg_checkpoint_save(NULL, model, NULL, 0));
    expect_refuses_null(fg_checkpoint_load("x", NULL, NULL, NULL));

    ck_assert(!fg_jit(NULL, NULL) && !fg_tensor_detach(NULL) && !fg_tensor_to(NULL, FG_F32) &&
              !fg_tensor_as_strided(NULL, FG_SHAPE(), NULL, 0) && !fg_tensor_retain(NULL) &&
              !fg_tensor_count(NULL) && !fg_tensor_strides(NULL) && !fg_tensor_grad_fn(NULL) &&
              isnan(fg_tensor_item(NULL)));
    ck_assert(!fg_safetensors_load(NULL) && !fg_safetensors_get(NULL, "x") && !fg_safetensors_name(NULL, 0));
    ck_assert(!fg_add_linear(NULL, "x", 1, 1) && !fg_module_get(NULL, "x") && !fg_module_name(NULL, 0) &&
              !fg_module_is_training(NULL) && !fg_optimizer_new(NULL, FG_SGD, 1) &&
              isnan(fg_optimizer_get(NULL, 0, FG_LEARNING_RATE)));
    fg_tensor_release(NULL);
    fg_function_free(NULL);
    fg_safetensors_free(NULL);
    fg_module_free(NULL);
    fg_optimizer_free(NULL);
}
