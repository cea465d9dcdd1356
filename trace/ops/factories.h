/* What the ops that make a new tensor share, random or not. */
#pragma once

#include "trace/ops/idioms.h"

/* The end of every factory's schema. */
#define FACTORY_OPTIONS "*, dtype: Dtype? = None, requires_grad: Bool = False"

/* A number or a 0-dim tensor, checked, cast and broadcast. */
value *filling(arg fill, fg_dtype dtype, shape sizes);

/* The elements of `x` in memory of their own, as a leaf that requires grad if `args` ask for that. Its dims
 * are in the order of the model's, or row-major if that is NULL. */
value *new_tensor(value *x, value *model, op_args args);
