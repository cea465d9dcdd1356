/* Takes gathers out of loops. What a nest would load with a stride between its lanes is first copied to where
 * the lanes are neighbours, if that copy is much smaller than the nest or is a transposition in registers. */
#include "passes/kernels/kernels.h"
#include "passes/kernels/tuning.h"

#include <stdlib.h>

enum { FEWEST_STEPS = 1 << 11, FEWEST_LANES = 8, USES_TO_PAY = 4, WIDEST_CHEAP_STRIDE = 2 };

static void straighten(loop_program *program, const nest *n, access *read, int vector_loop, double steps) {
    if (read->writes || read->limit || !read->buffer ||
        llabs(read->at.stride[vector_loop]) <= WIDEST_CHEAP_STRIDE)
        return;
    access straight = {0};
    int64_t count = packed_layout(n, read, 0, vector_loop, n->loops[vector_loop].extent, &straight.at);
    int along = contiguous_loop(n, read);
    bool is_small = (double)count * USES_TO_PAY <= steps;
    bool transposes =
        along >= 0 && n->loops[along].extent >= FEWEST_LANES - 1 && dtype_size(read->buffer->dtype) >= 4;
    if (count > read->buffer->count || !(is_small || transposes))
        return;
    straight.buffer = buffer_new(program, BUFFER_SHARED, read->buffer->dtype, count);
    nest *copy = copying_nest(n, read, &straight);
    copy->leads = !is_small;
    PUSH(program->nests, copy);
    *read = straight;
}

void straighten_gathers(loop_program *program) {
    int count = program->nests.count;
    nest **nests = COPY(nest *, program->nests.at, count);
    program->nests.count = 0;
    for (int i = 0; i < count; i++) {
        nest *n = nests[i];
        int64_t extents[MAX_LOOPS];
        nest_extents(n, extents);
        double steps = count_steps(n, extents);
        if (n->form == FORM_LOOPS && steps >= FEWEST_STEPS && !nest_is_copy(n) && !n->bound) {
            int along = choose_vector_loop(n, extents, program->machine).loop;
            for (int j = 0; along >= 0 && extents[along] >= FEWEST_LANES && j < n->accesses.count; j++)
                straighten(program, n, &n->accesses.at[j], along, steps);
        }
        PUSH(program->nests, n);
    }
}
