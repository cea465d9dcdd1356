/* A copy that stores each element twice in a row, as doubling an image's width does, has no good loop for its
 * vectors. The last is too short, and along the one before it the lanes would be stored one at a time. With
 * the last loop written out, it has two stores that fill each other's gaps, and those are emitted as one. */
#include "passes/kernels/ir/queries.h"
#include "passes/kernels/passes.h"

static bool is_doubling(const nest *n) {
    int last = n->loop_count - 1;
    if (last < 1 || !nest_is_copy(n) || n->accesses.count != 2 || n->loops[last].extent != 2)
        return false;
    const affine *from = &n->accesses.at[0].at, *to = &n->accesses.at[1].at;
    return from->stride[last] == 0 && to->stride[last] == 1 && from->stride[last - 1] == 1 &&
           to->stride[last - 1] == 2;
}

void unroll_doublings(loop_program *program) {
    EACH (each, program->nests) {
        nest *n = *each;
        if (!is_doubling(n))
            continue;
        nest_remove_loop(n, n->loop_count - 1);
        access second = n->accesses.at[1];
        second.at.offset++;
        nest_add_store(n, PRIM_NONE, second, NONE, n->body.at[n->body.count - 1].in[INPUT_STORED]);
    }
}
