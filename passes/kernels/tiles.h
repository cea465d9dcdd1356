/* Cutting a nest into tiles.
 *
 * Nests can share a tile loop if, in every buffer that one writes and another touches, tile i of each covers
 * the same elements. Such a buffer is seen as repeating with some period, of which each tile has an equal
 * stretch: the period is the whole buffer when tiles are blocks of rows, and one row when they are blocks of
 * columns. Two accesses agree if they have the same period. */
#pragma once

#include "passes/kernels/kernels.h"

/* Where a nest meets one of its kernel's axes: the index of `loop`, modulo `span`. A span of 0 is none. */
typedef struct axis_use {
    int loop;
    int64_t span;
} axis_use;

/* In place of a loop: a scatter's computed index. Each tile then looks at every index, and takes its own. */
enum { BY_INDEX = -1 };

int64_t stride_along(const access *a, axis_use use);
int64_t extent_along(const nest *n, int loop); /* 0 if the nest cannot be cut along it */

/* An axis, taken as `units` equal parts, with `per_tile` of them to a tile. */
typedef struct cut {
    int axis;
    int64_t units, per_tile;
} cut;

/* A cut of 1 unit cuts nothing. Only the first may leave a short last tile. */
typedef struct tiling {
    cut cuts[TILE_LOOPS];
} tiling;

static inline int64_t cut_tiles(cut c) {
    return ceil_div(c.units, c.per_tile);
}

/* The period of `a` if tiles along `use` touch separate stretches of its buffer, or else 0. */
int64_t period_of(const nest *n, const access *a, axis_use use);

/* The use that gives `a` this period, if there is one. */
axis_use use_with_period(const nest *n, const access *a, int64_t period);

/* `uses` are by axis. False if the nest cannot be cut so; else gives the extents of a whole tile's loops. */
bool tile_extents(const nest *n, const axis_use *uses, const tiling *t, int64_t *extents);

/* The nest with TILE_LOOPS new first loops, over its whole tiles or over the `ragged` ones. The accesses to
 * scratch buffers are moved to where they fall within a single tile's worth. */
nest *tile_nest(const nest *n, const axis_use *uses, const tiling *t, bool ragged);

/* The elements that one tile needs of the buffer that `a` accesses. */
int64_t tile_count(const nest *n, const access *a, const axis_use *uses, const tiling *t);
