/* What is the same at every step is done once, before the loop. */
#include "passes/loops/builder.h"
#include "passes/loops/passes.h"

const bool *find_invariant(const loop_call *call) {
    const trace *body = call->body;
    bool *is_invariant = NEW(bool, body->value_count);
    for (int i = first_captured(call); i < body->parameters.count; i++)
        is_invariant[body->parameters.at[i].value->id] = true;
    EACH (each, body->nodes) {
        const node *n = *each;
        bool stays_same = !n->can_fail && !node_is_loop(n); // a loop that would never have run may never end
        EACH (x, n->operands)
            stays_same &= is_invariant[(*x)->id];
        EACH (y, n->results)
            is_invariant[(*y)->id] = stays_same;
    }
    return is_invariant;
}

/* Recurses as deep as views are stacked on each other. */
value *made_outside(const loop_call *call, const value *x) {
    for (int i = 0; !x->node; i++)
        if (call->body->parameters.at[first_captured(call) + i].value == x)
            return call->captured.at[i];
    values operands = tuple(x->node->operands.at, x->node->operands.count);
    EACH (operand, operands)
        *operand = made_outside(call, *operand);
    return apply(x->node->op, args_with_operands(x->node, operands.at)).at[0];
}

values hoist_invariants(loop_call call, const target *machine) {
    if (!loop_repeats(&call))
        return apply_loop(call);
    const bool *is_invariant = find_invariant(&call);
    node marks = current_marks();
    rewrite r = map_captured(&call);
    EACH (n, call.body->nodes)
        if ((*n)->results.count && is_invariant[(*n)->results.at[0]->id])
            rewrite_node(&r, *n);

    rewrite_enter(&marks);
    loop_builder b = loop_begin_again(call, &r);
    EACH (n, call.body->nodes)
        if (!(*n)->results.count || !is_invariant[(*n)->results.at[0]->id] || node_is_free(*n))
            rewrite_node(&r, *n);
    return loop_end(&b, values_mapped(&r, results_of(call.body)));
}
