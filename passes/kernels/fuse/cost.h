/* The cost model of a kernel, in cycles. Its figures are typical of server and desktop cores. It only has to
 * rank one tiling against another, and a fused kernel against its parts.
 *
 * Data is near if it is in the core's own caches, and else far. A kernel's cost is its work on near data,
 * which the tuner estimates, plus the time that it waits for far data, plus the overhead of its tasks.
 *
 * A nest with limits is priced at typical counts. How evenly the cores share it is averaged over a range of
 * them. */
#pragma once

#include "passes/kernels/fuse/tiles.h"

/* The cost of bringing data from far away. */
typedef struct traffic {
    double cycles; /* if every task must bring all that it touches */

    /* By cut: how much of that is saved if successive tasks go along it, and so find in the cache what they
     * have in common. */
    double saved[TILE_LOOPS];
} traffic;

/* A tiling, and the costs of all its tiles together for the nests that have been added so far. */
typedef struct candidate {
    tiling tiling;
    double cycles;         /* that neither prefetching nor the order of tasks can change */
    double product_cycles; /* the part of those in which products multiply, and can fetch for later calls */
    traffic prefetchable, on_demand;
    double tile_bytes;           /* that one tile touches */
    bool is_limited[TILE_LOOPS]; /* by cut: for some nest, its later tiles may have nothing to do */
} candidate;

/* Adds a nest whose tile has `extents`. `is_near` says, by access, whether the kernel has touched that
 * data. */
void add_cost(candidate *c, const member *m, const int64_t *extents, const bool *is_near,
              const target *machine);

/* The work of the whole kernel, as if one core did it. */
double total_cycles(const candidate *c, const target *machine);

/* From its start to its end, with its tasks shared among all the cores. This is what fusion minimizes. */
double elapsed_cycles(const candidate *c, const target *machine);

/* The cut that successive tasks should go along. */
int fastest_cut(const candidate *c);
