/* The autograd tape: a graph with a node for each recorded call. What a node computes is opaque here; the
 * tape orders the nodes, routes gradients between them, and frees them. None of that recurses or allocates.
 * A graph is walked by one thread at a time. */
#pragma once

#include "runtime/tensor.h"

/* Where a gradient goes: to an output of an earlier node, or else to a leaf. Both are counted references. */
typedef struct edge {
    history history;
    fg_tensor *leaf;
    fg_tensor *gradient; /* on its way from the node's backward */
} edge;

typedef struct tape_methods {
    /* Reads `cotangents`, of which some are NULL, and sets the `gradient` of each edge that gets one. */
    fg_status (*backward)(tape_node *node, bool create_graph);
    void (*forget)(tape_node *node); /* releases what was saved for backward; may come more than once */
    void (*destroy)(tape_node *node);
} tape_methods;

/* The longest chain of calls that ends with a node, and what they saved: see frontend/jit/history.h. */
typedef struct tape_chain {
    int64_t calls, bytes;
    bool was_reported;
} tape_chain;

struct tape_node {
    const tape_methods *methods;
    const char *name;
    void *state; /* for the methods */
    edge *edges;
    fg_tensor **cotangents; /* by output; all NULL except during a walk */
    int edge_count, output_count;
    tape_chain chain;

    /* The tape's own. */
    atomic_int references;
    int consumers; /* edges into it from nodes that the walk has yet to order */
    bool seen, needed;
    tape_node *next;
};

/* A zeroed node with one reference, and `state_bytes` of state. NULL on failure. */
tape_node *tape_node_new(const tape_methods *methods, int edge_count, int output_count, size_t state_bytes);
tape_node *tape_retain(tape_node *node); /* these accept NULL */
void tape_release(tape_node *node);

/* The edge to `tensor` as it is now. */
edge edge_to(fg_tensor *tensor);

/* One backward pass. */
typedef struct tape_walk {
    fg_tensor *const *roots;
    fg_tensor *const *cotangents;
    int root_count;
    bool retain_graph, create_graph;

    /* If there are `targets`, their gradients go to `gradients`, which start as NULL, and leaves are left
     * alone. */
    fg_tensor *const *targets;
    fg_tensor **gradients;
    int target_count;

    /* Arithmetic, which this layer does not have. `total` may start as NULL. A leaf's `grad` is `persistent`:
     * it is updated in place, and shares memory with nothing. */
    fg_status (*accumulate)(fg_tensor **total, fg_tensor *term, bool persistent);
} tape_walk;

fg_status tape_backward(const tape_walk *walk);
