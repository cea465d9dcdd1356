/* A short last loop fills its vectors badly. It may be apart from the loops before it only because of one
 * read: of something small that is the same all along it, as a group's mean is for the channels of that
 * group, or of something that lies in another order. A copy of that, in the order of the loops, lets them
 * become one. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/vectors.h"

enum {
    FEWEST_STEPS = 1 << 11, /* a smaller nest would not earn back the calls of the copies */
    READS_TO_PAY = 8,       /* of each element of a copy that is no transposition */
    ENOUGH_VECTORS = 4,     /* a loop so long loses little in its last one */
    SHORTEST_SIDE = 8,      /* of a transposition */
};

static bool walks_as_one_from(const nest *n, const access *a, int first) {
    bool joins = true;
    for (int l = first; l + 1 < n->loop_count; l++)
        joins &= a->at.stride[l] == a->at.stride[l + 1] * n->loops[l + 1].extent;
    return joins;
}

/* The first of the last loops that together are long enough, or NONE. */
static int first_loop_to_join(const nest *n, const target *machine) {
    int64_t steps = 1, lanes = count_lanes(n, machine);
    for (int l = n->loop_count - 1; l > 0 && !n->loops[l].serial; l--) {
        steps *= n->loops[l].extent;
        if (steps % lanes == 0 || steps >= ENOUGH_VECTORS * lanes)
            return l;
    }
    return NONE;
}

/* Sets where the copy of what `a` reads has its elements, and gives their number. */
static int64_t lay_out_copy(const nest *n, const access *a, int first, affine *at) {
    int64_t count = 1;
    for (int l = n->loop_count - 1; l >= 0; l--) {
        if (l >= first || a->at.stride[l]) {
            at->stride[l] = count;
            count *= n->loops[l].extent;
        }
    }
    return count;
}

static bool is_cheap_to_copy(const nest *n, const access *a, int first) {
    if (!a->buffer || a->writes || a->index_limit || a->buffer->written_twice)
        return false;
    affine at = {0};
    int64_t count = lay_out_copy(n, a, first, &at);
    bool transposes = a->at.stride[first] == 1 && n->loops[first].extent >= SHORTEST_SIDE &&
                      at.stride[first] >= SHORTEST_SIDE && walks_as_one_from(n, a, first + 1) &&
                      count <= a->buffer->count && dtype_size(a->buffer->dtype) >= 4;
    return transposes || (double)count * READS_TO_PAY <= count_steps(n, nest_extents(n).at);
}

/* Gives the first of those loops, or NONE if it does not pay. */
static int choose_loops_to_join(const nest *n, const target *machine) {
    if (n->form != FORM_LOOPS || nest_is_copy(n) || n->wish == FUSE_WITH_NEXT_ALWAYS ||
        count_steps(n, nest_extents(n).at) < FEWEST_STEPS ||
        contiguous_loop(n, nest_output(n)) != n->loop_count - 1)
        return NONE;
    int first = first_loop_to_join(n, machine), copies = 0;
    EACH (a, n->accesses) {
        if (first == NONE || walks_as_one_from(n, a, first))
            continue;
        if (!is_cheap_to_copy(n, a, first))
            return NONE;
        copies++;
    }
    return copies ? first : NONE;
}

static void read_copy(loop_program *program, const nest *n, access *read, int first) {
    access copied = {.version = read->version};
    int64_t count = lay_out_copy(n, read, first, &copied.at);
    copied.buffer = buffer_new(program, BUFFER_SHARED, read->buffer->dtype, count);
    nest *copy = copying_nest(n, read, &copied);
    // A large copy is best done a tile at a time.
    if ((double)count * READS_TO_PAY > count_steps(n, nest_extents(n).at))
        copy->wish = FUSE_WITH_NEXT_IF_IT_PAYS;
    PUSH(program->nests, copy);
    *read = copied;
}

void join_short_loops(loop_program *program) {
    nest_list nests = take_nests(program);
    EACH (each, nests) {
        nest *n = *each;
        int first = choose_loops_to_join(n, program->machine);
        if (first != NONE) {
            EACH (a, n->accesses)
                if (!walks_as_one_from(n, a, first))
                    read_copy(program, n, a, first);
            nest_coalesce(n, first);
        }
        PUSH(program->nests, n);
    }
}
