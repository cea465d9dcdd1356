/* Differentiates: copies a functional trace down to the ops that have rules, and runs each sweep that the
 * program asks for over the copy so far.
 *
 * A decomposition may hand back its operand, or ignore one. Sweeps must not notice, so its results are mended
 * to stand in the graph exactly where the whole op's did. */
#include "passes/autodiff/loops.h"
#include "passes/autodiff/passes.h"
#include "passes/autodiff/superseded.h"
#include "passes/autodiff/sweeps.h"
#include "passes/loops/builder.h"
#include "passes/memory/passes.h"
#include "trace/arguments.h"
#include "trace/autograd.h"
#include "trace/build.h"

/* Ties `y` to the operands of `whole` that its decomposition left out, which must get zeros. */
static value *tie_to_operands(const node *whole, values operands, value *y, int first_id) {
    value_table reached = {0};
    VECTOR(value *) pending = {0}, ignored = {0};
    PUSH(pending, y);
    while (pending.count) {
        value *x = pending.at[--pending.count];
        if (table_get(&reached, x))
            continue;
        table_set(&reached, x, x);
        for (int i = 0; x->id >= first_id && i < x->node->operands.count; i++)
            if (carries_tangent(x->node, i))
                PUSH(pending, x->node->operands.at[i]);
    }
    for (int i = 0; i < operands.count; i++)
        if (carries_tangent(whole, i) && !table_get(&reached, operands.at[i]))
            PUSH(ignored, operands.at[i]);
    return ignored.count ? CALL("tie", y, tuple(ignored.at, ignored.count)) : y;
}

/* Makes each result a value of its own; and, if it leaves the program, one that is no view. */
static void separate(const node *old, values results, int first_id, const bool *leaves_program) {
    value_table seen = {0};
    for (int i = 0; i < results.count; i++) {
        value *y = results.at[i];
        bool looks_like_view =
            primitive_is_view(node_primitive(y->node)) && !primitive_is_view(node_primitive(old));
        if (y->id < first_id || table_get(&seen, y) ||
            (looks_like_view && leaves_program[old->results.at[i]->id]))
            results.at[i] = distinct_copy(y);
        else if (results.count > 1)
            table_set(&seen, y, y);
    }
}

static values decompose(const rewrite *r, const node *old) {
    int first_id = current_trace->value_count;
    values made = apply(old->op, rewrite_args(r, old)), results = tuple(made.at, made.count);
    if (!results.count || (results.at[0]->id == first_id && results.at[0]->node->op == old->op))
        return results;
    values operands = tuple(old->operands.at, old->operands.count);
    EACH (x, operands)
        *x = r->map[(*x)->id];
    EACH (y, results)
        if (dtype_is_differentiable((*y)->dtype))
            *y = tie_to_operands(old, operands, *y, first_id);
    return results;
}

static void require_inputs_are_used(const node *n) {
    values inputs = arg_values(&n->args[SWEEP_INPUTS]);
    subgraph graph = subgraph_through_loops(inputs, arg_values(&n->args[SWEEP_OUTPUTS]), carries_gradient);
    for (int i = 0; i < inputs.count; i++)
        REQUIRE(table_get(&graph.upstream, inputs.at[i]), FG_ERROR_AUTOGRAD,
                "input %s was not used to compute the outputs, so it has no gradient%s",
                inputs.at[i]->name ? format("`%s`", inputs.at[i]->name) : format("%d", i),
                autograd_op_of(n) == AUTOGRAD_GRAD ? "; pass allow_unused=True to get zeros" : "");
}

static values take_grad(const node *n, const arg *args, reverse_options options) {
    if (!args[GRAD_ALLOW_UNUSED].integer && !args[GRAD_MATERIALIZE_GRADS].integer)
        require_inputs_are_used(n);
    values outputs = arg_values(&args[SWEEP_OUTPUTS]), given = arg_values(&args[SWEEP_SEEDS]);
    values seeds = no_values(outputs.count);
    for (int i = 0; i < seeds.count; i++)
        seeds.at[i] = given.count && given.at[i] ? given.at[i] : ir_like(outputs.at[i], 1);
    bool retains =
        args[args[GRAD_RETAIN_GRAPH].kind == ARG_NONE ? GRAD_CREATE_GRAPH : GRAD_RETAIN_GRAPH].integer;
    options.freed = retains ? NULL : options.freed;
    return pull_back_with(outputs, seeds, arg_values(&args[SWEEP_INPUTS]), options);
}

/* One reverse sweep, mapped over the rows of an identity matrix. */
static values take_jacobian(const node *n, value *y, value *x) {
    require_inputs_are_used(n);
    int64_t count = shape_count(y->shape);
    value *row = distinct_copy(ir_like(y, 0));
    values gradient = pull_back(one(y), one(row), one(x), carries_gradient, NULL);
    if (!gradient.at[0] || count == 0)
        return no_values(1);
    shape square = SHAPE(count, count);
    value *identity = ir_convert(ir_eq(ir_iota(square, 0, FG_I64), ir_iota(square, 1, FG_I64)), y->dtype);
    values rows = map_over(gradient, one(row), one(ir_reshape(identity, shape_inserted(y->shape, 0, count))));
    return one(ir_reshape(rows.at[0], n->results.at[0]->shape));
}

static values run_sweep(const node *n, const arg *args, reverse_options options) {
    values outputs = arg_values(&args[SWEEP_OUTPUTS]), inputs = arg_values(&args[SWEEP_INPUTS]);
    switch (autograd_op_of(n)) {
    case AUTOGRAD_GRAD: return take_grad(n, args, options);
    case AUTOGRAD_JACOBIAN: return take_jacobian(n, outputs.at[0], inputs.at[0]);
    case AUTOGRAD_VJP:
        return pull_back(outputs, arg_values(&args[SWEEP_SEEDS]), inputs, carries_cotangent, NULL);
    case AUTOGRAD_JVP: return push_forward(outputs, inputs, arg_values(&args[SWEEP_SEEDS]));
    default: return map_over(outputs, inputs, arg_values(&args[SWEEP_SEEDS]));
    }
}

/* The work on one function: the program, or a body in it. */
typedef struct copying {
    rewrite r;
    reverse_options options;
    const bool *leaves_program; /* by id */
    bool is_body;
    VECTOR(outward_grad) grads; /* those that are taken in a body */
} copying;

static values sweep(copying *c, const node *old) {
    /* What a body captured may be made from the inputs of a `grad` in it, which only the copy shows. */
    node copied = *old;
    copied.args = rewrite_args(&c->r, old);
    const node *n = c->is_body ? &copied : old;
    autograd_op which = autograd_op_of(n);
    if (c->is_body && !node_is_transform(n))
        PUSH(c->grads, (outward_grad){n->origin, arg_values(&n->args[SWEEP_OUTPUTS]),
                                      arg_values(&n->args[SWEEP_INPUTS])});
    current_trace->no_grad = !records_history(n);
    current_trace->backward |= which != AUTOGRAD_JVP && which != AUTOGRAD_VMAP;
    values results = run_sweep(n, copied.args, c->options);
    for (int i = 0; i < results.count; i++)
        if (!results.at[i])
            results.at[i] = ir_like(n->results.at[i], 0);
    return results;
}

static void note_successor(const rewrite *r, const node *n, value_table *superseded) {
    const node *taken = n->operands.at[0]->node;
    REQUIRE(autograd_op_of(taken) == AUTOGRAD_STAND_IN, FG_ERROR_ARGUMENT, "`earlier` must be a stand_in");
    supersede(superseded, r->map[taken->operands.at[0]->id], r->map[n->operands.at[1]->id],
              get_bool(n, "has_other_memory"));
}

static void copy_nodes(copying *c, value_table *superseded);

/* The body is copied in line, so that a sweep in it can go on into the values that it captured. */
static values copy_loop(copying *c, const node *n, value_table *superseded) {
    node mapped = *n;
    mapped.args = rewrite_args(&c->r, n);
    loop_call call = loop_call_of(&mapped);
    const trace *body = call.body;
    loop_builder b = loop_begin(call);
    copying inner = {{body, NEW(value *, body->value_count)}, c->options, NEW(bool, body->value_count), true};
    values arguments = loop_arguments(&b, call.captured), results = results_of(body);
    for (int i = 0; i < arguments.count; i++) {
        const value *formal = body->parameters.at[i].value;
        inner.r.map[formal->id] = arguments.at[i];
        arguments.at[i]->name = i < first_captured(&call) ? formal->name : arguments.at[i]->name;
    }
    copy_nodes(&inner, superseded);
    EACH (y, results)
        *y = inner.r.map[(*y)->id];
    EACH (taken, inner.grads) {
        outward_grad seen =
            check_outward_grad(*taken, &call, loop_arguments(&b, (values){0}), results, b.first_node);
        PUSH(c->grads, seen);
    }
    int depth = current_trace->thrift.loop_depth;
    return depth > 1 ? apply_in_chunks(loop_cut(&b, results), depth) : loop_end_differentiable(&b, results);
}

static void copy_nodes(copying *c, value_table *superseded) {
    EACH (each, c->r.source->nodes) {
        const node *n = *each;
        rewrite_enter(n);
        if (autograd_op_of(n) == AUTOGRAD_SUPERSEDE) {
            note_successor(&c->r, n, superseded);
            continue;
        }
        int first_id = current_trace->value_count;
        values results = node_is_sweep(n)  ? sweep(c, n)
                         : node_is_loop(n) ? copy_loop(c, n, superseded)
                                           : decompose(&c->r, n);
        separate(n, results, first_id, c->leaves_program);
        rewrite_bind(&c->r, n, results);
    }
}

static void mark_released(const trace *t, const value_table *freed, values outputs, effect *effects) {
    bool *released = NEW(bool, t->value_count);
    EACH (n, t->nodes) {
        bool inherits = false;
        for (int i = 0; i < (*n)->operands.count; i++)
            inherits |= released[(*n)->operands.at[i]->id] && carries_gradient(*n, i);
        EACH (y, (*n)->results)
            released[(*y)->id] = inherits || table_get(freed, *y);
    }
    for (int slot = 0; slot < outputs.count; slot++)
        effects[slot].released = effects[slot].new_history && released[outputs.at[slot]->id];
}

static void map_values(const rewrite *r, values list) {
    EACH (x, list)
        *x = *x ? r->map[(*x)->id] : NULL;
}

const trace *differentiate(const trace *functional, ports *crossing, effect *effects) {
    bool *leaves_program = NEW(bool, functional->value_count);
    EACH (x, crossing->outputs)
        if (*x)
            leaves_program[(*x)->id] = true;

    value_table freed = {0}, *superseded = NEW(value_table, 1);
    crossing->superseded = superseded;
    copying whole = {
        rewrite_begin(functional, KEEP_RULES), {&freed, .superseded = superseded}, leaves_program};
    copy_nodes(&whole, superseded);

    rewrite r = whole.r;
    map_values(&r, crossing->outputs);
    map_values(&r, crossing->leaves);
    EACH (buffer, crossing->buffers)
        buffer->value = r.map[buffer->value->id];
    const trace *differentiated = rewrite_end(&r);
    if (freed.count)
        mark_released(differentiated, &freed, crossing->outputs, effects);
    return differentiated;
}
