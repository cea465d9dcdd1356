/* Cuts a loop into parts that run side by side, where one pass of a body would leave the core waiting. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* As choose_vectors, for a nest in a machine loop. Each of those waits for the one before, and its data is
 * near. So its time is that of its longest chain of instructions, and it pays to run more such chains at
 * once. */
vector_tuning choose_vectors_for_latency(const nest *n, const int64_t *extents, const target *machine);

/* The `usual` tuning, or for a reduction one that takes several steps of an outer loop at once. */
vector_tuning in_parts_if_faster(const nest *n, vector_tuning usual, const target *machine);
