/* Sizes that depend on data. The primitive `measure` makes a named size of a number that the program has
 * computed. So an op such as `nonzero` is recorded as a count, its measurement, and an op that is told the
 * size. */
#pragma once

#include "trace/op.h"

/* The size that `count`, an integer tensor of one element, comes to. A call fails unless that is from 0 to
 * `limit`. Counts that are plainly the same get the same size, so that `a[mask] + b[mask]` is valid. */
int64_t ir_measure(value *count, int64_t limit);

/* For a row's `measure`, if it always does. */
values measure_by_decomposing(op_args args);

static inline bool node_is_measurement(const node *n) {
    return node_primitive(n) == PRIM_MEASURE;
}

bool trace_measures(const trace *t);
