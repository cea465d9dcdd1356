/* Passes over functional traces that have loops. */
#pragma once

#include "trace/control.h"

/* Dead-code elimination that sees into loops, and so also drops carries, xs and stacked results. */
const trace *prune_loops(const trace *source);

/* Applies `call` without the dead code of its body, and without the xs and captured values that only that
 * read. */
values apply_without_unread(loop_call call);

/* Takes a trace of primitives. Simplifies it and each body, moves out of each loop what need not be done at
 * every step, and prunes. */
const trace *optimize_loops(const trace *source);

/* A view or a source. It costs nothing where it is read, so it is made again there and never kept. */
static inline bool node_is_free(const node *n) {
    primitive p = node_primitive(n);
    return primitive_is_view(p) || p == PRIM_CONSTANT || p == PRIM_IOTA || p == PRIM_LITERAL;
}
