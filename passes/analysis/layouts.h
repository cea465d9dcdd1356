/* The order of dims in which each value of a trace would best be stored. */
#pragma once

#include "passes/analysis/dim_order.h"

/* Requires a trace of primitives. Gives strides, by id, that only state an order: a value need not be stored
 * at all. A stride of 0 means that the value repeats along that dim, or that any order will do. */
shape *choose_layouts(const trace *source);

/* By id, the strides of the result or parameter that each value ends up in, as far back as that can be told.
 * Beyond that they have a rank of 0. */
shape *find_wanted_strides(const trace *source);
