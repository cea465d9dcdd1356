/* Finds how much of each value is needed. A marker says that the rest of its operand is not, a mask replaces
 * the rest, and a loop with `steps` does not reach it. From there this goes back through the trace: a value
 * is needed only as far as some reader needs it.
 *
 * It takes each sum to leave out its masked terms. So the result of a mask that only sums read is not needed
 * beyond the mask's own count, and the mask has nothing left to do. */
#pragma once

#include "passes/analysis/cutoffs.h"
#include "trace/control.h"

/* Both are by id. */
typedef struct demands {
    const cutoffs *needed;       /* no element beyond these is */
    const cutoffs *masked_terms; /* see masks.h */
} demands;

/* Whether there is a prefix_of or a loop with `steps` anywhere in it. If not, all of every value is needed.
 */
bool trace_has_counts(const trace *t);

/* For a trace of primitives. */
demands find_demands(const trace *source);

/* Whether nothing that is needed would change if this prefix_of just gave its operand, and its operand would
 * be needed no further. */
bool prefix_is_implied(demands found, const node *prefix);

/* How much a reduction, a fold, a put or a `place` needs of what it combines or writes, for so much of its
 * result. This leaves masks aside. */
cutoffs demand_on_terms(const node *n, cutoffs needed);

/* By the results of the body of `loop`: how much each step must give of what is stacked, with counts that the
 * body captures. The carries have no cutoffs here, since the next step needs them too. */
const cutoffs *demands_on_body(demands found, const node *loop);
