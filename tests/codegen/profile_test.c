/* What `fulgurite run --profile`, `--timeline` and fg_profile report. No test depends on how long anything
 * takes. */
#include "support/calls.h"
#include "support/shell.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* Runs a product of two square matrices, and gives what the command prints. */
static const char *run_product(int size, const char *options) {
    char program_text[200];
    (void)snprintf(program_text, sizeof program_text,
                   "def f(a: 'f32[%d, %d]', b: 'f32[%d, %d] requires_grad'):\n    return matmul(a, b)\n",
                   size, size, size, size);
    prepare_files("f.fg", program_text, (test_run){.backward = true});
    outcome done = fulgurite("run f.fg --inputs in.safetensors --outputs out.safetensors %s", options);
    ck_assert_msg(done.status == 0, "%s", done.errors);
    return done.output;
}

typedef struct row {
    double microseconds, percent, gigaflops;
} row;

static row row_with(const char *table, const char *fragment) {
    char *at = strstr(table, fragment);
    ck_assert_msg(at, "no '%s' in\n%s", fragment, table);
    while (at[-1] != '\n')
        at--;
    double microseconds = strtod(at, &at), percent = strtod(at, &at);
    return (row){microseconds, percent, strtod(at + strlen("%"), NULL)};
}

TEST(the_rows_account_for_the_time_and_the_arithmetic_of_a_call) {
    const char *table = run_product(256, "--profile --repeat 4 --threads 1");
    expect_fragments(table, "us a call|GB/s|kernel 0, wave 0: |; f.fg:2\n|fg_product_");
    row kernel = row_with(table, "kernel 0"), idle = row_with(table, "threads waiting"),
        whole = row_with(table, "in all, on 1 thread\n");
    const double rounding = 0.051;
    ck_assert_double_eq_tol(kernel.microseconds + idle.microseconds, whole.microseconds, 3 * rounding);
    ck_assert_double_eq_tol(kernel.percent + idle.percent, 100, 2 * rounding);
    ck_assert_double_eq_tol(whole.gigaflops * whole.microseconds, 2e-3 * 256 * 256 * 256,
                            rounding * (whole.gigaflops + whole.microseconds));
}

TEST(a_program_that_is_too_small_to_share_is_profiled_on_one_thread) {
    expect_fragments(run_product(8, "--profile --threads 2"), "in all, on 1 thread\n");
}

TEST(a_backward_has_tables_of_its_own) {
    const char *tables = run_product(8, "--profile --backward");
    ck_assert_int_eq(count_occurrences(tables, "in all"), 2);
    expect_fragments(tables, "; f.fg:2\n|; f.fg:2'\n");
}

TEST(a_machine_loop_counts_the_arithmetic_of_all_its_steps) {
    prepare_files("f.fg",
                  "def f(h: 'f32[1, 16]', w: 'f32[16, 16]'):\n    def cell(h):\n        return h @ w\n"
                  "    return scan(cell, [h], length=1000)\n",
                  (test_run){0});
    outcome done = fulgurite("run f.fg --inputs in.safetensors --outputs out.safetensors --profile");
    row loop = row_with(done.output, "fg_loop_");
    ck_assert_double_eq_tol(loop.gigaflops * loop.microseconds, 1e-3 * 1000 * 2 * 16 * 16,
                            0.051 * (loop.gigaflops + loop.microseconds));
}

TEST(the_interpreter_has_no_profile) {
    ck_assert_str_eq(run_product(8, "--profile --executor interpreter"), "no compiled kernel ran\n");
}

TEST(the_timeline_has_each_task_of_the_last_call_once) {
    const char *table = run_product(256, "--profile --timeline tasks.json --repeat 3 --threads 2");
    json_t *events = json_load_file("tasks.json", 0, NULL);
    ck_assert_uint_eq(json_array_size(events),
                      strtoul(strstr(table, "wave 0: ") + strlen("wave 0: "), NULL, 10));
    double busy_until[2] = {0};
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *name, *phase;
        double start, duration;
        int thread;
        ck_assert_int_eq(json_unpack(json_array_get(events, i), "{ss ss sf sf si}", "name", &name, "ph",
                                     &phase, "ts", &start, "dur", &duration, "tid", &thread),
                         0);
        expect_fragments(table, name);
        ck_assert_str_eq(phase, "X");
        ck_assert(thread >= 0 && thread < 2 && start >= busy_until[thread] - 1e-3 && duration >= 0);
        busy_until[thread] = start + duration;
    }
    json_decref(events);
}

BODY(count_and_multiply) {
    fg_add_(args[1], 1);
    fg_return(traced, fg_matmul(args[0], args[0]));
}

TEST(a_function_is_profiled_from_c_and_goes_on_working) {
    fg_tensor *x = sample_tensor(FG_SHAPE(128, 128), false), *calls = REALS(0);
    fg_function *function = JIT(count_and_multiply, NULL);
    result_of(function, INPUTS(x, calls));
    fg_profile_options options = {sizeof options, &(fg_call_options){sizeof(fg_call_options), .threads = 1},
                                  3};
    char *table = fg_profile(function, INPUTS(x, calls), &options);
    ck_assert_msg(table, "%s", fg_last_error());
    expect_fragments(table, "fg_product_|profile_test.c:|in all, on 1 thread\n");
    fg_text_free(table);

    options.timeline = true;
    char *timeline = fg_profile(function, INPUTS(x, calls), &options);
    json_t *events = json_loads(timeline, 0, NULL);
    ck_assert_uint_gt(json_array_size(events), 0);
    json_decref(events);
    fg_text_free(timeline);

    result_of(function, INPUTS(x, calls));
    expect_tensor(calls, "f64[1] [8]");
    expect_null(
        fg_profile(function, INPUTS(calls, calls, calls), &(fg_profile_options){sizeof options, .calls = -1}),
        FG_ERROR_ARGUMENT, "negative");
    expect_null(fg_profile(function, INPUTS(x), NULL), FG_ERROR_ARGUMENT, "args[1]");
}
