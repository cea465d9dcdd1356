/* What the composites of several groups have in common: checks of dtypes, half precision, indices. */
#pragma once

#include "trace/ops/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Checks. `name` is the parameter's, for the message. */
void require_floating(const value *x, const char *name);
void require_inexact(const value *x, const char *name); /* floating point or complex */
void require_rank(const value *x, const char *name, int lowest, int highest);
void require_shape(const value *x, const char *name, shape sizes);

/* What elements are set to: a 0-dim tensor, or a number within the range of `dtype`. As in PyTorch, a
 * negative integer may wrap around into u8. */
void require_fill_value(arg fill, fg_dtype dtype);

/* Where the string argument `name` is in `choices`, which is like "none, mean, sum". */
int get_choice(op_args args, const char *name, const char *choices);
int find_choice(const char *given, const char *name, const char *choices);

/* The argument `dtype`, or `otherwise` if that is None. */
fg_dtype chosen_dtype(op_args args, fg_dtype otherwise);

/* One number for each of `count` dims, from that many or from one. None is below `least`. */
shape per_dim(arg given, const char *name, int count, int64_t least);

/* f16 and bf16 as f32; any other tensor, or NULL, as it is. */
value *widened(value *x);

/* `x` times a number that is first cast to its dtype; or `x` itself, if that is 1. */
value *times_number(value *x, arg factor);

/* `number` divided by `size` in f64, and then cast. */
value *over_size(double number, int64_t size, fg_dtype dtype);

/* A 0-dim tensor as one of a single element, so that it has the dim 0 that wrap_dim allows it. */
value *at_least_1d(value *x);

/* How many elements a reduction over `dims` makes into one. */
int64_t reduced_count(const value *x, shape dims);

/* `reduced`, with `dims` back at size 1 if `keepdim` is true. */
value *keeping_dims(value *reduced, shape dims, bool keepdim);

/* The mean over `dims`, which stay with size 1. */
value *mean_keeping(value *x, shape dims);

/* The same, but exact where the elements are all equal. A deviation from it is then 0, and not a rounding
 * error that a later division by the spread would magnify. */
value *center_of(value *x, shape dims);

/* start, start + 1, ..., end - 1 */
shape dims_between(int start, int end);

/* The 1-dim `vector` laid along `dim` of a tensor of `rank` dims, to broadcast over the others. */
value *along_dim(value *vector, int dim, int rank);

/* The narrower of i32 and i64 that holds 0 to `count`. */
fg_dtype position_dtype(int64_t count);

/* An i32 or i64 `index` as i64. The call fails unless it is all in [0, size). */
value *checked_index(value *index, int64_t size);

/* The slices of `x` along `dim` that the 1-dim i64 `index` lists. */
value *take_slices(value *x, int dim, value *index);

/* `x` with `before` and `after` zeros added along `dim`. */
value *pad_dim(value *x, int dim, int64_t before, int64_t after);
