#include "runtime/tape.h"

#include "runtime/recycle.h"

tape_node *tape_node_new(const tape_methods *methods, int edge_count, int output_count, size_t state_bytes) {
    size_t bytes = sizeof(tape_node) + (size_t)edge_count * sizeof(edge) +
                   (size_t)output_count * sizeof(fg_tensor *) + state_bytes;
    tape_node *node = recycle_take_zeroed(bytes);
    if (!node)
        return NULL;
    node->methods = methods;
    node->edges = (edge *)(node + 1);
    node->cotangents = (fg_tensor **)(node->edges + edge_count);
    node->state = node->cotangents + output_count;
    node->edge_count = edge_count;
    node->output_count = output_count;
    atomic_init(&node->references, 1);
    return node;
}

tape_node *tape_retain(tape_node *node) {
    if (node)
        atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
    return node;
}

static void push(tape_node **list, tape_node *node) {
    node->next = *list;
    *list = node;
}

static tape_node *pop(tape_node **list) {
    tape_node *node = *list;
    *list = node->next;
    return node;
}

/* Freeing a node releases others, directly or through tensors. They queue here, and the stack stays flat. */
void tape_release(tape_node *node) {
    static _Thread_local tape_node *doomed;
    static _Thread_local bool freeing;
    if (!node || atomic_fetch_sub_explicit(&node->references, 1, memory_order_acq_rel) > 1)
        return;
    push(&doomed, node);
    if (freeing)
        return;
    freeing = true;
    while (doomed) {
        node = pop(&doomed);
        node->methods->destroy(node);
        for (int i = 0; i < node->edge_count; i++) {
            tape_release(node->edges[i].history.node);
            fg_tensor_release(node->edges[i].leaf);
        }
        recycle_give(node);
    }
    freeing = false;
}

static edge borrowed_edge_to(fg_tensor *tensor) {
    return (edge){.history = tensor->history, .leaf = tensor->history.node ? NULL : tensor};
}

edge edge_to(fg_tensor *tensor) {
    edge made = borrowed_edge_to(tensor);
    tape_retain(made.history.node);
    fg_tensor_retain(made.leaf);
    return made;
}

/* Ordering. */

static void visit(tape_node **unvisited, tape_node *node) {
    if (node && !node->seen) {
        node->seen = true;
        push(unvisited, node);
    }
}

static void count_consumers(const tape_walk *walk) {
    tape_node *unvisited = NULL;
    for (int i = 0; i < walk->root_count; i++)
        visit(&unvisited, walk->roots[i]->history.node);
    while (unvisited) {
        tape_node *node = pop(&unvisited);
        for (edge *e = node->edges; e < node->edges + node->edge_count; e++)
            if (e->history.node) {
                e->history.node->consumers++;
                visit(&unvisited, e->history.node);
            }
    }
}

static void offer(tape_node **ready, tape_node *node) {
    if (node && node->seen && node->consumers == 0) {
        node->seen = false;
        push(ready, node);
    }
}

/* Every node behind the roots, each before its consumers. */
static tape_node *producers_first(const tape_walk *walk) {
    count_consumers(walk);
    tape_node *ready = NULL, *ordered = NULL;
    for (int i = 0; i < walk->root_count; i++)
        offer(&ready, walk->roots[i]->history.node);
    while (ready) {
        tape_node *node = pop(&ready);
        for (edge *e = node->edges; e < node->edges + node->edge_count; e++)
            if (e->history.node) {
                e->history.node->consumers--;
                offer(&ready, e->history.node);
            }
        push(&ordered, node);
    }
    return ordered;
}

static bool ends_at(const edge *e, const fg_tensor *target) {
    if (e->leaf)
        return e->leaf == target;
    return e->history.node == target->history.node && e->history.output == target->history.output;
}

static bool leads_to_a_target(const tape_walk *walk, const tape_node *node) {
    for (const edge *e = node->edges; e < node->edges + node->edge_count; e++) {
        if (e->history.node && e->history.node->needed)
            return true;
        for (int i = 0; i < walk->target_count; i++)
            if (ends_at(e, walk->targets[i]))
                return true;
    }
    return false;
}

/* The nodes that must run, each after its consumers. They are retained: accumulating may drop a history. */
static tape_node *schedule(const tape_walk *walk) {
    tape_node *scheduled = NULL;
    for (tape_node *rest = producers_first(walk); rest;) {
        tape_node *node = pop(&rest);
        node->needed = !walk->targets || leads_to_a_target(walk, node);
        if (node->needed)
            push(&scheduled, tape_retain(node));
    }
    return scheduled;
}

/* Running. */

static fg_status deliver(const tape_walk *walk, const edge *e, fg_tensor *gradient) {
    fg_status status = FG_OK;
    for (int i = 0; !status && i < walk->target_count; i++)
        if (ends_at(e, walk->targets[i]))
            status = walk->accumulate(&walk->gradients[i], gradient, false);
    if (status)
        return status;
    if (e->history.node && e->history.node->needed)
        return walk->accumulate(&e->history.node->cotangents[e->history.output], gradient, false);
    if (e->leaf && e->leaf->requires_grad && !walk->targets)
        return walk->accumulate(&e->leaf->grad, gradient, true);
    return FG_OK;
}

static bool has_cotangents(const tape_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->cotangents[i])
            return true;
    return false;
}

static fg_status run_node(const tape_walk *walk, tape_node *node) {
    fg_status status = node->methods->backward(node, walk->create_graph);
    if (!status && !walk->retain_graph)
        node->methods->forget(node);
    for (edge *e = node->edges; e < node->edges + node->edge_count; e++) {
        if (!status && e->gradient)
            status = deliver(walk, e, e->gradient);
        fg_tensor_release(e->gradient);
        e->gradient = NULL;
    }
    return status;
}

fg_status tape_backward(const tape_walk *walk) {
    tape_node *scheduled = schedule(walk);
    fg_status status = FG_OK;
    for (int i = 0; !status && i < walk->root_count; i++) {
        edge start = borrowed_edge_to(walk->roots[i]);
        status = deliver(walk, &start, walk->cotangents[i]);
    }
    while (scheduled) { // after a failure too, to leave no cotangent behind
        tape_node *node = pop(&scheduled);
        if (!status && has_cotangents(node))
            status = run_node(walk, node);
        for (int i = 0; i < node->output_count; i++) {
            fg_tensor_release(node->cotangents[i]);
            node->cotangents[i] = NULL;
        }
        tape_release(node);
    }
    return status;
}
