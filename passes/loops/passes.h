/* Passes over functional traces that have loops. */
#pragma once

#include "passes/target.h"
#include "trace/control.h"

/* Dead-code elimination that sees into loops, and so also drops carries, xs and stacked results. */
const trace *prune_loops(const trace *source);

/* Applies `call` without the dead code of its body, and without the xs and captured values that only that
 * read. */
values apply_without_unread(loop_call call);

/* Takes a trace of primitives, and runs the passes below on it. */
const trace *optimize_loops(const trace *source, const target *machine);

/* Has a loop stack the costly values that a later one, such as its backward, would compute again.
 * Requires: simplified bodies, so that equal values are made in the same way.
 * Leaves: dead code in the later bodies. */
const trace *reuse_forward_values(const trace *source, const target *machine);

/* A pass over one loop applies something in its place, and gives that for its results. */
typedef values loop_pass(loop_call call, const target *machine);

/* Leaves: no work in a body that repeats on values that are the same at every step, but for free nodes. */
loop_pass hoist_invariants;

/* Moves products that no step waits for out of the loop, as one over all the steps.
 * Requires: hoist_invariants, and no dead code. */
loop_pass stack_products;

/* Gives a product its weight in the layout that it reads fastest.
 * Requires: hoist_invariants, which must not run again, since it would undo this. */
loop_pass pack_weights;

/* Leaves: markers on each loop's operands and on its body's results, wherever less than all is needed. */
const trace *mark_loops(const trace *source);

/* Makes a loop whose rows are independent into a loop over blocks of them, around the same loop for one
 * block.
 * Requires: hoist_invariants; mark_loops, to skip the blocks that are not needed. */
loop_pass split_rows;

/* What those passes share. */

/* A branch may be skipped, and one step gains nothing, so no work is moved out of those. */
static inline bool loop_repeats(const loop_call *call) {
    return call->kind == LOOP_WHILE || (call->kind == LOOP_FOR && call->length > 1);
}

/* By id in the body: it is made only from what the loop captures, and making it cannot fail. */
const bool *find_invariant(const loop_call *call);

/* Makes such a value of the body again in the current trace, from what `call` captures. */
value *made_outside(const loop_call *call, const value *x);

/* Applies `pass` to every body inside `source`, the innermost first. */
typedef const trace *body_pass(const trace *body, const target *machine);
const trace *rewrite_bodies(const trace *source, body_pass *pass, const target *machine);

/* A view, a source or a prefix_of. It costs nothing where it is read, so it is made again there and never
 * kept. */
static inline bool node_is_free(const node *n) {
    primitive p = node_primitive(n);
    return primitive_is_view(p) || p == PRIM_CONSTANT || p == PRIM_IOTA || p == PRIM_LITERAL ||
           p == PRIM_PREFIX;
}
