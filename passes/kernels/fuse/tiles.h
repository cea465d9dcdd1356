/* Tilings, and cutting a nest by one. */
#pragma once

#include "passes/kernels/fuse/periods.h"
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/ir/plan.h"

/* An axis is taken as `units` equal parts, with `per_tile` of them to a tile. A cut of 1 unit cuts
 * nothing. */
typedef struct cut {
    int axis;
    int64_t units, per_tile;
} cut;

/* Only the first cut may be ragged, which means that it leaves a short last tile. */
typedef struct tiling {
    cut cuts[TILE_LOOPS];
} tiling;

static inline int64_t cut_tiles(cut c) {
    return ceil_div(c.units, c.per_tile);
}

static inline bool cut_is_ragged(cut c) {
    return c.units % c.per_tile != 0;
}

/* A nest as part of a kernel. */
typedef struct member {
    nest *nest;
    nest_axis axes[MAX_AXES]; /* by the kernel's numbers for them */
    loop_set limited;         /* see nest_limited_loops */
} member;

/* False if the nest cannot be cut so. Else it sets the extents of the loops in a tile of full size. */
bool tile_extents(const member *m, const tiling *t, loop_extents *extents);

/* Whether a limit of the nest leaves the later tiles of this cut with nothing to do. */
bool cut_is_limited(const member *m, cut c);

/* Shortens the `extents` of a tile along the limited loops that `t` does not cut, to what is typical. */
void shorten_limited_loops(const member *m, const tiling *t, loop_extents *extents);

/* The elements that one tile needs of the buffer that `a` accesses. */
int64_t tile_elements(const member *m, const access *a, const tiling *t);

/* The nest with TILE_LOOPS new first loops, over its tiles of full size or over the `ragged` ones. Its
 * accesses to scratch buffers are moved to where they fall in a buffer of tile_elements. */
nest *tile_nest(const member *m, const tiling *t, bool ragged);
