/* Drops the markers that say nothing new, since no reader needs more of their results in any case. That is
 * most of them, and each would keep two views from becoming one, or hide a pattern from a later pass. */
#include "passes/analysis/demands.h"
#include "passes/optimize/optimize.h"

const trace *drop_implied_markers(const trace *source) {
    demands found = find_demands(source);
    bool has_any = false;
    EACH (n, source->nodes)
        has_any |= node_is_marker(*n) && prefix_is_implied(found, *n);
    if (!has_any)
        return source;
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        const node *n = *each;
        if (node_is_marker(n) && prefix_is_implied(found, n))
            rewrite_bind(&r, n, one(r.map[n->operands.at[0]->id]));
        else
            rewrite_node(&r, n);
    }
    return rewrite_end(&r);
}
