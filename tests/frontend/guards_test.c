/* Nothing goes stale: a function is traced again when, and only when, something that it assumed has changed.
 */
#include "support/calls.h"

#include <pthread.h>

typedef struct state {
    int traces;
    fg_tensor *weight;
    double scale;
} state;

BODY(scaled) {
    state *s = context;
    s->traces++;
    fg_guard(&s->scale, sizeof s->scale);
    fg_tensor_proxy y = fg_mul(args[0], s->scale);
    fg_return(traced, fg_proxy_is_none(fg_capture(&s->weight).proxy) ? y : fg_add(y, &s->weight));
}

/* Calls twice, and expects one new trace, for which the log gives `reason`. */
static fg_tensor *expect_retrace(fg_function *f, state *s, fg_tensor *x, const char *reason) {
    int before = s->traces;
    const char *log = collect_log();
    result_of(f, &x, 1);
    fg_tensor *y = result_of(f, &x, 1);
    ck_assert_int_eq(s->traces, before + 1);
    ck_assert_int_eq(count_occurrences(log, "`scaled` is traced again"), 1);
    expect_fragments(log, reason);
    return y;
}

TEST(each_fact_about_an_input_is_guarded) {
    state s = {.scale = 2};
    fg_function *f = JIT(scaled, &s);
    const char *log = collect_log();
    expect_tensor(result_of(f, INPUTS(REALS(1, 2))), "f64[2] [2, 4]");
    expect_tensor(result_of(f, INPUTS(REALS(3, 4))), "f64[2] [6, 8]");
    ck_assert(s.traces == 1 && !*log);

    fg_tensor *y = expect_retrace(f, &s, LEAF_OF(1, 2), "(trace 2)|`input0` now requires grad");
    expect_tensor(y, "f64[2] requires_grad [2, 4]");
    expect_retrace(f, &s, y, "no longer a leaf");
    fg_set_grad_enabled(false);
    expect_tensor(expect_retrace(f, &s, y, "grad mode is now off"), "f64[2] [4, 8]");
    fg_tensor *ends = keep_tensor(fg_tensor_as_strided(REALS(1, 2, 3), FG_SHAPE(2), (int64_t[]){2}, 0));
    expect_tensor(expect_retrace(f, &s, ends, "stride 2 in dim 0, not 1"), "f64[2] [2, 6]");
    expect_retrace(f, &s, REALS(1), "is f64[1], not f64[2]");
    expect_retrace(f, &s, keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(1), NULL)), "is f32[1], not f64[1]");
}

TEST(captured_slots_and_guarded_bytes_are_read_at_each_call) {
    state s = {.scale = 2};
    fg_function *f = JIT(scaled, &s);
    fg_tensor *x = REALS(1, 2);
    result_of(f, &x, 1);
    s.weight = REALS(10, 20);
    expect_tensor(expect_retrace(f, &s, x, "no longer NULL"), "f64[2] [12, 24]");
    s.weight = REALS(30, 40);
    expect_tensor(result_of(f, &x, 1), "f64[2] [32, 44]");
    ck_assert_int_eq(s.traces, 2);
    expect_tensor(expect_retrace(f, &s, s.weight, "now the same tensor as `input0`"), "f64[2] [90, 120]");
    s.scale = 3;
    expect_tensor(expect_retrace(f, &s, x, "guarded state"), "f64[2] [33, 46]");
    requiring_grad(s.weight);
    expect_success(fg_backward_with(INPUTS(expect_retrace(f, &s, x, "now requires grad")),
                                    &(fg_backward_options){sizeof(fg_backward_options), &x}));
    expect_tensor(fg_tensor_grad(s.weight), "f64[2] [1, 2]");
}

BODY(by_flags) {
    fg_return(traced, fg_tensor(fg_ints(args[0].requires_grad, args[0].is_leaf, args[0].strides[0],
                                        fg_static(traced, 0), fg_input_count(traced))));
}

TEST(a_body_sees_runtime_facts_and_static_arguments) {
    fg_function *f = JIT(by_flags, NULL);
    const char *expected[] = {"i64[5] [1, 1, 1, 0, 1]", "i64[5] [1, 1, 1, 1, 1]"};
    for (int64_t i = 0; i < 4; i++) {
        fg_tensor *y = NULL;
        fg_call_options options = {sizeof options, (int64_t[]){i % 2}, 1};
        expect_success(fg_call_with(f, INPUTS(LEAF_OF(1, 2)), &y, 1, &options));
        expect_tensor(keep_tensor(y), expected[i % 2]);
    }
}

TEST(the_least_recently_used_signature_goes_first) {
    state s = {.scale = 1};
    fg_function *f =
        keep_function(fg_jit_with(scaled, &s, &(fg_jit_options){sizeof(fg_jit_options), .cache_limit = 2}));
    fg_tensor *inputs[] = {LEAF_OF(5), REALS(1), keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(1), NULL))};
    fg_tensor *early = result_of(f, inputs, 1);
    const int calls[] = {1, 0, 2, 0, 1, 2, 0, 1, 2}, traces[] = {2, 2, 3, 3, 4, 5, 6, 7, 8};
    for (int i = 0; i < LENGTH(calls); i++) {
        expect_success(status_of(f, &inputs[calls[i]], 1));
        ck_assert_int_eq(s.traces, traces[i]);
    }
    expect_success(fg_backward(early)); // its signature left the cache long ago
    expect_tensor(fg_tensor_grad(inputs[0]), "f64[1] [1]");
}

BODY(add_then_read) {
    fg_add_(args[0], 10);
    fg_return(traced, fg_mul(args[1], 2));
}

TEST_LOOP(aliasing_among_inputs_is_guarded, 2) {
    fg_jit_options options = {sizeof options, .executor = _i ? FG_EXECUTOR_INTERPRETER : FG_EXECUTOR_JIT};
    fg_function *f = keep_function(fg_jit_with(add_then_read, NULL, &options));
    const char *by_offset[] = {"f64[2] [22, 24]", "f64[2] [24, 6]", "f64[2] [6, 8]"};
    for (int i = 0; i < 6; i++) {
        double memory[] = {1, 2, 3, 4}; // wrapped twice, so that only addresses tell
        fg_tensor *written = keep_tensor(fg_tensor_wrap(FG_F64, FG_SHAPE(2), NULL, memory, NULL, NULL));
        fg_tensor *read = keep_tensor(fg_tensor_wrap(FG_F64, FG_SHAPE(2), NULL, memory + i % 3, NULL, NULL));
        expect_tensor(result_of(f, INPUTS(written, read)), by_offset[i % 3]);
        expect_tensor(result_of(f, INPUTS(written, written)), "f64[2] [42, 44]");
        ck_assert(memory[1] == 22 && memory[2] == 3);
    }
}

BODY(product) {
    ++*(int *)context;
    fg_return(traced, fg_mul(args[0], args[1]));
}

TEST(inputs_that_are_only_read_may_overlap_in_any_way) {
    int traces = 0;
    fg_function *f = JIT(product, &traces);
    fg_tensor *series = REALS(1, 2, 3, 4),
              *head = keep_tensor(fg_tensor_as_strided(series, FG_SHAPE(2), NULL, 0));
    const char *by_offset[] = {"f64[2] [1, 4]", "f64[2] [2, 6]", "f64[2] [3, 8]"};
    for (int i = 0; i < LENGTH(by_offset); i++) {
        fg_tensor *window = keep_tensor(fg_tensor_as_strided(series, FG_SHAPE(2), NULL, i));
        expect_tensor(result_of(f, INPUTS(head, window)), by_offset[i]);
    }
    ck_assert_int_eq(traces, 1);
}

static void *call_with_three_ranks(void *function) {
    intptr_t faults = 0;
    for (int i = 0; i < 300; i++) {
        fg_shape sizes = {.rank = i % 3 + 1, .sizes = {3, 1, 1}};
        fg_tensor *x = fg_tensor_new(FG_F64, sizes, (double[]){i, i, i}), *y = NULL;
        faults += fg_call(function, &x, 1, &y, 1) || ((double *)fg_tensor_data(y))[i % 3] != 2 * i;
        fg_tensor_release(x);
        fg_tensor_release(y);
    }
    return faults ? function : NULL;
}

TEST(threads_share_a_function_and_trace_each_signature_once) {
    state s = {.scale = 2};
    fg_function *f = JIT(scaled, &s);
    pthread_t callers[4];
    for (int i = 0; i < LENGTH(callers); i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, call_with_three_ranks, f), 0);
    for (int i = 0; i < LENGTH(callers); i++) {
        void *fault = NULL;
        pthread_join(callers[i], &fault);
        ck_assert_ptr_null(fault);
    }
    ck_assert_int_eq(s.traces, 3);
}
