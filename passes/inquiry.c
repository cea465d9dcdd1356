#include "passes/inquiry.h"

#include "passes/autodiff/graph.h"
#include "passes/autodiff/loops.h"
#include "passes/autodiff/passes.h"
#include "passes/mutation/passes.h"
#include "trace/autograd.h"

void inquiry_end(trace_inquiry *asked) {
    arena_free(&asked->memory);
    *asked = (trace_inquiry){0};
}

static void catch_up(trace_inquiry *asked, const trace *recording) {
    trace *outer = current_trace;
    origin where = current_origin;
    if (!asked->is_whole)
        inquiry_end(asked);
    asked->is_whole = false;
    arena *callers = arena_switch(&asked->memory);
    if (!asked->views) {
        asked->views = views_begin(recording);
        asked->flags = flags_begin(asked->views);
    }
    views_advance(asked->views);
    flags_advance(asked->flags);
    arena_switch(callers);
    asked->is_whole = true;
    current_trace = outer;
    current_origin = where;
}

tensor_state inquire_state(trace_inquiry *asked, const trace *recording, const value *x) {
    catch_up(asked, recording);
    const views *v = asked->views;
    const value *tensor = v->tensor_of[x->id];
    const alias *place = &v->aliases[tensor->id];
    const flag *now = flag_at(asked->flags, tensor, v->trace->nodes.count);
    return (tensor_state){now->requires_grad,
                          now->is_leaf,
                          place->place.strides,
                          place->root->id,
                          v->aliases[place->root->id].writes,
                          place->parent != NULL};
}

effect_counts inquire_effects(trace_inquiry *asked, const trace *recording) {
    catch_up(asked, recording);
    for (const trace *opened = asked->views->trace; asked->counted < opened->nodes.count; asked->counted++) {
        primitive p = node_primitive(opened->nodes.at[asked->counted]);
        asked->draws += p == PRIM_DRAW;
        asked->writes += p == PRIM_WRITE;
    }
    return (effect_counts){asked->draws, asked->writes};
}

/* The gradient that a sweep computes depends on less than the sweep's outputs do: the gradient of `w * x + b`
 * by x is no function of b. Only the derivative rules know that, so this takes the trace through them. */
static const bool *reached_by_rules(const trace *recording, values outputs, values targets) {
    trace *outer = current_trace;
    origin where = current_origin;
    bool *reached = NEW(bool, targets.count);
    arena mark = arena_mark();

    const views *v = derive_views(recording);
    const flag_table *flags = derive_requires_grad(v);
    check_regions(v);
    check_writes(v, flags);
    check_grads(v, flags);
    ports ends = {values_joined(targets, outputs), tuple(targets.at, targets.count)};
    EACH (x, ends.outputs)
        *x = v->tensor_of[(*x)->id];
    for (int i = 0; i < targets.count; i++) {
        ends.leaves.at[i] = ends.outputs.at[i];
        reached[i] = flag_at(flags, ends.leaves.at[i], v->trace->nodes.count)->requires_grad;
    }
    differentiate(functionalize_tensors(v, flags, true, &ends), &ends, NEW(effect, ends.outputs.count));

    values histories = ends.leaves;
    for (int i = 0; i < targets.count; i++)
        histories.at[i] = histories.at[i] ? histories.at[i] : ends.outputs.at[i];
    subgraph graph = subgraph_through_loops(histories, tuple(ends.outputs.at + targets.count, outputs.count),
                                            carries_gradient);
    for (int i = 0; i < targets.count; i++)
        reached[i] &= table_get(&graph.upstream, histories.at[i]) != NULL;

    arena_rewind(mark);
    current_trace = outer;
    current_origin = where;
    return reached;
}

const bool *inquire_reached(trace_inquiry *asked, const trace *recording, values outputs, values targets) {
    catch_up(asked, recording);
    bool *reached = NEW(bool, targets.count);
    arena mark = arena_mark();
    values starts = tuple(outputs.at, outputs.count);
    EACH (x, starts)
        *x = asked->views->tensor_of[(*x)->id];
    ancestry found = find_ancestry(asked->views, asked->flags, starts);
    for (int i = 0; i < targets.count; i++)
        reached[i] = ancestry_includes(&found, asked->views->tensor_of[targets.at[i]->id]);
    arena_rewind(mark);
    return found.is_inexact ? reached_by_rules(recording, outputs, targets) : reached;
}
