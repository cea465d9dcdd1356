/* A cutoff divides the elements of a value by a count that is known only at run time. Those within it have
 *
 *     offset + the sum of steps[dim] * (their index along dim)  <  scale * count.
 *
 * prefix_of(x, dim, count) is the simplest. The rest of the formula lets a cutoff follow views: rows below n
 * are 32 i + j < n once they are in pieces of 32, and i < 8 n once rows of 8 are flattened.
 *
 * No step is negative. So to drop a step, or a whole cutoff from a list, only brings more elements within,
 * and that is what these functions do where they cannot be exact. */
#pragma once

#include "trace/prefixes.h"

typedef struct cutoff {
    const value *count; /* a 0-dim i64 */
    int64_t scale, offset;
    shape steps;
} cutoff;

enum { MAX_CUTOFFS = 6 };

/* An element is within a list if it is within each. A list is never changed, so values can share one. */
typedef struct cutoffs {
    const cutoff *at;
    int count;
} cutoffs;

/* Adds one to the list of a value with those `sizes`. It is first put in its simplest terms, and arithmetic
 * with constants is taken out of its count, so that cutoffs that mean the same mostly look the same. */
cutoffs cutoffs_with(cutoffs list, cutoff added, shape sizes);

/* The index along `dim` is below `count`. */
cutoffs cutoffs_along(int dim, const value *count, shape sizes);
cutoffs cutoffs_of_prefix(const node *prefix);

cutoffs cutoffs_of_both(cutoffs a, cutoffs b, shape sizes);   /* holds what is within both */
cutoffs cutoffs_of_either(cutoffs a, cutoffs b, shape sizes); /* holds what is within either */

/* Whether all that is within `inner` is sure to be within `outer`. */
bool cutoffs_lie_within(cutoffs inner, cutoffs outer);

/* Those that have a step along one of `dims`. */
cutoffs cutoffs_across(cutoffs list, shape dims, shape sizes);

/* For another value, of `sizes`, whose dim i is dim `sources[i]` of this one, or none of them if that is -1.
 */
cutoffs cutoffs_moved(cutoffs list, shape sources, shape sizes);

/* The same between two terms of a contraction. */
cutoffs cutoffs_by_letters(cutoffs list, const char *from, const char *to, shape sizes);

/* For a value whose element at index i along `dim` is this one's at i + `start`. */
cutoffs cutoffs_shifted(cutoffs list, int dim, int64_t start, shape sizes);

/* For the part, of `sizes`, that `map` picks. */
cutoffs cutoffs_of_part(cutoffs list, const index_map *map, shape sizes);

/* From the operand of a view to its result, and back. */
cutoffs cutoffs_after_view(cutoffs list, const node *view);
cutoffs cutoffs_before_view(cutoffs list, const node *view);

/* Applies to `x` a marker for each. `counts` gives their counts in the current trace, by id; a cutoff whose
 * count is NULL there is left out. */
value *apply_markers(value *x, cutoffs list, value *const *counts);
