/* By the method of Edmonds and Karp. Costs are taken as the capacities of pipes, and the shortest path from
 * source to sink that still has room is filled until there is none. The full pipes are then the cut. */
#include "passes/analysis/min_cut.h"

#include <math.h>

/* Arcs come in pairs: an edge, and at the next number its reverse, by which flow can be taken back. */
typedef struct arc {
    int to, next; /* `next` leaves the same vertex, or is -1 */
    double room;
} arc;

typedef struct network {
    int vertex_count;
    arc *arcs;
    int *first_arc, *reached_by, *queue; /* by vertex */
    bool *is_reached;
} network;

static void add_arc(network *n, int number, int from, int to, double room) {
    n->arcs[number] = (arc){to, n->first_arc[from], room};
    n->first_arc[from] = number;
}

/* Searches outward from the source. If it does not reach the sink, it has marked the source's side. */
static bool reaches_sink(network *n) {
    for (int v = 0; v < n->vertex_count; v++)
        n->is_reached[v] = v == CUT_SOURCE;
    n->queue[0] = CUT_SOURCE;
    for (int next = 0, end = 1; next < end && !n->is_reached[CUT_SINK]; next++) {
        for (int a = n->first_arc[n->queue[next]]; a >= 0; a = n->arcs[a].next) {
            int to = n->arcs[a].to;
            if (n->arcs[a].room <= 0 || n->is_reached[to])
                continue;
            n->is_reached[to] = true;
            n->reached_by[to] = a;
            n->queue[end++] = to;
        }
    }
    return n->is_reached[CUT_SINK];
}

static void fill_path(network *n) {
    double flow = INFINITY;
    for (int v = CUT_SINK; v != CUT_SOURCE; v = n->arcs[n->reached_by[v] ^ 1].to)
        flow = fmin(flow, n->arcs[n->reached_by[v]].room);
    for (int v = CUT_SINK; v != CUT_SOURCE; v = n->arcs[n->reached_by[v] ^ 1].to) {
        n->arcs[n->reached_by[v]].room -= flow;
        n->arcs[n->reached_by[v] ^ 1].room += flow;
    }
}

const bool *find_min_cut(int vertex_count, cut_edges edges) {
    network n = {vertex_count,           NEW(arc, 2 * edges.count), NEW(int, vertex_count),
                 NEW(int, vertex_count), NEW(int, vertex_count),    NEW(bool, vertex_count)};
    for (int v = 0; v < vertex_count; v++)
        n.first_arc[v] = -1;
    for (int i = 0; i < edges.count; i++) {
        add_arc(&n, 2 * i, edges.at[i].from, edges.at[i].to, edges.at[i].cost);
        add_arc(&n, 2 * i + 1, edges.at[i].to, edges.at[i].from, 0);
    }
    while (reaches_sink(&n))
        fill_path(&n);
    return n.is_reached;
}
