/* Fits a nest that has a body to the machine's vectors. `extents` are those of one tile's loops. */
#pragma once

#include "passes/kernels/ir/plan.h"

vector_tuning choose_vectors(const nest *n, const int64_t *extents, const target *machine);

/* The cycles that the tile takes with that choice, if its data is in the first-level cache. */
double vectorized_cycles(const nest *n, const int64_t *extents, const target *machine);

transposition_tuning tune_transposition(const nest *n, const target *machine);

bool can_vectorize(const nest *n, int l);
int count_lanes(const nest *n, const target *machine); /* in one register */

enum { LONG_REDUCTION_CYCLES = 12, LONG_MAP_CYCLES = 40 }; /* of one pass of a body */

/* One pass of the body with vectors of `lanes` along loop `l`, which may be NONE: a cycle for the loop
 * itself, and the cost of each instruction. */
double body_cycles(const nest *n, int l, int lanes);
