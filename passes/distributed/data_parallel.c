/* Makes a step data parallel. With the gradients averaged, ranks that start from the same weights and have
 * equal parts of a batch take the step that one process would take on the mean loss of all of it. */
#include "passes/distributed/passes.h"
#include "passes/program.h"
#include "trace/autograd.h"
#include "trace/collectives.h"

value *averaged_gradient(value *gradient) {
    value *mean = CALL("all_reduce", gradient, "mean");
    mean->name = gradient->name;
    return mean;
}

static bool is_reverse_sweep(const node *n) {
    return autograd_op_of(n) == AUTOGRAD_GRAD || autograd_op_of(n) == AUTOGRAD_VJP;
}

/* By node. The gradient of one example is not the step's, and has no counterpart on other ranks. */
static const bool *find_mapped(const trace *captured) {
    bool *mapped = NEW(bool, captured->nodes.count);
    for (int i = captured->nodes.count - 1, start = i + 1; i >= 0; i--) {
        const node *n = captured->nodes.at[i], *first = NULL;
        mapped[i] = i > start;
        if (autograd_op_of(n) == AUTOGRAD_VMAP && (first = arg_values(&n->args[SWEEP_INPUTS]).at[0]->node))
            start = (int)min_i64(start, first->index);
    }
    return mapped;
}

/* By id: the weights, and what stands for them. */
static const bool *find_weights(const trace *captured, const program *p, const bool *gets_grad) {
    bool *weights = NEW(bool, captured->value_count);
    for (int i = 0; i < captured->parameters.count; i++) {
        int first = first_slot(p, i);
        weights[captured->parameters.at[i].value->id] =
            p->effects[first].written || (gets_grad && gets_grad[first]);
    }
    EACH (n, captured->nodes) {
        autograd_op which = autograd_op_of(*n);
        if (which == AUTOGRAD_DETACH || which == AUTOGRAD_REQUIRES_GRAD || which == AUTOGRAD_STAND_IN)
            weights[(*n)->results.at[0]->id] = weights[(*n)->operands.at[0]->id];
    }
    return weights;
}

static bool leaves_backward(const program *p) {
    for (int slot = 0; slot < p->slot_count; slot++)
        if (p->effects[slot].new_history && !p->effects[slot].released)
            return true;
    return false;
}

/* Those could not be averaged, and nothing here can tell whether they end in a weight. */
static void refuse_gradients_in_bodies(const trace *captured) {
    call_list calls = trace_calls(captured);
    EACH (each, calls) {
        if (each->function == captured || !is_reverse_sweep(each->node))
            continue;
        current_origin = each->node->origin;
        fail(FG_ERROR_UNSUPPORTED, "a data parallel step cannot take a gradient inside a loop or a branch");
    }
}

trace *make_data_parallel(const trace *captured, const bool *gets_grad) {
    refuse_gradients_in_bodies(captured);
    const program *p = program_new(captured);
    const bool *weights = find_weights(captured, p, gets_grad), *mapped = find_mapped(captured);
    const node *sweep = NULL;
    rewrite r = rewrite_begin(captured, captured->keeps);
    EACH (each, captured->nodes) {
        const node *n = *each;
        values made = rewrite_node(&r, n);
        if (!is_reverse_sweep(n))
            continue;
        sweep = n;
        for (int i = 0; i < made.count && !mapped[n->index]; i++)
            if (weights[arg_values(&n->args[SWEEP_INPUTS]).at[i]->id])
                r.map[n->results.at[i]->id] = averaged_gradient(made.at[i]);
    }
    if (sweep && !trace_has_collectives(current_trace) && !leaves_backward(p)) {
        current_origin = sweep->origin;
        fail(FG_ERROR_AUTOGRAD,
             "`%s` is data parallel, but this is not the gradient of a tensor that it writes or gives a "
             "`grad`, or it is inside a vmap; average what the ranks must share with all_reduce",
             captured->name);
    }
    trace *made = rewrite_end(&r);
    made->data_parallel = true;
    return made;
}
