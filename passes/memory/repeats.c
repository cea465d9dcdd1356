/* Gives the backward its own copy of each dropped value. The copy is made just before the first node that
 * reads it, and serves all the later ones, so no value is computed more than twice. */
#include "passes/memory/passes.h"
#include "passes/optimize/optimize.h"

#include <stdlib.h>

typedef struct repeater {
    rewrite first, second; /* each value as the forward reads it, and as the backward does */
    bool *is_due;          /* by id: the backward reads a copy of it, which has not been made yet */
    VECTOR(const node *) pending;
} repeater;

static int in_order(const void *a, const void *b) {
    return (*(const node *const *)a)->index - (*(const node *const *)b)->index;
}

static void ask_for_operands(repeater *r, const node *n, bool *is_asked) {
    EACH (x, n->operands)
        if (r->is_due[(*x)->id] && !is_asked[(*x)->node->index]) {
            is_asked[(*x)->node->index] = true;
            PUSH(r->pending, (*x)->node);
        }
}

static void repeat_operands(repeater *r, const node *reader, bool *is_asked) {
    r->pending.count = 0;
    ask_for_operands(r, reader, is_asked);
    for (int i = 0; i < r->pending.count; i++)
        ask_for_operands(r, r->pending.at[i], is_asked);
    if (r->pending.count)
        qsort((void *)r->pending.at, (size_t)r->pending.count, sizeof(node *), in_order);
    EACH (each, r->pending) {
        const node *n = *each;
        rewrite_enter(n);
        current_origin.is_repeated = true;
        values made = apply(n->op, rewrite_args(&r->second, n));
        for (int i = 0; i < made.count; i++) {
            int id = n->results.at[i]->id;
            r->second.map[id] = r->is_due[id] ? made.at[i] : r->second.map[id];
            r->is_due[id] = false;
        }
    }
}

/* The backward of a loop runs the body's forward too, and there only the checkpoints tell the two apart. */
static const bool *find_backward(const trace *t, int dropped_parts) {
    bool *is_backward = NEW(bool, t->nodes.count);
    EACH (n, t->nodes) {
        int checkpoint = (*n)->origin.checkpoint;
        is_backward[(*n)->index] = checkpoint < 0 || (dropped_parts && !checkpoint && (*n)->backward);
    }
    return is_backward;
}

static const trace *repeat_in(const trace *source, int dropped_parts);

/* The same nodes, with the same done in the body of each loop. */
static const trace *repeat_in_bodies(const trace *source, int dropped_parts) {
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    trace *outer = current_trace;
    EACH (each, source->nodes) {
        node n = **each;
        if (!node_is_loop(&n)) {
            rewrite_node(&r, &n);
            continue;
        }
        n.args = rewrite_args(&r, &n);
        loop_call call = loop_call_of(&n);
        call.body = repeat_in(call.body, dropped_parts);
        current_trace = outer;
        rewrite_enter(&n);
        rewrite_bind(&r, &n, apply_loop(call));
    }
    return rewrite_end(&r);
}

/* Simplifying comes first, since a derivative rule may compute again what the forward has. Recurses as deep
 * as loops nest. */
static const trace *repeat_in(const trace *source, int dropped_parts) {
    source = simplify(trace_has_loops(source) ? repeat_in_bodies(source, dropped_parts) : source);
    const bool *is_backward = find_backward(source, dropped_parts);
    const bool *is_dropped = choose_dropped(source, is_backward, dropped_parts);

    repeater r = {rewrite_begin(source, KEEP_PRIMITIVES),
                  .is_due = COPY(bool, is_dropped, source->value_count)};
    r.second = (rewrite){source, COPY(value *, r.first.map, source->value_count)};
    bool *is_asked = NEW(bool, source->nodes.count), *has_copy = COPY(bool, is_dropped, source->value_count);
    EACH (each, source->nodes) {
        const node *n = *each;
        bool reads_copies = is_backward[n->index];
        if (reads_copies)
            repeat_operands(&r, n, is_asked);
        rewrite_enter(n);
        values made = apply(n->op, rewrite_args(reads_copies ? &r.second : &r.first, n));
        rewrite_bind(&r.first, n, made);
        rewrite_bind(&r.second, n, made);
        if (!reads_copies && primitive_is_view(node_primitive(n)) && has_copy[n->operands.at[0]->id])
            r.is_due[n->results.at[0]->id] = has_copy[n->results.at[0]->id] = true;
    }
    return rewrite_end(&r.first);
}

static bool is_backward_of_checkpoint(const node *n) {
    return n->origin.checkpoint < 0;
}

const trace *repeat_for_backward(const trace *source) {
    int parts = source->thrift.dropped_parts;
    return parts || find_nested_node(source, is_backward_of_checkpoint) ? repeat_in(source, parts) : source;
}
