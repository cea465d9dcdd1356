/* The cheapest way to divide a graph in two, with the source on one side and the sink on the other. The cost
 * is that of the edges that lead from the source's side to the sink's. So if a vertex is a choice, and the
 * source's side means yes, an edge from a to b is the price of choosing a without b. */
#pragma once

#include "runtime/arena.h"

enum { CUT_SOURCE, CUT_SINK, CUT_FIRST_VERTEX };

typedef struct cut_edge {
    int from, to;
    double cost; /* infinite for an edge that may not be cut */
} cut_edge;

typedef VECTOR(cut_edge) cut_edges;

/* By vertex: whether it is on the source's side. Some cut must have a finite cost. */
const bool *find_min_cut(int vertex_count, cut_edges edges);
