/* Writes a plan down as the tables that runtime/schedule.c runs. */
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/tuner.h"
#include "trace/arguments.h"

#include <math.h>

/* Less work than this is done sooner than another thread could be told of it. */
enum { CYCLES_WORTH_A_THREAD = 4000 };

typedef struct writer {
    const plan *plan;
    VECTOR(schedule_wave) waves;
    VECTOR(schedule_job) jobs;
    VECTOR(schedule_step) steps;
    VECTOR(schedule_address) addresses;
    VECTOR(schedule_term) terms;
    VECTOR(schedule_region) regions;
} writer;

static int64_t base_of(const buffer *b) {
    switch (b->kind) {
    case BUFFER_LITERAL: return BASE_LITERALS;
    case BUFFER_SHARED: return BASE_SHARED;
    case BUFFER_SCRATCH: return BASE_SCRATCH;
    default: return b->argument;
    }
}

/* The first `depth` loops of the access are the schedule's, and each that moves it becomes a term. */
static void write_address(writer *w, const access *a, int depth, const schedule_region *region) {
    int64_t size = a->buffer ? dtype_size(a->buffer->dtype) : 1;
    schedule_address address = {.base = a->buffer ? base_of(a->buffer) : BASE_POSITION,
                                .bytes = (a->buffer ? a->buffer->offset : 0) + a->at.offset * size,
                                .terms.first = w->terms.count,
                                .region = region ? w->regions.count : -1};
    if (region)
        PUSH(w->regions, *region);
    for (int l = 0; l < depth; l++)
        if (a->at.stride[l])
            PUSH(w->terms, (schedule_term){l, a->at.stride[l] * size});
    address.terms.count = w->terms.count - address.terms.first;
    PUSH(w->addresses, address);
}

static void write_step(writer *w, const job_step *s) {
    schedule_step written = {.repeat = s->repeat, .length = s->length, .addresses.first = w->addresses.count};
    if (s->call) {
        written.function = s->function;
        written.addresses.count = s->call->accesses.count;
        if (s->call->prefetches)
            written.fetches =
                min_i64(w->plan->functions.at[s->function].product.fetch_count, SCHEDULE_FETCHES);
        for (int i = 0; i < s->call->accesses.count; i++)
            write_address(w, &s->call->accesses.at[i], s->depth, s->regions ? s->regions[i] : NULL);
    }
    PUSH(w->steps, written);
}

static void write_waves(writer *w) {
    double cycles = 0;
    EACH (j, w->plan->jobs) {
        while (w->waves.count <= j->kernel->wave) {
            PUSH(w->waves, (schedule_wave){.jobs.first = w->jobs.count});
            cycles = 0;
        }
        schedule_wave *wave = &w->waves.at[j->kernel->wave];
        cycles += j->kernel->cycles;
        wave->most_threads = w->plan->program->one_thread
                                 ? 1
                                 : (int32_t)fmin(fmax(cycles / CYCLES_WORTH_A_THREAD, 1), INT32_MAX);
        wave->jobs.count++;
        PUSH(w->jobs, (schedule_job){{j->tiles[0], j->tiles[1]}, {w->steps.count, j->steps.count}});
        EACH (s, j->steps)
            write_step(w, s);
    }
}

static void write_literals(const loop_program *program, schedule *s) {
    unsigned char *data = NEW(unsigned char, s->literal_bytes);
    EACH (each, program->buffers) {
        const buffer *b = *each;
        for (int i = 0; b->kind == BUFFER_LITERAL && b->offset >= 0 && i < b->count; i++)
            element_store(b->dtype, data + b->offset, i, b->numbers[i]);
    }
    s->literals = data;
}

static void write_checks(const loop_program *program, schedule *s) {
    text messages = {0};
    schedule_check *checks = NEW(schedule_check, program->checks.count);
    for (int i = 0; i < program->checks.count; i++) {
        runtime_check c = program->checks.at[i];
        origin at = c.ensure->origin;
        const char *where = at.location.file ? format("%s:%d: ", at.location.file, at.location.line) : "";
        checks[i] = (schedule_check){c.outcome->offset, (int32_t)get_int(c.ensure, "status"),
                                     (int32_t)messages.count};
        append(&messages, "%s%s%s%s%c", where, at.op ? at.op : "", at.op ? ": " : "",
               get_string(c.ensure, "message"), 0);
    }
    s->checks = checks, s->check_count = program->checks.count;
    s->messages = messages.at, s->message_bytes = (int64_t)messages.count;
}

void write_schedule(plan *p) {
    writer w = {p};
    write_waves(&w);
    schedule *s = &p->schedule;
    s->waves = w.waves.at, s->wave_count = w.waves.count;
    s->jobs = w.jobs.at, s->job_count = w.jobs.count;
    s->steps = w.steps.at, s->step_count = w.steps.count;
    s->addresses = w.addresses.at, s->address_count = w.addresses.count;
    s->terms = w.terms.at, s->term_count = w.terms.count;
    s->regions = w.regions.at, s->region_count = w.regions.count;
    s->longest_lead = prefetch_lead_bytes(p->program->machine) / SCHEDULE_PIECE;
    s->function_count = p->functions.count;
    write_checks(p->program, s);
    write_literals(p->program, s);
}
