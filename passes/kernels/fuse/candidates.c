#include "passes/kernels/fuse/candidates.h"

#include <stdlib.h>

#define TWO_CUTS_CYCLES 1e5 /* less work than this is not cut two ways */

enum { MOST_EVEN_TILES = 4096, MOST_TILES = 1 << 20, KEPT_CANDIDATES = 96 };

typedef VECTOR(cut) cut_list;

static void list_cuts(cut_list *cuts, int axis, int64_t extent) {
    // Counts of tiles that divide the axis: powers of two, one for each step, and others a third or more
    // apart.
    int64_t previous = 1;
    for (int64_t tiles = 2; tiles <= extent && tiles <= MOST_EVEN_TILES; tiles++) {
        bool is_round = (tiles & (tiles - 1)) == 0 || tiles == extent;
        if (extent % tiles == 0 && (is_round || 3 * tiles >= 4 * previous)) {
            PUSH(*cuts, (cut){axis, tiles, 1});
            previous = tiles;
        }
    }
    // Tiles whose length is a power of two, for an axis that has few divisors or is very long.
    for (int64_t length = 1; length < extent; length *= 2)
        if (extent / length <= MOST_TILES && (extent % length != 0 || extent / length > MOST_EVEN_TILES))
            PUSH(*cuts, (cut){axis, extent, length});
}

/* The second cut must be even. Two even cuts are the same in either order, so only one order is listed. */
static bool can_follow(cut first, cut second) {
    return second.per_tile == 1 &&
           (first.per_tile == 1 ? second.axis > first.axis : second.axis != first.axis);
}

void list_candidates(candidate_list *candidates, const axis_list *axes, double arithmetic_cycles) {
    const cut none = {0, 1, 1};
    cut_list cuts = {0};
    for (int axis = 0; axis < axes->count; axis++)
        list_cuts(&cuts, axis, axes->extents[axis]);
    PUSH(*candidates, (candidate){.tiling = {{none, none}}});
    EACH (first, cuts) {
        PUSH(*candidates, (candidate){.tiling = {{*first, none}}});
        EACH (second, cuts)
            if (arithmetic_cycles > TWO_CUTS_CYCLES && can_follow(*first, *second))
                PUSH(*candidates, (candidate){.tiling = {{*first, *second}}});
    }
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Those with one cut are all kept. They are few, and a later nest may be able to follow only one of them. */
void thin_candidates(candidate_list *candidates, const target *machine) {
    if (candidates->count <= 2 * KEPT_CANDIDATES)
        return;
    double *times = NEW(double, candidates->count);
    for (int i = 0; i < candidates->count; i++)
        times[i] = elapsed_cycles(&candidates->at[i], machine);
    qsort(times, (size_t)candidates->count, sizeof *times, compare_doubles);
    int kept = 0;
    EACH (c, *candidates)
        if (c->tiling.cuts[1].units == 1 || elapsed_cycles(c, machine) <= times[KEPT_CANDIDATES])
            candidates->at[kept++] = *c;
    candidates->count = kept;
}

const candidate *best_candidate(const candidate_list *candidates, const target *machine) {
    const candidate *best = NULL;
    double least = 0;
    EACH (c, *candidates) {
        double cycles = elapsed_cycles(c, machine);
        if (!best || cycles < least) {
            best = c;
            least = cycles;
        }
    }
    return best;
}
