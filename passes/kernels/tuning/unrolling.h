/* Fitting an unrolled nest to the machine. It has no loops left, and most of its data is in registers
 * already. So what counts is how many instructions it becomes, and a vector that it needs twice is made only
 * once. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* For a nest of FORM_LOOPS, without the schedule's loops. */
vector_tuning choose_unrolled_vectors(const nest *n, const target *machine);
double count_unrolled_instructions(const nest *n, const target *machine);
