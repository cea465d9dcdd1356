/* A limit stops a nest's loops at a count that is known only at run time. A step is within it if
 *
 *     its position  <  scale * count,
 *
 * where the position is affine in the loops, with no negative stride. So a limit is two accesses: the
 * position, and right after it a read of the count. Whatever mends accesses or tracks dependences thus does
 * so for limits too. No instruction refers to either.
 *
 * Most limits are hints: nothing needs what the steps beyond them store, so code may take or skip any of
 * those, and usually goes on to the end of a vector. An exact limit stands for a mask: the terms beyond it
 * are left out of a reduction, a product's sum or a scatter, whose result is stored all the same.
 *
 * A scatter may also have a hint for the part of its destination that is needed. Its `index_stride` is what
 * each computed index would add to the position. That counts only once tiles take ranges of those indices. */
#pragma once

#include "passes/kernels/ir/queries.h"

static inline bool access_is_limit(const access *a) {
    return a->limit_scale > 0;
}

static inline const access *count_of_limit(const access *limit) {
    return limit + 1;
}

int nest_count_limits(const nest *n);

/* Adds a limit, unless the nest has it. If just one of the two is exact, it stays so. */
void nest_add_limit(nest *n, access limit, access count);

/* These give `to` the limits of `from`, whose loops it has: as they are, or all as hints. */
void nest_copy_limits(nest *to, const nest *from);
void nest_copy_limits_as_hints(nest *to, const nest *from);

/* Whether each step that is within the limits of `inner` is within those of `outer`, which has the same
 * loops. */
bool limits_lie_within(const nest *inner, const nest *outer);

/* Whether some exact limit moves along loop `l`. */
bool sum_ends_along(const nest *n, int l);

/* Whether `limit` can end loop `l` early. An exact one cannot end a loop over the results of sums. */
bool limit_ends_loop(const nest *n, const access *limit, int l);
bool some_limit_ends_loop(const nest *n, int l);

/* The loops that get shorter in step with a count: for each limit, the one that moves it furthest. */
loop_set nest_limited_loops(const nest *n);

/* Plans are made for counts that are this share of their bounds. */
#define TYPICAL_FILL 0.5

/* Makes those `loops` as long as they are with such counts. */
void shorten_to_typical(loop_extents *extents, loop_set loops);

/* The extents of the loops with such counts. */
loop_extents nest_typical_extents(const nest *n);
