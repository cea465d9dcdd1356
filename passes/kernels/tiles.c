#include "passes/kernels/tiles.h"

#include "passes/kernels/tuning.h"

int64_t stride_along(const access *a, axis_use use) {
    return !use.span ? 0 : use.loop != BY_INDEX ? a->at.stride[use.loop] : a->writes ? a->index_stride : 0;
}

int64_t extent_along(const nest *n, int loop) {
    if (loop != BY_INDEX)
        return n->loops[loop].serial ? 0 : n->loops[loop].extent;
    const instruction *store = nest_slice_scatter(n);
    return store ? n->accesses.at[store->access].limit : 0;
}

int64_t period_of(const nest *n, const access *a, axis_use use) {
    int64_t stride = stride_along(a, use), period = stride * use.span;
    if (stride <= 0)
        return 0;
    // Every other loop must move by whole periods, or stay within one step of this one.
    int64_t least = a->at.offset % period, most = least;
    for (int l = BY_INDEX; l < n->loop_count; l++) {
        int64_t other = l == BY_INDEX ? a->index_stride : a->at.stride[l],
                extent = l == BY_INDEX ? a->limit : n->loops[l].extent;
        if (l != use.loop && other % period != 0)
            *(other < 0 ? &least : &most) += other * (extent - 1);
    }
    return least >= 0 && most < stride ? period : 0;
}

axis_use use_with_period(const nest *n, const access *a, int64_t period) {
    for (int l = BY_INDEX; l < n->loop_count; l++) {
        int64_t stride = stride_along(a, (axis_use){l, 1});
        if (stride <= 0 || stride >= period || period % stride != 0)
            continue;
        axis_use use = {l, period / stride};
        int64_t extent = extent_along(n, l);
        if (extent && (l == BY_INDEX ? extent == use.span : extent % use.span == 0) && period_of(n, a, use))
            return use;
    }
    return (axis_use){0};
}

/* Which cut is the finer, if both are along one loop. */
static int inner_cut(const axis_use *uses, const tiling *t) {
    return t->cuts[1].units > 1 && uses[t->cuts[1].axis].span < uses[t->cuts[0].axis].span;
}

static int longest_index_loop(const nest *n) {
    const access *to = nest_output(n);
    int longest = -1;
    for (int l = 0; l < n->loop_count; l++)
        if (!to->at.stride[l] && (longest < 0 || n->loops[l].extent > n->loops[longest].extent))
            longest = l;
    return longest;
}

bool tile_extents(const nest *n, const axis_use *uses, const tiling *t, int64_t *extents) {
    nest_extents(n, extents);
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS && c->units > 1; c++) {
        axis_use use = uses[c->axis];
        if (!use.span || use.span % c->units != 0)
            return false;
        int l = use.loop == BY_INDEX ? longest_index_loop(n) : use.loop; // a tile's share, on average
        if (l >= 0)
            extents[l] = max_i64(extents[l] * c->per_tile / c->units, 1);
    }
    if (t->cuts[1].units == 1 || uses[t->cuts[0].axis].loop != uses[t->cuts[1].axis].loop)
        return true;
    if (uses[t->cuts[0].axis].loop == BY_INDEX)
        return false;
    cut inner = t->cuts[inner_cut(uses, t)], outer = t->cuts[!inner_cut(uses, t)];
    return uses[outer.axis].span / outer.units % uses[inner.axis].span == 0;
}

/* Of each `period` elements, a tile keeps `kept`. */
typedef struct squeeze {
    int64_t period, kept;
} squeeze;

/* The longer period comes first, so that squeezing by one leaves the other as it was. */
static void find_squeezes(const nest *n, const access *a, const axis_use *uses, const tiling *t,
                          squeeze *out) {
    for (int i = 0; i < TILE_LOOPS; i++) {
        cut c = t->cuts[i];
        int64_t period = c.units > 1 ? period_of(n, a, uses[c.axis]) : 1;
        out[i] = (squeeze){period, period / c.units * c.per_tile};
    }
    if (out[0].period < out[1].period) {
        squeeze shorter = out[0];
        out[0] = out[1];
        out[1] = shorter;
    }
}

static int64_t squeezed(int64_t distance, const squeeze *by) {
    for (int i = 0; i < TILE_LOOPS; i++)
        distance = distance / by[i].period * by[i].kept + distance % by[i].period;
    return distance;
}

int64_t tile_count(const nest *n, const access *a, const axis_use *uses, const tiling *t) {
    squeeze by[TILE_LOOPS];
    find_squeezes(n, a, uses, t, by);
    int64_t count = a->buffer->count;
    for (int i = 0; i < TILE_LOOPS; i++)
        count = ceil_div(count, by[i].period) * by[i].kept;
    return count;
}

static bool is_scratch(const access *a) {
    return a->buffer && a->buffer->kind == BUFFER_SCRATCH;
}

/* Makes loop `tiles` go over the tiles along `use`. The loop of `use` becomes two: its spans, and a tile. */
static void apply_cut(nest *n, int tiles, axis_use use, cut c, bool ragged) {
    int64_t unit = use.span / c.units, whole = c.units / c.per_tile;
    int inner = use.loop + 1;
    nest_split_loop(n, use.loop, use.span);
    n->loops[inner].extent = unit * (ragged ? c.units % c.per_tile : c.per_tile);
    n->loops[tiles].extent = ragged ? 1 : whole;
    EACH (a, n->accesses) {
        a->at.stride[tiles] = is_scratch(a) ? 0 : a->at.stride[inner] * unit * c.per_tile;
        a->at.offset += ragged ? whole * a->at.stride[tiles] : 0;
    }
}

/* Makes loop `tiles` go over stretches of a scatter's indices, which then count from the start of each. */
static void apply_index_cut(nest *n, int tiles, axis_use use, cut c, bool ragged) {
    int64_t unit = use.span / c.units, whole = c.units / c.per_tile;
    access start = {.at.offset = ragged ? whole * unit * c.per_tile : 0};
    start.at.stride[tiles] = unit * c.per_tile;
    n->loops[tiles].extent = ragged ? 1 : whole;

    instruction store = n->body.at[--n->body.count];
    int first = nest_add_instruction(
        n, (instruction){OPCODE_POSITION, PRIM_NONE, FG_I64, {-1, -1, -1}, nest_add_access(n, &start), {0}});
    store.in[0] = nest_add_instruction(
        n, (instruction){OPCODE_APPLY, PRIM_SUB, FG_I64, {store.in[0], first, -1}, -1, {0}});
    PUSH(n->body, store);

    access *to = &n->accesses.at[store.access];
    to->at.stride[tiles] = is_scratch(to) ? 0 : to->index_stride * start.at.stride[tiles];
    to->at.offset += is_scratch(to) ? 0 : to->index_stride * start.at.offset;
    to->limit = unit * (ragged ? c.units % c.per_tile : c.per_tile);
    to->sifts = true;
}

nest *tile_nest(const nest *n, const axis_use *uses, const tiling *t, bool ragged) {
    nest *tiled = nest_copy(n);
    for (int i = 0; i < TILE_LOOPS; i++)
        nest_insert_loop(tiled, 0);
    axis_use at[TILE_LOOPS] = {uses[t->cuts[0].axis], uses[t->cuts[1].axis]};
    int inner = inner_cut(uses, t), outer = !inner;
    bool by_loop[TILE_LOOPS];
    for (int i = 0; i < TILE_LOOPS; i++) {
        by_loop[i] = t->cuts[i].units > 1 && at[i].loop != BY_INDEX;
        if (t->cuts[i].units > 1 && !by_loop[i])
            apply_index_cut(tiled, i, at[i], t->cuts[i], ragged && i == 0);
        at[i].loop += TILE_LOOPS;
    }
    if (by_loop[inner]) {
        apply_cut(tiled, inner, at[inner], t->cuts[inner], ragged && inner == 0);
        at[outer].span /= at[outer].loop == at[inner].loop ? at[inner].span : 1;
        at[outer].loop += at[outer].loop > at[inner].loop;
    }
    if (by_loop[outer])
        apply_cut(tiled, outer, at[outer], t->cuts[outer], ragged && outer == 0);

    for (int i = 0; i < n->accesses.count; i++) {
        access *a = &tiled->accesses.at[i];
        if (!is_scratch(a))
            continue;
        squeeze by[TILE_LOOPS];
        find_squeezes(n, &n->accesses.at[i], uses, t, by);
        a->at.offset = squeezed(a->at.offset, by);
        a->index_stride = squeezed(a->index_stride, by);
        for (int l = 0; l < tiled->loop_count; l++)
            a->at.stride[l] = squeezed(a->at.stride[l], by);
    }
    return tiled;
}
