/* Periods, which decide whether nests can share a loop over tiles.
 *
 * They can if, in every buffer that one writes and another touches, tile i of each covers the same elements.
 * Their loops cannot simply be compared, since one nest may see a buffer as 4 by 6 and the next as 24 in a
 * row. So a way of cutting is described by what it does to the buffer: it repeats with some period, and each
 * tile gets an equal stretch of every period. For a buffer of 4 rows by 6 columns, in two tiles:
 *
 *     0 0 0 0 0 0                            0 0 0 1 1 1
 *     0 0 0 0 0 0   by rows: the period      0 0 0 1 1 1   by columns: the period
 *     1 1 1 1 1 1   is all 24 elements       0 0 0 1 1 1   is one row, of 6
 *     1 1 1 1 1 1                            0 0 0 1 1 1
 *
 * Two accesses agree if they have the same period. A nest with one loop of 24 can be cut either way: by rows
 * if its whole loop is divided, and by columns if each span of 6 steps is. */
#pragma once

#include "passes/kernels/ir/queries.h"

/* In place of a loop: a scatter's computed index. Each tile then looks at every index, and takes its own. */
enum { BY_INDEX = -1 };

/* An axis is a direction in which all the nests of a kernel can be cut. This is what it means for one of
 * them: tiles divide each `span` steps of `loop`. A span of 0 means that this nest cannot be cut along it. */
typedef struct nest_axis {
    int loop;
    int64_t span;
} nest_axis;

int64_t stride_along(const access *a, nest_axis axis);

/* The period of `a`, if tiles along `axis` touch separate stretches of its buffer; or else 0. */
int64_t period_of(const nest *n, const access *a, nest_axis axis);

/* The axis that gives `a` this period, if there is one. */
nest_axis axis_with_period(const nest *n, const access *a, int64_t period);

enum { MAX_AXES = 6 };

/* The axes of a kernel that starts with one nest: one for each of its loops that can be cut, outermost first.
 * Each is known by its period in that nest's first output, so it outlasts the coalescing of those loops. */
typedef struct axis_list {
    int count;
    int64_t periods[MAX_AXES], extents[MAX_AXES];
} axis_list;

axis_list axes_of(const nest *n);
