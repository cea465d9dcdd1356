/* What convolution and pooling share. Users give images as [batch, channels, *spatial], perhaps without the
 * batch. The work is done with the channels last, where every window is a set of contiguous vectors; the
 * permutations on the way in and out are views, and cancel between layers. */
#pragma once

#include "trace/ops/idioms.h"

/* Where a layer's windows lie. Each list has an entry for each spatial dim. */
typedef struct sliding {
    shape sizes, steps, dilations;
    shape before, after; /* padding */
} sliding;

/* The distance from a window's first element to just past its last. */
static inline int64_t window_span(const sliding *windows, int i) {
    return windows->dilations.at[i] * (windows->sizes.at[i] - 1) + 1;
}

/* An input with `spatial` spatial dims, as [batch, *spatial, channels]. */
value *channels_last(value *input, int spatial);

/* The inverse, for a result `y` of that input. */
value *channels_first(value *y, const value *input);

/* Pads the spatial dims of `x`, which start at dim 1. */
value *pad_image(value *x, shape before, shape after, arg fill);

/* [batch, *spatial, ...] as [batch, *positions, ..., *window], padded with `fill`. */
value *slide(value *x, const sliding *windows, arg fill);
