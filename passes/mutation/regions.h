/* Loops and branches, as the passes of this folder see them.
 *
 * A body may view and write the tensors around it, so those passes cannot take it as a function by itself.
 * Its ops are instead put in line, on the very tensors that it captured, between two nodes:
 *
 *     carries..., slices... = enter(kind, carries, xs, length, reverse)
 *     ...
 *     carries..., stacks... = leave(outputs, count, length)   # `count` of them are carries
 *
 * That is a region. Regions nest, and functionalizing makes a pure `loop` of each. */
#pragma once

#include "runtime/table.h"
#include "trace/control.h"

/* Applies `n` to the current trace as rewrite_node does, but a loop or a branch becomes regions. Adds to
 * `one_of_many` each new value that is a result of an op with OP_MANY_VIEWS. */
void open_node(rewrite *r, const node *n, table *one_of_many);

bool node_enters_region(const node *n);
bool node_leaves_region(const node *n);

loop_call region_call(const node *enter);                  /* with no body and nothing captured */
const node *region_end(const trace *t, const node *enter); /* its `leave` */

static inline bool is_made_before(const value *x, const node *n) {
    return !x->node || x->node->index < n->index;
}

/* For printing: the same trace with a `loop` for each region. */
const trace *close_regions(const trace *opened);
