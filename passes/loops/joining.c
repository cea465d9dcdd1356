/* Joins the schedules of pieces: appends their tables, and moves each index past the entries that came
 * before. No two pieces run at once, so all use the same start of the workspace for their own buffers. */
#include "passes/loops/pieces.h"

#include "runtime/image.h"

joined_plan join_begin(const target *machine, int argument_count) {
    joined_plan j = {NEW(plan, 1), argument_count, argument_count + 1};
    j.whole->program = COPY(loop_program, (&(loop_program){.machine = machine, .one_thread = true}), 1);
    PUSH(j.commands, (schedule_command){COMMAND_POINT, .pointer = waiting_pointer(&j), .from = BASE_SHARED});
    return j;
}

static void join_addresses(joined_plan *j, const schedule *s, const location *arguments) {
    while (j->literals.count % IMAGE_ALIGNMENT)
        PUSH(j->literals, 0);
    for (int64_t i = 0; i < s->address_count; i++) {
        schedule_address a = s->addresses[i];
        if (a.base == BASE_LITERALS)
            a.bytes += j->literals.count;
        if (a.base >= 0) {
            a.bytes += arguments[a.base].bytes;
            a.base = arguments[a.base].pointer;
        }
        a.terms.first += j->terms.count;
        a.region += a.region < 0 ? 0 : j->regions.count;
        PUSH(j->addresses, a);
    }
    for (int64_t i = 0; i < s->term_count; i++)
        PUSH(j->terms, s->terms[i]);
    for (int64_t i = 0; i < s->region_count; i++)
        PUSH(j->regions, s->regions[i]);
    for (int64_t i = 0; i < s->literal_bytes; i++)
        PUSH(j->literals, s->literals[i]);
}

static void join_checks(joined_plan *j, const schedule *s) {
    for (int64_t i = 0; i < s->check_count; i++) {
        schedule_check check = s->checks[i];
        check.message += j->messages.count;
        PUSH(j->checks, check);
    }
    for (int64_t i = 0; i < s->message_bytes; i++)
        PUSH(j->messages, s->messages[i]);
}

/* Each table goes before those that it points into, whose counts it needs as they were. */
static void join_work(joined_plan *j, const schedule *s) {
    for (int64_t i = 0; i < s->wave_count; i++) {
        schedule_wave wave = s->waves[i];
        wave.jobs.first += j->jobs.count;
        PUSH(j->waves, wave);
    }
    for (int64_t i = 0; i < s->job_count; i++) {
        schedule_job each = s->jobs[i];
        each.steps.first += j->steps.count;
        PUSH(j->jobs, each);
    }
    for (int64_t i = 0; i < s->step_count; i++) {
        schedule_step step = s->steps[i];
        step.function += j->whole->functions.count;
        step.addresses.first += j->addresses.count;
        PUSH(j->steps, step);
    }
}

/* What the profile and the code generator read. */
static void join_descriptions(joined_plan *j, const plan *piece, int first_wave) {
    plan *whole = j->whole;
    EACH (each, piece->jobs) {
        PUSH(j->kernel_of_job, whole->kernels.count + (int)(each->kernel - piece->kernels.at));
        PUSH(whole->jobs, *each);
    }
    EACH (each, piece->kernels) {
        kernel moved = *each;
        moved.wave += first_wave;
        PUSH(whole->kernels, moved);
    }
    EACH (function, piece->functions)
        PUSH(whole->functions, *function);
    whole->program->one_thread &= piece->program->one_thread;
}

void join_piece(joined_plan *j, const plan *piece, const location *arguments) {
    const schedule *s = &piece->schedule;
    int first_wave = j->waves.count;
    PUSH(j->commands, (schedule_command){COMMAND_RUN, .waves = {first_wave, (int32_t)s->wave_count},
                                         .checks = {j->checks.count, (int32_t)s->check_count},
                                         .checked_wave = s->checked_wave});
    join_work(j, s);
    join_addresses(j, s, arguments);
    join_checks(j, s);
    join_descriptions(j, piece, first_wave);
    schedule *whole = &j->whole->schedule;
    whole->shared_bytes = max_i64(whole->shared_bytes, s->shared_bytes);
    whole->scratch_bytes = max_i64(whole->scratch_bytes, s->scratch_bytes);
    whole->longest_lead = s->longest_lead;
}

/* The shared workspace has the pieces' own buffers, then the values that wait, then the pointers. */
const plan *join_end(joined_plan *j, int64_t waiting_bytes) {
    plan *whole = j->whole;
    schedule *s = &whole->schedule;
    j->commands.at[0].number = s->shared_bytes;
    s->pointers_at = s->shared_bytes + waiting_bytes;
    s->shared_bytes = s->pointers_at + round_up(j->pointer_count * (int64_t)sizeof(void *), IMAGE_ALIGNMENT);
    s->argument_count = j->argument_count;
    s->function_count = whole->functions.count;
#define TAKE(type, table, length) s->table = j->table.at, s->length = j->table.count;
    SCHEDULE_TABLES(TAKE)
#undef TAKE
    for (int i = 0; i < whole->jobs.count; i++)
        whole->jobs.at[i].kernel = &whole->kernels.at[j->kernel_of_job.at[i]];
    whole->memory_is_planned = true;
    return whole;
}
