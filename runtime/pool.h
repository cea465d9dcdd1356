/* The one persistent thread pool. Workers claim tasks from counters, and so does the caller, which waits
 * for tasks and never for threads. This file and pool.c need only libc: compiled libraries carry a copy. */
#pragma once

#include <stdint.h>

/* `worker` is below the call's `threads`, and no two tasks of one call run at once with the same one. */
typedef void task_function(void *context, int64_t task, int worker);

/* Runs tasks 0 to count - 1 on at most `threads` threads, and returns when all are done. With one thread,
 * one task, or a pool that another caller holds, it is a plain loop. Every task runs in the caller's
 * floating-point mode, so a result does not depend on which thread computed it. */
void parallel_for(task_function *run, void *context, int64_t count, int threads);

/* A guess at the task that `worker` will run after `task`. There may be none of that number. */
static inline int64_t parallel_next_task(int64_t task, int worker) {
    return worker % 2 ? task - 1 : task + 1;
}
