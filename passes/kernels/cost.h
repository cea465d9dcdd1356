/* The cost model of a kernel, in cycles. Its figures are typical of server and desktop cores; it only has to
 * rank one tiling against another, and a fused kernel against its parts. */
#pragma once

#include "passes/kernels/tiles.h"

/* Traffic with memory beyond the core's own caches. */
typedef struct traffic {
    double cycles;
    double reused[TILE_LOOPS]; /* what is saved if successive tasks go along that cut, and a tile fits the
                                  cache */
} traffic;

/* A tiling, and the costs of all its tiles together. */
typedef struct candidate {
    tiling tiling;
    double cycles;      /* of work on data that is near */
    double multiplying; /* the part of that which products take */
    traffic early;      /* that products can fetch ahead, as far as their time goes */
    traffic late;       /* the rest */
    double bytes;       /* that one tile touches */
} candidate;

/* Adds a nest whose tile has `extents`. `seen` says, by access, whether the kernel has that data already. */
void add_cost(candidate *c, const nest *n, const axis_use *uses, const int64_t *extents, const bool *seen,
              const target *machine);

double total_cycles(const candidate *c, const target *machine);
double time_of(const candidate *c, const target *machine); /* on all the cores */

/* The cut that successive tasks should go along. */
int fastest_cut(const candidate *c);
