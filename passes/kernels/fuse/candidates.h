/* The tilings that are considered for a kernel. */
#pragma once

#include "passes/kernels/fuse/cost.h"

typedef VECTOR(candidate) candidate_list;

/* Adds a candidate, with no cost yet, for each tiling along `axes` that is worth trying on so much work. */
void list_candidates(candidate_list *candidates, const axis_list *axes, double arithmetic_cycles);

/* Keeps a long list short by dropping the slowest of those with two cuts. */
void thin_candidates(candidate_list *candidates, const target *machine);

/* The one with the least elapsed_cycles, or NULL if there are none. */
const candidate *best_candidate(const candidate_list *candidates, const target *machine);
