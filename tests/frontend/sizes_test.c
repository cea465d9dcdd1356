/* Sizes that change between calls of a C function, and named sizes in the trace language. */
#include "support/calls.h"

#include <pthread.h>
#include <stdio.h>

static fg_tensor *rows(int64_t count) {
    return sample_tensor(FG_SHAPE(count, 3), true);
}

static double sum_of(const fg_tensor *x, int64_t first, int64_t count) {
    double total = 0;
    for (int64_t i = first; i < first + count; i++)
        total += ((const double *)fg_tensor_data(x))[i];
    return total;
}

BODY(mean_of_later_rows) {
    ++*(int *)context;
    fg_arg later = fg_size(fg_size_of(args[0].proxy, 0), '-', 1);
    fg_return(traced, fg_div(fg_sum(fg_narrow(args[0], 0, 1, later)), fg_size(later, '*', 3)));
}

static void expect_mean_of_later_rows(fg_function *function, int64_t count) {
    fg_tensor *x = rows(count), *mean = result_of(function, INPUTS(x));
    double elements = 3 * ((double)count - 1);
    ck_assert_double_eq_tol(fg_tensor_item(mean), sum_of(x, 3, 3 * count - 3) / elements, 1e-12);
    expect_success(fg_backward(mean));
    ck_assert_double_eq(sum_of(fg_tensor_grad(x), 0, 3), 0);
    ck_assert_double_eq_tol(sum_of(fg_tensor_grad(x), 0, 3 * count), 1, 1e-12);
}

TEST(a_size_that_has_changed_needs_no_third_trace) {
    static const int64_t counts[] = {4, 5, 2, 16, 17, 300, 7, 4};
    int traces = 0;
    fg_function *function = JIT(mean_of_later_rows, &traces);
    for (int i = 0; i < LENGTH(counts); i++)
        expect_mean_of_later_rows(function, counts[i]);
    for (int i = 0; i < 12; i++) // these get static code
        expect_mean_of_later_rows(function, 9);
    ck_assert_int_eq(traces, 2);
}

BODY(plain_size) {
    fg_return(traced, fg_mul(fg_sum(fg_ones_like(args[0])), fg_proxy_size(args[0].proxy, 0)));
}

BODY(plain_stride) {
    fg_return(traced, fg_mul(fg_sum(fg_ones_like(args[0])), args[0].strides[0]));
}

TEST(a_size_or_a_stride_that_is_read_as_an_integer_stays_right) {
    fg_function *by_size = JIT(plain_size, NULL), *by_stride = JIT(plain_stride, NULL);
    for (int64_t count = 2; count < 7; count++) {
        ck_assert_double_eq(fg_tensor_item(result_of(by_size, INPUTS(rows(count)))),
                            (double)(3 * count * count));
        fg_tensor *columns = sample_tensor(FG_SHAPE(3, count), false);
        ck_assert_double_eq(fg_tensor_item(result_of(by_stride, INPUTS(columns))),
                            (double)(3 * count * count));
    }
}

BODY(sum_of_two) {
    fg_return(traced, fg_add(args[0], args[1]));
}

TEST(declared_sizes_must_agree_and_keep_to_their_bound) {
    fg_named_size sizes[] = {{"batch", 0, 0, 8}, {"batch", 1, -2}};
    fg_jit_options options = {sizeof options, .named_sizes = sizes, .named_size_count = LENGTH(sizes)};
    fg_function *function = keep_function(fg_jit_with(sum_of_two, NULL, &options));
    const char *log = collect_log();
    for (int64_t count = 1; count <= 8; count++)
        ck_assert_int_eq(fg_tensor_count(result_of(function, INPUTS(rows(count), rows(count)))), 3 * count);
    ck_assert_str_eq(log, "");
    expect_failure(status_of(function, INPUTS(rows(9), rows(9))), FG_ERROR_SHAPE, "`batch`|at most 8");
    expect_failure(status_of(function, INPUTS(rows(3), rows(1))), FG_ERROR_SHAPE,
                   "`input1` has 1 for the size `batch`");

    sizes[1].at_most = 9;
    expect_null(fg_jit_with(sum_of_two, NULL, &options), FG_ERROR_ARGUMENT, "two bounds");
}

TEST(sizes_that_have_changed_together_may_part) {
    fg_function *function = JIT(sum_of_two, NULL);
    for (int64_t count = 2; count < 5; count++)
        result_of(function, INPUTS(rows(count), rows(count)));
    ck_assert_int_eq(fg_tensor_count(result_of(function, INPUTS(rows(1), rows(6)))), 18);
    expect_failure(status_of(function, INPUTS(rows(5), rows(6))), FG_ERROR_SHAPE, "[5, 3] and [6, 3]");
}

BODY(squares_of_first) {
    fg_tensor_proxy first = fg_narrow(args[0], 0, 0, fg_measure(args[1], fg_size_of(args[0].proxy, 0)));
    fg_return(traced, fg_square(first));
    fg_return(traced, first);
}

TEST(results_and_what_is_saved_get_the_sizes_that_were_measured) {
    fg_function *function = JIT(squares_of_first, NULL);
    for (int64_t count = 0; count < 5; count++) {
        fg_tensor *x = rows(4 + count % 3), *given = keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(), &count));
        fg_tensor **results = call_function(function, INPUTS(x, given));
        ck_assert_int_eq(fg_tensor_count(results[0]), 3 * count);
        ck_assert_int_eq(fg_tensor_count(results[1]), 3 * count);
        fg_tensor *cotangent = keep_tensor(fg_tensor_detach(results[1]));
        fg_backward_options options = {sizeof options, &cotangent, .create_graph = count % 2};
        expect_success(fg_backward_with(results, 1, &options));
        ck_assert_double_eq_tol(sum_of(fg_tensor_grad(x), 0, fg_tensor_count(x)),
                                2 * sum_of(results[0], 0, 3 * count), 1e-12);
        expect_success(fg_tensor_set_grad(x, NULL));
    }
    fg_tensor *too_many = keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(), &(int64_t){5}));
    expect_failure(fg_call(function, INPUTS(rows(4), too_many), (fg_tensor *[2]){0}, 2), FG_ERROR_SHAPE,
                   "sizes_test.c|from 0 to s0");
}

static void *call_with_many_sizes(void *function) {
    static const double ones[3 * 40] = {[0 ... 3 * 40 - 1] = 1};
    bool is_right = true;
    for (int64_t count = 2; count <= 40; count++) {
        fg_tensor *x = fg_tensor_new(FG_F64, FG_SHAPE(count, 3), ones), *sum = NULL;
        is_right &= !fg_call(function, INPUTS(x, x), &sum, 1) &&
                    sum_of(sum, 0, fg_tensor_count(sum)) == 6.0 * (double)count;
        fg_tensor_release(sum);
        fg_tensor_release(x);
    }
    return is_right ? function : NULL;
}

TEST(threads_call_with_sizes_of_their_own) {
    fg_function *function = JIT(sum_of_two, NULL);
    pthread_t threads[3];
    for (int i = 0; i < LENGTH(threads); i++)
        pthread_create(&threads[i], NULL, call_with_many_sizes, function);
    for (int i = 0; i < LENGTH(threads); i++) {
        void *outcome = NULL;
        pthread_join(threads[i], &outcome);
        ck_assert_ptr_nonnull(outcome);
    }
}

/* The language. */

#define NAMED "def f(x: 'f32[n, 2] requires_grad', y: 'f32[m]'):\n    return "

static const struct {
    const char *returned;
    int64_t n;
    fg_status status;
    const char *fragments;
} refusals[] = {
    {"sum(x, 1) + y", 3, FG_ERROR_SHAPE, "test.fg:2|[n] and [m]"},
    {"unbind(x)", 3, FG_ERROR_UNSUPPORTED, "test.fg:2|`n` is named"},
    {"x", 7, FG_ERROR_SHAPE, "`n`|at most 6"},
};

TEST_LOOP(a_mismatch_is_reported_by_name, LENGTH(refusals)) {
    char program[256];
    (void)snprintf(program, sizeof program, NAMED "%s\n", refusals[_i].returned);
    expect_refusal(program, (test_run){.sizes = {{"n", refusals[_i].n, 6}, {"m", 3, 6}}}, refusals[_i].status,
                   refusals[_i].fragments);
}

static const char *const composed[] = {
    NAMED "cat([flatten(x), y, flip(y, [0])]) / (n + m), roll(y, n), sum(x) / n, slice(y, 0, -2)\n",
    NAMED "grad(sum(sin(x) * sum(y)), [x], create_graph=True)\n",
    "def f(x: 'f32[n, 2] requires_grad', y: 'f32[m]'):\n"
    "    row = stand_in(select(x, 0, 0))\n"
    "    return vmap([softmax(y * sum(row), 0)], [row], [x])\n",
    "def f(x: 'f32[n, 2] requires_grad', y: 'f32[m]'):\n"
    "    def step(carry, row):\n"
    "        return tanh(carry + sum(row)), mean(carry)\n"
    "    return scan(step, [y], [x], reverse=True)\n",
};

TEST_LOOP(names_compose_with_derivatives_maps_and_loops, LENGTH(composed)) {
    for (int64_t n = 1; n <= 5; n += 2) {
        test_run how = {.backward = n != 3, .jvp = n == 3 ? "x" : NULL, .sizes = {{"n", n}, {"m", 6 - n}}};
        const fg_safetensors *expected = run_text(composed[_i], how);
        how.sizes[0].at_most = how.sizes[1].at_most = 5;
        expect_close(expect_executors_agree(composed[_i], how), expected);
    }
}

TEST(every_stage_of_a_program_with_names_prints) {
    for (int i = 0; fg_stage_name(i); i++)
        expect_fragments(stage_text(composed[3], fg_stage_name(i)), i < 3 ? "x: \"f32[n, 2]" : "def f(");
}
