/* Forward mode: visits nodes in order, and has each op's rule turn the tangents of its operands into those of
 * its results. It never looks at requires_grad or at grad mode. */
#include "passes/autodiff/loops.h"
#include "passes/autodiff/sweeps.h"
#include "trace/autograd.h"
#include "trace/build.h"

static values apply_linear(const node *n, values tangents) {
    values operands = tuple(n->operands.at, n->operands.count);
    for (int i = 0; i < operands.count; i++)
        if (carries_tangent(n, i))
            operands.at[i] = tangents.at[i] ? tangents.at[i] : ir_like(operands.at[i], 0);
    return apply(n->op, args_with_operands(n, operands.at));
}

static value *sum_slopes(const node *n, values tangents) {
    value *total = NULL;
    for (int i = 0; i < tangents.count; i++)
        if (tangents.at[i])
            total = ir_accumulate(total, n->op->slope(n, i, tangents.at[i]));
    return total;
}

static values apply_jvp(const subgraph *graph, const node *n, values tangents) {
    values results = no_values(n->results.count);
    bool *wanted = NEW(bool, results.count), any = false;
    for (int i = 0; i < results.count; i++)
        any |= wanted[i] =
            dtype_is_differentiable(n->results.at[i]->dtype) && table_get(&graph->upstream, n->results.at[i]);
    if (!any)
        return results;
    values pushed = n->op->jvp(n, tangents.at, wanted);
    REQUIRE(pushed.count == results.count, FG_ERROR_INTERNAL, "the jvp of %s gave %d tangents for %d results",
            n->op->name, pushed.count, results.count);
    for (int i = 0; i < results.count; i++)
        results.at[i] = wanted[i] ? pushed.at[i] : NULL;
    return results;
}

static values apply_rule(const subgraph *graph, const node *n, values tangents) {
    if (node_primitive(n) == PRIM_GRAFT)
        return one(tangents.at[graft_operand(n, GRAFT_TANGENT)]);
    if (node_is_loop(n))
        return push_forward_loop(n, tangents);
    if (n->op->jvp)
        return apply_jvp(graph, n, tangents);
    if (n->op->flags & OP_LINEAR)
        return apply_linear(n, tangents);
    if (n->op->slope)
        return one(sum_slopes(n, tangents));
    REQUIRE(!n->op->infer, FG_ERROR_UNSUPPORTED, "%s has no forward derivative", n->op->name);
    unfolded parts = unfold(n);
    return push_forward(parts.results, parts.operands, tangents);
}

static void set_tangent(value_table *known, const value *x, value *tangent) {
    if (!tangent || !dtype_is_differentiable(x->dtype))
        return;
    REQUIRE(shape_equal(tangent->shape, x->shape), FG_ERROR_INTERNAL, "a rule gave %s as the tangent of %s",
            value_type_text(tangent), value_type_text(x));
    table_set(known, x, ir_accumulate(table_get(known, x), ir_convert(tangent, x->dtype)));
}

static void push_through(const subgraph *graph, value_table *known, const node *n) {
    values tangents = no_values(n->operands.count);
    bool any = false;
    for (int i = 0; i < tangents.count; i++)
        if (carries_tangent(n, i))
            any |= (tangents.at[i] = table_get(known, n->operands.at[i])) != NULL;
    if (!any)
        return;
    values results = apply_rule(graph, n, tangents);
    for (int i = 0; i < results.count; i++)
        set_tangent(known, n->results.at[i], results.at[i]);
}

values push_forward(values outputs, values inputs, values tangents) {
    origin where = current_origin;
    bool no_grad = current_trace->no_grad, backward = current_trace->backward;

    value_table known = {0};
    values seeded = no_values(inputs.count);
    for (int i = 0; i < inputs.count; i++)
        if (tangents.at[i])
            set_tangent(&known, seeded.at[i] = inputs.at[i], tangents.at[i]);

    subgraph graph = subgraph_between(seeded, outputs, carries_tangent);
    EACH (n, graph.nodes) {
        rewrite_enter(*n);
        current_trace->no_grad |= no_grad;
        push_through(&graph, &known, *n);
    }

    current_origin = where;
    current_trace->no_grad = no_grad;
    current_trace->backward = backward;
    values results = no_values(outputs.count);
    for (int i = 0; i < outputs.count; i++)
        results.at[i] = table_get(&known, outputs.at[i]);
    return results;
}
