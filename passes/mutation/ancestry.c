/* Follows histories back from some tensors, as a backward would, through the tables of views and flags.
 *
 * A tensor that is no view gets a new flag each time that it gets a new history, so a flag serves as a node
 * of the graph. A view's history is that of its parent, as of the last time that the view was made or made
 * again. */
#include "passes/autodiff/graph.h"
#include "passes/mutation/passes.h"
#include "trace/autograd.h"

typedef struct reading {
    const value *tensor;
    int time;
} reading;

typedef VECTOR(reading) readings;

static bool has_changed(const ancestry *found, const value *x, int time) {
    return found->views->aliases[x->id].changed_at < time;
}

static void follow_view(ancestry *found, readings *pending, reading view) {
    const value *x = view.tensor;
    if (flag_is_borrowed(found->flags, x, view.time))
        return;
    table_set(&found->tensors, x, (void *)x);
    PUSH(*pending, (reading){found->views->aliases[x->id].parent,
                             has_changed(found, x, view.time) ? view.time : x->node->index});
}

static void follow_history(ancestry *found, readings *pending, const value *x, const flag *history) {
    if (table_get(&found->histories, history))
        return;
    table_set(&found->histories, history, (void *)history);
    if (history->is_leaf || history->reason == FLAG_INPUT) {
        table_set(&found->tensors, x, (void *)x);
        return;
    }
    const node *n = found->views->trace->nodes.at[history->made_at];
    found->is_inexact |= node_is_sweep(n);
    if (node_primitive(n) == PRIM_WRITE) { // what is overwritten gets zeros, and so is reached too
        PUSH(*pending, (reading){x, n->index});
        PUSH(*pending, (reading){n->operands.at[1], n->index});
        return;
    }
    for (int i = 0; i < n->operands.count; i++)
        if (carries_gradient(n, i))
            PUSH(*pending, (reading){n->operands.at[i], n->index});
}

ancestry find_ancestry(const views *v, const flag_table *flags, values outputs) {
    ancestry found = {v, flags, .is_inexact = v->has_regions};
    readings pending = {0};
    EACH (y, outputs)
        PUSH(pending, (reading){*y, v->trace->nodes.count});
    while (pending.count) {
        reading next = pending.at[--pending.count];
        const flag *state = flag_at(flags, next.tensor, next.time);
        if (!state->requires_grad)
            continue;
        if (base_at(flags, next.tensor, next.time) == next.tensor)
            follow_history(&found, &pending, next.tensor, state);
        else
            follow_view(&found, &pending, next);
    }
    return found;
}

bool ancestry_includes(const ancestry *found, const value *x) {
    const flag *now = flag_at(found->flags, x, found->views->trace->nodes.count);
    return now->requires_grad && (table_get(&found->tensors, x) || table_get(&found->histories, now));
}
