/* A backward needs what crosses the cuts between segments all along, and one segment's activations at a time.
 * More cuts raise the first and lower the second. So this tries a series of limits on a segment's size, and
 * for each finds the cheapest cuts that keep to it. */
#include "passes/memory/passes.h"

static const double NEXT_LIMIT = 0.8;

typedef struct cutting {
    const place *places;
    int count;
    double *before; /* by place, and one for the end: the activations of all the places before it */

    /* Likewise, of the cheapest way to cut up to there, with a cut there. */
    double *crossing;
    int *previous_cut;

    int *candidates; /* for the previous cut: a queue that ascends in place and in `crossing` */
} cutting;

/* Gives the bytes that the backward then needs. A place that exceeds the limit is a segment by itself. */
static double cut_within(const cutting *c, double limit) {
    int first = 0, end = 0;
    for (int at = 1; at <= c->count; at++) {
        while (end > first && c->crossing[c->candidates[end - 1]] > c->crossing[at - 1])
            end--;
        c->candidates[end++] = at - 1;
        while (first + 1 < end && c->before[at] - c->before[c->candidates[first]] > limit)
            first++;
        c->previous_cut[at] = c->candidates[first];
        c->crossing[at] =
            c->crossing[c->previous_cut[at]] + (at < c->count ? c->places[at].crossing_bytes : 0);
    }
    double largest = 0;
    for (int at = c->count; at > 0; at = c->previous_cut[at]) {
        double size = c->before[at] - c->before[c->previous_cut[at]];
        largest = size > largest ? size : largest;
    }
    return c->crossing[c->count] + largest;
}

const int *choose_segments(const place *places, int count) {
    cutting c = {places,
                 count,
                 NEW(double, count + 1),
                 NEW(double, count + 1),
                 NEW(int, count + 1),
                 NEW(int, count + 1)};
    for (int at = 0; at < count; at++)
        c.before[at + 1] = c.before[at] + places[at].activation_bytes;

    double total = c.before[count], best = total, limit = total, least = cut_within(&c, total);
    while ((limit *= NEXT_LIMIT) * count > total) {
        double needed = cut_within(&c, limit);
        best = needed < least ? limit : best;
        least = needed < least ? needed : least;
    }
    cut_within(&c, best);

    int *segment_of = NEW(int, count);
    for (int at = c.previous_cut[count]; at > 0; at = c.previous_cut[at])
        segment_of[at] = 1;
    for (int at = 1; at < count; at++)
        segment_of[at] += segment_of[at - 1];
    return segment_of;
}
