/* Moves the nests that make a gradient down to the optimizer's update, so that they can be one kernel and the
 * gradient is never stored whole. Nothing here knows of gradients: it moves a product or a scatter whose only
 * reader is a plain map. A scatter takes along the product or the zeros that it adds to, and a product its
 * decodings. */
#include "passes/kernels/passes.h"
#include "passes/kernels/rewrite/merge.h"

enum { NOT_ONE_MAP = -2 };

typedef VECTOR(int) nest_numbers;

/* Both are by nest. */
typedef struct moves {
    bool *is_moved;
    nest_numbers *moved_before; /* the nests that go just before it, the last one first */
} moves;

static void move_before(moves *m, int moved, int user) {
    PUSH(m->moved_before[user], moved);
    m->is_moved[moved] = true;
}

static bool is_plain_map(const nest *n) {
    return nest_is_mergeable(n) && !nest_has_serial_loops(n);
}

static moves find_moves(const loop_program *program) {
    moves m = {NEW(bool, program->nests.count), NEW(nest_numbers, program->nests.count)};

    // The walk goes backward. By buffer, this is the one nest that uses what it holds at this point.
    int *only_user = NEW(int, program->buffers.count);
    for (int id = 0; id < program->buffers.count; id++)
        only_user[id] = NONE;
    for (int i = program->nests.count - 1; i >= 0; i--) {
        const nest *n = program->nests.at[i];
        if (n->wish == FUSE_WITH_NEXT_ALWAYS)
            move_before(&m, i, i + 1);
        bool scatters = nest_slice_scatter(n);
        bool may_move = n->form == FORM_PRODUCT || scatters || n->wish == FUSE_WITH_NEXT_IF_IT_PAYS;
        EACH (a, n->accesses) {
            if (!a->buffer)
                continue;
            int *user = &only_user[a->buffer->id];
            if (a->writes && *user > i && may_move)
                move_before(&m, i, *user);
            if (!a->writes)
                *user = (*user == NONE || *user == i) && is_plain_map(n) ? i : NOT_ONE_MAP;
            else if (a->buffer->written_twice)
                *user = scatters ? i : NOT_ONE_MAP;
        }
    }
    return m;
}

static bool is_next_to_its_user(const moves *m, int moved, int count) {
    for (int i = 0; moved + 1 < count && i < m->moved_before[moved + 1].count; i++)
        if (m->moved_before[moved + 1].at[i] == moved)
            return true;
    return false;
}

/* A gradient that stayed in its place would end the wave of the activations that it reads, and so free
 * their memory for the next ones. Once it has moved, the repeats of all the layers could be one kernel, and
 * live at once. */
static void keep_repeats_apart(const loop_program *program, const moves *m) {
    bool is_due = false;
    for (int i = 0; i < program->nests.count; i++) {
        nest *n = program->nests.at[i];
        if (nest_is_repeated(n)) {
            n->starts_wave = is_due;
            is_due = false;
        } else if (m->is_moved[i] && !is_next_to_its_user(m, i, program->nests.count)) {
            is_due = true;
        }
    }
}

void sink_gradients(loop_program *program) {
    int count = program->nests.count;
    moves m = find_moves(program);
    keep_repeats_apart(program, &m);
    nest **nests = COPY(nest *, program->nests.at, count);

    // The list is filled from its end: each nest that stays, then those that move before it, then theirs.
    nest_numbers pending = {0};
    for (int i = count - 1, place = count; i >= 0; i--) {
        if (!m.is_moved[i])
            PUSH(pending, i);
        while (pending.count) {
            int number = pending.at[--pending.count];
            if (m.is_moved[number] && nests[number]->wish == FUSE_FREELY)
                nests[number]->wish = FUSE_WITH_NEXT_IF_IT_PAYS;
            program->nests.at[--place] = nests[number];
            for (int j = m.moved_before[number].count - 1; j >= 0; j--)
                PUSH(pending, m.moved_before[number].at[j]);
        }
    }
}
