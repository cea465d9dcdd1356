/* What merging tells the other rewrites. */
#pragma once

#include "passes/kernels/ir/queries.h"

/* Whether `n` only maps or reduces, into buffers that are written once, and is tied to no place in the
 * order. */
bool nest_is_mergeable(const nest *n);
