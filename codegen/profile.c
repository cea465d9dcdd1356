#include "codegen/profile.h"

#include "codegen/executable.h"
#include "passes/describe.h"
#include "runtime/memory.h"
#include "trace/print.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_WORKERS = 64, MOST_TASKS = 1 << 14 };

typedef struct tally {
    double seconds;
    int64_t calls;
} tally;

typedef struct timed_task {
    double start, end;
    int step;
} timed_task;

typedef struct worker_log {
    _Alignas(CACHE_LINE) double last_mark;
    tally *steps;
    timed_task *tasks; /* of the last call */
    int task_count, task_room;
} worker_log;

struct recording {
    const plan *plan;
    worker_log *workers[MOST_WORKERS];
    tally whole;
    int threads;
    bool warm;
    double last_start;
};

struct profile {
    arena memory;
    VECTOR(recording *) recordings;
};

static _Thread_local profile *current_profile;

profile *profile_start(void) {
    return current_profile = memory_allocate(sizeof(profile));
}

void profile_resume(profile *p) {
    current_profile = p;
}

void profile_free(profile *p) {
    current_profile = NULL;
    if (p)
        arena_free(&p->memory);
    memory_free(p);
}

arena *profile_arena(void) {
    return current_profile ? &current_profile->memory : NULL;
}

static int count_workers(const plan *p) {
    return (int)min_i64(2 * (int64_t)p->program->machine->cores, MOST_WORKERS);
}

recording *recording_new(const plan *p) {
    recording *r = NEW(recording, 1);
    r->plan = p;
    for (int i = 0; i < count_workers(p); i++) {
        uintptr_t room = (uintptr_t)NEW(worker_log, 2);
        r->workers[i] = (worker_log *)(room + -room % CACHE_LINE);
        int room_for_tasks =
            MOST_TASKS * (i ? 1 : count_workers(p) / 2); // the first may have to run them all
        *r->workers[i] = (worker_log){.steps = NEW(tally, p->schedule.step_count),
                                      .tasks = NEW(timed_task, room_for_tasks),
                                      .task_room = room_for_tasks};
    }
    PUSH(current_profile->recordings, r);
    return r;
}

static double now(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void mark(void *context, int worker, int step) {
    worker_log *log = ((recording *)context)->workers[worker];
    double time = now();
    if (step < 0 && log->task_count++ < log->task_room)
        log->tasks[log->task_count - 1].start = time;
    if (step >= 0) {
        log->steps[step].seconds += time - log->last_mark;
        log->steps[step].calls++;
    }
    if (step >= 0 && log->task_count <= log->task_room) {
        log->tasks[log->task_count - 1].end = time;
        log->tasks[log->task_count - 1].step = step;
    }
    log->last_mark = time;
}

const schedule_check *recording_run(recording *r, const schedule *program, void *const *arguments,
                                    void *workspace, int threads) {
    bool forget = r->whole.calls == 1 && !r->warm; // the first call touches its memory for the first time
    r->warm |= forget;
    r->whole = forget ? (tally){0} : r->whole;
    r->threads = r->plan->program->one_thread ? 1 : (int)min_i64(threads, count_workers(r->plan));
    for (int i = 0; i < count_workers(r->plan); i++) {
        r->workers[i]->task_count = 0;
        memset(r->workers[i]->steps, 0, forget ? (size_t)program->step_count * sizeof(tally) : 0);
    }
    r->last_start = now();
    const schedule_check *failed =
        schedule_run(program, arguments, workspace, r->threads, &(schedule_watcher){mark, r, stop_request});
    r->whole = (tally){r->whole.seconds + now() - r->last_start, r->whole.calls + 1};
    return failed;
}

/* One line of a table. Its time is the share of a call's wall time that its threads account for. */
typedef struct row {
    double seconds, operations, bytes;
    const char *what;
} row;

static double count_operations(const nest *n) {
    double each = n->form == FORM_PRODUCT ? 2 : 0;
    EACH (step, n->body)
        if (dtype_is_float(step->dtype))
            each += step->primitive == PRIM_FMA ? 2 : step->primitive != PRIM_NONE;
    for (int l = 0; l < n->loop_count; l++)
        each *= (double)n->loops[l].extent;
    return each;
}

static double count_bytes(const nest *n, bool with_scratch) {
    double bytes = 0;
    EACH (a, n->accesses)
        if (a->buffer && (with_scratch || a->buffer->kind != BUFFER_SCRATCH))
            bytes += footprint_of(n, a, nest_extents(n).at).bytes;
    return bytes;
}

/* Of one step of a machine loop. An inner `while` or branch counts for nothing, since its steps are not
 * known. Recurses as deep as loops nest. */
static double count_step_operations(const section *loop) {
    double total = 0;
    EACH (inner, loop->body) {
        if (inner->loop) {
            total += (double)loop_call_of(inner->loop).length * count_step_operations(inner);
            continue;
        }
        EACH (k, inner->piece->kernels)
            EACH (n, k->untiled)
                total += count_operations(*n);
    }
    return total;
}

static double count_call_operations(const planned_function *f) {
    if (f->kind != FUNCTION_MACHINE_LOOP)
        return count_operations(f->nest);
    int64_t steps = f->machine_loop->driver == DRIVER_TASKS ? 1 : loop_call_of(f->machine_loop->loop).length;
    return (double)steps * count_step_operations(f->machine_loop);
}

static int *kernels_of_steps(const plan *p) {
    int *kernels = NEW(int, p->schedule.step_count);
    for (int j = 0; j < p->schedule.job_count; j++)
        for (int i = 0; i < p->schedule.jobs[j].steps.count; i++)
            kernels[p->schedule.jobs[j].steps.first + i] = (int)(p->jobs.at[j].kernel - p->kernels.at);
    return kernels;
}

static void add_steps(const recording *r, row *kernels, row *functions) {
    const plan *p = r->plan;
    const int *kernel_of_step = kernels_of_steps(p);
    for (int i = 0; i < p->schedule.step_count; i++) {
        int function = p->schedule.steps[i].function;
        for (int worker = 0; worker < count_workers(p); worker++) {
            tally t = r->workers[worker]->steps[i];
            double calls = (double)t.calls / (double)r->whole.calls;
            row *both[] = {&kernels[kernel_of_step[i]], &functions[function]};
            for (int j = 0; j < LENGTH(both) && t.calls; j++) {
                both[j]->seconds += t.seconds / (double)r->whole.calls / r->threads;
                both[j]->operations += calls * count_call_operations(&p->functions.at[function]);
            }
            functions[function].bytes +=
                t.calls ? calls * count_bytes(p->functions.at[function].nest, true) : 0;
        }
    }
}

static int longest_first(const void *a, const void *b) {
    return (((const row *)a)->seconds < ((const row *)b)->seconds) -
           (((const row *)a)->seconds > ((const row *)b)->seconds);
}

static void append_rows(text *out, const row *rows, int count, double wall) {
    append(out, "%12s %6s %8s %7s\n", "us a call", "share", "GFLOP/s", "GB/s");
    for (const row *r = rows; r < rows + count; r++)
        append(out, "%12.1f %5.1f%% %8.1f %7.1f  %s\n", 1e6 * r->seconds, 100 * r->seconds / wall,
               r->seconds > 0 ? 1e-9 * r->operations / r->seconds : 0,
               r->seconds > 0 ? 1e-9 * r->bytes / r->seconds : 0, r->what);
}

static void append_tables(text *out, const recording *r) {
    const plan *p = r->plan;
    int count = p->kernels.count;
    row *kernels = NEW(row, count + 2), *functions = NEW(row, p->functions.count);
    add_steps(r, kernels, functions);
    row *idle = &kernels[count], *whole = idle + 1;
    *whole = (row){r->whole.seconds / (double)r->whole.calls,
                   .what = format("in all, on %d thread%s", r->threads, r->threads > 1 ? "s" : "")};
    *idle = (row){whole->seconds, .what = "threads waiting for each other"};
    for (int i = 0; i < count; i++) {
        kernels[i].what =
            format("%s;%s", describe_kernel(p, i), describe_source_lines(p->kernels.at[i].untiled));
        EACH (n, p->kernels.at[i].untiled)
            kernels[i].bytes += count_bytes(*n, false);
        idle->seconds -= kernels[i].seconds;
        whole->operations += kernels[i].operations;
        whole->bytes += kernels[i].bytes;
    }
    for (int i = 0; i < p->functions.count; i++)
        functions[i].what =
            format("%s: %s", function_symbol(p, i, "fg"), describe_nest(p->functions.at[i].nest, 0));
    qsort(functions, (size_t)p->functions.count, sizeof *functions, longest_first);
    append_rows(out, kernels, count + 2, whole->seconds);
    append(out, "\n");
    int timed = 0; // the others were never called, or only by a machine loop
    while (timed < p->functions.count && functions[timed].seconds > 0)
        timed++;
    append_rows(out, functions, timed, whole->seconds);
}

const char *profile_table(const profile *p) {
    text out = empty_text();
    EACH (r, p->recordings) {
        if (!(*r)->whole.calls)
            continue;
        append(&out, "%s", out.count ? "\n" : "");
        append_tables(&out, *r);
    }
    return out.at;
}

static int *waves_of_steps(const schedule *program) {
    int *waves = NEW(int, program->step_count);
    for (int wave = 0; wave < program->wave_count; wave++) {
        const schedule_job *job = &program->jobs[program->waves[wave].jobs.first];
        for (const schedule_job *end = job + program->waves[wave].jobs.count; job < end; job++)
            for (int i = 0; i < job->steps.count; i++)
                waves[job->steps.first + i] = wave;
    }
    return waves;
}

static void append_events(text *out, const recording *r, double zero) {
    const int *kernel_of_step = kernels_of_steps(r->plan), *wave_of_step = waves_of_steps(&r->plan->schedule);
    for (int worker = 0; worker < r->threads; worker++) {
        const worker_log *log = r->workers[worker];
        for (const timed_task *t = log->tasks; t < log->tasks + min_i64(log->task_count, log->task_room);
             t++) {
            char line[1024];
            int wave = wave_of_step[t->step];
            json_t *event = json_pack(
                "{ss ss sf sf si si s{si si}}", "name", describe_kernel(r->plan, kernel_of_step[t->step]),
                "ph", "X", "ts", 1e6 * (t->start - zero), "dur", 1e6 * (t->end - t->start), "pid", 0, "tid",
                worker, "args", "wave", wave, "most_threads", r->plan->schedule.waves[wave].most_threads);
            size_t length = event ? json_dumpb(event, line, sizeof line, JSON_COMPACT) : 0;
            json_decref(event);
            REQUIRE(length > 0 && length <= sizeof line, FG_ERROR_MEMORY, "out of memory");
            append(out, "%s\n%.*s", out->count > 1 ? "," : "", (int)length, line);
        }
    }
}

const char *profile_timeline(const profile *p) {
    text out = {0};
    append(&out, "[");
    EACH (r, p->recordings)
        append_events(&out, *r, p->recordings.at[0]->last_start);
    append(&out, "\n]\n");
    return out.at;
}
