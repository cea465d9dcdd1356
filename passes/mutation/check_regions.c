/* Refuses what a body cannot do, because one trace of it would then not stand for every step. */
#include "passes/mutation/passes.h"
#include "passes/mutation/regions.h"
#include "trace/autograd.h"

static const value *root_of(const views *v, const value *x) {
    return v->aliases[x->id].root;
}

static int storage_of(const views *v, const value *root) {
    return root->node ? 0 : v->trace->parameters.at[root->id].storage;
}

static bool may_share_memory(const views *v, const value *a, const value *b) {
    int storage = storage_of(v, root_of(v, a));
    return root_of(v, a) == root_of(v, b) || (storage && storage == storage_of(v, root_of(v, b)));
}

static bool is_read_between(const views *v, const value *root, const node *after, const node *last) {
    for (int index = after->index + 1; index <= last->index; index++)
        EACH (x, v->trace->nodes.at[index]->operands)
            if (root_of(v, *x) == root)
                return true;
    return false;
}

/* In Python the slices are views of the xs, and the first step's carries are the very tensors that were
 * passed, so both would show the write. Here they are copies. */
static void check_write_misses_arguments(const views *v, const node *write, const node *enter,
                                         const node *leave) {
    int carry_count = region_call(enter).carries.count;
    for (int i = 0; i < enter->operands.count; i++)
        REQUIRE(!may_share_memory(v, write->operands.at[0], enter->operands.at[i]) ||
                    (i < carry_count && !is_read_between(v, enter->results.at[i], write, leave)),
                FG_ERROR_UNSUPPORTED,
                "the body writes to a tensor that its loop was also given, as %s; pass the loop a clone",
                i < carry_count ? "a carry" : "one of the xs");
}

static void check_region(const views *v, const node *enter) {
    const node *leave = region_end(v->trace, enter);
    for (int index = enter->index + 1; index < leave->index; index++) {
        const node *n = v->trace->nodes.at[index];
        current_origin = n->origin;
        if (node_primitive(n) == PRIM_WRITE) {
            REQUIRE(root_of(v, n->operands.at[0])->node != enter, FG_ERROR_UNSUPPORTED,
                    "a body cannot write to its own parameters; return the new value, or write to a clone");
            check_write_misses_arguments(v, n, enter, leave);
        }
        REQUIRE(
            autograd_op_of(n) != AUTOGRAD_SET_FLAG || !is_made_before(n->operands.at[0], enter),
            FG_ERROR_UNSUPPORTED,
            "a body cannot change whether a tensor from outside it requires grad; do that before the loop or "
            "the branch, or to a detach of the tensor");
        REQUIRE(autograd_op_of(n) != AUTOGRAD_SUPERSEDE, FG_ERROR_UNSUPPORTED,
                "a body cannot change a tensor through `.data`");
    }
}

void check_regions(const views *v) {
    EACH (n, v->trace->nodes)
        if (node_enters_region(*n))
            check_region(v, *n);
}
