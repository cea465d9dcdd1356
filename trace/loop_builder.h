/* Writing a `loop` in a pass or a decomposition. Between the two calls, ops are applied to the current trace
 * as usual, and they may use any earlier value:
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

/* The carries and the slices, then `captured`. */
values loop_arguments(const loop_builder *b, values captured);

/* The origin and the modes that a new node would get, for rewrite_enter to bring back. */
node current_marks(void);
