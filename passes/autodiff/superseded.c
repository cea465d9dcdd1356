#include "passes/autodiff/superseded.h"

#include <string.h>

typedef struct successor {
    value *later;
    bool has_other_memory;
} successor;

void supersede(value_table *superseded, const value *earlier, value *later, bool has_other_memory) {
    if (earlier != later)
        table_set(superseded, earlier, COPY(successor, (&(successor){later, has_other_memory}), 1));
}

/* Whether PyTorch would have kept the view `x` for `reader`, rather than the tensor that it is a view of. The
 * views that an op takes for itself are ours alone. */
static bool is_kept_as_view(const value *x, const node *reader) {
    return x->node->origin.call != reader->origin.call;
}

static value *latest(const value_table *superseded, value *x, const node *reader, bool is_viewed) {
    const successor *next = table_get(superseded, x);
    if (next)
        return is_viewed && next->has_other_memory ? x : latest(superseded, next->later, reader, is_viewed);
    if (!primitive_is_view(node_primitive(x->node)))
        return x;
    value *old_parent = x->node->operands.at[0];
    value *parent = latest(superseded, old_parent, reader, is_viewed || is_kept_as_view(x, reader));
    return parent == old_parent ? x : apply(x->node->op, args_with_operands(x->node, &parent)).at[0];
}

const node *as_rules_see(const node *n, const value_table *superseded) {
    if (!superseded || !superseded->count || primitive_is_view(node_primitive(n)))
        return n;
    /* PyTorch's `linear` keeps a transposed view of its weight, where other ops keep the weight itself. */
    bool transposes_weight = n->origin.op && strcmp(n->origin.op, "linear") == 0;
    node *seen = COPY(node, n, 1);
    seen->operands = tuple(n->operands.at, n->operands.count);
    EACH (x, seen->operands)
        *x = latest(superseded, *x, n, transposes_weight);
    seen->args = args_with_operands(n, seen->operands.at);
    return seen;
}
