/* Joins the schedules of pieces: appends their tables, and moves each index past the entries that came
 * before. No two pieces run at once, so all use the same start of the workspace for their own buffers. A loop
 * becomes commands around its body, or one call of a machine loop. */
#include "passes/loops/pieces.h"

#include "passes/kernels/plan/functions.h"
#include "runtime/image.h"

typedef struct joiner {
    plan *whole;
    int64_t pointer_count;
    table function_numbers; /* by the key of their code, so that pieces share functions */
    VECTOR(int) kernel_of_job;

    /* The tables so far. */
    VECTOR(schedule_command) commands;
    VECTOR(schedule_wave) waves;
    VECTOR(schedule_job) jobs;
    VECTOR(schedule_step) steps;
    VECTOR(schedule_address) addresses;
    VECTOR(schedule_term) terms;
    VECTOR(schedule_region) regions;
    VECTOR(schedule_check) checks;
    VECTOR(char) messages;
    VECTOR(unsigned char) literals;
} joiner;

static int add_command(joiner *j, schedule_command command) {
    PUSH(j->commands, command);
    return j->commands.count - 1;
}

static void add_messages(joiner *j, const char *messages, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i++)
        PUSH(j->messages, messages[i]);
}

static void need_memory(joiner *j, int64_t shared_bytes, int64_t scratch_bytes) {
    schedule *s = &j->whole->schedule;
    s->shared_bytes = max_i64(s->shared_bytes, shared_bytes);
    s->scratch_bytes = max_i64(s->scratch_bytes, scratch_bytes);
}

/* What every piece brings. */

/* Gives the byte at which they start. */
static int64_t join_literals(joiner *j, const schedule *s) {
    while (j->literals.count % IMAGE_ALIGNMENT)
        PUSH(j->literals, 0);
    for (int64_t i = 0; i < s->literal_bytes; i++)
        PUSH(j->literals, s->literals[i]);
    return j->literals.count - s->literal_bytes;
}

/* Gives the new number of each. An unrolled nest is no function: its code is in its machine loop. */
static const int *join_functions(joiner *j, const plan *piece) {
    int *numbers = NEW(int, piece->functions.count);
    key words = {0};
    for (int i = 0; i < piece->functions.count; i++) {
        const planned_function *function = &piece->functions.at[i];
        if (function->kind == FUNCTION_UNROLLED)
            continue;
        describe_code(&words, function->nest);
        void **number = table_insert_key(&j->function_numbers, &words);
        if (!*number) {
            *number = COPY(int, &j->whole->functions.count, 1);
            PUSH(j->whole->functions, *function);
        }
        numbers[i] = *(int *)*number;
    }
    return numbers;
}

static void join_checks(joiner *j, const schedule *s) {
    for (int64_t i = 0; i < s->check_count; i++) {
        schedule_check check = s->checks[i];
        check.message += j->messages.count;
        PUSH(j->checks, check);
    }
    add_messages(j, s->messages, s->message_bytes);
}

/* Pieces that the schedule runs. */

static void join_addresses(joiner *j, const schedule *s, const location *arguments) {
    int64_t first_literal_byte = join_literals(j, s);
    for (int64_t i = 0; i < s->address_count; i++) {
        schedule_address a = s->addresses[i];
        if (a.base == BASE_LITERALS)
            a.bytes += first_literal_byte;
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
}

/* Each table goes before those that it points into, whose counts it needs as they were. */
static void join_work(joiner *j, const schedule *s, const int *functions) {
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
        step.function = functions[step.function];
        step.addresses.first += j->addresses.count;
        PUSH(j->steps, step);
    }
}

/* What the profile reads. */
static void join_descriptions(joiner *j, const plan *piece) {
    plan *whole = j->whole;
    EACH (each, piece->jobs) {
        PUSH(j->kernel_of_job, whole->kernels.count + (int)(each->kernel - piece->kernels.at));
        PUSH(whole->jobs, *each);
    }
    EACH (each, piece->kernels) {
        kernel moved = *each;
        moved.wave += j->waves.count;
        PUSH(whole->kernels, moved);
    }
    whole->program->one_thread &= piece->program->one_thread;
}

static void join_piece(joiner *j, const section *at) {
    const schedule *s = &at->piece->schedule;
    add_command(j, (schedule_command){COMMAND_RUN, .waves = {j->waves.count, (int32_t)s->wave_count},
                                      .checks = {j->checks.count, (int32_t)s->check_count},
                                      .checked_wave = s->checked_wave});
    join_descriptions(j, at->piece);
    join_work(j, s, join_functions(j, at->piece));
    join_addresses(j, s, at->arguments);
    join_checks(j, s);
    need_memory(j, s->shared_bytes, s->scratch_bytes);
    j->whole->schedule.longest_lead = s->longest_lead;
}

/* Machine loops. */

/* What the pieces inside one come to. */
typedef struct contents {
    int first_check;
    int64_t piece_bytes;
    nest_list nests;
} contents;

/* Recurses as deep as loops nest. */
static void join_contents(joiner *j, section_list sections, contents *all) {
    EACH (inner, sections) {
        join_contents(j, inner->body, all);
        if (!inner->piece)
            continue;
        const schedule *s = &inner->piece->schedule;
        inner->functions = join_functions(j, inner->piece);
        inner->first_literal_byte = join_literals(j, s);
        inner->first_outcome = j->checks.count - all->first_check;
        join_checks(j, s);
        all->piece_bytes = max_i64(all->piece_bytes, s->shared_bytes + s->scratch_bytes);
        EACH (k, inner->piece->kernels)
            EACH (n, k->untiled)
                PUSH(all->nests, *n);
    }
}

/* To the profile, a machine loop is a kernel of one nest, whose loop goes over the steps. */
static void describe_machine_loop(joiner *j, const section *at, int64_t tasks, nest_list inside) {
    plan *whole = j->whole;
    nest *steps = NEW(nest, 1);
    *steps = (nest){FORM_MACHINE_LOOP, TILE_LOOPS + 1, {{tasks}, {1}, {1, .serial = true}}};
    steps->loops[TILE_LOOPS].extent = max_i64(loop_call_of(at->loop).length / tasks, 1);
    if (at->loop->results.count)
        PUSH(steps->computes, at->loop->results.at[0]);
    kernel described = {j->waves.count, .untiled = inside};
    PUSH(described.nests, steps);
    PUSH(j->kernel_of_job, whole->kernels.count);
    PUSH(whole->kernels, described);
    PUSH(whole->jobs, (job){.tiles = {tasks, 1}});
    PUSH(whole->functions,
         (planned_function){FUNCTION_MACHINE_LOOP, nest_tail(steps, TILE_LOOPS), .machine_loop = at});
    whole->program->one_thread &= tasks == 1;
}

static void add_machine_addresses(joiner *j, int64_t memory_base, int64_t memory_bytes) {
    const schedule_address addresses[MACHINE_ADDRESS_COUNT] = {
        [MACHINE_POINTERS] = {BASE_POINTERS}, [MACHINE_MEMORY] = {memory_base, memory_bytes},
        [MACHINE_LITERALS] = {BASE_LITERALS}, [MACHINE_OUTCOMES] = {BASE_SHARED},
        [MACHINE_STOP] = {BASE_STOP},         [MACHINE_TASK] = {BASE_POSITION, .terms = {j->terms.count, 1}}};
    PUSH(j->terms, (schedule_term){.depth = 0, .bytes = 1});
    for (int i = 0; i < LENGTH(addresses); i++) {
        PUSH(j->addresses, addresses[i]);
        j->addresses.at[j->addresses.count - 1].region = -1;
    }
}

/* The outcomes start the shared workspace. The loop's own memory follows them, unless each task needs one. */
static void join_machine_loop(joiner *j, section *at) {
    contents all = {j->checks.count};
    schedule_check interruption = j->checks.at[CHECK_OF_STOP];
    PUSH(j->checks, interruption);
    join_contents(j, at->body, &all);
    schedule_range checks = {all.first_check, j->checks.count - all.first_check};
    for (int i = 0; i < checks.count; i++)
        j->checks.at[checks.first + i].bytes = i;

    bool has_tasks = at->driver == DRIVER_TASKS;
    int64_t tasks = has_tasks ? loop_call_of(at->loop).length : 1;
    int64_t outcome_bytes = round_up(checks.count, IMAGE_ALIGNMENT),
            own = at->waiting_bytes + all.piece_bytes;
    need_memory(j, outcome_bytes + (has_tasks ? 0 : own), has_tasks ? own : 0);

    add_command(j, (schedule_command){COMMAND_PRESUME, .checks = checks});
    add_command(j, (schedule_command){COMMAND_RUN, .waves = {j->waves.count, 1}, .checks = checks});
    describe_machine_loop(j, at, tasks, all.nests);
    PUSH(j->waves, (schedule_wave){{j->jobs.count, 1}, .most_threads = has_tasks ? INT32_MAX : 1});
    PUSH(j->jobs, (schedule_job){{tasks, 1}, {j->steps.count, 1}});
    PUSH(j->steps, (schedule_step){.function = j->whole->functions.count - 1,
                                   .addresses = {j->addresses.count, MACHINE_ADDRESS_COUNT}});
    add_machine_addresses(j, has_tasks ? BASE_SCRATCH : BASE_SHARED, has_tasks ? 0 : outcome_bytes);
}

/* Loops that the schedule runs. */

static void join_sections(joiner *j, section_list sections);

static void point(joiner *j, int64_t pointer, location to) {
    add_command(
        j, (schedule_command){COMMAND_POINT, .pointer = pointer, .from = to.pointer, .number = to.bytes});
}

/* Gives the command's number, for its target to be set. */
static int leave_unless(joiner *j, location condition) {
    return add_command(
        j, (schedule_command){COMMAND_LEAVE_UNLESS, .from = condition.pointer, .number = condition.bytes});
}

/* Adds the command that leaves the loop once it is over, and gives its number. */
static int add_test(joiner *j, const loop_call *call, location condition) {
    if (call->kind != LOOP_FOR)
        return leave_unless(j, condition);
    int64_t steps_left = j->pointer_count++;
    point(j, steps_left, (location){BASE_POSITION, call->length});
    return add_command(j, (schedule_command){COMMAND_COUNT_DOWN, .pointer = steps_left});
}

static void join_loop(joiner *j, const section *at) {
    loop_call call = loop_call_of(at->loop);
    EACH (each, at->sliders)
        point(j, each->pointer, each->first);
    int test = add_test(j, &call, at->condition);
    int skip = call.steps ? leave_unless(j, at->condition) : NONE;
    join_sections(j, at->body);
    if (skip != NONE)
        j->commands.at[skip].target = j->commands.count;
    EACH (each, at->sliders)
        point(j, each->pointer, (location){each->pointer, each->pitch});
    if (call.kind != LOOP_IF)
        add_command(j, (schedule_command){COMMAND_REPEAT, .target = test});
    j->commands.at[test].target = j->commands.count;
}

/* Recurses as deep as loops nest. */
static void join_sections(joiner *j, section_list sections) {
    EACH (each, sections) {
        if (each->piece)
            join_piece(j, each);
        else if (each->driver == DRIVER_SCHEDULE)
            join_loop(j, each);
        else
            join_machine_loop(j, each);
    }
}

/* The shared workspace has the pieces' own buffers, then the values that wait, then the pointers. */
const plan *join_pieces(cut_program cut, const target *machine) {
    plan *whole = NEW(plan, 1);
    whole->program = COPY(loop_program, (&(loop_program){.machine = machine, .one_thread = true}), 1);
    joiner j = {whole, cut.pointer_count};
    PUSH(j.checks, (schedule_check){.status = FG_ERROR_CHECK}); // CHECK_OF_STOP
    add_messages(&j, SCHEDULE_STOPPED, sizeof SCHEDULE_STOPPED);
    point(&j, cut.argument_count, (location){BASE_SHARED});
    join_sections(&j, cut.sections);

    schedule *s = &whole->schedule;
    j.commands.at[0].number = s->shared_bytes;
    s->pointers_at = s->shared_bytes + cut.waiting_bytes;
    s->shared_bytes = s->pointers_at + round_up(j.pointer_count * (int64_t)sizeof(void *), IMAGE_ALIGNMENT);
    s->argument_count = cut.argument_count;
    s->function_count = whole->functions.count;
#define TAKE(type, table, length) s->table = j.table.at, s->length = j.table.count;
    SCHEDULE_TABLES(TAKE)
#undef TAKE
    for (int i = 0; i < whole->jobs.count; i++)
        whole->jobs.at[i].kernel = &whole->kernels.at[j.kernel_of_job.at[i]];
    whole->memory_is_planned = true;
    return whole;
}
