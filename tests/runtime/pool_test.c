/* The thread pool runs each task once, whoever calls it and from where. */
#include "runtime/arena.h"
#include "runtime/pool.h"
#include "support/test.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_TASKS = 1000, MOST_THREADS = 8, ROUNDS = 50 };

typedef struct tally {
    int threads;
    int runs[MOST_TASKS];
    atomic_bool busy[MOST_THREADS];
    atomic_int faults;
} tally;

static void count_task(void *context, int64_t task, int worker) {
    tally *seen = context;
    if (worker >= seen->threads || atomic_exchange(&seen->busy[worker], true)) {
        seen->faults++;
        return;
    }
    seen->runs[task]++;
    seen->busy[worker] = false;
}

static bool runs_each_once(int count, int threads) {
    tally seen = {threads};
    for (int round = 0; round < ROUNDS; round++)
        parallel_for(count_task, &seen, count, threads);
    for (int task = 0; task < MOST_TASKS; task++)
        seen.faults += seen.runs[task] != (task < count ? ROUNDS : 0);
    return !seen.faults;
}

TEST(each_task_runs_once_on_a_worker_of_its_own) {
    const int counts[] = {0, 1, 2, 7, MOST_TASKS}, threads[] = {1, MOST_THREADS, 2, 3, 5};
    for (int i = 0; i < LENGTH(counts); i++)
        for (int j = 0; j < LENGTH(threads); j++)
            ck_assert_msg(runs_each_once(counts[i], threads[j]), "%d tasks on %d", counts[i], threads[j]);
}

/* Ends only if two tasks run at once. */
static void meet(void *arrived, int64_t task, int worker) {
    ++*(atomic_int *)arrived;
    while (*(atomic_int *)arrived < 2)
        sched_yield();
}

static bool tasks_meet(void) {
    atomic_int arrived = 0;
    parallel_for(meet, &arrived, 2, 2);
    return arrived == 2;
}

TEST(workers_wake_after_sleeping) {
    ck_assert(tasks_meet());
    usleep(20000);
    ck_assert(tasks_meet());
}

/* Each end of the first pair's range waits for all other tasks, so other pairs must take what lies between.
 */
static void wait_for_the_rest(void *finished, int64_t task, int worker) {
    while ((task == 0 || task == 2 * MOST_TASKS / 5 - 1) && *(atomic_int *)finished < MOST_TASKS - 2)
        sched_yield();
    ++*(atomic_int *)finished;
}

TEST(idle_workers_take_the_tasks_of_busy_ones) {
    atomic_int finished = 0;
    parallel_for(wait_for_the_rest, &finished, MOST_TASKS, 5);
    ck_assert_int_eq(finished, MOST_TASKS);
}

static void nest(void *faults, int64_t task, int worker) {
    *(atomic_int *)faults += !runs_each_once(7, 2);
}

static void *call_from_thread(void *faults) {
    parallel_for(nest, faults, 20, 3);
    return NULL;
}

TEST(callers_may_nest_and_compete) {
    atomic_int faults = 0;
    pthread_t callers[3];
    for (int i = 0; i < LENGTH(callers); i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, call_from_thread, &faults), 0);
    for (int i = 0; i < LENGTH(callers); i++)
        pthread_join(callers[i], NULL);
    ck_assert_int_eq(faults, 0);
}

#ifndef __SANITIZE_THREAD__ // which refuses new threads in such a child
TEST(a_forked_child_starts_its_own_workers) {
    ck_assert(tasks_meet());
    pid_t child = fork();
    if (!child)
        _exit(!tasks_meet());
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
#endif

typedef struct surroundings {
    atomic_int arrived;
    int rounding[2], cores[2]; /* by worker */
} surroundings;

static void look_around(void *context, int64_t task, int worker) {
    surroundings *seen = context;
    cpu_set_t cores;
    seen->rounding[worker] = fegetround();
    seen->cores[worker] = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
    meet(&seen->arrived, task, worker);
}

TEST(workers_follow_the_callers_floating_point_mode) {
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_TONEAREST};
    for (int i = 0; i < LENGTH(modes); i++) {
        surroundings seen = {0};
        fesetround(modes[i]);
        parallel_for(look_around, &seen, 2, 2);
        ck_assert_int_eq(seen.rounding[1], modes[i]);
    }
}

static void *call_from_one_core(void *seen) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0)
        parallel_for(look_around, seen, 2, 2);
    return NULL;
}

TEST(workers_do_not_share_the_core_of_a_pinned_caller) {
    surroundings seen = {0};
    cpu_set_t all;
    pthread_t caller;
    ck_assert_int_eq(sched_getaffinity(0, sizeof all, &all), 0);
    ck_assert_int_eq(pthread_create(&caller, NULL, call_from_one_core, &seen), 0);
    pthread_join(caller, NULL);
    ck_assert_int_eq(seen.cores[0], 1);
    ck_assert_int_eq(seen.cores[1], CPU_COUNT(&all));
}

/* A worker that wakes on the caller's core rules that core out, and must then take it back. */
TEST(workers_keep_all_their_cores_after_waking) {
    cpu_set_t all;
    ck_assert_int_eq(sched_getaffinity(0, sizeof all, &all), 0);
    for (int round = 0; round < ROUNDS; round++) {
        surroundings seen = {0};
        parallel_for(look_around, &seen, 2, 2);
        ck_assert_int_eq(seen.cores[1], CPU_COUNT(&all));
        usleep(1000);
    }
}
