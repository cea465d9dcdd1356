/* To plain liveness a loop is one node, so one used result would keep every carry. Here a carry is kept only
 * if its last value is used, or if a step reads it to make something that is kept. */
#include "passes/loops/passes.h"

/* Of a loop, by the position of each in its body. */
typedef struct needs {
    bool *results, *parameters; /* after the parameters comes one more, for the loop's `steps` */
} needs;

/* How far pruning goes. Inner loops are left whole for as long as a backward may still want their stacks. */
typedef enum reach { OUTER_LOOP_ONLY, INNER_LOOPS_TOO } reach;

static needs find_needs(const loop_call *call, const bool *used, reach how_far);
static values apply_pruned(loop_call call, const bool *used, reach how_far);

static const bool *used_results(const node *n, const bool *live) {
    bool *used = NEW(bool, n->results.count);
    for (int i = 0; i < n->results.count; i++)
        used[i] = live[n->results.at[i]->id];
    return used;
}

static bool is_needed(const node *n, const bool *live) {
    bool needed = n->can_fail;
    EACH (y, n->results)
        needed |= live[(*y)->id];
    return needed;
}

/* By id: what the results marked in `kept`, the writes and the checks are made from. NULL marks them all. */
static const bool *find_live_values(const trace *t, const bool *kept, reach how_far) {
    bool *live = NEW(bool, t->value_count);
    for (int i = 0; i < t->results.count; i++)
        live[t->results.at[i].value->id] |= !kept || kept[i];
    EACH (p, t->parameters)
        if (p->final)
            live[p->final->id] = true;
    for (int index = t->nodes.count - 1; index >= 0; index--) {
        const node *n = t->nodes.at[index];
        if (!is_needed(n, live))
            continue;
        const bool *read = NULL;
        if (node_is_loop(n) && how_far == INNER_LOOPS_TOO) {
            loop_call call = loop_call_of(n);
            read = find_needs(&call, used_results(n, live), how_far).parameters;
        }
        for (int i = 0; i < n->operands.count; i++)
            live[n->operands.at[i]->id] |= !read || read[i];
    }
    return live;
}

/* Each round but the last keeps one more carry, so there are no more rounds than carries. */
static needs find_needs(const loop_call *call, const bool *used, reach how_far) {
    const trace *body = call->body;
    needs found = {NEW(bool, body->results.count), NEW(bool, body->parameters.count + 1)};
    found.parameters[body->parameters.count] = true;
    int steering = call->kind == LOOP_WHILE ? 2 : call->kind == LOOP_IF; // carries that the loop itself reads
    for (int i = 0; i < body->results.count; i++)
        found.results[i] = !used || used[i] || i < steering;
    for (bool has_grown = true; has_grown;) {
        const bool *live = find_live_values(body, found.results, how_far);
        has_grown = false;
        for (int i = 0; i < body->parameters.count; i++) {
            found.parameters[i] = live[body->parameters.at[i].value->id];
            if (i >= call->carries.count)
                continue;
            has_grown |= found.parameters[i] && !found.results[i];
            found.parameters[i] = found.results[i] |= found.parameters[i];
        }
    }
    return found;
}

static void copy_live_nodes(rewrite *r, const bool *kept, reach how_far) {
    const bool *live = find_live_values(r->source, kept, how_far);
    EACH (each, r->source->nodes) {
        const node *n = *each;
        if (!is_needed(n, live))
            continue;
        if (!node_is_loop(n) || how_far == OUTER_LOOP_ONLY) {
            rewrite_node(r, n);
            continue;
        }
        node mapped = *n; // an operand that is dropped has no value to be mapped to
        values operands = tuple(n->operands.at, n->operands.count);
        EACH (x, operands)
            *x = r->map[(*x)->id] ? r->map[(*x)->id] : *x;
        mapped.args = args_with_operands(n, operands.at);
        rewrite_enter(n);
        rewrite_bind(r, n, apply_pruned(loop_call_of(&mapped), used_results(n, live), how_far));
    }
}

static const trace *pruned_body(const trace *body, needs kept, reach how_far) {
    trace *outer = current_trace, *pruned = trace_begin(body->name, body->keeps);
    origin where = current_origin;
    rewrite r = {body, NEW(value *, body->value_count)};
    values parameters = values_marked(parameters_of(body), kept.parameters);
    EACH (x, parameters)
        r.map[(*x)->id] = trace_parameter((*x)->name, (*x)->dtype, (*x)->shape)->value;
    copy_live_nodes(&r, kept.results, how_far);
    values results = values_marked(results_of(body), kept.results);
    EACH (y, results)
        trace_return(r.map[(*y)->id]);
    current_trace = outer;
    current_origin = where;
    return pruned;
}

/* Keeps what the results marked in `used` need; NULL marks them all. Gives NULL for each result that it
 * dropped. */
static values apply_pruned(loop_call call, const bool *used, reach how_far) {
    needs kept = find_needs(&call, used, how_far);
    loop_call pruned = call;
    pruned.carries = values_marked(call.carries, kept.parameters);
    pruned.xs = values_marked(call.xs, kept.parameters + call.carries.count);
    pruned.captured = values_marked(call.captured, kept.parameters + first_captured(&call));
    pruned.body = pruned_body(call.body, kept, how_far);
    values made = apply_loop(pruned), results = no_values(call.body->results.count);
    for (int i = 0, next = 0; i < results.count; i++)
        results.at[i] = kept.results[i] ? made.at[next++] : NULL;
    return results;
}

values apply_without_unread(loop_call call) {
    return apply_pruned(call, NULL, OUTER_LOOP_ONLY);
}

const trace *prune_loops(const trace *source) {
    rewrite r = rewrite_begin(source, source->keeps);
    copy_live_nodes(&r, NULL, INNER_LOOPS_TOO);
    return rewrite_end(&r);
}
