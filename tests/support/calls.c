#include "support/calls.h"

#include "runtime/random.h"

#include <math.h>

static void release_tensor(void *tensor) {
    fg_tensor_release(tensor);
}

static void free_function(void *function) {
    fg_function_free(function);
}

fg_tensor *keep_tensor(fg_tensor *tensor) {
    ck_assert_msg(tensor, "%s", fg_last_error());
    at_test_end(release_tensor, tensor);
    return tensor;
}

fg_function *keep_function(fg_function *function) {
    ck_assert_msg(function, "%s", fg_last_error());
    at_test_end(free_function, function);
    return function;
}

fg_tensor *sample_tensor(fg_shape sizes, bool requires_grad) {
    static uint64_t made;
    fg_tensor *tensor = keep_tensor(fg_tensor_new(FG_F64, sizes, NULL));
    uint64_t key = random_bits(0, made++);
    double *numbers = fg_tensor_data(tensor);
    for (int64_t i = 0; i < fg_tensor_count(tensor); i++)
        numbers[i] = 0.2 + ldexp((double)(random_bits(key, (uint64_t)i) >> 11), -53);
    expect_success(fg_tensor_set_requires_grad(tensor, requires_grad));
    return tensor;
}

static fg_function *function_on(fg_executor executor, fg_body *body, void *context) {
    return keep_function(
        fg_jit_with(body, context, &(fg_jit_options){sizeof(fg_jit_options), .executor = executor}));
}

fg_function *interpreted(fg_body *body, void *context) {
    return function_on(FG_EXECUTOR_INTERPRETER, body, context);
}

enum { MOST_RESULTS = 32 };

static void allocate_results(void *results) {
    *(fg_tensor ***)results = NEW(fg_tensor *, MOST_RESULTS + 1);
}

fg_tensor **call_function(fg_function *function, fg_tensor *const *inputs, int count) {
    fg_tensor **results = NULL;
    int result_count = 0;
    with_test_arena(allocate_results, (void *)&results);
    expect_success(fg_compile(function, inputs, count, NULL, &result_count));
    ck_assert_int_le(result_count, MOST_RESULTS);
    expect_success(fg_call(function, inputs, count, results, result_count));
    for (int i = 0; i < result_count; i++)
        keep_tensor(results[i]);
    return results;
}

void expect_equal_pairs(fg_body *body, void *context, fg_tensor *const *inputs, int count) {
    for (fg_executor executor = FG_EXECUTOR_JIT; executor <= FG_EXECUTOR_INTERPRETER; executor++) {
        fg_tensor **results = call_function(function_on(executor, body, context), inputs, count);
        ck_assert_ptr_nonnull(results[0]);
        fg_safetensors *sides[2] = {fg_safetensors_new(), fg_safetensors_new()};
        for (int i = 0; results[i]; i++)
            expect_success(
                fg_safetensors_set(sides[i % 2], (char[]){'#', (char)('a' + i / 2), 0}, results[i]));
        expect_close(sides[0], sides[1]);
        fg_safetensors_free(sides[0]);
        fg_safetensors_free(sides[1]);
    }
}

void expect_success(fg_status status) {
    ck_assert_msg(status == FG_OK, "%s", fg_last_error());
}

void expect_failure(fg_status status, fg_status expected, const char *fragments) {
    ck_assert_msg(status == expected, "the status is %d, not %d: %s", status, expected,
                  status ? fg_last_error() : "it succeeded");
    expect_fragments(fg_last_error(), fragments);
}
