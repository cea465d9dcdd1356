/* What passes need beyond trace/loop_builder.h: to write a loop that is differentiated, or one again. */
#pragma once

#include "trace/loop_builder.h"

/* loop_end, for a loop that may be differentiated. A LOOP_FOR then also stacks the carries that each step was
 * given, because its backward starts each step from those. They are pruned if no backward reads them. */
values loop_end_differentiable(loop_builder *b, values results);

/* The stack of what carry number `carry` was at each step of a loop that was ended so. */
value *carry_at_each_step(const node *loop, int carry);

/* Writing a loop again, with changes. The rewrite is of the old body. */

rewrite map_captured(const loop_call *call);

/* Like loop_begin, and maps the old body's carries and slices. `call` may have more xs, after the old ones.
 */
loop_builder loop_begin_again(loop_call call, rewrite *r);

values values_mapped(const rewrite *r, values old);
