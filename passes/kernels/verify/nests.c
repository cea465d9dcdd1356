/* Verifies one nest by itself: its body, its bounds, and that its own steps and tasks are independent. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/verify/elements.h"

static void verify_memory_instruction(const verifier *v, const call *c, const instruction *instr) {
    const access *a = &c->nest->accesses.at[instr->access];
    bool stores = instr->opcode == OPCODE_STORE;
    VERIFY(v,
           a->buffer && a->buffer->dtype == instr->dtype && a->writes == stores &&
               (instr->in[INPUT_INDEX] != NONE) == (a->index_limit > 0),
           "%s has a load or store that does not fit its access", call_text(c));
    int stored = instr->in[INPUT_STORED];
    VERIFY(v, !stores || (stored != NONE && c->nest->body.at[stored].dtype == instr->dtype),
           "%s stores no value of its buffer's dtype", call_text(c));
}

static void verify_body(const verifier *v, const call *c) {
    const nest *n = c->nest;
    for (int i = 0; i < n->body.count; i++) {
        const instruction *instr = &n->body.at[i];
        for (const int *in = instr->in; in < instr->in + MAX_INPUTS; in++)
            VERIFY(v, *in == NONE || (*in >= 0 && *in < i && n->body.at[*in].opcode != OPCODE_STORE),
                   "instruction %d of %s uses what is not computed before it", i, call_text(c));
        bool has_access = instr->opcode != OPCODE_CONSTANT && instr->opcode != OPCODE_APPLY;
        VERIFY(v,
               has_access ? instr->access >= 0 && instr->access < n->accesses.count : instr->access == NONE,
               "instruction %d of %s has the wrong access", i, call_text(c));
        if (instr->opcode == OPCODE_LOAD || instr->opcode == OPCODE_STORE)
            verify_memory_instruction(v, c, instr);
    }
}

static void verify_loops(const verifier *v, const call *c) {
    for (int l = 0; l < MAX_LOOPS; l++) {
        VERIFY(v, l >= c->nest->loop_count || c->extents.at[l] > 0, "%s has a loop of no steps",
               call_text(c));
        EACH (a, c->nest->accesses)
            VERIFY(v, l < c->nest->loop_count || !a->at.stride[l], "%s moves along a loop that it lacks",
                   call_text(c));
    }
}

/* A hint may skip anything, so it must not move along a sum. An exact limit may, but the call of a product
 * keeps several rows and columns in registers at once, and all their sums must end alike. */
static bool may_move_along(const verifier *v, const call *c, const access *limit, int l) {
    const nest *n = c->nest;
    if (!limit->is_exact)
        return !n->loops[l].serial || !nest_stores_totals(n);
    return n->loops[l].serial || n->form != FORM_PRODUCT || !v->plan->jobs.count || l < c->depth;
}

static void verify_limit(const verifier *v, const call *c, const access *limit) {
    const nest *n = c->nest;
    const access *count = count_of_limit(limit);
    VERIFY(v,
           n->form != FORM_ROUTINE && !limit->buffer && count < n->accesses.at + n->accesses.count &&
               count->is_count && count->buffer && count->buffer->dtype == FG_I64 && !count->writes &&
               !count->buffer->in_registers,
           "%s has a limit with no count to read", call_text(c));
    for (int l = 0; l < n->loop_count; l++) {
        int64_t stride = c->extents.at[l] > 1 ? limit->at.stride[l] : 0;
        VERIFY(v, stride >= 0 && !count->at.stride[l],
               "%s has a limit that does not end loop %d once and for all", call_text(c), l);
        VERIFY(v, !stride || may_move_along(v, c, limit, l),
               "%s has a limit that would end some sums at the wrong step of loop %d", call_text(c), l);
    }
}

static void verify_bounds(const verifier *v, const call *c, const access *a) {
    element_set touched = elements_of_access(c, a);
    element_range range = range_of_set(&touched);
    VERIFY(v, range.first >= 0 && range.last < a->buffer->count,
           "%s is out of bounds: it touches elements %lld to %lld of %s, which has %lld", call_text(c),
           (long long)range.first, (long long)range.last, buffer_text(a->buffer),
           (long long)a->buffer->count);
    VERIFY(v, !a->writes || a->buffer->kind != BUFFER_LITERAL, "%s writes a literal", call_text(c));
    bool has_constant_addresses =
        c->nest->is_unrolled && !a->index_limit && c->extents.at[0] * c->extents.at[1] == 1;
    VERIFY(v, !a->buffer->in_registers || has_constant_addresses,
           "%s needs the address of %s, which is in registers", call_text(c), buffer_text(a->buffer));
}

/* Steps of a loop that is not serial may run in any order, or at once in the lanes of a vector. Only a
 * scatter may come to one element several times, and its code keeps those steps in order. */
static void verify_steps_write_apart(const verifier *v, const call *c, const access *written) {
    element_set set = elements_of_access(c, written);
    for (int l = c->depth; l < c->nest->loop_count && !store_is_scatter(c->nest, written); l++)
        VERIFY(v, c->nest->loops[l].serial || !sets_meet_across(&set, &set, l),
               "%s writes one element of %s at several steps of loop %d", call_text(c),
               buffer_text(written->buffer), l);
}

/* Another access of the nest may meet a write only to read the old element at the very step that replaces it.
 * A collective may work in place. */
static void verify_beside_write(const verifier *v, const call *c, const access *written,
                                const access *other) {
    element_set a = elements_of_access(c, written), b = elements_of_access(c, other);
    for (int l = 0; l < TILE_LOOPS && c->depth && written->buffer->kind != BUFFER_SCRATCH; l++)
        VERIFY(v, !sets_meet_across(&a, &b, l), "the tasks of %s race in %s", call_text(c),
               buffer_text(written->buffer));
    bool updates_in_place = c->nest->form == FORM_LOOPS && !other->writes &&
                            other->version < written->version && access_equal(written, other) &&
                            !written->index_limit;
    VERIFY(v, other == written || updates_in_place || nest_communicates(c->nest) || !sets_meet(&a, &b),
           "%s writes elements of %s that its other steps use", call_text(c), buffer_text(written->buffer));
}

void verify_call(const verifier *v, const call *c) {
    verify_loops(v, c);
    verify_body(v, c);
    EACH (a, c->nest->accesses)
        if (a->buffer)
            verify_bounds(v, c, a);
        else if (access_is_limit(a))
            verify_limit(v, c, a);
    EACH (written, c->nest->accesses) {
        if (!written->writes)
            continue;
        EACH (other, c->nest->accesses)
            if (other->buffer == written->buffer)
                verify_beside_write(v, c, written, other);
        verify_steps_write_apart(v, c, written);
    }
}
