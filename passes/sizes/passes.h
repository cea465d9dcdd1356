/* From a trace with named sizes to a static one, so that no later pass and no executor knows of names.
 *
 * Each value gets the shape that it has at the bounds. Its real elements are those at the start of each dim,
 * and the others are junk, which may be nan. A primitive that works element by element needs no more than
 * that. One that mixes elements along such a dim first has the junk masked, and one that moves them by a
 * distance that depends on a size becomes a gather. The masks also tell kernels where their loops may stop:
 * see trace/prefixes.h. */
#pragma once

#include "runtime/padding.h"
#include "trace/trace.h"

/* Requires: a functional trace, and its sizes in `current_sizes`.
 * Leaves: a static trace of primitives. It has one more parameter, `sizes`, an i64 for each named size. Its
 * other parameters and its results are dense if they have named sizes, and otherwise as they were. */
const trace *pad_to_bounds(const trace *functional);

/* How a call copies its tensors into and out of those of `padded`, which was made from `functional`. */
const padding *plan_padding(const trace *functional, const trace *padded);
