/* What the layers on images share. Users give images as [batch, channels, *spatial], perhaps without the
 * batch. The work is done with the channels last, where every window is a set of contiguous vectors; the
 * permutations on the way in and out are views, and cancel between layers. */
#pragma once

#include "trace/ops/idioms.h"

enum { MAX_SPATIAL_DIMS = 3 };

/* How many spatial dims an op has, which its name tells: 2 for conv2d. */
int spatial_dims(op_args args);

/* The argument `name` as a number for each spatial dim. None may be below `least`. */
shape get_per_dim(op_args args, const char *name, int64_t least);

/* The weight of a sample at that signed `distance`, at most 2, in Keys' cubic convolution. */
value *cubic_kernel(value *distance, double a);

/* Its `a`, as PyTorch takes it: Pillow's when it antialiases, and else OpenCV's. */
static const double SMOOTH_CUBIC = -0.5, SHARP_CUBIC = -0.75;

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
