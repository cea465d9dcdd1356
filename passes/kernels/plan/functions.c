/* Chooses the functions to generate. Calls that differ only in their addresses share one, so the layers of a
 * network, or the steps of an unrolled loop, compile once. So do calls that differ only in their constants,
 * once there are many: they then read those from the literals. */
#include "passes/kernels/plan/functions.h"

#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/tuner.h"

enum { MOST_VARIANTS = 8 }; /* of a function, that each have other constants compiled in */

typedef struct chooser {
    plan *plan;
    table numbers;        /* by the key of a function: its place in the plan */
    table variant_counts; /* by its key without the constants */
    key words;
} chooser;

static bool is_float_constant(const instruction *instr) {
    return instr->opcode == OPCODE_CONSTANT && (instr->dtype == FG_F32 || instr->dtype == FG_F64);
}

/* All that decides the code for a call. */
static void describe_call(key *words, const job_step *s, bool with_constants) {
    const nest *n = s->call;
    words->count = 0;
    PUSH(*words, n->form);
    PUSH(*words, n->prefetches);
    PUSH(*words, (int64_t)(intptr_t)n->routine);
    const int64_t form_of_code[] = {n->is_unrolled,  n->solver.kind, n->solver.option,
                                    n->solver.count, n->solver.rows, n->solver.columns};
    for (int i = 0; i < LENGTH(form_of_code); i++)
        PUSH(*words, form_of_code[i]);
    PUSH(*words, n->loop_count - s->depth);
    PUSH(*words, n->accesses.count);
    for (int l = s->depth; l < n->loop_count; l++) {
        PUSH(*words, n->loops[l].serial ? -n->loops[l].extent : n->loops[l].extent);
        EACH (a, n->accesses)
            PUSH(*words, n->loops[l].extent > 1 ? a->at.stride[l] : 0);
    }
    EACH (a, n->accesses) {
        PUSH(*words, a->buffer ? (int64_t)a->buffer->dtype : -1);
        PUSH(*words, a->index_stride);
        PUSH(*words, a->starts_at_zero ? -1 : a->follows);
        PUSH(*words, with_constants ? a->anchor : 0);
        PUSH(*words, with_constants && a->anchor ? distance_from_anchor(n, a) : 0);
        PUSH(*words, a->is_exact ? -a->limit_scale : a->limit_scale);
        PUSH(*words, a->skips_outside ? -a->index_limit : a->index_limit);
    }
    EACH (instr, n->body) {
        int64_t number = with_constants || !is_float_constant(instr) ? instr->number.integer : 0;
        int64_t fields[] = {instr->opcode, instr->primitive, instr->dtype,  instr->in[0],
                            instr->in[1],  instr->in[2],     instr->access, number};
        for (int i = 0; i < LENGTH(fields); i++)
            PUSH(*words, fields[i]);
    }
}

void describe_code(key *words, const nest *n) {
    describe_call(words, &(job_step){.call = (nest *)n}, true);
}

/* Counts the call as a variant if it needs a new function. */
static bool is_one_variant_too_many(chooser *c, const job_step *s) {
    describe_call(&c->words, s, true);
    if (table_find_key(&c->numbers, &c->words))
        return false;
    describe_call(&c->words, s, false);
    int **count = (int **)table_insert_key(&c->variant_counts, &c->words);
    *count = *count ? *count : NEW(int, 1);
    return ++**count > MOST_VARIANTS;
}

static buffer *add_literal(plan *p, const instruction *constant) {
    buffer *literal = buffer_new(p->program, BUFFER_LITERAL, constant->dtype, 1);
    literal->numbers = COPY(element, &constant->number, 1);
    literal->offset = round_up(p->schedule.literal_bytes, sizeof(double));
    p->schedule.literal_bytes = literal->offset + buffer_bytes(literal);
    return literal;
}

static void load_constants(plan *p, job_step *s) {
    nest *n = s->call;
    int old_count = n->accesses.count;
    EACH (a, n->accesses)
        a->anchor = 0;
    EACH (instr, n->body) {
        if (!is_float_constant(instr) || n->accesses.count == SCHEDULE_ADDRESSES)
            continue;
        PUSH(n->accesses, (access){add_literal(p, instr)});
        *instr =
            (instruction){OPCODE_LOAD, PRIM_NONE, instr->dtype, {NONE, NONE, NONE}, n->accesses.count - 1};
    }
    if (!s->regions)
        return;
    const schedule_region **regions = NEW(const schedule_region *, n->accesses.count);
    for (int i = 0; i < old_count; i++)
        regions[i] = s->regions[i];
    s->regions = regions;
}

static int find_function(chooser *c, const job_step *s) {
    describe_call(&c->words, s, true);
    void **number = table_insert_key(&c->numbers, &c->words);
    if (!*number) {
        *number = COPY(int, &c->plan->functions.count, 1);
        const loop_program *program = c->plan->program;
        PUSH(c->plan->functions,
             tune_function(nest_tail(s->call, s->depth), program->role.place, program->machine));
    }
    return *(int *)*number;
}

/* A function sees only its own loops and no offsets, so it is told. Two stores may change places only if
 * nothing else writes to their buffer. */
static void pair_stores(nest *n) {
    EACH (a, n->accesses) {
        const access *other = a->writes ? other_of_pair(n, a) : NULL;
        if (!other || other->at.offset > a->at.offset)
            continue;
        int stores = 0, plain = 0;
        EACH (instr, n->body)
            if (instr->opcode == OPCODE_STORE && n->accesses.at[instr->access].buffer == a->buffer)
                stores++, plain += instr->primitive == PRIM_NONE;
        a->follows = stores == 2 && plain == 2 ? 1 + (int)(other - n->accesses.at) : 0;
    }
}

/* A nest with few accesses has a register for each, and shares its code with more calls if it has no anchors.
 */
static void anchor_accesses(nest *n) {
    enum { ADDRESS_REGISTERS = 10 };
    if (n->form != FORM_LOOPS || n->accesses.count <= ADDRESS_REGISTERS)
        return;
    EACH (a, n->accesses) {
        const access *anchor = find_anchor(n, a);
        a->anchor = anchor ? 1 + (int)(anchor - n->accesses.at) : 0;
    }
}

/* What is computed from such a position along the lanes is then a constant. */
static void mark_positions_from_zero(const job_step *s) {
    EACH (instr, s->call->body) {
        if (instr->opcode != OPCODE_POSITION)
            continue;
        access *a = &s->call->accesses.at[instr->access];
        a->starts_at_zero = a->at.offset == 0;
        for (int l = 0; l < s->depth; l++)
            a->starts_at_zero &= !a->at.stride[l];
    }
}

void choose_functions(plan *p) {
    chooser c = {p};
    EACH (j, p->jobs) {
        EACH (s, j->steps) {
            if (!s->call)
                continue;
            if (!s->call->is_unrolled) {
                pair_stores(s->call);
                mark_positions_from_zero(s);
                anchor_accesses(s->call);
                if (is_one_variant_too_many(&c, s))
                    load_constants(p, s);
            }
            s->function = find_function(&c, s);
        }
    }
}
