#include "passes/kernels/plan/heap.h"

#include "runtime/shape.h"

#include <string.h>

static void remove_gap(heap *h, gap *g) {
    memmove(g, g + 1, (size_t)(h->gaps.at + --h->gaps.count - g) * sizeof *g);
}

/* Takes the smallest gap that fits. Otherwise the heap grows, from the start of a gap at its end if it has
 * one. */
int64_t heap_take(heap *h, int64_t bytes) {
    gap *best = NULL;
    EACH (g, h->gaps)
        if (g->end - g->start >= bytes && (!best || g->end - g->start < best->end - best->start))
            best = g;
    if (!best && h->gaps.count && h->gaps.at[h->gaps.count - 1].end == h->size)
        best = &h->gaps.at[h->gaps.count - 1];
    int64_t start = best ? best->start : h->size;
    REQUIRE(bytes < INT64_MAX / 2 - start, FG_ERROR_LIMIT,
            "the program needs more memory than can be addressed");
    h->size = max_i64(h->size, start + bytes);
    if (best && (best->start += bytes) >= best->end)
        remove_gap(h, best);
    return start;
}

/* Puts the gap in its place among the others, and joins it to its neighbours. */
void heap_give(heap *h, gap freed) {
    PUSH(h->gaps, freed);
    gap *g = &h->gaps.at[h->gaps.count - 1];
    for (; g > h->gaps.at && g[-1].start > freed.start; g--)
        g[0] = g[-1];
    *g = freed;
    if (g + 1 < h->gaps.at + h->gaps.count && g[1].start == g->end) {
        g->end = g[1].end;
        remove_gap(h, g + 1);
    }
    if (g > h->gaps.at && g[-1].end == g->start) {
        g[-1].end = g->end;
        remove_gap(h, g);
    }
}
