/* Each worker walks its task's steps, and a scout walks the same steps some way ahead of it, on into the task
 * that the worker is likely to get next. The scout lists the memory that will be needed and is not in the
 * cache, and products, which leave the memory system idle, fetch it as they go. */
#include "runtime/schedule.h"

#include "runtime/pool.h"

#include <stdbool.h>

typedef struct call {
    const schedule *program;
    void *const *arguments;
    char *workspace;
    schedule_watcher watcher;
    const schedule_wave *wave;
    int64_t round; /* counts the waves that have begun. In a loop, the same wave begins again and again. */
} call;

enum { TILE_DEPTH = 2, ANOTHER_JOB = 1 << 30 };

/* A place in a task. The sets of loops are bits, by depth. */
typedef struct walk {
    int64_t task;
    const schedule_job *job;
    const schedule_step *step; /* a call, or NULL at the end */
    int depth;
    uint32_t advanced; /* the loops that are past their first step */
    uint32_t changed;  /* the loops over tiles that have moved since the worker's last task */
    int64_t index[SCHEDULE_DEPTH];
    const schedule_step *loops[SCHEDULE_DEPTH];
} walk;

/* At the start of each worker's scratch memory. */
typedef struct worker {
    int64_t round; /* of its last task */
    walk now, scout;
    int address;                 /* of the scout's step */
    int64_t piece;               /* of that address's region */
    int64_t lead;                /* pieces listed for the calls after the present one */
    uintptr_t bases[-BASE_STOP]; /* by -1 - base */
    uintptr_t fetches[SCHEDULE_FETCHES + 1];
} worker;

_Static_assert(sizeof(worker) <= SCHEDULE_WORKER_BYTES, "the plan leaves it this much room");

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t count_tasks(const schedule_job *job) {
    return job->tiles[0] * job->tiles[1];
}

/* Goes to the first call from `step` on, through the ends and starts of loops. */
static void walk_to(const schedule *program, walk *w, const schedule_step *step) {
    for (; w->depth > TILE_DEPTH; w->advanced &= ~(1U << --w->depth)) {
        const schedule_step *loop = w->loops[w->depth - 1];
        if (step <= loop + loop->length)
            break;
        if (++w->index[w->depth - 1] < loop->repeat) {
            w->advanced |= 1U << (w->depth - 1);
            step = loop + 1;
            break;
        }
    }
    bool ended = step == &program->steps[w->job->steps.first + w->job->steps.count];
    for (; !ended && step->repeat; step++) {
        w->loops[w->depth] = step;
        w->index[w->depth++] = 0;
    }
    w->step = ended ? NULL : step;
}

/* False if the wave has no such task. */
static bool walk_begin(const call *c, walk *w, int64_t task) {
    const schedule_job *job = &c->program->jobs[c->wave->jobs.first], *end = job + c->wave->jobs.count;
    int64_t number = task;
    for (; job < end && number >= count_tasks(job); job++)
        number -= count_tasks(job);
    if (task < 0 || job == end)
        return false;
    int64_t first = number / job->tiles[1], second = number % job->tiles[1];
    w->changed =
        job != w->job ? ANOTHER_JOB : (first != w->index[0]) | (uint32_t)(second != w->index[1]) << 1;
    w->task = task;
    w->job = job;
    w->depth = TILE_DEPTH;
    w->advanced = 0;
    w->index[0] = first;
    w->index[1] = second;
    walk_to(c->program, w, &c->program->steps[job->steps.first]);
    return true;
}

static uintptr_t locate(const call *c, const worker *me, const walk *w, const schedule_address *a) {
    int64_t bytes = a->bytes;
    for (int i = a->terms.first; i < a->terms.first + a->terms.count; i++)
        bytes += w->index[c->program->terms[i].depth] * c->program->terms[i].bytes;
    return (a->base < 0 ? me->bases[-1 - a->base] : (uintptr_t)c->arguments[a->base]) + (uintptr_t)bytes;
}

/* The memory that a call touches from this address on, if it is worth fetching ahead; NULL if it is probably
 * in the cache already. `repeats` has the loops that come back to the same memory at each of their steps. So
 * the memory is there if one of those is past its first step, and also if they are the only loops over tiles
 * that have moved since this worker's last task. */
static const schedule_region *cold_region(const schedule *program, const walk *w, const schedule_address *a) {
    const schedule_region *region = a->region < 0 ? NULL : &program->regions[a->region];
    if (!region)
        return NULL;
    bool touched_in_this_task = region->repeats & w->advanced;
    bool touched_in_the_last_task = !(w->changed & ~region->repeats);
    return touched_in_this_task || touched_in_the_last_task ? NULL : region;
}

static int64_t count_pieces(const schedule_region *region) {
    return region ? region->counts[0] * region->counts[1] * region->counts[2] : 0;
}

/* Moves the scout to the start of the next call. False at the end of the wave. */
static bool scout_on(const call *c, worker *me, int number) {
    me->address = 0;
    me->piece = 0;
    if (me->scout.step)
        walk_to(c->program, &me->scout, me->scout.step + 1);
    return me->scout.step || (me->scout.task == me->now.task &&
                              walk_begin(c, &me->scout, parallel_next_task(me->now.task, number)));
}

/* Lists `count` pieces of the region at `start`, from piece number `first` on. A region is slabs of runs of
 * pieces. Only a run's pieces lie side by side, so piece number `first` is at
 *
 *     its slab's number * the pitch of slabs + its run's number * the pitch of runs + its number *
 * SCHEDULE_PIECE.
 *
 * Dividing is slow, so that is worked out once for each slab. From there the address moves on by a piece, and
 * at the end of each run also over the gap to the next. The lowest bit of an entry says that it is written.
 */
static void list_pieces(schedule_region region, uintptr_t start, int64_t first, int64_t count,
                        uintptr_t *list) {
    int64_t per_run = region.counts[0], per_slab = per_run * region.counts[1];
    int64_t gap = region.pitches[0] - per_run * SCHEDULE_PIECE;
    for (const uintptr_t *last = list + count; list < last; first += per_slab - first % per_slab) {
        int64_t slab = first / per_slab, run = first % per_slab / per_run, piece = first % per_run;
        int64_t bytes = slab * region.pitches[1] + run * region.pitches[0] + piece * SCHEDULE_PIECE;
        const uintptr_t *end_of_slab = list + least(last - list, per_slab - first % per_slab);
        for (int64_t left_in_run = per_run - piece; list < end_of_slab; bytes += SCHEDULE_PIECE) {
            *list++ = ((start + (uintptr_t)bytes) & ~(uintptr_t)1) | (uintptr_t)region.written;
            if (--left_in_run == 0) {
                left_in_run = per_run;
                bytes += gap;
            }
        }
    }
}

static void list_fetches(const call *c, worker *me, int number) {
    const schedule *program = c->program;
    uintptr_t *list = me->fetches, *end = list + me->now.step->fetches;
    if (me->lead < 0) { // the worker has overtaken its scout
        me->scout = me->now;
        me->address = me->now.step->addresses.count;
        me->lead = 0;
    }
    for (int calls = 0; list < end && me->lead < program->longest_lead && calls < SCHEDULE_DEPTH;) {
        if (!me->scout.step || me->address == me->scout.step->addresses.count) {
            calls = scout_on(c, me, number) ? calls + 1 : SCHEDULE_DEPTH;
            continue;
        }
        const schedule_address *a = &program->addresses[me->scout.step->addresses.first + me->address];
        const schedule_region *region = cold_region(program, &me->scout, a);
        int64_t count =
            least(count_pieces(region) - me->piece, least(end - list, program->longest_lead - me->lead));
        if (count > 0) {
            list_pieces(*region, locate(c, me, &me->scout, a), me->piece, count, list);
            list += count;
            me->piece += count;
            me->lead += count;
        } else {
            me->address++;
            me->piece = 0;
        }
    }
    *list = 0;
}

static void run_call(const call *c, worker *me, int number) {
    const schedule *program = c->program;
    const schedule_step *step = me->now.step;
    uintptr_t addresses[SCHEDULE_ADDRESSES + 1];
    for (int i = 0; i < step->addresses.count; i++) {
        const schedule_address *a = &program->addresses[step->addresses.first + i];
        addresses[i] = locate(c, me, &me->now, a);
        me->lead -= count_pieces(cold_region(program, &me->now, a));
    }
    if (step->fetches)
        list_fetches(c, me, number);
    addresses[step->addresses.count] = (uintptr_t)me->fetches;
    program->functions[step->function]((void *const *)addresses);
}

static worker *worker_at(const call *c, int number) {
    return (worker *)(c->workspace + schedule_workspace_bytes(c->program, number));
}

static void mark(const call *c, int number, ptrdiff_t step) {
    if (c->watcher.mark)
        c->watcher.mark(c->watcher.context, number, (int)step);
}

static void run_task(void *context, int64_t task, int number) {
    const call *c = context;
    worker *me = worker_at(c, number);
    if (me->round != c->round) {
        me->round = c->round;
        me->now.job = NULL;
        me->scout.task = -1;
        me->bases[-1 - BASE_SHARED] = (uintptr_t)c->workspace;
        me->bases[-1 - BASE_SCRATCH] = (uintptr_t)me + SCHEDULE_WORKER_BYTES;
        me->bases[-1 - BASE_LITERALS] = (uintptr_t)c->program->literals;
        me->bases[-1 - BASE_POSITION] = 0;
        me->bases[-1 - BASE_POINTERS] = (uintptr_t)c->arguments;
        me->bases[-1 - BASE_STOP] = (uintptr_t)c->watcher.stop;
    }
    if (me->scout.task != task)
        me->lead = -1;
    mark(c, number, -1);
    for (walk_begin(c, &me->now, task); me->now.step; walk_to(c->program, &me->now, me->now.step + 1)) {
        run_call(c, me, number);
        mark(c, number, me->now.step - c->program->steps);
    }
}

size_t schedule_workspace_bytes(const schedule *program, int threads) {
    return (size_t)(program->shared_bytes + threads * (SCHEDULE_WORKER_BYTES + program->scratch_bytes));
}

static const schedule_check *failed_check(const call *c, schedule_range checks) {
    for (int i = checks.first; i < checks.first + checks.count; i++)
        if (!c->workspace[c->program->checks[i].bytes])
            return &c->program->checks[i];
    return NULL;
}

static const schedule_check *run_waves(call *c, const schedule_command *run, int threads) {
    for (int i = 0; i < run->waves.count; i++) {
        c->wave = &c->program->waves[run->waves.first + i];

        c->round++;
        int64_t tasks = 0;
        for (int j = 0; j < c->wave->jobs.count; j++)
            tasks += count_tasks(&c->program->jobs[c->wave->jobs.first + j]);
        parallel_for(run_task, c, tasks, (int)least(threads, c->wave->most_threads));
        const schedule_check *failed = i == run->checked_wave ? failed_check(c, run->checks) : NULL;
        if (failed)
            return failed;
    }
    return NULL;
}

static char *address_from(const call *c, const schedule_command *command) {
    uintptr_t base = command->from == BASE_SHARED     ? (uintptr_t)c->workspace
                     : command->from == BASE_POSITION ? 0
                                                      : (uintptr_t)c->arguments[command->from];
    return (char *)(base + (uintptr_t)command->number);
}

static const schedule_check *run_commands(call *c, int threads) {
    const schedule *program = c->program;
    void **pointers = (void **)(c->workspace + program->pointers_at);
    for (int64_t i = 0; i < program->argument_count; i++)
        pointers[i] = c->arguments[i];
    c->arguments = pointers;

    const schedule_check *failed = NULL;
    for (int64_t next = 0; next < program->command_count && !failed;) {
        const schedule_command *command = &program->commands[next++];
        void **pointer = &pointers[command->pointer];
        switch (command->kind) {
        case COMMAND_RUN: failed = run_waves(c, command, threads); break;
        case COMMAND_POINT: *pointer = address_from(c, command); break;
        case COMMAND_COUNT_DOWN:
            next = *pointer ? next : command->target;
            *pointer = (void *)((uintptr_t)*pointer - 1);
            break;
        case COMMAND_LEAVE_UNLESS: next = *address_from(c, command) ? next : command->target; break;
        case COMMAND_PRESUME:
            for (int i = 0; i < command->checks.count; i++)
                c->workspace[program->checks[command->checks.first + i].bytes] = true;
            break;
        default: next = command->target; failed = *c->watcher.stop ? &program->checks[CHECK_OF_STOP] : NULL;
        }
    }
    return failed;
}

const schedule_check *schedule_run(const schedule *program, void *const *arguments, void *workspace,
                                   int threads, const schedule_watcher *watcher) {
    static const atomic_bool never = false;
    call c = {program, arguments, workspace, watcher ? *watcher : (schedule_watcher){0}, NULL};
    c.watcher.stop = c.watcher.stop ? c.watcher.stop : &never;
    for (int i = 0; i < threads; i++)
        worker_at(&c, i)->round = 0;
    if (program->command_count)
        return run_commands(&c, threads);
    schedule_command everything = {COMMAND_RUN, .waves = {0, (int32_t)program->wave_count},
                                   .checks = {0, (int32_t)program->check_count},
                                   .checked_wave = program->checked_wave};
    return run_waves(&c, &everything, threads);
}
