/* The derivatives of a whole program. Each extends the differentiated trace with a sweep; a backward then
 * cuts away the forward nodes that it does not need. */
#include "passes/analysis/dim_order.h"
#include "passes/autodiff/loops.h"
#include "passes/autodiff/passes.h"
#include "passes/autodiff/sweeps.h"
#include "passes/distributed/passes.h"
#include "trace/autograd.h"
#include "trace/build.h"

static const char *slot_name(const program *p, int slot) {
    if (slot >= p->input_count)
        return format("out%d", slot - p->input_count);
    const char *name = p->forward->parameters.at[slot].value->name;
    return name ? name : format("in%d", slot);
}

static value *add_seed(const program *p, int slot, const char *kind) {
    const effect *e = &p->effects[slot];
    return trace_parameter(format("%s_%s", slot_name(p, slot), kind), e->dtype, e->sizes)->value;
}

/* Gives zeros to the `ends` that the sweep gave nothing, though `reached` holds them. */
static void fill_zeros(values derivatives, values ends, const value_table *reached) {
    for (int i = 0; i < ends.count; i++)
        if (!derivatives.at[i] && table_get(reached, ends.at[i]) &&
            dtype_is_differentiable(ends.at[i]->dtype))
            derivatives.at[i] = ir_like(ends.at[i], 0);
}

const bool *all_cotangents(const program *p) {
    bool *present = NEW(bool, p->slot_count), any = false;
    for (int slot = 0; slot < p->slot_count; slot++)
        any |= present[slot] = p->effects[slot].new_history && !p->effects[slot].released;
    return any ? present : NULL;
}

joint joint_trace(const program *p, derivative_request wanted) {
    current_origin = (origin){0};
    joint j = {.trace = trace_extend(p->stages[STAGE_DIFFERENTIATED])};
    values outputs = no_values(p->slot_count), cotangents = no_values(p->slot_count);
    for (int slot = 0; slot < p->slot_count; slot++)
        if (wanted.present[slot]) {
            REQUIRE(p->effects[slot].new_history, FG_ERROR_INTERNAL,
                    "a cotangent for a tensor with no history");
            REQUIRE(!p->effects[slot].released, FG_ERROR_AUTOGRAD,
                    "cannot go backward through %s: a `grad` inside it has freed the graph; pass "
                    "retain_graph=True to that `grad`",
                    j.trace->name ? j.trace->name : "a call");
            outputs.at[slot] = p->ports->outputs.at[slot];
            cotangents.at[slot] = add_seed(p, slot, "cotangent");
        }
    j.trace->backward = true;
    reverse_options options = {.stops = no_values(p->slot_count), .superseded = p->ports->superseded};
    for (int slot = 0; wanted.stops && slot < p->slot_count; slot++)
        options.stops.at[slot] = wanted.stops[slot] ? p->ports->outputs.at[slot] : NULL;
    values ends = wanted.to_stops ? options.stops : p->ports->leaves;
    j.gradients = pull_back_with(outputs, cotangents, ends, options);
    subgraph graph = subgraph_through_loops(ends, outputs, carries_gradient);
    fill_zeros(j.gradients, ends, &graph.upstream);
    return j;
}

static bool is_backward_check(const program *p, const node *n) {
    return node_primitive(n) == PRIM_ENSURE && n->index >= p->forward->nodes.count;
}

bool *joint_roots(const program *p, const joint *j) {
    bool *roots = NEW(bool, j->trace->value_count);
    EACH (gradient, j->gradients)
        if (*gradient)
            roots[(*gradient)->id] = true;
    EACH (n, j->trace->nodes)
        if (is_backward_check(p, *n))
            roots[(*n)->operands.at[0]->id] = true;
    return roots;
}

static rewrite begin_backward(const joint *j) {
    trace_begin(format("%s_backward", j->trace->name ? j->trace->name : "call"), KEEP_RULES);
    return (rewrite){j->trace, NEW(value *, j->trace->value_count)};
}

static value *add_parameter_like(result model) {
    parameter *added = trace_parameter(model.value->name, model.value->dtype, model.value->shape);
    added->strides = model.strides;
    added->scheme = model.scheme;
    return added->value;
}

static void add_cotangents(const program *p, rewrite *r) {
    for (int i = p->input_count; i < r->source->parameters.count; i++) {
        const parameter *cotangent = &r->source->parameters.at[i];
        r->map[cotangent->value->id] = add_parameter_like((result){cotangent->value, cotangent->strides});
    }
}

static derivative return_reached(values derivatives) {
    bool *reached = NEW(bool, derivatives.count);
    for (int slot = 0; slot < derivatives.count; slot++)
        if ((reached[slot] = derivatives.at[slot] != NULL))
            trace_return(derivatives.at[slot]);
    return (derivative){current_trace, reached};
}

/* A saved tensor, as the forward trace knows it. */
static result saved_value(const program *p, saved_tensor saved) {
    if (saved.buffer >= 0)
        return p->forward->results.at[saved.buffer];
    if (saved.slot >= p->input_count)
        return (result){p->ports->leaves.at[saved.slot], p->effects[saved.slot].strides};
    const parameter *input = &p->forward->parameters.at[saved.slot];
    return (result){input->value, input->strides, input->scheme};
}

/* Keeps the results that are given: a node may be run again for only some of its own. Under a budget, all
 * that is run again counts as one checkpoint, so that each part waits until the backward needs it. */
static void copy_node(const program *p, rewrite *r, const node *n, const bool *given) {
    rewrite_enter(n);
    if (p->forward->thrift.dropped_parts)
        current_origin.checkpoint = n->index < p->forward->nodes.count ? 1 : -1;
    current_trace->no_grad = false;
    values results =
        node_is_identity(n) ? one(r->map[n->operands.at[0]->id]) : apply(n->op, rewrite_args(r, n));
    for (int i = 0; i < results.count; i++)
        if (!given[n->results.at[i]->id])
            r->map[n->results.at[i]->id] = results.at[i];
}

/* A gradient that goes to no leaf is averaged by the call that it goes on to. */
static derivative return_gradients(const program *p, values gradients) {
    for (int slot = 0; p->stages[STAGE_CAPTURED]->data_parallel && slot < p->input_count; slot++)
        if (gradients.at[slot] && p->forward->parameters.at[slot].is_leaf)
            gradients.at[slot] = averaged_gradient(gradients.at[slot]);
    return return_reached(gradients);
}

static shape dense_like(const program *p, int slot) {
    const effect *e = &p->effects[slot];
    shape strides = slot < p->input_count ? p->forward->parameters.at[slot].strides : e->strides;
    return strides_in_order(e->sizes, order_of(shape_typical(e->sizes), shape_typical(strides)));
}

static void follow_layouts(const program *p, const bool *present, const bool *reached) {
    parameter *cotangent = current_trace->parameters.at + p->saved.count;
    result *gradient = current_trace->results.at;
    for (int slot = 0; slot < p->slot_count; slot++) {
        if (present[slot])
            cotangent++->strides = dense_like(p, slot);
        if (reached[slot])
            gradient++->strides = dense_like(p, slot);
    }
}

derivative program_backward(const program *p, derivative_request wanted) {
    joint j = joint_trace(p, wanted);
    rewrite r = begin_backward(&j);
    current_trace->thrift.stacks_least = p->forward->thrift.stacks_least;
    bool *given = NEW(bool, j.trace->value_count), *read = joint_roots(p, &j);
    EACH (saved, p->saved) {
        result kept = saved_value(p, *saved);
        r.map[kept.value->id] = add_parameter_like(kept);
        given[kept.value->id] = true;
    }
    add_cotangents(p, &r);

    const bool *live = mark_ancestors(j.trace, read, given, carries_elements);
    EACH (input, j.trace->parameters)
        REQUIRE(r.map[input->value->id] || !read[input->value->id], FG_ERROR_INTERNAL,
                "a rule reads more for some cotangents than it does for all");
    EACH (n, j.trace->nodes)
        if (live[(*n)->index] || is_backward_check(p, *n))
            copy_node(p, &r, *n, given);
    EACH (gradient, j.gradients)
        *gradient = *gradient ? r.map[(*gradient)->id] : NULL;
    derivative made = return_gradients(p, j.gradients);
    if (wanted.follows_layouts)
        follow_layouts(p, wanted.present, made.reached);
    return made;
}

/* An input that was no leaf yet when the call began passes no gradient until it becomes one. Those that are
 * not among the sources only ever appear as history. */
static void map_inputs(const program *p, rewrite *r, const value_table *source_of, const bool *involved) {
    for (int slot = 0; slot < p->input_count; slot++) {
        const value *input = p->forward->parameters.at[slot].value;
        value *source = r->map[input->id];
        if (involved[input->id] && !table_get(source_of, input))
            r->map[input->id] = source ? ir_graft(source, NULL, source) : ir_like(input, 0);
    }
}

/* Gives each one's parameter, by the value that it stands for. */
static value_table add_held_results(const program *p, const bool *held) {
    value_table parameters = {0};
    for (int slot = 0; held && slot < p->slot_count; slot++)
        if (held[slot]) {
            value *x = p->ports->outputs.at[slot];
            table_set(&parameters, x, add_parameter_like((result){x, p->effects[slot].strides}));
        }
    return parameters;
}

static void take_histories(rewrite *r, values made, const value_table *held) {
    EACH (y, made)
        if (table_get(held, *y)) {
            current_trace->no_grad = false;
            r->map[(*y)->id] = ir_graft(r->map[(*y)->id], table_get(held, *y), r->map[(*y)->id]);
        }
}

derivative program_recomputing_backward(const program *p, derivative_request wanted) {
    joint j = joint_trace(p, wanted);
    rewrite r = begin_backward(&j);
    value_table source_of = {0}; /* by leaf */
    EACH (source, p->sources) {
        result kept = saved_value(p, *source);
        value *added = r.map[kept.value->id] = add_parameter_like(kept);
        if (p->ports->leaves.at[source->slot])
            table_set(&source_of, p->ports->leaves.at[source->slot], added);
    }
    add_cotangents(p, &r);
    value_table held = add_held_results(p, wanted.held);

    bool *involved = joint_roots(p, &j);
    const bool *live = mark_ancestors(j.trace, involved, NULL, carries_anything);
    map_inputs(p, &r, &source_of, involved);
    EACH (each, j.trace->nodes) {
        const node *n = *each;
        if (live[n->index] && autograd_op_of(n) == AUTOGRAD_NEW_LEAF) {
            value *x = r.map[n->operands.at[0]->id];
            current_trace->no_grad = false;
            r.map[n->results.at[0]->id] = ir_graft(x, table_get(&source_of, n->results.at[0]), x);
        } else if (live[n->index] || is_backward_check(p, n)) {
            rewrite_node(&r, n);
            take_histories(&r, n->results, &held);
        }
    }
    current_trace->no_grad = false;
    EACH (gradient, j.gradients)
        *gradient = *gradient ? distinct_copy(r.map[(*gradient)->id]) : NULL;
    return return_gradients(p, j.gradients);
}

derivative program_jvp(const program *p, const bool *present) {
    current_origin = (origin){0};
    trace *extended = trace_extend(p->forward);
    EACH (buffer, p->forward->results)
        PUSH(extended->results, *buffer);
    values inputs = no_values(p->input_count), tangents = no_values(p->input_count);
    for (int slot = 0; slot < p->input_count; slot++)
        if (present[slot]) {
            REQUIRE(dtype_is_differentiable(p->effects[slot].dtype), FG_ERROR_AUTOGRAD,
                    "`%s` is %s, and only floating-point tensors have tangents", slot_name(p, slot),
                    dtype_name(p->effects[slot].dtype));
            inputs.at[slot] = extended->parameters.at[slot].value;
            tangents.at[slot] = add_seed(p, slot, "tangent");
        }
    values pushed = push_forward(p->ports->outputs, inputs, tangents);
    subgraph graph = subgraph_through_loops(inputs, p->ports->outputs, carries_tangent);
    fill_zeros(pushed, p->ports->outputs, &graph.downstream);
    return return_reached(pushed);
}
