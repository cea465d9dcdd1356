#include "runtime/schedule.h"

#include "runtime/pool.h"

typedef struct call {
    const schedule *program;
    void *const *arguments;
    char *workspace;
    const schedule_watcher *watcher;
    const schedule_job *jobs; /* of the wave in progress */
} call;

typedef struct task {
    const call *call;
    int worker;
    uintptr_t bases[4]; /* by -1 - base */
    int64_t index[SCHEDULE_DEPTH];
} task;

static void mark(const task *t, ptrdiff_t step) {
    if (t->call->watcher)
        t->call->watcher->mark(t->call->watcher->context, t->worker, (int)step);
}

static void run_call(const task *t, const schedule_step *step) {
    const schedule *program = t->call->program;
    void *addresses[SCHEDULE_ADDRESSES];
    for (int i = 0; i < step->addresses.count; i++) {
        const schedule_address *a = &program->addresses[step->addresses.first + i];
        uintptr_t base = a->base < 0 ? t->bases[-1 - a->base] : (uintptr_t)t->call->arguments[a->base];
        int64_t bytes = a->bytes;
        for (int j = a->terms.first; j < a->terms.first + a->terms.count; j++)
            bytes += t->index[program->terms[j].depth] * program->terms[j].bytes;
        addresses[i] =
            (void *)(base + (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr): a position has no object
    }
    program->functions[step->function](addresses);
    mark(t, step - program->steps);
}

static void run_steps(task *t, const schedule_step *step, int count, int depth) {
    for (const schedule_step *end = step + count; step < end; step += 1 + step->length) {
        if (!step->repeat)
            run_call(t, step);
        for (int64_t i = 0; i < step->repeat; i++) {
            t->index[depth] = i;
            run_steps(t, step + 1, step->length, depth + 1);
        }
    }
}

static int64_t count_tasks(const schedule_job *job) {
    return job->tiles[0] * job->tiles[1];
}

static void run_task(void *context, int64_t number, int worker) {
    const call *c = context;
    const schedule_job *job = c->jobs;
    for (; number >= count_tasks(job); job++)
        number -= count_tasks(job);

    task t;
    t.call = c;
    t.worker = worker;
    t.bases[-1 - BASE_SHARED] = (uintptr_t)c->workspace;
    t.bases[-1 - BASE_SCRATCH] = (uintptr_t)c->workspace + schedule_workspace_bytes(c->program, worker);
    t.bases[-1 - BASE_LITERALS] = (uintptr_t)c->program->literals;
    t.bases[-1 - BASE_POSITION] = 0;
    t.index[0] = number / job->tiles[1];
    t.index[1] = number % job->tiles[1];
    mark(&t, -1);
    run_steps(&t, &c->program->steps[job->steps.first], job->steps.count, 2);
}

static void run_jobs(call c, int count, int threads) {
    int64_t tasks = 0;
    for (int i = 0; i < count; i++)
        tasks += count_tasks(&c.jobs[i]);
    parallel_for(run_task, &c, tasks, threads);
}

size_t schedule_workspace_bytes(const schedule *program, int threads) {
    return (size_t)(program->shared_bytes + threads * program->scratch_bytes);
}

static const schedule_check *failed_check(const schedule *program, const char *workspace) {
    for (int i = 0; i < program->check_count; i++)
        if (!workspace[program->checks[i].bytes])
            return &program->checks[i];
    return NULL;
}

const schedule_check *schedule_run(const schedule *program, void *const *arguments, void *workspace,
                                   int threads, const schedule_watcher *watcher) {
    for (int i = 0; i < program->wave_count; i++) {
        const schedule_wave *wave = &program->waves[i];
        run_jobs((call){program, arguments, workspace, watcher, &program->jobs[wave->jobs.first]},
                 wave->jobs.count, wave->threaded ? threads : 1);
        const schedule_check *failed = i == program->checked_wave ? failed_check(program, workspace) : NULL;
        if (failed)
            return failed;
    }
    return NULL;
}
