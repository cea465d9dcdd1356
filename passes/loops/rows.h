/* The rows of a loop: a dim of its carries, such as a batch, along which no step mixes one index with
 * another. The loop could then be run for each block of rows by itself. All that may cross between rows is a
 * sum that no row reads, as a loss or a weight's gradient is, and a check. */
#pragma once

#include "trace/control.h"

/* The arrays are by id in the body. */
typedef struct loop_rows {
    int64_t count; /* 0 if the loop has none */

    /* The dim that goes along the rows, or -1. Its size is a multiple of `count`, and the row is the outer
     * factor: [batch * time, width] has the same rows as [batch, time, width]. */
    int *dims;

    /* It has no such dim, and each block would make only its own part of it: a term of a sum, or for a bool,
     * of a conjunction that is checked. A value with neither mark is the same for every block. */
    bool *is_partial;

    bool *is_given; /* it is the same at every step, and is taken from outside the loop as it is */

    /* NULL, or a count that is given: the rows from there on are not needed, and add nothing to any sum. */
    const value *needed;
} loop_rows;

/* Requires: hoist_invariants. */
loop_rows find_rows(const loop_call *call);
