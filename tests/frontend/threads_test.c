/* Threads and forks. The `threads` preset runs this suite under ThreadSanitizer. */
#include "support/calls.h"
#include "support/shell.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLERS = 4, WIDTH = 4096 }; /* rows this wide are shared among the pool's workers */

/* For `rows` rows of ones and a weight of twos, 4 * WIDTH * rows. */
BODY(weighted_squares) {
    fg_tensor_proxy weighted = fg_mul(args[0], (fg_tensor **)context);
    fg_return(traced, fg_sum(fg_mul(weighted, weighted)));
}

static fg_tensor *filled(fg_shape sizes, double number) {
    fg_tensor *made = fg_tensor_new(FG_F64, sizes, NULL);
    for (int64_t i = 0; i < fg_tensor_count(made); i++)
        ((double *)fg_tensor_data(made))[i] = number;
    return made;
}

static fg_tensor *weight;

static fg_function *new_function(fg_body *body, int cache_limit) {
    return fg_jit_with(body, (void *)&weight,
                       &(fg_jit_options){sizeof(fg_jit_options), .cache_limit = cache_limit});
}

/* It asserts nothing itself, since Check's assertions are for one thread of one process. */
static bool computes_rightly(fg_function *function, int rows) {
    fg_tensor *x = filled(FG_SHAPE(rows, WIDTH), 1), *loss = NULL;
    bool right = !fg_tensor_set_requires_grad(x, true) && !fg_call(function, &x, 1, &loss, 1) &&
                 fg_tensor_item(loss) == 4 * WIDTH * rows && !fg_backward(loss) &&
                 ((double *)fg_tensor_data(fg_tensor_grad(x)))[rows * WIDTH - 1] == 8;
    fg_tensor_release(loss);
    fg_tensor_release(x);
    return right;
}

typedef struct caller {
    pthread_t thread;
    fg_function *shared;
    int number, faults;
} caller;

static void start_callers(caller *callers, int count, void *(*work)(void *caller), fg_function *shared) {
    for (int i = 0; i < count; i++) {
        callers[i] = (caller){.shared = shared, .number = i};
        ck_assert_int_eq(pthread_create(&callers[i].thread, NULL, work, &callers[i]), 0);
    }
}

static void join_callers(caller *callers, int count) {
    for (int i = 0; i < count; i++) {
        ck_assert_int_eq(pthread_join(callers[i].thread, NULL), 0);
        ck_assert_int_eq(callers[i].faults, 0);
    }
}

static void *do_a_bit_of_everything(void *context) {
    caller *me = context;
    for (int round = 0; round < 4; round++) {
        fg_function *own = new_function(weighted_squares, 0);
        me->faults += !computes_rightly(own, 1 + me->number);
        fg_function_free(own);
        for (int i = 0; i < 3; i++)
            me->faults += !computes_rightly(me->shared, 16 * (1 + (round + me->number) % 3));

        fg_inspect_options options = {sizeof options, "fused"};
        char *shown = fg_inspect(me->shared, &weight, 1, &options);
        fg_tensor *narrow = fg_tensor_to(weight, FG_F32), *misfit = filled(FG_SHAPE(2 + me->number), 0);
        me->faults += !shown || !narrow || status_of(me->shared, &misfit, 1) != FG_ERROR_SHAPE ||
                      !strstr(fg_last_error(), (char[]){'[', (char)('2' + me->number), ']', 0});
        fg_text_free(shown);
        fg_tensor_release(narrow);
        fg_tensor_release(misfit);
    }
    return NULL;
}

/* The shared function keeps fewer signatures than it meets, so code is evicted while other threads run it. */
TEST_LOOP(threads_trace_compile_call_and_fail_at_once, 2) {
    if (_i) {
        enter_scratch_folder();
        setenv("FULGURITE_CACHE_DIR", "cache", true);
        setenv("FULGURITE_CACHE_MEGABYTES", "1", true);
    }
    weight = keep_tensor(filled(FG_SHAPE(WIDTH), 2));
    caller callers[CALLERS];
    start_callers(callers, CALLERS, do_a_bit_of_everything, keep_function(new_function(weighted_squares, 2)));
    join_callers(callers, CALLERS);
}

#ifndef __SANITIZE_THREAD__ /* which has a restless thread of its own, and lets no child start threads */

TEST(with_one_thread_compiling_starts_no_other) {
    enter_scratch_folder();
    fg_set_threads(1);
    weight = keep_tensor(filled(FG_SHAPE(WIDTH), 2));
    ck_assert(computes_rightly(keep_function(new_function(weighted_squares, 0)), 64));
    ck_assert_str_eq(shell("ls /proc/%d/task | wc -l", getpid()).output, "1\n");
}

TEST(an_idle_pool_uses_no_cpu) {
    enter_scratch_folder();
    fg_set_threads(4);
    weight = keep_tensor(filled(FG_SHAPE(WIDTH), 2));
    ck_assert(computes_rightly(keep_function(new_function(weighted_squares, 0)), 64));
    // Each thread's state and how often it has been switched out: one that spins or polls changes them.
    const char *before = "", *after = "";
    for (int tries = 0; tries < 1000 && (strcmp(before, after) != 0 || !*after || strstr(after, "running"));
         tries++) {
        before = after;
        after = shell("sleep 0.05; cd /proc/%d/task && for task in *; do [ $task = %d ] || "
                      "grep -E '^State|ctxt_switches' $task/status; done",
                      getpid(), getpid())
                    .output;
    }
    ck_assert_str_eq(before, after);
    ck_assert_int_ge(count_occurrences(after, "sleeping"), 3);
}

/* It calls what the parent compiled, and compiles more. */
static void expect_a_child_to_work(fg_function *function) {
    pid_t child = fork();
    if (!child) {
        (void)signal(SIGALRM, SIG_DFL);
        alarm(60);
        _exit(!computes_rightly(function, 64) || !computes_rightly(function, 65));
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

TEST(a_forked_child_calls_and_compiles) {
    weight = keep_tensor(filled(FG_SHAPE(WIDTH), 2));
    fg_function *function = keep_function(new_function(weighted_squares, 0));
    ck_assert(computes_rightly(function, 64));
    expect_a_child_to_work(function);
    ck_assert(computes_rightly(function, 64));
}

static sem_t inside, released;

BODY(waits_for_one_row) {
    if (fg_proxy_size(args[0].proxy, 0) == 1) {
        sem_post(&inside);
        sem_wait(&released);
    }
    weighted_squares(traced, args, context);
}

static void *call_with_one_row(void *context) {
    caller *me = context;
    me->faults += !computes_rightly(me->shared, 1);
    return NULL;
}

TEST(a_child_works_though_another_thread_was_tracing) {
    weight = keep_tensor(filled(FG_SHAPE(WIDTH), 2));
    sem_init(&inside, 0, 0);
    sem_init(&released, 0, 0);
    // One thread alone, so that none is inside AddressSanitizer's allocator, whose lock would stay held.
    caller tracer;
    start_callers(&tracer, 1, call_with_one_row, keep_function(new_function(waits_for_one_row, 0)));
    sem_wait(&inside);
    expect_a_child_to_work(tracer.shared);
    sem_post(&released);
    join_callers(&tracer, 1);
}

#ifndef __SANITIZE_ADDRESS__ /* whose own allocator may be locked when the fork comes */
static atomic_bool forks_are_done;

static void *keep_compiling(void *context) {
    caller *me = context;
    for (int i = 0; !forks_are_done; i++)
        me->faults += !computes_rightly(me->shared, 63 + (i + me->number) % 4);
    return NULL;
}

TEST(a_child_works_though_other_threads_were_compiling) {
    weight = keep_tensor(filled(FG_SHAPE(WIDTH), 2));
    caller callers[CALLERS];
    start_callers(callers, CALLERS, keep_compiling, keep_function(new_function(weighted_squares, 2)));
    for (int i = 0; i < 8; i++)
        expect_a_child_to_work(callers->shared);
    forks_are_done = true;
    join_callers(callers, CALLERS);
}
#endif
#endif
