/* Fits a nest that has a body to the machine's vectors. `extents` are those of one tile's loops. */
#pragma once

#include "passes/kernels/ir/plan.h"

vector_tuning choose_vectors(const nest *n, const int64_t *extents, const target *machine);

/* The same for a nest in a machine loop. Each of those waits for the one before, and its data is near. So its
 * time is that of its longest chain of instructions, and it pays to run more such chains at once. */
vector_tuning choose_vectors_for_latency(const nest *n, const int64_t *extents, const target *machine);

/* The cycles that the tile takes with that choice, if its data is in the first-level cache. */
double vectorized_cycles(const nest *n, const int64_t *extents, const target *machine);

transposition_tuning tune_transposition(const nest *n, const target *machine);

bool can_vectorize(const nest *n, int l);
int count_lanes(const nest *n, const target *machine); /* in one register */

/* The `lead` of a vector_tuning whose vectors run along loop `l`. */
int choose_lead(const nest *n, int l, const target *machine);

/* The `usual` tuning, or for a reduction one that takes several steps of an outer loop at once. */
vector_tuning in_parts_if_faster(const nest *n, vector_tuning usual, const target *machine);
