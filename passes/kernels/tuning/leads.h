/* How far ahead a gather or a scatter fetches the rows that its indices name. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* The `lead` of a vector_tuning whose vectors run along loop `l`. */
int choose_lead(const nest *n, int l, const target *machine);
