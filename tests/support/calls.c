#include "support/calls.h"

#include "runtime/random.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { TEXT_BYTES = 4096 };

#define DEFINE_KEEP(name, type, release)                                                                     \
    static void name##_at_end(void *made) {                                                                  \
        release(made);                                                                                       \
    }                                                                                                        \
    __typeof__(type) *name(__typeof__(type) *made) {                                                         \
        ck_assert_msg(made, "%s", fg_last_error());                                                          \
        at_test_end(name##_at_end, made);                                                                    \
        return made;                                                                                         \
    }
DEFINE_KEEP(keep_tensor, fg_tensor, fg_tensor_release)
DEFINE_KEEP(keep_function, fg_function, fg_function_free)
DEFINE_KEEP(keep_module, fg_module, fg_module_free)
DEFINE_KEEP(keep_optimizer, fg_optimizer, fg_optimizer_free)
DEFINE_KEEP(keep_file, fg_safetensors, fg_safetensors_free)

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

fg_tensor *requiring_grad(fg_tensor *tensor) {
    expect_success(fg_tensor_set_requires_grad(tensor, true));
    return tensor;
}

fg_tensor *fill_with_wave(fg_tensor *tensor, double phase) {
    for (int64_t i = 0; i < fg_tensor_count(tensor); i++)
        element_store(fg_tensor_dtype(tensor), fg_tensor_data(tensor), i,
                      (element){.real = sin(0.7 * (double)i + phase)});
    return tensor;
}

fg_tensor *result_of(fg_function *function, fg_tensor *const *inputs, int count) {
    fg_tensor *made = NULL;
    expect_success(fg_call(function, inputs, count, &made, 1));
    return keep_tensor(made);
}

fg_status status_of(fg_function *function, fg_tensor *const *inputs, int count) {
    fg_tensor *made = NULL;
    fg_status status = fg_call(function, inputs, count, &made, 1);
    fg_tensor_release(made);
    return status;
}

static void add_line(const char *message, void *lines) {
    size_t used = strlen(lines);
    (void)snprintf((char *)lines + used, TEXT_BYTES - used, "%s\n", message);
}

const char *collect_log(void) {
    static char lines[TEXT_BYTES];
    *lines = 0;
    fg_set_log(add_line, lines);
    return lines;
}

const char *tensor_text(const fg_tensor *tensor) {
    static char shown[TEXT_BYTES];
    fg_tensor_format(tensor, shown, sizeof shown);
    char *end = shown;
    for (const char *next = shown; *next;) {
        size_t blanks = strspn(next, " \n");
        *end++ = blanks ? ' ' : *next;
        next += blanks ? blanks : 1;
    }
    *end = 0;
    return shown;
}

static double number_at(const fg_tensor *tensor, int64_t index) {
    fg_dtype dtype = fg_tensor_dtype(tensor);
    return element_convert(element_load(dtype, fg_tensor_data(tensor), index), dtype, FG_F64).real;
}

double module_distance(const fg_module *a, const fg_module *b) {
    double largest = 0;
    for (int i = 0; i < fg_module_count(a); i++) {
        const char *name = fg_module_name(a, i);
        const fg_tensor *first = fg_module_get(a, name), *second = fg_module_get(b, name);
        for (int64_t j = 0; j < fg_tensor_count(first); j++) {
            double difference = fabs(number_at(first, j) - number_at(second, j));
            largest = fmax(largest, isnan(difference) ? INFINITY : difference);
        }
    }
    return largest;
}
