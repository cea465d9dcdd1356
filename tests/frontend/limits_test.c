/* Very long programs and very large tensors work, and what is past a limit is refused. docs/limits.md has the
 * limits, and bench/scaling.py measures the growth of compile time. */
#include "support/calls.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Long programs. Each of these records about `*context` ops, and gives a number that all of them add to. */

#define OPS (*(const int *)context)

BODY(chain) {
    fg_tensor_proxy x = args[0].proxy;
    for (int i = 0; i < OPS / 2; i++)
        x = fg_abs(fg_add(x, 1));
    fg_return(traced, fg_sum(x));
}

BODY(fan) {
    fg_tensor_proxy total = args[0].proxy;
    for (int i = 0; i < OPS / 2; i++)
        total = fg_add(total, fg_clamp(args[0], 1, 2 + i));
    fg_return(traced, fg_sum(total));
}

/* Each step is a kernel of its own, with a number of its own. */
BODY(simulation) {
    fg_tensor_proxy x = args[0].proxy;
    for (int i = 0; i < OPS / 4; i++)
        x = fg_add(fg_sub(fg_add(x, i + 2), i), fg_sub(fg_amax(x), fg_amin(x)));
    fg_return(traced, fg_sum(x));
}

BODY(views_of_views) {
    fg_tensor_proxy x = fg_clone(args[0]), view = x;
    for (int i = 0; i < OPS / 2; i++)
        fg_add_(view = fg_t(view), 1);
    fg_return(traced, fg_sum(x));
}

BODY(detaching_writes) {
    fg_tensor_proxy x = fg_clone(args[0]), alias = x;
    for (int i = 0; i < OPS / 2; i++)
        fg_add_(alias = fg_detach(alias), 1);
    fg_return(traced, fg_sum(x));
}

#ifdef __SANITIZE_ADDRESS__ /* under which it would take gigabytes */
enum { LONGEST = 10000 };
#else
enum { LONGEST = 100000 };
#endif

static const struct {
    fg_body *body;
    int ops;
} long_programs[] = {
    {chain, LONGEST},       {fan, LONGEST / 5},       {simulation, 4000},
    {views_of_views, 2000}, {detaching_writes, 4000},
};

enum { ELEMENTS = 6, SMALL_STACK = 1 << 20 };

typedef struct long_call {
    fg_body *body;
    int ops;
    double result;
} long_call;

static void *make_long_call(void *context) {
    long_call *job = context;
    fg_function *function = fg_jit(job->body, &job->ops);
    fg_tensor *x = fg_tensor_new(FG_F64, FG_SHAPE(2, 3), NULL), *y = NULL;
    expect_success(fg_call(function, &x, 1, &y, 1));
    job->result = fg_tensor_item(y);
    fg_tensor_release(x);
    fg_tensor_release(y);
    fg_function_free(function);
    return NULL;
}

/* Gives the most memory that the process has had so far. */
static int64_t expect_to_run_on_a_small_stack(fg_body *body, int ops) {
    long_call job = {body, ops};
    pthread_attr_t settings;
    pthread_t thread;
    ck_assert(!pthread_attr_init(&settings) && !pthread_attr_setstacksize(&settings, SMALL_STACK) &&
              !pthread_create(&thread, &settings, make_long_call, &job) && !pthread_join(thread, NULL));
    pthread_attr_destroy(&settings);
    ck_assert_double_eq(job.result, ELEMENTS * ops / 2.0);
    struct rusage usage;
    ck_assert_int_eq(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_maxrss;
}

TEST_LOOP(ten_times_the_ops_take_ten_times_the_memory_and_no_more_stack, LENGTH(long_programs)) {
    int64_t tenth = expect_to_run_on_a_small_stack(long_programs[_i].body, long_programs[_i].ops / 10);
    ck_assert_int_le(expect_to_run_on_a_small_stack(long_programs[_i].body, long_programs[_i].ops),
                     10 * tenth);
}

static int count_functions(fg_body *body, int ops) {
    fg_function *function = keep_function(fg_jit(body, &ops));
    fg_tensor *x = keep_tensor(fg_tensor_meta(FG_F64, FG_SHAPE(2, 3), NULL));
    char *code = fg_inspect(function, &x, 1,
                            &(fg_inspect_options){sizeof(fg_inspect_options), .format = FG_FORMAT_LLVM});
    ck_assert_msg(code, "%s", fg_last_error());
    int count = count_occurrences(code, "\ndefine ");
    fg_text_free(code);
    return count;
}

TEST(an_unrolled_simulation_compiles_a_few_kernels_once) {
    int few = count_functions(simulation, 200);
    ck_assert(few > 0 && few < 25);
    ck_assert_int_eq(count_functions(simulation, 4000), few);
}

/* Views past the depth at which they are no longer replayed one by one, of a root that is not row-major. */
BODY(deep_and_shallow_views) {
    for (int detours = 0; detours <= 20; detours += 20) {
        fg_tensor_proxy x = fg_mul(fg_t(args[0]), 2), view = fg_slice(x, 0, 1, 4, 2);
        for (int i = 0; i < detours; i++)
            view = fg_t(view);
        fg_mul_(fg_select(view, 1, 1), fg_clone(fg_select(view, 1, 2)));
        fg_mul_(x, 0.3);
        fg_tensor_proxy loss = fg_add(fg_sum(fg_exp(view)), fg_sum(x));
        fg_return(traced, fg_cat(fg_tensors(x, fg_t(fg_at(fg_grad(loss, fg_tensors(args[0])), 0)), view)));
    }
}

TEST(a_deep_view_has_the_values_and_gradients_of_a_shallow_one) {
    expect_equal_pairs(deep_and_shallow_views, NULL, INPUTS(sample_tensor(FG_SHAPE(3, 4), true)));
}

BODY(endless) {
    fg_tensor_proxy x = args[0].proxy;
    for (int i = 0; i <= MAX_OPS; i++)
        x = fg_detach(x);
    fg_return(traced, x);
}

TEST(a_program_of_too_many_ops_is_refused) {
    expect_failure(status_of(JIT(endless, NULL), INPUTS(REALS(1))), FG_ERROR_LIMIT,
                   "limits_test.c:|at most 1000000 ops");
}

/* Large tensors. */

#define LARGE ((INT64_C(1) << 31) + 40)

BODY(read_all_over) {
    fg_tensor_proxy x = args[0].proxy, rows = fg_reshape(x, fg_ints(8, -1));
    const fg_tensor_proxy found[] = {
        fg_sum(x),
        fg_argmax(x),
        fg_select(x, 0, -2),
        fg_sum(fg_index_select(x, 0, args[1])),
        fg_select(fg_amax(rows, 1), 0, -1),
        fg_select(fg_flip(x, fg_ints(0)), 0, 1),
    };
    for (int i = 0; i < LENGTH(found); i++)
        fg_return(traced, found[i]);
}

BODY(write_the_end) {
    fg_add_(fg_slice(args[0], 0, -3), 1);
}

/* Pages that are only read are all one page of zeros, so this takes little memory. */
TEST(a_tensor_may_have_more_than_2_to_the_31_elements) {
    uint8_t *bytes = calloc(LARGE, 1);
    ck_assert(bytes);
    fg_tensor *x = keep_tensor(fg_tensor_wrap(FG_U8, FG_SHAPE(LARGE), NULL, bytes, free, bytes));
    bytes[5] = 3;
    bytes[LARGE - 2] = 6;
    expect_success(fg_call(JIT(write_the_end, NULL), &x, 1, NULL, 0));
    ck_assert(bytes[LARGE - 4] == 0 && bytes[LARGE - 2] == 7 && bytes[LARGE - 1] == 1);

    fg_tensor *index = keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(2), (int64_t[]){5, LARGE - 2}));
    fg_tensor **found = call_function(JIT(read_all_over, NULL), INPUTS(x, index));
    const double expected[] = {12, LARGE - 2, 7, 10, 7, 7};
    for (int i = 0; i < LENGTH(expected); i++)
        ck_assert_double_eq(fg_tensor_item(found[i]), expected[i]);
}

static const struct {
    const char *statement;
    fg_status status;
    const char *fragments;
} too_large[] = {
    {"return ones([2 ** 40, 2 ** 40])", FG_ERROR_LIMIT, "test.fg:2:|too large"},
    {"return repeat(x, [2 ** 62])", FG_ERROR_LIMIT, "test.fg:2:|too large"},
    {"return pad(x, [2 ** 62, 2 ** 62])", FG_ERROR_SHAPE, "test.fg:2:|cannot pad"},
#ifndef __SANITIZE_ADDRESS__ /* which ends a process that asks for this much */
    {"return ones([2 ** 50])", FG_ERROR_MEMORY, "out of memory"},
    {"return sum(cumsum(expand(x, [2 ** 48, 2]), 0))", FG_ERROR_MEMORY, "out of memory"},
#endif
};

TEST_LOOP(a_tensor_that_is_too_large_is_refused, LENGTH(too_large)) {
    char program[256];
    (void)snprintf(program, sizeof program, "def f(x: 'f32[2]'):\n    %s\n", too_large[_i].statement);
    for (fg_executor executor = FG_EXECUTOR_JIT; executor <= FG_EXECUTOR_INTERPRETER; executor++)
        expect_refusal(program, (test_run){executor}, too_large[_i].status, too_large[_i].fragments);
}
