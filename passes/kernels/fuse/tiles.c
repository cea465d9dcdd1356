#include "passes/kernels/fuse/tiles.h"

/* If both cuts are along one loop, the one with the shorter span lies within the other. This is its
 * number. */
static int inner_cut(const member *m, const tiling *t) {
    return t->cuts[1].units > 1 && m->axes[t->cuts[1].axis].span < m->axes[t->cuts[0].axis].span;
}

/* Of the loops that go from one of a scatter's indices to the next; or NONE. */
static int longest_loop_over_indices(const nest *n) {
    const access *to = nest_output(n);
    int longest = NONE;
    for (int l = 0; l < n->loop_count; l++)
        if (!to->at.stride[l] && (longest == NONE || n->loops[l].extent > n->loops[longest].extent))
            longest = l;
    return longest;
}

bool tile_extents(const member *m, const tiling *t, loop_extents *extents) {
    *extents = nest_extents(m->nest);
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS && c->units > 1; c++) {
        nest_axis axis = m->axes[c->axis];
        if (!axis.span || axis.span % c->units != 0)
            return false;
        // How many indices fall into a tile depends on the data. Its average share has to do.
        int l = axis.loop == BY_INDEX ? longest_loop_over_indices(m->nest) : axis.loop;
        if (l != NONE)
            extents->at[l] = max_i64(extents->at[l] * c->per_tile / c->units, 1);
    }
    int loop = m->axes[t->cuts[0].axis].loop;
    if (t->cuts[1].units == 1 || m->axes[t->cuts[1].axis].loop != loop)
        return true;
    // Two cuts share one loop. Each unit of the outer must then hold whole spans of the inner.
    cut inner = t->cuts[inner_cut(m, t)], outer = t->cuts[!inner_cut(m, t)];
    return loop != BY_INDEX && m->axes[outer.axis].span / outer.units % m->axes[inner.axis].span == 0;
}

static bool has_limited_indices(const nest *n) {
    EACH (a, n->accesses)
        if (access_is_limit(a) && a->index_stride)
            return true;
    return false;
}

bool cut_is_limited(const member *m, cut c) {
    nest_axis axis = m->axes[c.axis];
    if (c.units == 1)
        return false;
    if (axis.loop == BY_INDEX)
        return has_limited_indices(m->nest);
    return m->limited >> axis.loop & 1 && axis.span == m->nest->loops[axis.loop].extent;
}

/* A scatter that is cut by limited indices has fewer of them, but they fall into as many times fewer tiles.
 */
void shorten_limited_loops(const member *m, const tiling *t, loop_extents *extents) {
    loop_set uncut = m->limited;
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS; c++) {
        int l = m->axes[c->axis].loop;
        l = !cut_is_limited(m, *c) ? NONE : l == BY_INDEX ? longest_loop_over_indices(m->nest) : l;
        uncut &= l == NONE ? uncut : ~(1U << l);
    }
    shorten_to_typical(extents, uncut);
}

/* A scratch buffer has only one tile's elements: of each `period` of the whole buffer, it keeps `kept`. The
 * longer period comes first, so that shrinking by it leaves the other as it was. */
typedef struct shrinkage {
    struct {
        int64_t period, kept;
    } by_cut[TILE_LOOPS];
} shrinkage;

static shrinkage shrinkage_of(const member *m, const access *a, const tiling *t) {
    int64_t periods[TILE_LOOPS];
    for (int i = 0; i < TILE_LOOPS; i++)
        periods[i] = t->cuts[i].units > 1 ? period_of(m->nest, a, m->axes[t->cuts[i].axis]) : 1;
    shrinkage s;
    for (int i = 0; i < TILE_LOOPS; i++) {
        int place = periods[0] < periods[1] ? !i : i;
        s.by_cut[place].period = periods[i];
        s.by_cut[place].kept = periods[i] / t->cuts[i].units * t->cuts[i].per_tile;
    }
    return s;
}

/* What a distance between two elements of one tile becomes. */
static int64_t shrunk(int64_t distance, const shrinkage *s) {
    for (int i = 0; i < TILE_LOOPS; i++)
        distance = distance / s->by_cut[i].period * s->by_cut[i].kept + distance % s->by_cut[i].period;
    return distance;
}

int64_t tile_elements(const member *m, const access *a, const tiling *t) {
    shrinkage s = shrinkage_of(m, a, t);
    int64_t count = a->buffer->count;
    for (int i = 0; i < TILE_LOOPS; i++)
        count = ceil_div(count, s.by_cut[i].period) * s.by_cut[i].kept;
    return count;
}

static bool is_scratch(const access *a) {
    return a->buffer && a->buffer->kind == BUFFER_SCRATCH;
}

/* The tiles of one size along a cut, in steps of the axis. */
typedef struct tile_range {
    int64_t count, length;
    int64_t first, stride; /* where the first starts, and the distance to the next */
} tile_range;

static tile_range range_of(nest_axis axis, cut c, bool ragged) {
    int64_t unit = axis.span / c.units, full = unit * c.per_tile, count = c.units / c.per_tile;
    if (ragged)
        return (tile_range){1, unit * (c.units % c.per_tile), count * full, full};
    return (tile_range){count, full, 0, full};
}

/* Makes `tile_loop` go over the tiles, each of which is a `step` of the access apart along the axis. Every
 * tile uses the same scratch memory. */
static void move_with_tiles(access *a, int tile_loop, tile_range tiles, int64_t step) {
    a->at.stride[tile_loop] = is_scratch(a) ? 0 : step * tiles.stride;
    a->at.offset += is_scratch(a) ? 0 : step * tiles.first;
}

/* The loop of `axis` becomes two: one over its spans, and one within a tile. */
static void cut_loop(nest *n, int tile_loop, nest_axis axis, tile_range tiles) {
    int within = axis.loop + 1;
    nest_split_loop(n, axis.loop, axis.span);
    n->loops[within].extent = tiles.length;
    n->loops[tile_loop].extent = tiles.count;
    EACH (a, n->accesses)
        move_with_tiles(a, tile_loop, tiles, a->at.stride[within]);
}

/* Each tile takes a range of a scatter's indices. They then count from the start of that range, and the store
 * skips those outside it. */
static void cut_indices(nest *n, int tile_loop, tile_range tiles) {
    n->loops[tile_loop].extent = tiles.count;
    affine start = {.offset = tiles.first};
    start.stride[tile_loop] = tiles.stride;

    instruction store = n->body.at[--n->body.count];
    int first = nest_add_position(n, FG_I64, &start);
    store.in[INPUT_INDEX] = nest_add_apply(n, PRIM_SUB, FG_I64, store.in[INPUT_INDEX], first, NONE);
    PUSH(n->body, store);

    access *to = &n->accesses.at[store.access];
    move_with_tiles(to, tile_loop, tiles, to->index_stride);
    EACH (a, n->accesses)
        if (access_is_limit(a))
            move_with_tiles(a, tile_loop, tiles, a->index_stride);
    to->index_limit = tiles.length;
    to->skips_outside = true;
}

static void shrink_scratch_accesses(nest *tiled, const member *m, const tiling *t) {
    for (int i = 0; i < m->nest->accesses.count; i++) {
        access *a = &tiled->accesses.at[i];
        if (!is_scratch(a))
            continue;
        shrinkage s = shrinkage_of(m, &m->nest->accesses.at[i], t);
        a->at.offset = shrunk(a->at.offset, &s);
        a->index_stride = shrunk(a->index_stride, &s);
        for (int l = 0; l < tiled->loop_count; l++)
            a->at.stride[l] = shrunk(a->at.stride[l], &s);
    }
}

nest *tile_nest(const member *m, const tiling *t, bool ragged) {
    nest *tiled = nest_copy(m->nest);
    for (int i = 0; i < TILE_LOOPS; i++)
        nest_insert_loop(tiled, 0);
    nest_axis axes[TILE_LOOPS];
    bool cuts_loop[TILE_LOOPS];
    for (int i = 0; i < TILE_LOOPS; i++) {
        axes[i] = m->axes[t->cuts[i].axis];
        cuts_loop[i] = t->cuts[i].units > 1 && axes[i].loop != BY_INDEX;
        if (t->cuts[i].units > 1 && !cuts_loop[i])
            cut_indices(tiled, i, range_of(axes[i], t->cuts[i], ragged && i == 0));
        axes[i].loop += TILE_LOOPS;
    }

    int inner = inner_cut(m, t), outer = !inner;
    if (cuts_loop[inner]) {
        cut_loop(tiled, inner, axes[inner], range_of(axes[inner], t->cuts[inner], ragged && inner == 0));
        if (axes[outer].loop == axes[inner].loop) // that loop now counts whole spans of the inner cut
            axes[outer].span /= axes[inner].span;
        else if (axes[outer].loop > axes[inner].loop) // the split has moved it along
            axes[outer].loop++;
    }
    if (cuts_loop[outer])
        cut_loop(tiled, outer, axes[outer], range_of(axes[outer], t->cuts[outer], ragged && outer == 0));
    shrink_scratch_accesses(tiled, m, t);
    return tiled;
}
