/* What the ops that read and write at indices share. */
#pragma once

#include "trace/ops/idioms.h"

/* The part of `x` that an elementwise index reaches: all of `dim`, and the index's sizes elsewhere. With a
 * `dim` of -1, it has the index's sizes in every dim. */
value *reached_part(value *x, const char *name, int dim, const value *index);

/* An empty tensor of shape `sizes` that depends on `x`, so that x gets a gradient of zeros. */
value *nothing_of(value *x, shape sizes);

/* A list of slices along `dim` of `x`, checked. */
value *slice_index(value *index, const value *x, int dim);

/* As checked_index, but a negative index counts from the end. */
value *wrapped_index(value *index, int64_t size);

/* For consecutive runs that stop just before the ascending `ends`: the run that each of `count` places is in.
 * Places after the last end get the number of runs. No end may be past `count`. */
value *run_of_each(value *ends, int64_t count);
