/* Merges nests that walk the same space into one with a longer body. An optimizer's three updates become one
 * pass over memory, and a softmax sums its exponentials as it stores them. Each nest in turn tries to move up
 * into one shortly before it. */
#include "passes/kernels/rewrite/merge.h"

#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"

enum {
    LOOK_BACK = 12, /* nests; it keeps the pass linear */
    LONGEST_BODY = 160,
    MOST_ADDRESSES = 24, /* to keep in registers, and streams for the hardware to follow */
    MOST_ACCESSES = 36,
};

bool nest_is_mergeable(const nest *n) {
    bool mergeable = n->form == FORM_LOOPS && n->wish != FUSE_WITH_NEXT_ALWAYS && !nest_writes_parameter(n) &&
                     !nest_precedes_updates(n);
    EACH (instr, n->body)
        if (instr->opcode == OPCODE_STORE)
            mergeable &= !n->accesses.at[instr->access].buffer->written_twice &&
                         (instr->primitive == PRIM_NONE || primitive_is_reduction(instr->primitive));
    return mergeable;
}

static bool reads_buffer(const nest *n, const buffer *b) {
    EACH (a, n->accesses)
        if (!a->writes && b && a->buffer == b)
            return true;
    return false;
}

static bool depends_on(const nest *later, const nest *earlier) {
    EACH (a, earlier->accesses)
        if (a->writes && reads_buffer(later, a->buffer))
            return true;
    return false;
}

/* Whether merging might save a load, or join two stores. A single number that both read does not count. */
static bool have_data_in_common(const nest *earlier, const nest *later) {
    EACH (a, earlier->accesses)
        if ((reads_buffer(later, a->buffer) && (a->writes || a->buffer->count > 1)) ||
            (a->writes && a->buffer == nest_output(later)->buffer))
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

/* Makes serial in `a` the loops that are so in `b`. Two reductions must run along the same loops. A map joins
 * a reduction only if the serial loops are the inner ones, so that it can still be tiled along the outer. */
static bool align_serial_loops(nest *a, const nest *b) {
    bool both_reduce = nest_has_serial_loops(a) && nest_has_serial_loops(b);
    for (int l = 0; l < a->loop_count; l++) {
        if (both_reduce && a->loops[l].serial != b->loops[l].serial)
            return false;
        a->loops[l].serial |= b->loops[l].serial;
        bool serial_is_outer = l == 0 ? a->loops[l].serial : a->loops[l - 1].serial && !a->loops[l].serial;
        if (!both_reduce && serial_is_outer)
            return false;
    }
    return true;
}

/* Gives `a` the limits of both. Each must then still take every step that it needs, and a reduction must
 * leave out the very same terms. A nest that would have to go further than by itself is better left so. */
static bool align_limits(nest *a, const nest *b) {
    if (!limits_lie_within(a, b) || !limits_lie_within(b, a))
        return false;
    bool both_reduce = nest_has_serial_loops(a) && nest_has_serial_loops(b);
    for (int l = 0; l < a->loop_count && both_reduce; l++)
        if (sum_ends_along(a, l) != sum_ends_along(b, l))
            return false;
    nest_copy_limits(a, b);
    return true;
}

enum { NOT_STORED = -1, STORED_AT_ANOTHER_STEP = -2 };

/* The instruction, among the first `count` of `n`, whose value `read` would load. */
static int find_stored(const nest *n, int count, const access *read) {
    int found = NOT_STORED;
    for (const instruction *instr = n->body.at; instr < n->body.at + count; instr++) {
        if (instr->opcode != OPCODE_STORE || n->accesses.at[instr->access].buffer != read->buffer)
            continue;
        if (instr->primitive == PRIM_NONE && access_equal(&n->accesses.at[instr->access], read))
            return instr->in[INPUT_STORED];
        found = STORED_AT_ANOTHER_STEP;
    }
    return found;
}

static bool moves_at_every_step(const nest *n, const access *a) {
    bool moves = true;
    for (int l = 0; l < n->loop_count; l++)
        moves &= a->at.stride[l] != 0;
    return moves;
}

/* Appends the body of `later`, whose loads of what `into` stores become those values themselves. False if it
 * needs a value from another step, if no load is saved, or if the body grows too long. */
static bool append_body(nest *into, const nest *later) {
    int *new_place = NEW(int, later->body.count);
    int old_instructions = into->body.count, old_accesses = into->accesses.count;
    bool saves_a_load = false;
    for (int i = 0; i < later->body.count; i++) {
        instruction instr = later->body.at[i];
        const access *a = instr.access == NONE ? NULL : &later->accesses.at[instr.access];
        new_place[i] = instr.opcode == OPCODE_LOAD ? find_stored(into, old_instructions, a) : NOT_STORED;
        if (new_place[i] == STORED_AT_ANOTHER_STEP)
            return false;
        if (new_place[i] != NOT_STORED) {
            saves_a_load = true;
            continue;
        }
        for (int j = 0; j < MAX_INPUTS; j++)
            instr.in[j] = instr.in[j] == NONE ? NONE : new_place[instr.in[j]];
        if (a) {
            instr.access = nest_add_access(into, a);
            saves_a_load |= instr.access < old_accesses && moves_at_every_step(into, a);
            const access *other = other_of_pair(into, a); // the two share their trips to memory
            saves_a_load |= other && other < into->accesses.at + old_accesses;
        }
        new_place[i] = nest_add_instruction(into, instr);
    }
    EACH (x, later->computes)
        PUSH(into->computes, *x);
    int accesses = into->accesses.count - nest_count_limits(into), addresses = accesses;
    EACH (a, into->accesses)
        addresses -= find_anchor(into, a) != NULL;
    return saves_a_load && into->body.count <= LONGEST_BODY && accesses <= MOST_ACCESSES &&
           addresses <= MOST_ADDRESSES;
}

/* Gives `earlier` the work of both, or is false. It tries that on two `drafts`, whose memory is reused. */
static bool merge(nest *earlier, const nest *later, nest drafts[2]) {
    if (!nest_is_mergeable(earlier) || !have_data_in_common(earlier, later))
        return false;
    if (nest_is_repeated(later) && !nest_is_repeated(earlier)) // it must wait for its turn
        return false;
    nest *a = &drafts[0], *b = &drafts[1];
    nest_assign(a, earlier);
    nest_assign(b, later);
    if (!align_loops(a, b) || !align_limits(a, b) || !align_serial_loops(a, b) || !append_body(a, b))
        return false;
    nest_assign(earlier, a);
    return true;
}

/* Whether a nest after it reads what it writes, or writes what it reads. */
static bool must_stay(const nest_list *nests, int place) {
    for (int i = place + 1; i < nests->count; i++)
        if (depends_on(nests->at[i], nests->at[place]) || depends_on(nests->at[place], nests->at[i]))
            return true;
    return false;
}

static void move_to_end(nest_list *nests, int place) {
    nest *moved = nests->at[place];
    for (int i = place + 1; i < nests->count; i++)
        nests->at[i - 1] = nests->at[i];
    nests->at[nests->count - 1] = moved;
}

/* `later` cannot move up past what it needs. If that is only a number, such as Adam's correction of its bias,
 * the other nest may come down instead. */
static bool merge_upward(nest_list *earlier, const nest *later, nest drafts[2]) {
    bool waits_for_number = false;
    for (int i = earlier->count - 1; i >= 0 && i >= earlier->count - LOOK_BACK; i--) {
        if (!(waits_for_number && must_stay(earlier, i)) && merge(earlier->at[i], later, drafts)) {
            if (waits_for_number)
                move_to_end(earlier, i);
            return true;
        }
        if (!depends_on(later, earlier->at[i]))
            continue;
        if (earlier->at[i]->loop_count || earlier->at[i]->form != FORM_LOOPS)
            break;
        waits_for_number = true;
    }
    return false;
}

void merge_nests(loop_program *program) {
    nest_list nests = take_nests(program);
    nest drafts[2] = {0};
    EACH (n, nests)
        if (!nest_is_mergeable(*n) || !merge_upward(&program->nests, *n, drafts))
            PUSH(program->nests, *n);
}
