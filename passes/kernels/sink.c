/* Moves the makings of a gradient down to the optimizer's update, so that they can be one kernel and the
 * gradient is never stored: a product, or a scatter with the product or the zeros that it adds to. */
#include "passes/kernels/kernels.h"

enum { NONE = -1, MANY = -2 };

typedef VECTOR(int) nest_numbers;

static bool is_plain_map(const nest *n) {
    return nest_is_mergeable(n) && !nest_has_serial_loops(n);
}

/* By nest, those that only it takes up, last first. */
static nest_numbers *find_leaders(const loop_program *program, bool *moves) {
    nest_numbers *leaders = NEW(nest_numbers, program->nests.count);
    int *next = NEW(int, program->buffers.count); // by buffer, the nest that its present contents are for
    for (int id = 0; id < program->buffers.count; id++)
        next[id] = NONE;
    for (int i = program->nests.count - 1; i >= 0; i--) {
        const nest *n = program->nests.at[i];
        if (n->bound) {
            PUSH(leaders[i + 1], i);
            moves[i] = true;
        }
        bool scatters = nest_slice_scatter(n);
        EACH (a, n->accesses) {
            if (!a->buffer)
                continue;
            int *follower = &next[a->buffer->id];
            if (a->writes && *follower > i && (n->form == FORM_PRODUCT || scatters || n->leads)) {
                PUSH(leaders[*follower], i);
                moves[i] = true;
            }
            if (!a->writes)
                *follower = (*follower == NONE || *follower == i) && is_plain_map(n) ? i : MANY;
            else if (a->buffer->rewritten)
                *follower = scatters ? i : MANY;
        }
    }
    return leaders;
}

void sink_gradients(loop_program *program) {
    int count = program->nests.count;
    bool *moves = NEW(bool, count);
    const nest_numbers *leaders = find_leaders(program, moves);
    nest **nests = COPY(nest *, program->nests.at, count);
    nest_numbers pending = {0};
    // From the end, so that each nest is placed just before the one that it leads to.
    for (int i = count - 1, place = count; i >= 0; i--) {
        if (!moves[i])
            PUSH(pending, i);
        while (pending.count) {
            int number = pending.at[--pending.count];
            nests[number]->leads |= moves[number];
            program->nests.at[--place] = nests[number];
            for (int j = leaders[number].count - 1; j >= 0; j--)
                PUSH(pending, leaders[number].at[j]);
        }
    }
}
