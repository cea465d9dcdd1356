/* Writes as pure functions: the value of a tensor after some of its elements have changed. */
#pragma once

#include "passes/mutation/strides.h"

/* `path` leads from a tensor down to one of its views: each entry is a view or a `detach` of the one before.
 * Given the values that they have now, by id, returns the first one's value once the last is `source`. */
value *scatter_up(values path, value *const *now, value *source);

/* A tensor that lies densely at `place` as a 1-dim memory, and back. */
value *as_memory(value *x, const strided *place);
value *from_memory(value *memory, const strided *place);

/* Reading and writing strided elements of a 1-dim `memory`. */
value *gather_strided(value *memory, const strided *place);
value *scatter_strided(value *memory, const strided *place, value *source);
