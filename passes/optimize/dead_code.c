/* Dead-code elimination: a copy of the nodes that a call needs. */
#include "passes/analysis/liveness.h"
#include "passes/optimize/optimize.h"

/* Some ops have a cheaper form for when only some of their results are used. False if `n` has none. */
static bool try_pruning(rewrite *r, const node *n, const bool *live) {
    bool *used = NEW(bool, n->results.count);
    for (int i = 0; i < n->results.count; i++)
        used[i] = live[n->results.at[i]->id];
    rewrite_enter(n);
    values pruned = n->op->prune((op_args){n->op, rewrite_args(r, n)}, used);
    for (int i = 0; i < pruned.count; i++)
        r->map[n->results.at[i]->id] = pruned.at[i];
    return pruned.count > 0;
}

trace *eliminate_dead_code(const trace *source) {
    liveness live = find_live(source);
    rewrite r = rewrite_begin(source, source->keeps);
    for (int index = 0; index < source->nodes.count; index++) {
        const node *n = source->nodes.at[index];
        if (live.nodes[index] && !(n->op->prune && try_pruning(&r, n, live.values)))
            rewrite_node(&r, n);
    }
    return rewrite_end(&r);
}
