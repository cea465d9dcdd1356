/* Makes updates happen in place. Lowering gives the new value of a tensor a buffer of its own, and copies
 * whole buffers to start it and to write it back. Here such a copy goes, and its two buffers become one, if
 * the old contents are read for the last time before they are overwritten.
 *
 * That is judged on nests, after everything that moves or repeats a read. So a write cannot overtake a
 * flipped, shifted or recomputed read of the same tensor, nor a check that could still fail the call. */
#include "passes/kernels/kernels.h"

#include <limits.h>

enum { NEVER = INT_MAX };

/* A set of buffers that have become one. Times are places in the list of nests. */
typedef struct lifetime {
    struct lifetime *joined; /* the one that stands for it now, if another does */
    buffer *buffer;
    int first_write, second_write, last_write, last_read;
} lifetime;

typedef struct elision {
    loop_program *program;
    lifetime *lifetimes; /* by buffer */
    bool *early;         /* by nest: a gate that can run at any time */
    int last_gate;       /* of the others */
} elision;

static lifetime *lifetime_of(const elision *e, const buffer *b) {
    lifetime *life = &e->lifetimes[b->id];
    for (; life->joined; life = life->joined)
        if (life->joined->joined)
            life->joined = life->joined->joined;
    return life;
}

static bool copies_whole_buffer(const nest *n) {
    if (!nest_is_copy(n))
        return false;
    access from = n->accesses.at[0], to = n->accesses.at[1];
    int64_t count = 1;
    for (int l = 0; l < n->loop_count; l++)
        count *= n->loops[l].extent;
    bool whole = count == from.buffer->count && count == to.buffer->count && !from.buffer->pinned &&
                 !to.buffer->pinned;
    from.buffer = to.buffer;
    return whole && access_equal(&from, &to);
}

/* Whether `old` may be overwritten by the writes to `next` from nest number `write` on. */
static bool is_spent(const elision *e, const lifetime *old, const lifetime *next, int write) {
    if (old->last_read != write)
        return old->last_read < write;
    const nest *n = e->program->nests.at[write];
    bool spent = n->form == FORM_LOOPS; // if each step reads only the element that it then writes
    EACH (step, n->body) {
        if (step->opcode != OPCODE_STORE || lifetime_of(e, n->accesses.at[step->access].buffer) != next)
            continue;
        access written = n->accesses.at[step->access];
        spent &= step->primitive == PRIM_NONE && !written.limit;
        EACH (read, n->accesses) {
            written.buffer = read->buffer;
            spent &= !read->buffer || lifetime_of(e, read->buffer) != old || access_equal(read, &written);
        }
    }
    return spent;
}

static void join(lifetime *earlier, lifetime *later, buffer *survivor) {
    later->joined = earlier;
    earlier->buffer = survivor;
    earlier->second_write = earlier->second_write == NEVER ? later->second_write : earlier->second_write;
    earlier->last_write = (int)max_i64(earlier->last_write, later->last_write);
    earlier->last_read = (int)max_i64(earlier->last_read, later->last_read);
    survivor->rewritten = true;
}

/* The copy that starts an update: the update may as well go on in its source. */
static void elide_start(elision *e, int time, lifetime *from, lifetime *to) {
    if (from->buffer->kind == BUFFER_SHARED && to->first_write == time && from->last_write < time &&
        is_spent(e, from, to, to->second_write))
        join(from, to, to->buffer);
}

/* The copy back to a parameter: its source may as well have been the parameter all along. */
static void elide_write_back(elision *e, lifetime *from, lifetime *to) {
    if (from->buffer->kind != BUFFER_SHARED || from->first_write == NEVER)
        return;
    const nest *first = e->program->nests.at[from->first_write];
    bool starts_as_parameter = copies_whole_buffer(first) && first->accesses.at[0].buffer == to->buffer;
    int change = starts_as_parameter ? from->second_write : from->first_write;
    if (e->last_gate < change && is_spent(e, to, from, change))
        join(from, to, to->buffer);
}

/* A check of the inputs alone, as of most indices. */
static bool is_early_gate(const nest *n) {
    bool early = nest_is_gate(n);
    EACH (a, n->accesses)
        early &=
            !a->buffer || (a->writes ? a->buffer->pinned
                                     : a->buffer->kind != BUFFER_SHARED && a->buffer->kind != BUFFER_RESULT);
    return early;
}

static void measure_lifetimes(elision *e) {
    for (int id = 0; id < e->program->buffers.count; id++)
        e->lifetimes[id] = (lifetime){NULL, e->program->buffers.at[id], NEVER, NEVER, -1, -1};
    for (int time = 0; time < e->program->nests.count; time++) {
        const nest *n = e->program->nests.at[time];
        e->early[time] = is_early_gate(n);
        e->last_gate = nest_is_gate(n) && !e->early[time] ? time : e->last_gate;
        EACH (a, n->accesses) {
            if (!a->buffer)
                continue;
            lifetime *life = &e->lifetimes[a->buffer->id];
            *(a->writes ? &life->last_write : &life->last_read) = time;
            if (a->writes && life->second_write == NEVER)
                *(life->first_write == NEVER ? &life->first_write : &life->second_write) = time;
        }
    }
}

/* Moves the early gates ahead of the first write to a parameter, and of the products that lead to it. Drops
 * the nests that are NULL. */
static void hoist_gates(const elision *e) {
    int count = e->program->nests.count, next = 0;
    nest **nests = COPY(nest *, e->program->nests.at, count);
    while (next < count && (!nests[next] || !nest_writes_parameter(nests[next])))
        next++;
    while (next > 0 && nests[next - 1] && nests[next - 1]->leads)
        next--;
    e->program->nests.count = 0;
    for (int round = 0; round < 2; round++)
        for (int i = 0; i < count; i++)
            if (nests[i] && (i < next || e->early[i]) == (round == 0))
                PUSH(e->program->nests, nests[i]);
}

void elide_copies(loop_program *program) {
    elision e = {program, NEW(lifetime, program->buffers.count), NEW(bool, program->nests.count), -1};
    measure_lifetimes(&e);
    for (int time = 0; time < program->nests.count; time++) {
        const nest *n = program->nests.at[time];
        if (!copies_whole_buffer(n))
            continue;
        lifetime *from = lifetime_of(&e, n->accesses.at[0].buffer),
                 *to = lifetime_of(&e, n->accesses.at[1].buffer);
        if (nest_writes_parameter(n))
            elide_write_back(&e, from, to);
        else
            elide_start(&e, time, from, to);
    }

    EACH (n, program->nests) {
        EACH (a, (*n)->accesses)
            a->buffer = a->buffer ? lifetime_of(&e, a->buffer)->buffer : NULL;
        if (nest_is_copy(*n) && access_equal(&(*n)->accesses.at[0], &(*n)->accesses.at[1]))
            *n = NULL;
    }
    hoist_gates(&e);
}
