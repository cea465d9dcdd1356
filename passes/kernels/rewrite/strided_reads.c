/* A load whose lanes lie far apart takes them one at a time. Such data is first copied to where the lanes are
 * neighbours, if the copy is cheap: much smaller than the nest, or a transposition, which is done in
 * registers. */
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/packed_layout.h"
#include "passes/kernels/tuning/vectors.h"

#include <stdlib.h>

enum {
    FEWEST_STEPS = 1 << 11,  /* a smaller nest would not earn back the call of the copy */
    FEWEST_LANES = 8,        /* a shorter vector loop gathers little */
    READS_TO_PAY = 4,        /* of each element, for a copy that must itself gather */
    WIDEST_CHEAP_STRIDE = 2, /* up to here, a load and a shuffle do */
};

static void copy_if_strided(loop_program *program, const nest *n, access *read, int vector_loop,
                            double steps) {
    if (read->writes || read->index_limit || !read->buffer ||
        llabs(read->at.stride[vector_loop]) <= WIDEST_CHEAP_STRIDE)
        return;
    access compact = {.version = read->version};
    int64_t count = packed_layout(n, read, 0, vector_loop, n->loops[vector_loop].extent, &compact.at);
    int contiguous = contiguous_loop(n, read);
    bool is_small = (double)count * READS_TO_PAY <= steps;
    bool transposes = contiguous != NONE && n->loops[contiguous].extent >= FEWEST_LANES - 1 &&
                      dtype_size(read->buffer->dtype) >= 4;
    if (count > read->buffer->count || !(is_small || transposes))
        return;
    compact.buffer = buffer_new(program, BUFFER_SHARED, read->buffer->dtype, count);
    nest *copy = copying_nest(n, read, &compact);
    copy->wish =
        is_small ? FUSE_FREELY : FUSE_WITH_NEXT_IF_IT_PAYS; // a large one is best done a tile at a time
    PUSH(program->nests, copy);
    *read = compact;
}

static void copy_for_nest(loop_program *program, nest *n) {
    loop_extents extents = nest_extents(n);
    double steps = count_steps(n, extents.at);
    if (n->form != FORM_LOOPS || steps < FEWEST_STEPS || nest_is_copy(n) || n->wish == FUSE_WITH_NEXT_ALWAYS)
        return;
    int vector_loop = choose_vectors(n, extents.at, program->machine).loop;
    if (vector_loop != NONE && extents.at[vector_loop] >= FEWEST_LANES)
        EACH (a, n->accesses)
            copy_if_strided(program, n, a, vector_loop, steps);
}

void copy_strided_reads(loop_program *program) {
    nest_list nests = take_nests(program);
    EACH (n, nests) {
        copy_for_nest(program, *n);
        PUSH(program->nests, *n);
    }
}
