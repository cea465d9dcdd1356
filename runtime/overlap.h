/* Which of a list of real tensors are one tensor, and which share memory. */
#pragma once

#include "runtime/tensor.h"

/* Tensors overlap if their spans do, even if their elements interleave. Overlap chains into groups. */
typedef struct aliasing {
    int same_as;    /* the first entry that is this very tensor, if that is an earlier one; or -1 */
    int group;      /* 1 + the first entry of a group of distinct tensors; or 0 */
    int64_t offset; /* in bytes, from the start of the group */
} aliasing;

/* Fills `found`. `order` is a permutation of the entries, which this sorts by address: kept from one call to
 * the next, it makes the work linear. */
void find_aliasing(fg_tensor *const *tensors, int count, int *order, aliasing *found);

bool tensors_overlap(const fg_tensor *a, const fg_tensor *b);
