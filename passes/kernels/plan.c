/* Writes jobs down as the tables of a schedule. Calls that differ only in their addresses share a function,
 * so the layers of a network, or the steps of an unrolled loop, compile once. So do calls that differ
 * only in their numbers, once there are many: they then read those from the literals. */
#include "passes/kernels/steps.h"
#include "passes/kernels/tuning.h"
#include "runtime/table.h"

/* A wave with less work is done sooner than other threads could be told of it. */
enum { THREADED_CYCLES = 8000 };

enum { MOST_VARIANTS = 8 }; /* of a function, that each have other numbers compiled in */

typedef struct literal_number {
    const buffer *home;
    element number;
} literal_number;

typedef struct writer {
    plan *plan;
    table functions, variant_counts;
    VECTOR(literal_number) numbers;
    VECTOR(schedule_wave) waves;
    VECTOR(schedule_job) jobs;
    VECTOR(schedule_step) steps;
    VECTOR(schedule_address) addresses;
    VECTOR(schedule_term) terms;
    VECTOR(schedule_region) regions;
    key words;
} writer;

static bool is_number(const instruction *s) {
    return s->opcode == OPCODE_CONSTANT && (s->dtype == FG_F32 || s->dtype == FG_F64);
}

/* All that decides a function's code. */
static void describe(key *words, const nest *n, int depth, bool with_numbers) {
    words->count = 0;
    PUSH(*words, n->form);
    PUSH(*words, n->fetches);
    PUSH(*words, (int64_t)(intptr_t)n->routine);
    PUSH(*words, n->loop_count - depth);
    PUSH(*words, n->accesses.count);
    for (int l = depth; l < n->loop_count; l++) {
        PUSH(*words, n->loops[l].serial ? -n->loops[l].extent : n->loops[l].extent);
        EACH (a, n->accesses)
            PUSH(*words, n->loops[l].extent > 1 ? a->at.stride[l] : 0);
    }
    EACH (a, n->accesses) {
        PUSH(*words, a->buffer ? (int64_t)a->buffer->dtype : -1);
        PUSH(*words, a->index_stride);
        PUSH(*words, a->sifts ? -a->limit : a->limit);
    }
    EACH (s, n->body) {
        int64_t fields[] = {
            s->opcode, s->primitive, s->dtype,  s->in[0],
            s->in[1],  s->in[2],     s->access, with_numbers || !is_number(s) ? s->number.integer : 0};
        for (int i = 0; i < LENGTH(fields); i++)
            PUSH(*words, fields[i]);
    }
}

static bool has_too_many_variants(writer *w, const step *s) {
    describe(&w->words, s->call, s->depth, true);
    if (table_find(&w->functions, w->words.at, (size_t)w->words.count * sizeof *w->words.at))
        return false;
    describe(&w->words, s->call, s->depth, false);
    int **count = (int **)table_insert_key(&w->variant_counts, &w->words);
    *count = *count ? *count : NEW(int, 1);
    return ++**count > MOST_VARIANTS;
}

static nest *reading_its_numbers(writer *w, const nest *n) {
    nest *reader = nest_copy(n);
    int64_t *end = &w->plan->schedule.literal_bytes;
    EACH (s, reader->body) {
        if (!is_number(s) || reader->accesses.count == SCHEDULE_ADDRESSES)
            continue;
        buffer *home = NEW(buffer, 1);
        *home = (buffer){
            .kind = BUFFER_LITERAL, .dtype = s->dtype, .count = 1, .offset = round_up(*end, sizeof(double))};
        *end = home->offset + buffer_bytes(home);
        PUSH(w->numbers, (literal_number){home, s->number});
        *s = (instruction){OPCODE_LOAD, PRIM_NONE, s->dtype, {-1, -1, -1}, reader->accesses.count};
        PUSH(reader->accesses, (access){home});
    }
    return reader;
}

static int find_function(writer *w, const step *s) {
    describe(&w->words, s->call, s->depth, true);
    void **number = table_insert_key(&w->functions, &w->words);
    if (!*number) {
        *number = COPY(int, &w->plan->functions.count, 1);
        PUSH(w->plan->functions, nest_tail(s->call, s->depth));
    }
    return *(int *)*number;
}

static int64_t base_of(const buffer *b) {
    switch (b->kind) {
    case BUFFER_LITERAL: return BASE_LITERALS;
    case BUFFER_SHARED: return BASE_SHARED;
    case BUFFER_SCRATCH: return BASE_SCRATCH;
    default: return b->argument;
    }
}

static void write_address(writer *w, const access *a, int depth, const schedule_region *region) {
    int64_t size = a->buffer ? dtype_size(a->buffer->dtype) : 1;
    schedule_address address = {
        BASE_POSITION, a->at.offset * size, {w->terms.count, 0}, region ? w->regions.count : -1};
    if (region)
        PUSH(w->regions, *region);
    if (a->buffer) {
        address.base = base_of(a->buffer);
        address.bytes += a->buffer->offset;
    }
    for (int l = 0; l < depth; l++)
        if (a->at.stride[l])
            PUSH(w->terms, (schedule_term){l, a->at.stride[l] * size});
    address.terms.count = w->terms.count - address.terms.first;
    PUSH(w->addresses, address);
}

static void write_job(writer *w, const job *j) {
    PUSH(w->jobs, (schedule_job){{j->tiles[0], j->tiles[1]}, {w->steps.count, j->steps.count}});
    PUSH(w->plan->job_kernels, j->kernel);
    EACH (s, j->steps) {
        schedule_step written = {s->repeat, s->length, 0, 0, {w->addresses.count, 0}};
        if (s->call) {
            int planned = s->call->accesses.count;
            if (has_too_many_variants(w, s))
                s->call = reading_its_numbers(w, s->call);
            written.function = find_function(w, s);
            written.addresses.count = s->call->accesses.count;
            if (s->call->fetches)
                written.fetches = (int32_t)min_i64(
                    count_fetches(w->plan->functions.at[written.function], w->plan->program->machine),
                    SCHEDULE_FETCHES);
            for (int i = 0; i < s->call->accesses.count; i++)
                write_address(w, &s->call->accesses.at[i], s->depth,
                              s->regions && i < planned ? s->regions[i] : NULL);
        }
        PUSH(w->steps, written);
    }
}

static void write_waves(writer *w, const job_list *jobs) {
    double cycles = 0;
    EACH (j, *jobs) {
        while (w->waves.count <= j->kernel->wave) {
            PUSH(w->waves, (schedule_wave){{w->jobs.count, 0}, 0});
            cycles = 0;
        }
        schedule_wave *wave = &w->waves.at[j->kernel->wave];
        cycles += j->kernel->cycles;
        wave->threaded = cycles >= THREADED_CYCLES && !w->plan->program->one_thread;
        wave->jobs.count++;
        write_job(w, j);
    }
}

static const unsigned char *write_literals(const writer *w) {
    unsigned char *data = NEW(unsigned char, w->plan->schedule.literal_bytes);
    EACH (n, w->numbers)
        element_store(n->home->dtype, data + n->home->offset, 0, n->number);
    EACH (each, w->plan->program->buffers) {
        const buffer *b = *each;
        for (int i = 0; b->kind == BUFFER_LITERAL && b->offset >= 0 && i < b->count; i++)
            element_store(b->dtype, data + b->offset, i,
                          arg_element(arg_item(b->holds->node->args[0], i), b->dtype));
    }
    return data;
}

static void write_checks(const loop_program *program, schedule *s) {
    text messages = {0};
    schedule_check *checks = NEW(schedule_check, program->conditions.count);
    for (int i = 0; i < program->conditions.count; i++) {
        condition c = program->conditions.at[i];
        origin at = c.ensure->origin;
        const char *where = at.location.file ? format("%s:%d: ", at.location.file, at.location.line) : "";
        checks[i] =
            (schedule_check){c.holds->offset, (int32_t)c.ensure->args[2].integer, (int32_t)messages.count};
        append(&messages, "%s%s%s%s%c", where, at.op ? at.op : "", at.op ? ": " : "",
               c.ensure->args[1].string, 0);
    }
    s->checks = checks, s->check_count = program->conditions.count;
    s->messages = messages.at, s->message_bytes = (int64_t)messages.count;
}

static int last_gate_wave(const kernel_list *kernels) {
    int wave = -1;
    EACH (k, *kernels)
        EACH (n, k->whole)
            wave = nest_is_gate(*n) ? k->wave : wave;
    return wave;
}

plan *make_plan(loop_program *program, kernel_list kernels) {
    plan *made = NEW(plan, 1);
    *made = (plan){program, kernels, .schedule.checked_wave = last_gate_wave(&kernels)};
    schedule *s = &made->schedule;
    job_list jobs = block_kernels(program, &made->kernels);
    mark_cold_regions(program, &jobs);
    plan_memory(program, &jobs, s);

    writer w = {.plan = made};
    write_waves(&w, &jobs);
    s->waves = w.waves.at, s->wave_count = w.waves.count;
    s->jobs = w.jobs.at, s->job_count = w.jobs.count;
    s->steps = w.steps.at, s->step_count = w.steps.count;
    s->addresses = w.addresses.at, s->address_count = w.addresses.count;
    s->terms = w.terms.at, s->term_count = w.terms.count;
    s->regions = w.regions.at, s->region_count = w.regions.count;
    s->longest_lead = lead_bytes(program->machine) / SCHEDULE_PIECE;
    write_checks(program, s);
    s->literals = write_literals(&w);
    s->function_count = made->functions.count;
    return made;
}
