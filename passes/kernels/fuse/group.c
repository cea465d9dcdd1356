#include "passes/kernels/fuse/group.h"

#include "passes/kernels/fuse/agreement.h"
#include "passes/kernels/tuning/tuner.h"

#include <math.h>

/* Keeps the candidates that the member admits, and adds its cost to each. */
static void add_member(trial *t, const member *m, const target *machine) {
    const nest *n = m->nest;
    bool is_near[SCHEDULE_ADDRESSES];
    for (int i = 0; i < n->accesses.count; i++) {
        is_near[i] = was_touched(t, n, &n->accesses.at[i]);
        for (int j = 0; j < i; j++)
            is_near[i] |= access_equal(&n->accesses.at[i], &n->accesses.at[j]);
    }
    int kept = 0;
    EACH (c, t->candidates) {
        loop_extents extents;
        if (!tile_extents(m, &c->tiling, &extents))
            continue;
        shorten_limited_loops(m, &c->tiling, &extents);
        add_cost(c, m, extents.at, is_near, machine);
        t->candidates.at[kept++] = *c;
    }
    t->candidates.count = kept;
    note_uses(t, m);
}

/* A tile of a decoded operand should fit the cache, or at least be no more than an eighth of the whole. This
 * is how many times too large the worst is, or 1 if none is. */
static double decoded_excess(const trial *t, const candidate *c, const target *machine) {
    double worst = 1;
    EACH (m, t->members) {
        if (m->nest->wish != FUSE_WITH_NEXT_ALWAYS)
            continue;
        const access *decoded = nest_output(m->nest);
        int64_t allowed =
            max_i64(machine->l2_bytes / dtype_size(decoded->buffer->dtype), decoded->buffer->count / 8);
        worst = fmax(worst, (double)tile_elements(m, decoded, &c->tiling) / (double)allowed);
    }
    return worst;
}

/* A new group must keep some candidate, so if all are too large it keeps the least so. */
static void drop_large_decoded_tiles(trial *t, const target *machine) {
    double least = t->into ? 1 : INFINITY;
    EACH (c, t->candidates)
        least = fmin(least, decoded_excess(t, c, machine));
    int kept = 0;
    EACH (c, t->candidates)
        if (decoded_excess(t, c, machine) <= least)
            t->candidates.at[kept++] = *c;
    t->candidates.count = kept;
}

static double run_arithmetic_cycles(nest_run nests, const target *machine) {
    double cycles = 0;
    EACH (n, nests)
        cycles += arithmetic_cycles(*n, nest_extents(*n).at, machine);
    return cycles;
}

void try_group(trial *t, group *into, nest_run nests, const target *machine) {
    const axis_list *axes = &nests.axes[nests.count - 1];
    t->into = into;
    t->members.count = t->candidates.count = t->uses.count = 0;
    EACH (n, nests)
        PUSH(t->members, (member){.nest = *n, .limited = nest_limited_loops(*n)});
    if (into) {
        EACH (c, into->candidates)
            PUSH(t->candidates, *c);
    } else {
        list_candidates(&t->candidates, axes, run_arithmetic_cycles(nests, machine));
    }

    find_member_axes(t, axes);
    bool decodes = false;
    EACH (m, t->members) {
        add_member(t, m, machine);
        decodes |= m->nest->wish == FUSE_WITH_NEXT_ALWAYS;
    }
    if (decodes)
        drop_large_decoded_tiles(t, machine);
    thin_candidates(&t->candidates, machine);
    const candidate *best = best_candidate(&t->candidates, machine);
    t->cycles = best ? elapsed_cycles(best, machine) : INFINITY;
}

group *commit_trial(const trial *t) {
    group *g = t->into ? t->into : NEW(group, 1);
    EACH (m, t->members)
        PUSH(g->members, *m);
    g->candidates.count = 0;
    EACH (c, t->candidates)
        PUSH(g->candidates, *c);
    EACH (updated, t->uses) {
        buffer_use *known = table_get(&g->uses, updated->buffer);
        if (!known)
            table_set(&g->uses, updated->buffer, known = NEW(buffer_use, 1));
        *known = *updated;
    }
    g->cycles = t->cycles;
    return g;
}
