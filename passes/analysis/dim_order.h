/* Strides, and the order of dims in memory that they stand for. Strides and offsets count elements. */
#pragma once

#include "trace/op.h"

/* The dims from outermost to innermost. Those of size 1 or stride 0 keep their place. */
shape order_of(shape sizes, shape strides);

/* The innermost of the dims that are larger than 1, or -1 if there is none. */
int innermost_dim(shape sizes, shape strides);

/* The strides of a dense tensor whose dims lie in that order. */
shape strides_in_order(shape sizes, shape order);

/* False if no strides can express the reshape, so that it needs a copy. */
bool reshaped_strides(shape sizes, shape strides, shape new_sizes, shape *new_strides);

/* Turns the strides and offset of a whole tensor into those of the part, of `rank` dims, that `map` picks. */
void follow_index_map(const index_map *map, int rank, shape *strides, int64_t *offset);

/* Turns the strides and offset of a view's operand into the view's. False for a reshape that needs a copy. */
bool follow_view(const node *view, shape *strides, int64_t *offset);
