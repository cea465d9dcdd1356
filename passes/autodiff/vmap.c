/* vmap: applies once more each node that depends on the inputs, to tensors with a new first dim. The nodes
 * for one row are left for dead-code elimination. */
#include "passes/autodiff/loops.h"
#include "passes/autodiff/sweeps.h"
#include "trace/autograd.h"
#include "trace/build.h"

/* The batch that stands for `x`. A value that is the same for every row is broadcast. */
static value *batch_of(const value_table *batched, value *x, int64_t size) {
    value *batch = table_get(batched, x);
    return batch ? batch : ir_broadcast(x, shape_inserted(x->shape, 0, size));
}

static const trace *map_body(const trace *body, int64_t size) {
    trace *outer = current_trace, *mapped = trace_begin(body->name, KEEP_RULES);
    values batches = no_values(body->parameters.count), rows = no_values(batches.count);
    for (int i = 0; i < batches.count; i++) {
        const value *x = body->parameters.at[i].value;
        batches.at[i] = trace_parameter(x->name, x->dtype, shape_inserted(x->shape, 0, size))->value;
    }
    for (int i = 0; i < rows.count; i++)
        rows.at[i] = stand_in_for_row(batches.at[i]);
    values results = map_over(trace_inline(body, rows), rows, batches);
    EACH (y, results)
        trace_return(*y);
    current_trace = outer;
    return mapped;
}

/* Decomposing a custom function would lose its rules, so they are mapped with it. */
static values map_custom(const node *n, arg *args, int64_t size) {
    for (int which = CUSTOM_FORWARD; which < CUSTOM_ARG_COUNT; which++)
        if (args[which].kind == ARG_TRACE)
            args[which].body = map_body(args[which].body, size);
    return apply(n->op, args);
}

static values map_node(const value_table *batched, const node *n, int64_t size) {
    values batches = no_values(n->operands.count);
    for (int i = 0; i < batches.count; i++)
        batches.at[i] = node_is_loop(n) ? table_get(batched, n->operands.at[i])
                                        : batch_of(batched, n->operands.at[i], size);

    if (node_is_loop(n))
        return map_over_loop(n, batches, size);
    if (autograd_op_of(n) == AUTOGRAD_CUSTOM)
        return map_custom(n, args_with_operands(n, batches.at), size);
    if (n->op->batch)
        return n->op->batch(n, (op_args){n->op, args_with_operands(n, batches.at)});
    if ((n->op->flags & OP_POINTWISE) || primitive_is_pointwise(node_primitive(n)))
        return apply(n->op, args_with_operands(n, batches.at));

    REQUIRE(!n->op->infer, FG_ERROR_UNSUPPORTED, "%s has no batching rule", n->op->name);
    unfolded parts = unfold(n);
    for (int i = 0; i < batches.count; i++)
        if (!table_get(batched, n->operands.at[i]))
            parts.operands.at[i] = NULL;
    return map_over(parts.results, parts.operands, batches);
}

static bool reads_batch(const value_table *batched, const node *n) {
    EACH (x, n->operands)
        if (table_get(batched, *x))
            return true;
    return false;
}

values map_over(values outputs, values inputs, values batches) {
    origin where = current_origin;
    bool no_grad = current_trace->no_grad, backward = current_trace->backward;

    value_table batched = {0};
    int end = current_trace->nodes.count, first = end;
    int64_t size = batches.at[0]->shape.at[0];
    for (int i = 0; i < inputs.count; i++)
        if (inputs.at[i]) {
            table_set(&batched, inputs.at[i], batches.at[i]);
            first = (int)min_i64(first, inputs.at[i]->node ? inputs.at[i]->node->index : 0);
        }

    for (int index = first; index < end; index++) {
        const node *n = current_trace->nodes.at[index];
        if (!reads_batch(&batched, n))
            continue;
        rewrite_enter(n);
        current_trace->no_grad |= no_grad;
        values results = map_node(&batched, n, size);
        for (int i = 0; i < n->results.count; i++)
            if (!table_get(&batched, n->results.at[i]))
                table_set(&batched, n->results.at[i], results.at[i]);
    }

    current_origin = where;
    current_trace->no_grad = no_grad;
    current_trace->backward = backward;
    values results = no_values(outputs.count);
    for (int i = 0; i < outputs.count; i++)
        results.at[i] = batch_of(&batched, outputs.at[i], size);
    return results;
}
