/* Forward mode and vmap over a loop, and what all the sweeps share. reverse_loops.c has reverse mode. */
#include "passes/autodiff/loops.h"

#include "passes/autodiff/sweeps.h"
#include "passes/loops/builder.h"
#include "trace/autograd.h"
#include "trace/build.h"

/* What depends on what. These functions recurse as deep as loops nest. */

static void add_to(value_table *set, values added) {
    EACH (x, added)
        if (*x)
            table_set(set, *x, *x);
}

static void follow_down(subgraph *graph, const node *n) {
    bool *is_reached = NEW(bool, n->operands.count), any = false;
    for (int i = 0; i < n->operands.count; i++)
        any |= is_reached[i] = table_get(&graph->downstream, n->operands.at[i]) && graph->follows(n, i);
    if (!any)
        return;
    loop_call call = node_is_loop(n) ? loop_call_of(n) : (loop_call){0};
    add_to(&graph->downstream,
           call.body ? values_marked(n->results, spread_through_steps(&call, is_reached, graph->follows))
                     : n->results);
}

static void follow_up(subgraph *graph, const node *n) {
    values reached = no_values(n->results.count);
    bool any = false;
    for (int i = 0; i < reached.count; i++)
        any |= (reached.at[i] = table_get(&graph->upstream, n->results.at[i])) != NULL;
    if (!any)
        return;
    loop_call call = node_is_loop(n) ? loop_call_of(n) : (loop_call){0};
    const bool *is_useful = call.body ? find_useful_operands(&call, reached, graph->follows) : NULL;
    for (int i = 0; i < n->operands.count; i++)
        if (graph->follows(n, i) && (!is_useful || is_useful[i]))
            table_set(&graph->upstream, n->operands.at[i], n->operands.at[i]);
}

/* Under vmap a loop's condition reaches all its results, which the bodies do not show. */
static bool must_look_into_loops(const subgraph *graph) {
    bool has_loop = false;
    EACH (n, graph->nodes)
        has_loop |= node_is_loop(*n);
    return has_loop && graph->follows != carries_anything;
}

static subgraph with_exact_downstream(subgraph graph, values inputs) {
    if (!must_look_into_loops(&graph))
        return graph;
    graph.downstream = (value_table){0};
    add_to(&graph.downstream, inputs);
    EACH (n, graph.nodes)
        follow_down(&graph, *n);
    return graph;
}

static subgraph with_exact_upstream(subgraph graph, values outputs) {
    if (!must_look_into_loops(&graph))
        return graph;
    graph.upstream = (value_table){0};
    add_to(&graph.upstream, outputs);
    for (int i = graph.nodes.count - 1; i >= 0; i--)
        follow_up(&graph, graph.nodes.at[i]);
    return graph;
}

subgraph subgraph_through_loops(values inputs, values outputs, edge_test *follows) {
    return with_exact_upstream(with_exact_downstream(subgraph_between(inputs, outputs, follows), inputs),
                               outputs);
}

/* Each round but the last marks one more carry, so there are no more rounds than carries. */
static const bool *spread(values parameters, values results, int carry_count, bool *marked,
                          edge_test *follows) {
    bool *reached = NEW(bool, results.count);
    for (bool has_grown = true; has_grown;) {
        values inputs = values_marked(parameters, marked);
        subgraph graph = with_exact_downstream(subgraph_between(inputs, results, follows), inputs);
        has_grown = false;
        for (int i = 0; i < results.count; i++) {
            reached[i] = table_get(&graph.downstream, results.at[i]) &&
                         (follows == carries_anything || dtype_is_differentiable(results.at[i]->dtype));
            if (i >= carry_count)
                continue;
            has_grown |= reached[i] && !marked[i];
            reached[i] = marked[i] |= reached[i];
        }
    }
    return reached;
}

const bool *spread_through_steps(const loop_call *call, bool *marked, edge_test *follows) {
    return spread(parameters_of(call->body), results_of(call->body), call->carries.count, marked, follows);
}

/* Each round but the last finds one more carry, so there are no more rounds than carries. */
const bool *find_useful_operands(const loop_call *call, values cotangents, edge_test *follows) {
    values parameters = parameters_of(call->body), results = results_of(call->body);
    bool *has_cotangent = NEW(bool, results.count), *is_useful = NEW(bool, parameters.count);
    for (int i = 0; i < results.count; i++)
        has_cotangent[i] = cotangents.at[i] != NULL;
    for (bool has_grown = true; has_grown;) {
        values outputs = values_marked(results, has_cotangent);
        subgraph graph = with_exact_upstream(subgraph_between(parameters, outputs, follows), outputs);
        has_grown = false;
        for (int i = 0; i < parameters.count; i++) {
            is_useful[i] = table_get(&graph.upstream, parameters.at[i]) != NULL;
            if (i >= call->carries.count)
                continue;
            has_grown |= is_useful[i] && !has_cotangent[i];
            is_useful[i] = has_cotangent[i] |= is_useful[i];
        }
    }
    return is_useful;
}

static bool *marks_of(values optional) {
    bool *marked = NEW(bool, optional.count);
    for (int i = 0; i < optional.count; i++)
        marked[i] = optional.at[i] != NULL;
    return marked;
}

/* Puts the entries of `packed` at the places that are marked, in order. */
static values spread_out(value *const *packed, const bool *marked, int count) {
    values all = no_values(count);
    for (int i = 0; i < count; i++)
        all.at[i] = marked[i] ? *packed++ : NULL;
    return all;
}

/* Forward mode. The new loop carries the tangents beside the values. */

values push_forward_loop(const node *n, values tangents) {
    loop_call call = loop_call_of(n), joint = call;
    int carries = call.carries.count, captured = first_captured(&call);
    bool *moves = marks_of(tangents);
    const bool *moved = spread_through_steps(&call, moves, carries_tangent);
    for (int i = 0; i < carries; i++)
        if (moves[i] && !tangents.at[i])
            tangents.at[i] = ir_like(call.carries.at[i], 0);
    joint.carries = values_joined(call.carries, values_marked(values_part(tangents, 0, carries), moves));
    joint.xs =
        values_joined(call.xs, values_marked(values_part(tangents, carries, call.xs.count), moves + carries));

    loop_builder b = loop_begin(joint);
    values arguments =
        values_joined(values_part(b.carries, 0, carries), values_part(b.slices, 0, call.xs.count));
    arguments = values_joined(arguments, call.captured);
    values seeds = values_joined(spread_out(b.carries.at + carries, moves, carries),
                                 spread_out(b.slices.at + call.xs.count, moves + carries, call.xs.count));
    seeds = values_joined(seeds, values_part(tangents, captured, call.captured.count));
    for (int i = captured; i < arguments.count; i++)
        arguments.at[i] = moves[i] ? distinct_copy(arguments.at[i]) : arguments.at[i];
    values results = trace_inline(call.body, arguments), pushed = push_forward(results, arguments, seeds);
    for (int i = 0; i < results.count; i++)
        if (moved[i] && !pushed.at[i])
            pushed.at[i] = ir_like(results.at[i], 0);
    values made = loop_end_differentiable(
        &b, values_joined(values_part(results, 0, carries), values_marked(pushed, moved)));
    return spread_out(made.at + carries, moved, results.count);
}

/* vmap. */

/* Where the rows disagree about whether to take a step, each runs the loop by itself. Running the body for
 * all and selecting afterwards would fail checks, and make nans, in rows that never asked for it. */
static values map_row_by_row(const node *n, values batches, int64_t size) {
    const bool *is_batch = marks_of(batches);
    loop_builder b =
        loop_begin((loop_call){LOOP_FOR, .xs = values_marked(batches, is_batch), .length = size});
    values operands = spread_out(b.slices.at, is_batch, batches.count);
    for (int i = 0; i < operands.count; i++)
        operands.at[i] = is_batch[i] ? operands.at[i] : n->operands.at[i];
    return loop_end_differentiable(&b, apply(n->op, args_with_operands(n, operands.at)));
}

static value *for_every_row(value *x, int64_t size) {
    return ir_broadcast(x, shape_inserted(x->shape, 0, size));
}

/* The body on batches, for those of its `arguments` that are marked. */
static values map_step(const trace *body, values arguments, const bool *is_batch, const bool *gives_batch) {
    values rows = tuple(arguments.at, arguments.count);
    for (int i = 0; i < rows.count; i++)
        rows.at[i] = is_batch[i] ? stand_in_for_row(rows.at[i]) : rows.at[i];
    values results = trace_inline(body, rows);
    values mapped = map_over(results, values_marked(rows, is_batch), values_marked(arguments, is_batch));
    for (int i = 0; i < results.count; i++)
        results.at[i] = gives_batch[i] ? mapped.at[i] : results.at[i];
    return results;
}

values map_over_loop(const node *n, values batches, int64_t size) {
    loop_call call = loop_call_of(n), mapped = call;
    int carries = call.carries.count, captured = first_captured(&call);
    bool *is_batch = marks_of(batches);
    const bool *gives_batch = spread_through_steps(&call, is_batch, carries_anything);
    if (call.kind != LOOP_FOR && (is_batch[0] || (call.kind == LOOP_WHILE && is_batch[1])))
        return map_row_by_row(n, batches, size);

    values operands = tuple(n->operands.at, n->operands.count);
    for (int i = 0; i < operands.count; i++) {
        if (is_batch[i])
            operands.at[i] = batches.at[i] ? batches.at[i] : for_every_row(operands.at[i], size);
        if (is_batch[i] && i >= carries && i < captured)
            operands.at[i] = ir_transpose(operands.at[i], 0, 1); // the steps come first, then the rows
    }
    mapped.carries = values_part(operands, 0, carries);
    mapped.xs = values_part(operands, carries, call.xs.count);
    loop_builder b = loop_begin(mapped);
    values arguments = loop_arguments(&b, values_part(operands, captured, call.captured.count));
    values results = loop_end_differentiable(&b, map_step(call.body, arguments, is_batch, gives_batch));
    for (int i = 0; i < results.count; i++)
        results.at[i] = !gives_batch[i] ? for_every_row(results.at[i], size)
                        : i < carries   ? results.at[i]
                                        : ir_transpose(results.at[i], 0, 1);
    return results;
}

/* Gradients that are taken inside a body. */

/* At the first step of a Python loop, a carry is the very tensor that the loop was given. A gradient by it
 * would also count that tensor's other ways into the body: from outside, or by another carry or a slice. */
static void check_first_carry(outward_grad taken, const loop_call *call, values parameters, int carry) {
    values operands = values_joined(call->carries, call->xs), reached = taken.outputs;
    subgraph used = subgraph_between(parameters, taken.outputs, carries_gradient);
    for (int i = 0; i < parameters.count; i++)
        if (i != carry && table_get(&used.upstream, parameters.at[i]))
            reached = values_joined(reached, values_part(operands, i, 1));
    subgraph around = subgraph_between(values_part(operands, carry, 1), reached, carries_gradient);
    EACH (y, reached)
        REQUIRE(!table_get(&around.downstream, *y), FG_ERROR_UNSUPPORTED,
                "this gradient is by a carry whose first value also comes into the body by another way; pass "
                "the loop a clone of it");
}

outward_grad check_outward_grad(outward_grad taken, const loop_call *call, values parameters, values results,
                                int first_node) {
    current_origin = taken.origin;
    for (int i = 0; i < call->carries.count; i++)
        EACH (x, taken.inputs)
            if (*x == parameters.at[i])
                check_first_carry(taken, call, parameters, i);

    values outer = {.at = NEW(value *, taken.inputs.count)};
    EACH (x, taken.inputs)
        if (!(*x)->node || (*x)->node->index < first_node)
            outer.at[outer.count++] = *x;
    if (!outer.count)
        return (outward_grad){0};

    values operands = values_joined(call->carries, call->xs), sources = values_joined(parameters, outer);
    subgraph before = subgraph_between(outer, operands, carries_gradient);
    bool *leads_to_inputs = NEW(bool, sources.count);
    for (int i = 0; i < sources.count; i++)
        leads_to_inputs[i] = i >= operands.count || table_get(&before.downstream, operands.at[i]);
    if (call->kind != LOOP_IF)
        spread(sources, results, call->carries.count, leads_to_inputs, carries_gradient);

    subgraph used = subgraph_between(sources, taken.outputs, carries_gradient);
    VECTOR(value *) reaches = {0};
    bool reads_carry = false;
    for (int i = 0; i < parameters.count; i++) {
        if (!table_get(&used.upstream, parameters.at[i]))
            continue;
        REQUIRE(!leads_to_inputs[i], FG_ERROR_UNSUPPORTED,
                "a gradient that is taken in a body cannot go back through %s, and this one would have to; "
                "detach that, or take the gradient after the loop",
                i < call->carries.count ? "a carry into earlier steps" : "a slice into the xs");
        reads_carry |= i < call->carries.count;
        PUSH(reaches, operands.at[i]);
    }
    if (reads_carry && call->kind != LOOP_IF) { // which may hold anything that a step gives it
        values carried = values_part(results, 0, call->carries.count);
        used = subgraph_between(sources, values_joined(taken.outputs, carried), carries_gradient);
        for (int i = 0; i < parameters.count; i++)
            if (table_get(&used.upstream, parameters.at[i]))
                PUSH(reaches, operands.at[i]);
    }
    EACH (entry, used.upstream) {
        value *x = entry->item;
        if (!x->node || x->node->index < first_node)
            PUSH(reaches, x);
    }
    return (outward_grad){taken.origin, tuple(reaches.at, reaches.count), outer};
}
