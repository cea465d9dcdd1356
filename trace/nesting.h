/* Making a nested function: the one way, for every front end and every pass.
 *
 * The function's ops are first applied to the current trace like any others, with placeholders for its
 * arguments, so they are free to use the values around them. They are then cut out of the trace again, and
 * become a function whose parameters stand for the placeholders and for those outer values:
 *
 *     int first = current_trace->nodes.count;
 *     value *x = placeholder_like(model);
 *     excerpt cut = excerpt_cut(first, one(ir_mul(x, weight)));   // `cut.captured` is [weight]
 *     trace *body = excerpt_function(cut, "scaled", values_joined(one(x), cut.captured));
 */
#pragma once

#include "trace/op.h"

value *placeholder(fg_dtype dtype, shape sizes);
value *placeholder_like(const value *model);
values placeholders_like(values models);

typedef struct excerpt {
    VECTOR(node *) nodes; /* without the placeholders */
    values results;
    values captured; /* what it uses of the values that were made outside it, in order of first use */
} excerpt;

/* What an excerpt from node `first` on would capture. */
values values_captured(int first, values results);

/* Takes the nodes from index `first` on out of the current trace. */
excerpt excerpt_cut(int first, values results);

/* `parameters` holds all that the excerpt captured and each of its placeholders that it used, in any order.
 * It may hold other values too, which become parameters that nothing reads. */
trace *excerpt_function(excerpt cut, const char *name, values parameters);

/* The args of `n`, with other tensors for its operands. */
arg *args_with_operands(const node *n, value *const *operands);

/* False for a value that was made in a part that has since been cut out. */
bool value_is_in_trace(const value *x, const trace *t);

values values_united(values a, values b); /* `a`, then those of `b` that it lacks */
values values_part(values all, int first, int count);
values values_after(values all, int count); /* without the first `count` */
values values_marked(values all, const bool *marked);
values parameters_of(const trace *function);
values results_of(const trace *function);
