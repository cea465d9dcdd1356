/* Value numbering. Each node is copied, and then every node that the copy added is settled: replaced by an
 * identity, or by an equal node seen before, or else remembered. What an identity builds is settled in turn.
 */
#include "passes/analysis/structure.h"
#include "passes/optimize/optimize.h"

#include <string.h>

typedef struct simplifier {
    table seen;              /* from a node's key to the node */
    VECTOR(value *) settled; /* by id in the new trace: the value that stands for it */
    key words;
} simplifier;

static void **find_equal(simplifier *s, const node *n) {
    s->words.count = 0;
    PUSH(s->words, (int64_t)(intptr_t)n->op);
    primitive p = node_primitive(n);
    if (p == PRIM_ADD || p == PRIM_MUL) { // these commute
        PUSH(s->words, min_i64(n->operands.at[0]->id, n->operands.at[1]->id));
        PUSH(s->words, max_i64(n->operands.at[0]->id, n->operands.at[1]->id));
    } else if (p == PRIM_ENSURE) { // of two checks of one condition, only the first can fail
        PUSH(s->words, n->operands.at[0]->id);
    } else {
        describe_args(&s->words, n);
    }
    return table_insert_key(&s->seen, &s->words);
}

static void record(simplifier *s, const value *x, value *standing) {
    while (s->settled.count <= x->id)
        PUSH(s->settled, NULL);
    s->settled.at[x->id] = standing;
}

static values settle(simplifier *s, const node *old, value *const *map);

/* Settles the nodes that an identity has added since `first`, and gives what then stands for `built`. */
static value *settle_built(simplifier *s, int first, const value *built) {
    int count = current_trace->nodes.count - first;
    node **added = COPY(node *, current_trace->nodes.at + first, count);
    current_trace->nodes.count = first;
    for (int i = 0; i < count; i++) {
        value *standing = settle(s, added[i], s->settled.at).at[0];
        record(s, added[i]->results.at[0], standing);
    }
    return s->settled.at[built->id];
}

static values settle(simplifier *s, const node *old, value *const *map) {
    rewrite mapped = {.map = (value **)map};
    apply(old->op, rewrite_args(&mapped, old));
    int position = current_trace->nodes.count - 1;
    node *n = current_trace->nodes.at[position];

    const node *equal = *find_equal(s, n);
    if (equal) {
        current_trace->nodes.count = position;
        return equal->results;
    }
    value *simpler = find_identity(n);
    if (simpler) {
        // Withdraw the node from under what the identity built.
        node **nodes = current_trace->nodes.at;
        current_trace->nodes.count--;
        memmove(&nodes[position], &nodes[position + 1],
                (current_trace->nodes.count - position) * sizeof(node *));
        return one(settle_built(s, position, simpler));
    }
    *find_equal(s, n) = n;
    EACH (made, n->results)
        record(s, *made, *made);
    return n->results;
}

trace *simplify(const trace *source) {
    simplifier s = {0};
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (input, current_trace->parameters)
        record(&s, input->value, input->value);
    EACH (old, source->nodes) {
        rewrite_enter(*old);
        current_trace->no_grad = false;
        if (node_primitive(*old) == PRIM_GRAFT)
            rewrite_bind(&r, *old, one(r.map[(*old)->operands.at[0]->id]));
        else
            rewrite_bind(&r, *old, settle(&s, *old, r.map));
    }
    return eliminate_dead_code(rewrite_end(&r));
}
