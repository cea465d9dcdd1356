/* A job's tasks are dealt out in ranges, one to each pair of workers. All that a pair races for is one word,
 * its ticket: the range still unclaimed, and how many threads the job may use. A thread reads the rest of the
 * job only once it holds a task, and the caller waits for every task, so a worker that wakes late can neither
 * see half a job nor hold one up.
 *
 * The even worker claims from the front of the range and the odd one from the back. So each runs neighbouring
 * tasks, and successive jobs over the same data tend to find it in the same core's cache. A pair that has
 * finished helps the others. */
#include "runtime/pool.h"

#include "runtime/cores.h"

#include <fenv.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_THREADS = 512,
    INDEX_BITS = 27,
    MAX_TASKS = (1 << INDEX_BITS) - 1, /* of one ticket */
    SPINS_PER_YIELD = 64,
    SPIN_NANOSECONDS = 100000,
    CACHE_LINE = 64,
};

typedef union ticket {
    struct {
        uint64_t front : INDEX_BITS, back : INDEX_BITS, threads : 64 - 2 * INDEX_BITS;
    };
    uint64_t word;
} ticket;

/* The job shares a cache line with the first ticket, so two threads pass only that one between them. */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t first_ticket;
    task_function *run;
    void *context;
    int64_t first_task;
    femode_t mode; /* the caller's: how to round, and whether to flush subnormal numbers to zero */
    atomic_bool stopping;
    atomic_int callers_core; /* when it last woke the workers */

    _Alignas(CACHE_LINE) atomic_int unfinished;

    _Alignas(CACHE_LINE) atomic_bool held; /* by a caller, who alone touches the members after `asleep` */
    atomic_int asleep;                     /* the futex: 1 if some worker may be waiting on it */
    bool watching_forks;
    int worker_count;
    pthread_t workers[MAX_THREADS];

    struct {
        _Alignas(CACHE_LINE) _Atomic uint64_t word;
    } later_tickets[MAX_THREADS / 2 - 1];
} pool;

static _Atomic uint64_t *ticket_of(int pair) {
    return pair ? &pool.later_tickets[pair - 1].word : &pool.first_ticket;
}

static bool has_task_for(ticket seen, int worker) {
    return seen.front < seen.back && worker < (int)seen.threads;
}

static bool is_needed(int worker) {
    return has_task_for((ticket){.word = *ticket_of(worker / 2)}, worker) || pool.stopping;
}

/* The index of a task that is now this worker's, or -1. */
static int claim(int worker, int pair) {
    ticket seen = {.word = atomic_load_explicit(ticket_of(pair), memory_order_relaxed)};
    while (has_task_for(seen, worker)) {
        ticket rest = seen;
        int task = (int)(worker % 2 ? --rest.back : rest.front++);
        if (atomic_compare_exchange_weak(ticket_of(pair), &seen.word, rest.word))
            return task;
    }
    return -1;
}

static void run_tasks(int worker) {
    ticket own = {.word = atomic_load_explicit(ticket_of(worker / 2), memory_order_relaxed)};
    int finished = 0, pairs = ((int)own.threads + 1) / 2;
    for (int i = 0; i < pairs; i++)
        for (int task = 0; (task = claim(worker, (worker / 2 + i) % pairs)) >= 0; finished++) {
            if (worker && !finished)
                fesetmode(&pool.mode);
            pool.run(pool.context, pool.first_task + task, worker);
        }

    if (finished)
        atomic_fetch_sub_explicit(&pool.unfinished, finished, memory_order_release);
}

/* One turn of a waiting loop. Yielding now and then keeps threads that share a core from starving each other.
 */
static bool spin_and_maybe_yield(unsigned turn) {
    if (turn % SPINS_PER_YIELD == 0) {
        sched_yield();
        return true;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return false;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Linux often wakes a thread on the core of the thread that woke it, above all in a virtual machine, where an
 * idle core may not look available. The caller then does all the work, so the worker sleeps again before the
 * load is ever balanced, and the two can share a core for good. A worker therefore moves itself, by ruling
 * that core out for a moment. */
static void leave_callers_core(void) {
    int core = sched_getcpu();
    cpu_set_t allowed;
    if (core < 0 || core != pool.callers_core || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) // which fails if there are no others
        (void)sched_setaffinity(0, sizeof allowed, &allowed);
}

static void wait_until_needed(int worker) {
    int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned turn = 1; !is_needed(worker); turn++) {
        if (!spin_and_maybe_yield(turn) || nanoseconds() < deadline)
            continue;
        pool.asleep = 1;
        if (!is_needed(worker))
            syscall(SYS_futex, &pool.asleep, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
        leave_callers_core();
        deadline = nanoseconds() + SPIN_NANOSECONDS; // even if it woke too late for this job, more are coming
    }
}

static void wake_workers(void) {
    if (!pool.asleep || !atomic_exchange(&pool.asleep, 0))
        return;
    pool.callers_core = sched_getcpu();
    syscall(SYS_futex, &pool.asleep, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void *work(void *number) {
    int worker = (int)(intptr_t)number;
    while (!pool.stopping) {
        run_tasks(worker);
        wait_until_needed(worker);
    }
    return NULL;
}

static void forget_workers(void) {
    for (int pair = 0; pair < MAX_THREADS / 2; pair++)
        *ticket_of(pair) = 0;

    pool.asleep = 0;
    pool.worker_count = 0;
    pool.held = false;
}

/* A worker that cannot be started is no error: the others claim its share. */
static void start_workers(int count) {
    if (!pool.watching_forks)
        pool.watching_forks = pthread_atfork(NULL, NULL, forget_workers) == 0;
    sigset_t all, previous; // the host's signals are for the host's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    cpu_set_t cores;
    bool knows_cores = find_process_cores(&cores);
    while (pool.worker_count < count) {
        intptr_t number = pool.worker_count + 1; // the caller is worker 0
        if (pthread_create(&pool.workers[pool.worker_count], NULL, work, (void *)number) != 0)
            break;
        if (knows_cores) // it has inherited the caller's, which may be a single core
            (void)pthread_setaffinity_np(pool.workers[pool.worker_count], sizeof cores, &cores);
        pool.worker_count++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* A library may be unloaded, and its workers must not outlive its code. */
__attribute__((destructor)) static void stop_workers(void) {
    if (atomic_exchange(&pool.held, true))
        return;
    pool.stopping = true;
    wake_workers();
    for (int i = 0; i < pool.worker_count; i++)
        pthread_join(pool.workers[i], NULL);
}

static void share_tasks(uint64_t count, uint64_t threads) {
    atomic_store_explicit(&pool.unfinished, (int)count, memory_order_relaxed);

    for (int pair = ((int)threads - 1) / 2; pair >= 0; pair--) {
        uint64_t first = 2 * (uint64_t)pair, end = first + 2 < threads ? first + 2 : threads;
        ticket dealt = {{count * first / threads & MAX_TASKS, count * end / threads & MAX_TASKS,
                         threads & (2 * MAX_THREADS - 1)}};
        if (pair) // these need not wait for each other
            atomic_store_explicit(ticket_of(pair), dealt.word, memory_order_release);
        else
            pool.first_ticket = dealt.word;
    }

    wake_workers();
    run_tasks(0);
    for (unsigned turn = 1; atomic_load_explicit(&pool.unfinished, memory_order_acquire); turn++)
        spin_and_maybe_yield(turn);
}

void parallel_for(task_function *run, void *context, int64_t count, int threads) {
    threads = threads < count ? threads : (int)count;
    threads = threads < MAX_THREADS ? threads : MAX_THREADS;
    if (threads <= 1 || atomic_exchange_explicit(&pool.held, true, memory_order_acquire)) {
        for (int64_t task = 0; task < count; task++)
            run(context, task, 0);
        return;
    }
    if (pool.worker_count < threads - 1)
        start_workers(threads - 1);
    pool.run = run;
    pool.context = context;
    fegetmode(&pool.mode);
    for (int64_t first = 0; first < count; first += MAX_TASKS) {
        pool.first_task = first;
        share_tasks(count - first < MAX_TASKS ? count - first : MAX_TASKS, threads);
    }
    atomic_store_explicit(&pool.held, false, memory_order_release);
}
