/* How a static trace says that only a prefix of a dim counts, where the length of that prefix is known only
 * at run time. The other way is a loop's `steps` (trace/control.h). */
#pragma once

#include "trace/arguments.h"

/* `x` where the index along `dim` is below `count`, a 0-dim i64 of any value, and `fill` elsewhere. With a
 * number for `fill` that is a mask. With None it is a marker: the rest is unspecified, since no one needs it.
 */
value *ir_prefix(value *x, int dim, value *count, arg fill);

static inline bool node_is_mask(const node *n) {
    return node_primitive(n) == PRIM_PREFIX && is_given(n, "fill");
}

static inline bool node_is_marker(const node *n) {
    return node_primitive(n) == PRIM_PREFIX && !is_given(n, "fill");
}

/* The value behind any markers on `x`. */
static inline value *unmarked(value *x) {
    while (node_is_marker(x->node))
        x = x->node->operands.at[0];
    return x;
}
