#include "passes/autodiff/graph.h"

#include <limits.h>
#include <stdlib.h>

#include "trace/autograd.h"
#include "trace/build.h"
#include "trace/schema.h"

static bool has_float_result(const node *n) {
    EACH (x, n->results)
        if (dtype_is_differentiable((*x)->dtype))
            return true;
    return false;
}

/* A sweep's results depend on its outputs and seeds. Its inputs only say where it stops. */
static bool is_sweep_input(const node *n, int operand) {
    if (!node_is_sweep(n))
        return false;
    int first = arg_values(&n->args[SWEEP_OUTPUTS]).count;
    return operand >= first && operand < first + arg_values(&n->args[SWEEP_INPUTS]).count;
}

static bool is_differentiable(const node *n, int operand, int graft_arg) {
    if (!has_float_result(n) || is_sweep_input(n, operand))
        return false;
    if (node_primitive(n) == PRIM_GRAFT)
        return operand == graft_operand(n, graft_arg);
    return operand_is_differentiable(n, operand);
}

bool passes_history(const node *n, int operand) {
    return autograd_op_of(n) != AUTOGRAD_NEW_LEAF && is_differentiable(n, operand, GRAFT_HISTORY);
}

bool records_history(const node *n) {
    switch (autograd_op_of(n)) {
    case AUTOGRAD_GRAD: return n->args[GRAD_CREATE_GRAPH].integer;
    case AUTOGRAD_JACOBIAN: return false;
    default: return !n->no_grad;
    }
}

bool carries_gradient(const node *n, int operand) {
    return records_history(n) && passes_history(n, operand);
}

bool carries_cotangent(const node *n, int operand) {
    return autograd_op_of(n) == AUTOGRAD_NEW_LEAF || carries_gradient(n, operand);
}

bool carries_tangent(const node *n, int operand) {
    return is_differentiable(n, operand, GRAFT_TANGENT);
}

bool node_magnifies_rounding(const node *n) {
    primitive p = node_primitive(n);
    return p == PRIM_FLOOR || p == PRIM_ROUND ||
           (p == PRIM_CONVERT && dtype_is_float(n->operands.at[0]->dtype) &&
            DTYPES[n->results.at[0]->dtype].category == CATEGORY_INTEGER);
}

bool node_is_identity(const node *n) {
    autograd_op which = autograd_op_of(n);
    return node_primitive(n) == PRIM_GRAFT || which == AUTOGRAD_TIE || which == AUTOGRAD_NEW_LEAF;
}

bool carries_elements(const node *n, int operand) {
    return operand == 0 || !node_is_identity(n);
}

static int compare_nodes(const void *a, const void *b) {
    return (*(node *const *)a)->index - (*(node *const *)b)->index;
}

/* Fills `upstream`, and lists the nodes after index `first` that it takes, once for each result. */
static void walk_upstream(subgraph *graph, values outputs, int first) {
    VECTOR(value *) pending = {0};
    EACH (y, outputs)
        PUSH(pending, *y);
    while (pending.count) {
        value *x = pending.at[--pending.count];
        if (!x || table_get(&graph->upstream, x))
            continue;
        table_set(&graph->upstream, x, x);
        if (!x->node || x->node->index <= first)
            continue;
        PUSH(graph->nodes, x->node);
        for (int i = 0; i < x->node->operands.count; i++)
            if (graph->follows(x->node, i))
                PUSH(pending, x->node->operands.at[i]);
    }
    if (graph->nodes.count)
        qsort(graph->nodes.at, (size_t)graph->nodes.count, sizeof(node *), compare_nodes);
}

static bool is_downstream(const subgraph *graph, const node *n) {
    for (int i = 0; i < n->operands.count; i++)
        if (table_get(&graph->downstream, n->operands.at[i]) && graph->follows(n, i))
            return true;
    return false;
}

subgraph subgraph_between(values inputs, values outputs, edge_test *follows) {
    subgraph graph = {.follows = follows};
    int first = INT_MAX;
    EACH (x, inputs)
        if (*x) {
            table_set(&graph.downstream, *x, *x);
            first = (int)min_i64(first, (*x)->node ? (*x)->node->index : -1);
        }
    walk_upstream(&graph, outputs, first);

    int kept = 0;
    EACH (n, graph.nodes)
        if ((kept == 0 || graph.nodes.at[kept - 1] != *n) && is_downstream(&graph, *n)) {
            graph.nodes.at[kept++] = *n;
            EACH (y, (*n)->results)
                table_set(&graph.downstream, *y, *y);
        }
    graph.nodes.count = kept;
    return graph;
}

trace *trace_extend(const trace *source) {
    trace *extended = trace_begin(source->name, source->keeps);
    EACH (p, source->parameters)
        PUSH(extended->parameters, *p);
    EACH (n, source->nodes)
        PUSH(extended->nodes, *n);
    extended->value_count = source->value_count;
    extended->thrift = source->thrift;
    return extended;
}

value *distinct_copy(value *x) {
    return ir_graft(x, x, x);
}

unfolded unfold(const node *n) {
    values operands = tuple(n->operands.at, n->operands.count);
    bool no_grad = current_trace->no_grad, backward = current_trace->backward;
    rewrite_enter(n);
    EACH (x, operands)
        *x = distinct_copy(*x);
    values results = apply_decomposed(n->op, args_with_operands(n, operands.at));
    current_trace->no_grad = no_grad;
    current_trace->backward = backward;
    return (unfolded){operands, results};
}
