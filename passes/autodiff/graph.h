/* A functional trace as a graph: which edges derivatives follow, and the part that lies between two sets of
 * values. Work is in proportion to that part, so a long trace may hold many small sweeps. */
#pragma once

#include "passes/analysis/liveness.h"
#include "runtime/table.h"
#include "trace/nesting.h"

/* A table whose keys are values, for table_get and table_set. */
typedef table value_table;

bool records_history(const node *n); /* grad mode was on, or for a `grad`, create_graph */

edge_test passes_history; /* were it recorded */
edge_test carries_gradient;
edge_test carries_cotangent; /* of a `vjp`, whose inputs count as requiring grad: a new leaf is no end */
edge_test carries_tangent;
edge_test carries_elements;

/* A graft or a tie: its result has the elements of its first operand. */
bool node_is_identity(const node *n);

/* Whether `n` makes a whole number of a float. A multiplication and an addition may be fused in only one of
 * the forward and the backward, and the whole number would then differ by 1. An index that is computed again
 * could so miss the weights that were saved for it. */
bool node_magnifies_rounding(const node *n);

typedef struct subgraph {
    VECTOR(node *) nodes;   /* those on a path from an input to an output, in order */
    value_table upstream;   /* the outputs and what leads to them, as far back as the inputs */
    value_table downstream; /* the inputs, and the results of `nodes` */
    edge_test *follows;
} subgraph;

/* Entries that are NULL are skipped. */
subgraph subgraph_between(values inputs, values outputs, edge_test *follows);

/* Makes current a trace that begins with the parameters and nodes of `source`, which it shares. */
trace *trace_extend(const trace *source);

/* The same in every way, but a value of its own, at which a sweep can start or stop. */
value *distinct_copy(value *x);

/* Records the decomposition of a composite beside it, for a sweep that has no rule for the whole. */
typedef struct unfolded {
    values operands, results;
} unfolded;

unfolded unfold(const node *n);
