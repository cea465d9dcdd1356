/* Says with markers how much of a loop's operands and stacks is needed. The passes before this one add
 * operands and stacks that have none. And once the rows are split and the program is cut, a body and the
 * piece before it are each planned by themselves, with no view of who reads what they make. */
#include "passes/analysis/demands.h"
#include "passes/loops/passes.h"

/* A loop that reads the stack of another needs no marker between them, since that one's body has its own. */
static values marked_operands(const rewrite *r, demands found, const node *loop) {
    values operands = tuple(loop->operands.at, loop->operands.count);
    EACH (x, operands) {
        cutoffs needed = node_is_loop((*x)->node) ? (cutoffs){0} : found.needed[(*x)->id];
        *x = apply_markers(r->map[(*x)->id], needed, r->map);
    }
    return operands;
}

static const trace *with_marked_results(const trace *source, const cutoffs *of_results) {
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (n, source->nodes)
        rewrite_node(&r, *n);
    trace *marked = rewrite_end(&r);
    for (int i = 0; i < marked->results.count; i++)
        marked->results.at[i].value = apply_markers(marked->results.at[i].value, of_results[i], r.map);
    return marked;
}

/* Recurses as deep as loops nest. */
const trace *mark_loops(const trace *source) {
    if (!trace_has_counts(source))
        return source;
    demands found = find_demands(source);
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    trace *marked = current_trace;
    EACH (each, source->nodes) {
        node n = **each;
        if (!node_is_loop(&n)) {
            rewrite_node(&r, &n);
            continue;
        }
        const trace *body =
            mark_loops(with_marked_results(loop_call_of(&n).body, demands_on_body(found, &n)));
        current_trace = marked;
        rewrite_enter(&n);
        n.args = args_with_operands(&n, marked_operands(&r, found, &n).at);
        loop_call call = loop_call_of(&n);
        call.body = body;
        rewrite_bind(&r, &n, apply_loop(call));
    }
    return rewrite_end(&r);
}
