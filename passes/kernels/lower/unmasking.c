/* Takes out of the trace each prefix_of that the nests' limits will stand for: all markers, and the masks
 * that only sums read. So none of those gets between a value and its views, its product or its destination.
 *
 * What is left no longer says the same by itself, and only lowering sees it. Its values keep their ids and
 * its nodes their indices, so the demands hold for it as they are, and its nests can be traced back to the
 * source. */
#include "passes/kernels/lower/lowerer.h"

/* It is made from parameters alone, by arithmetic on single integers. */
static bool is_early(const node *n, const bool *is_made) {
    primitive p = node_primitive(n);
    if (!primitive_is_pointwise(p) && !primitive_is_view(p) && p != PRIM_CONSTANT)
        return false;
    bool early = !dtype_is_float(n->results.at[0]->dtype) && shape_count(n->results.at[0]->shape) == 1;
    EACH (x, n->operands)
        early &= !(*x)->node || is_made[(*x)->node->index];
    return early;
}

static void copy_node(trace *to, const rewrite *r, const node *old) {
    node *n = COPY(node, old, 1);
    n->args = rewrite_args(r, old);
    n->operands.at = COPY(value *, old->operands.at, old->operands.count);
    n->results.at = COPY(value *, old->results.at, old->results.count);
    EACH (x, n->operands)
        *x = r->map[(*x)->id];
    EACH (y, n->results) {
        *y = COPY(value, *y, 1);
        (*y)->node = n;
        r->map[(*y)->id] = *y;
    }
    PUSH(to->nodes, n);
}

/* A count can limit only the nests that come after it, so those that depend on nothing else go first. */
static void copy_nodes(trace *to, const rewrite *r, demands found) {
    bool *is_made = NEW(bool, r->source->nodes.count);
    EACH (n, r->source->nodes)
        if ((is_made[(*n)->index] = is_early(*n, is_made)))
            copy_node(to, r, *n);
    EACH (each, r->source->nodes) {
        const node *n = *each;
        if (node_is_marker(n) || (node_is_mask(n) && prefix_is_implied(found, n)))
            r->map[n->results.at[0]->id] = r->map[n->operands.at[0]->id];
        else if (!is_made[n->index])
            copy_node(to, r, n);
    }
}

static values list_counts(const rewrite *r, demands found) {
    bool *is_count = NEW(bool, r->source->value_count);
    for (int id = 0; id < r->source->value_count; id++) {
        EACH (each, found.needed[id])
            is_count[each->count->id] = true;
        EACH (each, found.masked_terms[id])
            is_count[each->count->id] = true;
    }
    return values_marked((values){r->map, r->source->value_count}, is_count);
}

unmasked unmask(const trace *source) {
    demands found = find_demands(source);
    if (!trace_has_counts(source))
        return (unmasked){source, found};
    rewrite r = {source, NEW(value *, source->value_count)};
    trace *to = COPY(trace, source, 1);
    to->parameters.at = COPY(parameter, source->parameters.at, source->parameters.count);
    to->results.at = COPY(result, source->results.at, source->results.count);
    to->nodes.at = NULL, to->nodes.count = to->nodes.capacity = 0;
    EACH (input, to->parameters)
        r.map[input->value->id] = input->value;
    copy_nodes(to, &r, found);
    EACH (input, to->parameters)
        input->final = input->final ? r.map[input->final->id] : NULL;
    EACH (returned, to->results)
        returned->value = r.map[returned->value->id];
    return (unmasked){to, found, list_counts(&r, found), r.map};
}
