/* Which parts of a trace are needed. */
#pragma once

#include "trace/trace.h"

/* Whether something flows between a node's results and its operand number `operand`. */
typedef bool edge_test(const node *n, int operand);

edge_test carries_anything;

/* The one walk back through a trace. It marks, by id, what the values already marked are made from, along the
 * edges that `follows` accepts. It does not go behind the values in `given`, which may be NULL. Returns which
 * nodes that takes, by index. */
bool *mark_ancestors(const trace *t, bool *marked, const bool *given, edge_test *follows);

/* What a call needs for its results, its writes to parameters and its run-time checks. */
typedef struct liveness {
    const bool *values; /* by id */
    const bool *nodes;  /* by index */
} liveness;

liveness find_live(const trace *t);

/* How often each value is an operand, a result or a parameter's final value, by id. */
int *count_uses(const trace *t);
