/* Merges nests that walk the same space: an optimizer's three updates become one pass over memory, and a
 * softmax sums its exponentials as it stores them. A nest moves up into one shortly before it. */
#include "passes/kernels/kernels.h"

enum { LOOK_BACK = 12, LONGEST_BODY = 160, MOST_ACCESSES = 24 };

bool nest_is_mergeable(const nest *n) {
    bool mergeable = n->form == FORM_LOOPS && !n->bound && !nest_writes_parameter(n) && !nest_is_gate(n);
    EACH (step, n->body)
        if (step->opcode == OPCODE_STORE)
            mergeable &= !n->accesses.at[step->access].buffer->rewritten &&
                         (step->primitive == PRIM_NONE || primitive_is_reduction(step->primitive));
    return mergeable;
}

/* Whether `later` reads a buffer that `earlier` writes, or, if `any`, that it touches at every step. */
static bool shares_buffer(const nest *earlier, const nest *later, bool any) {
    EACH (read, later->accesses)
        EACH (a, earlier->accesses)
            if (!read->writes && read->buffer && read->buffer == a->buffer &&
                (a->writes || (any && a->buffer->count > 1)))
                return true;
    return false;
}

/* Splits loops until the two nests have the same ones. False if they cannot. */
static bool align_loops(nest *a, nest *b) {
    for (int l = 0; l < a->loop_count && l < b->loop_count; l++) {
        nest *longer = a->loops[l].extent > b->loops[l].extent ? a : b;
        int64_t most = longer->loops[l].extent, least = min_i64(a->loops[l].extent, b->loops[l].extent);
        if (most % least != 0 || longer->loop_count >= MAX_RANK)
            return false;
        if (most != least)
            nest_split_loop(longer, l, most / least);
    }
    return a->loop_count == b->loop_count;
}

/* Two reductions must run along the same loops. A map joins only one along rows, which leaves it the loops
 * that it would be tiled along. */
static bool align_serial_loops(nest *a, const nest *b) {
    bool both = nest_has_serial_loops(a) && nest_has_serial_loops(b);
    for (int l = 0; l < a->loop_count; l++) {
        if (both && a->loops[l].serial != b->loops[l].serial)
            return false;
        a->loops[l].serial |= b->loops[l].serial;
        if (!both && (l == 0 ? a->loops[l].serial : a->loops[l - 1].serial && !a->loops[l].serial))
            return false;
    }
    return true;
}

enum { NOT_STORED = -1, STORED_ELSEWHERE = -2 };

/* The instruction of `n` whose value `read` would load. */
static int find_stored(const nest *n, int count, const access *read) {
    int found = NOT_STORED;
    for (const instruction *step = n->body.at; step < n->body.at + count; step++) {
        if (step->opcode != OPCODE_STORE || n->accesses.at[step->access].buffer != read->buffer)
            continue;
        if (step->primitive == PRIM_NONE && access_equal(&n->accesses.at[step->access], read))
            return step->in[1];
        found = STORED_ELSEWHERE;
    }
    return found;
}

static bool moves_at_every_step(const nest *n, const access *a) {
    bool moves = true;
    for (int l = 0; l < n->loop_count; l++)
        moves &= a->at.stride[l] != 0;
    return moves;
}

/* False if the bodies conflict, or have no element in common. */
static bool append_body(nest *into, const nest *later) {
    int *moved = NEW(int, later->body.count), count = into->body.count, accesses = into->accesses.count;
    bool shares = false;
    for (int i = 0; i < later->body.count; i++) {
        instruction step = later->body.at[i];
        const access *a = step.access < 0 ? NULL : &later->accesses.at[step.access];
        moved[i] = step.opcode == OPCODE_LOAD ? find_stored(into, count, a) : NOT_STORED;
        if (moved[i] == STORED_ELSEWHERE)
            return false;
        shares |= moved[i] >= 0;
        if (moved[i] >= 0)
            continue;
        for (int j = 0; j < 3; j++)
            step.in[j] = step.in[j] < 0 ? -1 : moved[step.in[j]];
        if (a) {
            step.access = nest_add_access(into, a);
            shares |= step.access < accesses && moves_at_every_step(into, a);
        }
        moved[i] = nest_add_instruction(into, step);
    }
    EACH (root, later->roots)
        PUSH(into->roots, *root);
    return shares && into->body.count <= LONGEST_BODY && into->accesses.count <= MOST_ACCESSES;
}

static nest *merged(const nest *earlier, const nest *later) {
    if (!nest_is_mergeable(earlier) || !shares_buffer(earlier, later, true))
        return NULL;
    arena mark = arena_mark();
    nest *a = nest_copy(earlier), *b = nest_copy(later);
    if (align_loops(a, b) && align_serial_loops(a, b) && append_body(a, b))
        return a;
    arena_rewind(mark);
    return NULL;
}

static bool merge_upward(nest **nests, int count, const nest *later) {
    for (int i = count - 1; i >= 0 && i >= count - LOOK_BACK; i--) {
        nest *both = merged(nests[i], later);
        if (both) {
            nests[i] = both;
            return true;
        }
        if (shares_buffer(nests[i], later, false))
            break;
    }
    return false;
}

static void drop_unread_stores(loop_program *program) {
    bool *read = NEW(bool, program->buffers.count);
    EACH (n, program->nests)
        EACH (a, (*n)->accesses)
            if (a->buffer && !a->writes)
                read[a->buffer->id] = true;
    int kept = 0;
    EACH (each, program->nests) {
        nest *n = *each;
        EACH (step, n->body) {
            const buffer *written = step->opcode == OPCODE_STORE ? n->accesses.at[step->access].buffer : NULL;
            if (written && written->kind == BUFFER_SHARED && !written->pinned && !read[written->id])
                step->opcode = OPCODE_CONSTANT; // which nothing needs
        }
        if (n->form == FORM_LOOPS)
            nest_prune(n);
        if (n->accesses.count)
            program->nests.at[kept++] = n;
    }
    program->nests.count = kept;
}

void merge_nests(loop_program *program) {
    int kept = 0;
    EACH (n, program->nests)
        if (!nest_is_mergeable(*n) || !merge_upward(program->nests.at, kept, *n))
            program->nests.at[kept++] = *n;
    program->nests.count = kept;
    drop_unread_stores(program);
}
