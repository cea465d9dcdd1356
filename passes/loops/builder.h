/* Writing a `loop` in a pass. Between the two calls, ops are applied to the current trace as usual, and they
 * may use any earlier value:
 *
 *     loop_builder sum = loop_begin((loop_call){LOOP_FOR, one(zero), one(xs), length});
 *     values totals = loop_end(&sum, one(ir_add(sum.carries.at[0], sum.slices.at[0])));
 */
#pragma once

#include "trace/control.h"

typedef struct loop_builder {
    loop_call call;
    values carries, slices; /* what the body is called with */
    int first_node;
    node marks; /* the origin and the modes that the loop's own node gets */
} loop_builder;

/* `call` has no body and nothing captured yet. Grad mode is on in the body, whatever it is outside. */
loop_builder loop_begin(loop_call call);

/* Cuts out the body, which returns `results`, and gives the call that runs it. */
loop_call loop_cut(loop_builder *b, values results);

/* Closes the loop and applies it. The list that it gives is the caller's to change. */
values loop_end(loop_builder *b, values results);

/* The same for a loop that may be differentiated. A LOOP_FOR then also stacks the carries that each step was
 * given, because its backward starts each step from those. They are pruned if no backward reads them. */
values loop_end_differentiable(loop_builder *b, values results);

/* The stack of what carry number `carry` was at each step of a loop that was ended so. */
value *carry_at_each_step(const node *loop, int carry);

/* The carries and the slices, then `captured`. */
values loop_arguments(const loop_builder *b, values captured);

/* Writing a loop again, with changes. The rewrite is of the old body. */

rewrite map_captured(const loop_call *call);

/* Like loop_begin, and maps the old body's carries and slices. `call` may have more xs, after the old ones.
 */
loop_builder loop_begin_again(loop_call call, rewrite *r);

values values_mapped(const rewrite *r, values old);

/* The origin and the modes that a new node would get, for rewrite_enter to bring back. */
node current_marks(void);
