/* What a call leaves in real tensors, and the eager loop: calls that chain on the tape. */
#include "runtime/memory.h"
#include "support/calls.h"

#include <pthread.h>
#include <string.h>

BODY(product) {
    fg_return(traced, fg_mul(args[0], args[1]));
}

BODY(total) {
    fg_return(traced, fg_sum(args[0]));
}

BODY(sum_of_cubes) {
    fg_return(traced, fg_sum(fg_pow(args[0], 3)));
}

BODY(tail) {
    fg_return(traced, fg_narrow(args[0], 0, 1, 2));
}

BODY(scale_in_place) {
    fg_mul_(args[0], args[1]);
}

TEST(calls_chain_and_gradients_accumulate_until_cleared) {
    fg_function *multiply = JIT(product, NULL), *sum = JIT(total, NULL);
    fg_tensor *x = LEAF_OF(1, 2), *w = LEAF_OF(3, 4);
    const char *expected[] = {"f64[2] [6, 16]", "f64[2] [12, 32]", "f64[2] [6, 16]"};
    for (int i = 0; i < LENGTH(expected); i++) {
        if (i == 2)
            expect_success(fg_tensor_set_grad(x, NULL));
        fg_tensor *y = result_of(multiply, INPUTS(x, w)), *z = result_of(multiply, INPUTS(y, x));
        ck_assert(!fg_tensor_is_leaf(y) && strcmp(fg_tensor_grad_fn(y), "product") == 0);
        expect_success(fg_backward(result_of(sum, &z, 1)));
        expect_tensor(fg_tensor_grad(x), expected[i]);
        ck_assert_ptr_null(fg_tensor_grad(y));
    }
    expect_tensor(fg_tensor_grad(w), "f64[2] [3, 12]");
}

TEST(a_freed_graph_and_a_changed_saved_tensor_are_errors) {
    fg_function *cubes = JIT(sum_of_cubes, NULL);
    fg_tensor *x = LEAF_OF(1, 2), *loss = result_of(cubes, &x, 1);
    expect_success(fg_backward_with(
        &loss, 1, &(fg_backward_options){sizeof(fg_backward_options), .retain_graph = true}));
    expect_success(fg_backward(loss));
    expect_failure(fg_backward(loss), FG_ERROR_AUTOGRAD, "`sum_of_cubes` a second time|retain_graph");

    loss = result_of(cubes, &x, 1);
    expect_success(
        fg_call(JIT(scale_in_place, NULL), INPUTS(keep_tensor(fg_tensor_detach(x)), REALS(2)), NULL, 0));
    expect_failure(fg_backward(loss), FG_ERROR_AUTOGRAD, "`sum_of_cubes` needs input0, a f64[2]|written to");
    expect_tensor(fg_tensor_grad(x), "f64[2] [6, 24]");

    expect_failure(fg_backward(REALS(1)), FG_ERROR_AUTOGRAD, "does not require grad");
    expect_failure(fg_backward(x), FG_ERROR_SHAPE, "not a scalar");
}

TEST(a_cast_and_a_copy_keep_the_gradients_path) {
    fg_tensor *x = LEAF_OF(1, 2), *narrow = keep_tensor(fg_tensor_to(x, FG_BF16));
    fg_tensor *target = keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(2, 2), NULL));
    expect_success(fg_tensor_copy(target, narrow));
    expect_tensor(target, "f32[2, 2] requires_grad [[1, 2], [1, 2]]");
    fg_tensor *loss = result_of(JIT(sum_of_cubes, NULL), &target, 1);
    ck_assert_double_eq(fg_tensor_item(loss), 18);
    expect_success(fg_backward(loss));
    expect_tensor(fg_tensor_grad(x), "f64[2] [6, 24]");

    expect_tensor(keep_tensor(fg_tensor_to(x, FG_I32)), "i32[2] [1, 2]");
    expect_failure(fg_tensor_copy(x, REALS(5, 6)), FG_ERROR_AUTOGRAD, "leaf");
    fg_set_grad_enabled(false);
    expect_success(fg_tensor_copy(x, REALS(5, 6)));
    expect_tensor(x, "f64[2] requires_grad [5, 6]");
}

TEST(a_gradient_taken_with_create_graph_is_differentiable) {
    fg_tensor *x = LEAF_OF(1, 2), *squares = result_of(JIT(product, NULL), INPUTS(x, x)), *slope = NULL;
    fg_tensor *loss = result_of(JIT(sum_of_cubes, NULL), &squares, 1);
    fg_backward_options options = {sizeof options, .create_graph = true, .inputs = &x, &slope, 1};
    expect_success(fg_backward_with(&loss, 1, &options));
    expect_tensor(keep_tensor(slope), "f64[2] requires_grad [6, 192]");
    ck_assert_ptr_null(fg_tensor_grad(x));
    expect_success(fg_backward(result_of(JIT(total, NULL), &slope, 1)));
    expect_tensor(fg_tensor_grad(x), "f64[2] [30, 480]");
}

TEST(a_view_from_one_call_is_written_in_another) {
    fg_function *view_of = JIT(tail, NULL), *scale = JIT(scale_in_place, NULL);
    fg_tensor *x = LEAF_OF(1, 2, 3), *k = LEAF_OF(10), *base = keep_tensor(fg_tensor_to(x, FG_F64));
    fg_tensor *written = result_of(view_of, &base, 1), *other = result_of(view_of, &base, 1);
    expect_success(fg_call(scale, INPUTS(written, k), NULL, 0));
    expect_tensor(base, "f64[3] requires_grad [1, 20, 30]");
    fg_function *sum = JIT(total, NULL);
    expect_success(fg_backward_with(INPUTS(result_of(sum, &base, 1), result_of(sum, &other, 1)), NULL));
    expect_tensor(fg_tensor_grad(x), "f64[3] [1, 20, 20]");
    expect_tensor(fg_tensor_grad(k), "f64[1] [10]");

    expect_failure(fg_call(scale, INPUTS(result_of(view_of, &x, 1), k), NULL, 0), FG_ERROR_AUTOGRAD,
                   "call_test.c:|view of a leaf");
}

enum { CHAIN = 100000, SMALL_STACK = 256 << 10 };

typedef struct chain {
    fg_function *multiply;
    fg_tensor *x, *one;
    int length;
    bool differentiate;
    fg_status status;
} chain;

static void *run_chain(void *context) {
    chain *c = context;
    fg_tensor *y = fg_tensor_retain(c->x);
    for (int i = 0; i < c->length && !c->status; i++) {
        fg_tensor *previous = y;
        c->status = fg_call(c->multiply, INPUTS(previous, c->one), &y, 1);
        fg_tensor_release(previous);
    }
    if (!c->status && c->differentiate)
        c->status = fg_backward(y);
    fg_tensor_release(y);
    return NULL;
}

TEST_LOOP(a_chain_of_100000_calls_runs_and_frees_on_a_small_stack, 2) {
    chain c = {JIT(product, NULL), LEAF_OF(2), LEAF_OF(1), 3, true};
    run_chain(&c); // compiles, which takes more stack
    c.length = CHAIN;
    c.differentiate = _i;
    pthread_attr_t small;
    pthread_t thread;
    ck_assert(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, SMALL_STACK) &&
              !pthread_create(&thread, &small, run_chain, &c) && !pthread_join(thread, NULL));
    ck_assert_int_eq(c.status, FG_OK);
    ck_assert_double_eq(fg_tensor_item(fg_tensor_grad(c.one)), 2 * (3 + _i * CHAIN));
}

BODY(many_kinds) {
    fg_tensor_proxy fresh = fg_ones(2, fg_kw(requires_grad, true));
    fg_return(traced, fresh);
    fg_return(traced, args[0].proxy);
    fg_return(traced, fg_mul(args[0], fresh));
    fg_return(traced, fg_detach(args[0]));
    fg_return(traced, fg_gt(args[0], 0));
    fg_return(traced, fg_flip(args[1], 0));
    fg_set_grad_enabled(false);
    fg_return(traced, fg_exp(args[0]));
    fg_return(traced, fg_unsqueeze(args[0], 0));
}

TEST_LOOP(meta_tensors_give_the_flags_of_real_ones, 2) {
    const struct {
        bool requires_grad, is_leaf;
    } flags[] = {{1, 1}, {1, 1}, {1, 0}, {0, 1}, {0, 1}, {0, 1}, {0, 1}, {1, 1}};
    fg_tensor *x =
        _i ? requiring_grad(keep_tensor(fg_tensor_meta(FG_F64, FG_SHAPE(2), NULL))) : LEAF_OF(3, 4);
    fg_tensor *results[LENGTH(flags)];
    expect_success(fg_call(JIT(many_kinds, NULL), INPUTS(x, REALS(1, 2)), results, LENGTH(flags)));
    ck_assert(fg_grad_enabled() && results[1] == x);
    for (int i = 0; i < LENGTH(flags); i++) {
        ck_assert_msg(fg_tensor_requires_grad(keep_tensor(results[i])) == flags[i].requires_grad &&
                          fg_tensor_is_leaf(results[i]) == flags[i].is_leaf,
                      "result %d", i);
        ck_assert((fg_tensor_data(results[i]) == NULL) == _i);
    }
    expect_success(fg_backward(result_of(JIT(total, NULL), &results[2], 1)));
    expect_tensor(fg_tensor_grad(results[0]), _i ? "f32[2] meta" : "f32[2] [3, 4]");
}

BODY(count_and_pick) {
    fg_add_(args[0], 1);
    fg_return(traced, fg_index_select(args[0], 0, args[1]));
}

TEST(a_failed_call_changes_nothing) {
    int64_t index = 2;
    fg_tensor *x = REALS(1, 2),
              *where = keep_tensor(fg_tensor_wrap(FG_I64, FG_SHAPE(1), NULL, &index, NULL, NULL));
    fg_function *f = JIT(count_and_pick, NULL);
    fg_tensor *y = x;
    expect_failure(fg_call(f, INPUTS(x, where), &y, 1), FG_ERROR_INDEX, "call_test.c:|index_select");
    ck_assert(!y && fg_tensor_version(x) == 0);
    index = 1;
    expect_tensor(result_of(f, INPUTS(x, where)), "f64[1] [3]");
    expect_failure(status_of(f, INPUTS(x, keep_tensor(fg_tensor_meta(FG_I64, FG_SHAPE(1), NULL)))),
                   FG_ERROR_ARGUMENT, "changes a real tensor");
}

TEST(results_go_to_the_callers_buffers) {
    fg_function *f = JIT(product, NULL);
    fg_tensor *x = REALS(2, 3), *memory = REALS(0, 0, 0), *y = NULL;
    fg_call_options options = {sizeof options};
    for (int64_t stride = 1; stride <= 2; stride++) {
        fg_tensor *buffer = keep_tensor(fg_tensor_as_strided(memory, FG_SHAPE(2), &stride, 0));
        options.buffers = &buffer;
        expect_success(fg_call_with(f, INPUTS(x, x), &y, 1, &options));
        ck_assert((fg_tensor_data(keep_tensor(y)) == fg_tensor_data(memory)) == (stride == 1));
        expect_tensor(memory, stride == 1 ? "f64[3] [4, 9, 0]" : "f64[3] [4, 9, 9]");
    }
    options.buffers = &x;
    expect_failure(fg_call_with(f, INPUTS(x, x), &y, 1, &options), FG_ERROR_ARGUMENT, "overlaps an input");
    options.buffers = &memory;
    expect_failure(fg_call_with(f, INPUTS(x, x), &y, 1, &options), FG_ERROR_SHAPE, "f64[2]|f64[3]");
}

TEST(a_warm_forward_and_backward_allocate_nothing) {
    fg_jit_options options = {sizeof options, .executor = FG_EXECUTOR_JIT};
    fg_function *f = keep_function(fg_jit_with(sum_of_cubes, NULL, &options));
    fg_tensor *x = LEAF_OF(1, 2), *loss = NULL;
    int64_t before = 0;
    for (int i = 0; i < 20; i++) {
        before = i <= 4 ? memory_allocation_count() : before;
        expect_success(fg_call(f, &x, 1, &loss, 1));
        expect_success(fg_backward(loss));
        fg_tensor_release(loss);
        expect_success(i % 2 ? fg_tensor_set_grad(x, NULL) : FG_OK);
    }
    ck_assert_int_eq(memory_allocation_count(), before);
}
