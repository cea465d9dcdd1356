/* Makes updates happen in place. Lowering gives the new value of a tensor a buffer of its own. It copies a
 * whole buffer to start that, and copies it again to write it back to a parameter. Here such a copy goes, and
 * its two buffers become one, if the old contents are read for the last time before they are overwritten.
 *
 * That is judged on nests, after everything that moves or repeats a read. So a write cannot overtake a
 * flipped, shifted or recomputed read of the same tensor, nor a check that could still fail the call. */
#include "passes/kernels/passes.h"
#include "passes/kernels/rewrite/input_checks.h"

#include <limits.h>

enum { NEVER = INT_MAX };

/* When a buffer is used, or a set of buffers that have become one. Times are places in the list of nests. */
typedef struct lifetime {
    struct lifetime *joined_to; /* the one that stands for it now, if another does */
    buffer *buffer;
    int first_write, last_write, last_read;
    int second_write; /* if the first is a copy, this is the one that first changes what was copied */
} lifetime;

typedef struct elision {
    nest_list nests;
    lifetime *lifetimes;  /* by buffer */
    bool *is_input_check; /* by nest */
    int last_check;       /* the last of the other nests that must precede updates, or NONE */
} elision;

static lifetime *lifetime_of(const elision *e, const buffer *b) {
    lifetime *life = &e->lifetimes[b->id];
    for (; life->joined_to; life = life->joined_to)
        if (life->joined_to->joined_to) // shortens the path for the next search
            life->joined_to = life->joined_to->joined_to;
    return life;
}

static void note_use(lifetime *life, const access *a, int time) {
    if (!a->writes) {
        life->last_read = time;
        return;
    }
    life->last_write = time;
    if (life->first_write == NEVER)
        life->first_write = time;
    else if (life->second_write == NEVER)
        life->second_write = time;
}

static void measure_lifetimes(elision *e, const loop_program *program) {
    EACH (b, program->buffers)
        e->lifetimes[(*b)->id] = (lifetime){
            .buffer = *b, .first_write = NEVER, .second_write = NEVER, .last_write = NONE, .last_read = NONE};
    for (int time = 0; time < e->nests.count; time++) {
        const nest *n = e->nests.at[time];
        e->is_input_check[time] = is_input_check(n);
        if (nest_precedes_updates(n) && !e->is_input_check[time])
            e->last_check = time;
        EACH (a, n->accesses)
            if (a->buffer)
                note_use(&e->lifetimes[a->buffer->id], a, time);
    }
}

static bool may_be_joined(const buffer *b) {
    return !b->precedes_updates && !b->overlaps_others;
}

static bool have_same_addresses(access a, const access *b) {
    a.buffer = b->buffer;
    return access_equal(&a, b);
}

/* Whether `n` copies every element of one buffer to the same place in another, and the two could be one. */
static bool copies_whole_buffer(const nest *n) {
    if (!nest_is_copy(n))
        return false;
    const access *from = &n->accesses.at[0], *to = &n->accesses.at[1];
    int64_t count = 1;
    for (int l = 0; l < n->loop_count; l++)
        count *= n->loops[l].extent;
    return count == from->buffer->count && count == to->buffer->count && may_be_joined(from->buffer) &&
           may_be_joined(to->buffer) && have_same_addresses(*from, to);
}

/* Whether each step of `n` reads, of `old`, only the element that it then writes in `next`. */
static bool reads_only_what_it_replaces(const elision *e, const nest *n, const lifetime *old,
                                        const lifetime *next) {
    bool only = n->form == FORM_LOOPS;
    EACH (instr, n->body) {
        if (instr->opcode != OPCODE_STORE || lifetime_of(e, n->accesses.at[instr->access].buffer) != next)
            continue;
        const access *written = &n->accesses.at[instr->access];
        only &= instr->primitive == PRIM_NONE && !written->index_limit;
        EACH (read, n->accesses)
            if (read->buffer && lifetime_of(e, read->buffer) == old)
                only &= have_same_addresses(*read, written);
    }
    return only;
}

/* Whether the writes to `next` from `time` on may go to the memory of `old`. */
static bool may_overwrite(const elision *e, const lifetime *old, const lifetime *next, int time) {
    return old->last_read < time ||
           (old->last_read == time && reads_only_what_it_replaces(e, e->nests.at[time], old, next));
}

/* The destination of the copy is the buffer that remains. */
static void join(lifetime *from, lifetime *to) {
    to->joined_to = from;
    from->buffer = to->buffer;
    from->second_write = from->second_write == NEVER ? to->second_write : from->second_write;
    from->last_write = (int)max_i64(from->last_write, to->last_write);
    from->last_read = (int)max_i64(from->last_read, to->last_read);
    from->buffer->written_twice = true;
}

/* For the copy that starts an update: whether the update could as well go on in its source. */
static bool may_elide_start(const elision *e, const lifetime *from, const lifetime *to, int time) {
    return to->first_write == time && from->last_write < time && may_overwrite(e, from, to, to->second_write);
}

/* For the copy back to a parameter: whether its source could as well have been the parameter all along. */
static bool may_elide_write_back(const elision *e, const lifetime *from, const lifetime *to) {
    if (from->first_write == NEVER)
        return false;
    const nest *first = e->nests.at[from->first_write];
    bool starts_as_parameter = copies_whole_buffer(first) && first->accesses.at[0].buffer == to->buffer;
    int first_change = starts_as_parameter ? from->second_write : from->first_write;
    return e->last_check < first_change && may_overwrite(e, to, from, first_change);
}

void elide_copies(loop_program *program) {
    nest_list nests = take_nests(program);
    elision e = {nests, NEW(lifetime, program->buffers.count), NEW(bool, nests.count), NONE};
    measure_lifetimes(&e, program);
    for (int time = 0; time < nests.count; time++) {
        const nest *n = nests.at[time];
        if (!copies_whole_buffer(n))
            continue;
        lifetime *from = lifetime_of(&e, n->accesses.at[0].buffer);
        lifetime *to = lifetime_of(&e, n->accesses.at[1].buffer);
        if (from->buffer->kind == BUFFER_SHARED &&
            (nest_writes_parameter(n) ? may_elide_write_back(&e, from, to)
                                      : may_elide_start(&e, from, to, time)))
            join(from, to);
    }

    EACH (n, nests) {
        EACH (a, (*n)->accesses)
            a->buffer = a->buffer ? lifetime_of(&e, a->buffer)->buffer : NULL;
        if (nest_is_copy(*n) && access_equal(&(*n)->accesses.at[0], &(*n)->accesses.at[1]))
            *n = NULL; // it now copies each element onto itself
    }
    hoist_input_checks(program, nests, e.is_input_check);
}
