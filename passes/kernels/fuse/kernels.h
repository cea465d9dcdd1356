/* Turns finished groups into kernels. */
#pragma once

#include "passes/kernels/fuse/waves.h"

/* Cuts each group by its best tiling, and adds it to the plan's kernels. `histories` are by buffer. */
void make_kernels(plan *p, group_list groups, const buffer_history *histories);
