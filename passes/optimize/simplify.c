/* Value numbering, with identities. Each node is copied into the new trace and looked up by its op and args.
 * If an equal node is there already, that one is used. If not, and an identity applies, the nodes that it
 * builds go through the same steps in their turn. Otherwise the node stays. */
#include "passes/analysis/structure.h"
#include "passes/optimize/optimize.h"
#include "trace/survivors.h"

#include <string.h>

typedef struct simplifier {
    table seen;                   /* from a node's key to the node */
    VECTOR(value *) replacements; /* by id in the new trace: the value that stands for it */
    key words;
} simplifier;

/* The place in `seen` for nodes that are equal to `n`. Nested functions are compared in full. */
static void **find_equal(simplifier *s, const node *n) {
    s->words.count = 0;
    PUSH(s->words, (int64_t)(intptr_t)n->op);
    PUSH(s->words, n->origin.is_repeated); // to merge such a node with its first would keep that in memory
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

static void set_replacement(simplifier *s, const value *x, value *replacement) {
    while (s->replacements.count <= x->id)
        PUSH(s->replacements, NULL);
    s->replacements.at[x->id] = replacement;
}

static values simplify_node(simplifier *s, const node *old, value *const *map);

/* Takes back the nodes that an identity has added since `first`, and simplifies each. Gives what then stands
 * for `built`. */
static value *simplify_built(simplifier *s, int first, const value *built) {
    int count = current_trace->nodes.count - first;
    node **added = COPY(node *, current_trace->nodes.at + first, count);
    current_trace->nodes.count = first;
    for (int i = 0; i < count; i++) {
        value *replacement = simplify_node(s, added[i], s->replacements.at).at[0];
        set_replacement(s, added[i]->results.at[0], replacement);
    }
    return s->replacements.at[built->id];
}

/* Gives what stands for the results of `old`, whose operands `map` leads to. */
static values simplify_node(simplifier *s, const node *old, value *const *map) {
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
        return one(simplify_built(s, position, simpler));
    }
    *find_equal(s, n) = n;
    EACH (made, n->results)
        set_replacement(s, *made, *made);
    return n->results;
}

static trace *number_values(const trace *source) {
    arena mark = arena_mark();
    simplifier s = {0};
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (input, current_trace->parameters)
        set_replacement(&s, input->value, input->value);
    EACH (old, source->nodes) {
        rewrite_enter(*old);
        current_trace->no_grad = false;
        if (node_primitive(*old) == PRIM_GRAFT) // it only steers derivatives, which have been taken
            rewrite_bind(&r, *old, one(r.map[(*old)->operands.at[0]->id]));
        else
            rewrite_bind(&r, *old, simplify_node(&s, *old, r.map));
    }
    return eliminate_dead_code(trace_surviving(mark, rewrite_end(&r)));
}

/* Markers can be compared only once equal counts are one value, and dropping them lets more identities apply.
 */
trace *simplify(const trace *source) {
    trace *numbered = number_values(source);
    const trace *unmarked = drop_implied_markers(numbered);
    return unmarked == numbered ? numbered : number_values(unmarked);
}
