#include "passes/kernels/tiles.h"

#include "passes/kernels/tuning.h"

int64_t period_of(const nest *n, const access *a, axis_use use) {
    int64_t stride = use.span ? a->at.stride[use.loop] : 0, period = stride * use.span;
    if (stride <= 0)
        return 0;
    // Every other loop must move by whole periods, or stay within one step of this one.
    int64_t least = a->at.offset % period, most = least;
    for (int l = -1; l < n->loop_count; l++) {
        int64_t other = l < 0 ? a->index_stride : a->at.stride[l],
                extent = l < 0 ? a->limit : n->loops[l].extent;
        if (l != use.loop && other % period != 0)
            *(other < 0 ? &least : &most) += other * (extent - 1);
    }
    return least >= 0 && most < stride ? period : 0;
}

axis_use use_with_period(const nest *n, const access *a, int64_t period) {
    for (int l = 0; l < n->loop_count; l++) {
        int64_t stride = a->at.stride[l];
        if (n->loops[l].serial || stride <= 0 || stride >= period || period % stride != 0)
            continue;
        axis_use use = {l, period / stride};
        if (n->loops[l].extent % use.span == 0 && period_of(n, a, use))
            return use;
    }
    return (axis_use){0};
}

/* Which cut is the finer, if both are along one loop. */
static int inner_cut(const axis_use *uses, const tiling *t) {
    return t->cuts[1].units > 1 && uses[t->cuts[1].axis].span < uses[t->cuts[0].axis].span;
}

bool tile_extents(const nest *n, const axis_use *uses, const tiling *t, int64_t *extents) {
    nest_extents(n, extents);
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS && c->units > 1; c++) {
        axis_use use = uses[c->axis];
        if (!use.span || use.span % c->units != 0)
            return false;
        extents[use.loop] = max_i64(extents[use.loop] / c->units * c->per_tile, 1);
    }
    if (t->cuts[1].units == 1 || uses[t->cuts[0].axis].loop != uses[t->cuts[1].axis].loop)
        return true;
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

nest *tile_nest(const nest *n, const axis_use *uses, const tiling *t, bool ragged) {
    nest *tiled = nest_copy(n);
    for (int i = 0; i < TILE_LOOPS; i++)
        nest_insert_loop(tiled, 0);
    axis_use at[TILE_LOOPS] = {uses[t->cuts[0].axis], uses[t->cuts[1].axis]};
    int inner = inner_cut(uses, t), outer = !inner;
    for (int i = 0; i < TILE_LOOPS; i++)
        at[i].loop += TILE_LOOPS;
    if (t->cuts[inner].units > 1) {
        apply_cut(tiled, inner, at[inner], t->cuts[inner], ragged && inner == 0);
        at[outer].span /= at[outer].loop == at[inner].loop ? at[inner].span : 1;
        at[outer].loop += at[outer].loop > at[inner].loop;
    }
    if (t->cuts[outer].units > 1)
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
