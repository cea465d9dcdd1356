#include "passes/kernels/group.h"

#include "passes/kernels/tuning.h"

#include <math.h>
#include <stdlib.h>

#define TWO_CUTS_CYCLES 1e5 /* less work than this is not cut two ways */

enum { MOST_CANDIDATES = 96, MOST_TILES = 1 << 20 };

const candidate *best_candidate(const group *g, const target *machine) {
    const candidate *best = g->candidates.at;
    EACH (c, g->candidates)
        best = time_of(c, machine) < time_of(best, machine) ? c : best;
    return best;
}

seams seams_of(const nest *n) {
    seams found = {0};
    for (int l = BY_INDEX; l < n->loop_count && found.count < MAX_AXES; l++) {
        int64_t extent = extent_along(n, l), period = period_of(n, nest_output(n), (axis_use){l, extent});
        if (period) {
            found.periods[found.count] = period;
            found.extents[found.count++] = extent;
        }
    }
    return found;
}

typedef VECTOR(cut) cut_list;

/* Even cuts with counts a third or more apart, and ragged ones where those leave a gap. */
static void list_cuts(int axis, int64_t extent, cut_list *cuts) {
    int64_t last = 1;
    for (int64_t tiles = 2; tiles <= extent && tiles <= 4096; tiles++) {
        bool round = (tiles & (tiles - 1)) == 0 || tiles == extent;
        if (extent % tiles == 0 && (round || 3 * tiles >= 4 * last)) {
            PUSH(*cuts, (cut){axis, tiles, 1});
            last = tiles;
        }
    }
    for (int64_t size = 1; size < extent; size *= 2)
        if (extent / size <= MOST_TILES && (extent % size != 0 || extent / size > 4096))
            PUSH(*cuts, (cut){axis, extent, size});
}

static void list_tilings(trial *t, const seams *axes, bool two_cuts) {
    const cut none = {0, 1, 1};
    cut_list cuts = {0};
    for (int axis = 0; axis < axes->count; axis++)
        list_cuts(axis, axes->extents[axis], &cuts);
    PUSH(t->candidates, (candidate){.tiling = {{none, none}}});
    EACH (first, cuts) {
        PUSH(t->candidates, (candidate){.tiling = {{*first, none}}});
        EACH (second, cuts) {
            bool even = first->per_tile == 1;
            if (two_cuts && second->per_tile == 1 &&
                (even ? second->axis > first->axis : second->axis != first->axis))
                PUSH(t->candidates, (candidate){.tiling = {{*first, *second}}});
        }
    }
}

static const touch *find_touch(const trial *t, const buffer *b) {
    for (int i = t->touches.count - 1; i >= 0; i--)
        if (t->touches.at[i].buffer == b)
            return &t->touches.at[i];
    return t->into && b ? table_find(&t->into->touches, &b->id, sizeof b->id) : NULL;
}

/* Whether tiles along `use` write apart, and agree with the group wherever either side writes. */
static bool agrees(const trial *t, const nest *n, int axis, axis_use use) {
    EACH (a, n->accesses) {
        const touch *known = find_touch(t, a->buffer);
        bool conflicts = a->writes || (known && known->written);
        EACH (other, n->accesses)
            conflicts |= other->writes && other->buffer == a->buffer;
        int64_t period = conflicts ? period_of(n, a, use) : -1;
        if (!period || (conflicts && known && known->periods[axis] != period))
            return false;
        EACH (other, n->accesses)
            if (other->writes && other->buffer == a->buffer && period_of(n, other, use) != period)
                return false;
    }
    return true;
}

static axis_use find_use(const trial *t, const nest *n, int axis) {
    EACH (a, n->accesses) {
        const touch *known = find_touch(t, a->buffer);
        axis_use use = known ? use_with_period(n, a, known->periods[axis]) : (axis_use){0};
        if (use.span && agrees(t, n, axis, use))
            return use;
    }
    return (axis_use){0};
}

static touch ends_of(const nest *n, const access *a) {
    touch ends = {a->buffer, .first = a->at.offset, .last = a->at.offset + a->index_stride * a->limit};
    for (int l = 0; l < n->loop_count; l++)
        *(a->at.stride[l] < 0 ? &ends.first : &ends.last) += a->at.stride[l] * (n->loops[l].extent - 1);
    return ends;
}

/* One part of a parameter, such as a quantized tensor's scales, brings no other into the cache. */
static bool was_touched(const trial *t, const nest *n, const access *a) {
    const touch *known = find_touch(t, a->buffer);
    if (!known || a->buffer->kind != BUFFER_PARAMETER)
        return known;
    touch ends = ends_of(n, a);
    return ends.first <= known->last && known->first <= ends.last;
}

static void note_touches(trial *t, const member *m) {
    EACH (a, m->nest->accesses) {
        if (!a->buffer)
            continue;
        const touch *known = find_touch(t, a->buffer);
        touch updated = ends_of(m->nest, a);
        updated.written = a->writes || (known && known->written);
        updated.first = known ? min_i64(known->first, updated.first) : updated.first;
        updated.last = known ? max_i64(known->last, updated.last) : updated.last;
        for (int axis = 0; axis < MAX_AXES; axis++) {
            int64_t period = period_of(m->nest, a, m->uses[axis]);
            updated.periods[axis] = !known || known->periods[axis] == period ? period : 0;
        }
        PUSH(t->touches, updated);
    }
}

/* Keeps the candidates that the member admits, and adds its cost to each. */
static void add_member(trial *t, const member *m, const target *machine) {
    const nest *n = m->nest;
    bool seen[SCHEDULE_ADDRESSES];
    for (int i = 0; i < n->accesses.count; i++) {
        seen[i] = was_touched(t, n, &n->accesses.at[i]);
        for (int j = 0; j < i; j++)
            seen[i] |= access_equal(&n->accesses.at[i], &n->accesses.at[j]);
    }
    int kept = 0;
    EACH (c, t->candidates) {
        int64_t extents[MAX_LOOPS];
        if (!tile_extents(n, m->uses, &c->tiling, extents))
            continue;
        add_cost(c, n, m->uses, extents, seen, machine);
        t->candidates.at[kept++] = *c;
    }
    t->candidates.count = kept;
    note_touches(t, m);
}

static bool is_linked(const trial *t, const nest *n) {
    EACH (a, n->accesses)
        if (find_touch(t, a->buffer))
            return true;
    return false;
}

/* Each nest finds its axes through a buffer that the group, or another of the nests, has touched. */
static void place_members(trial *t, const seams *last) {
    bool *placed = NEW(bool, t->members.count);
    for (int round = 0; round < t->members.count; round++) {
        int next = t->members.count - 1;
        while (placed[next])
            next--;
        for (int i = next; i >= 0; i--)
            next = !placed[i] && is_linked(t, t->members.at[i].nest) ? i : next;
        member *m = &t->members.at[next];
        for (int axis = 0; axis < MAX_AXES; axis++) {
            if (t->into || round > 0) {
                m->uses[axis] = find_use(t, m->nest, axis);
            } else if (axis < last->count) {
                axis_use use = use_with_period(m->nest, nest_output(m->nest), last->periods[axis]);
                m->uses[axis] = agrees(t, m->nest, axis, use) ? use : (axis_use){0};
            }
        }
        note_touches(t, m);
        placed[next] = true;
    }
    t->touches.count = 0;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Drops the worst of the tilings with two cuts. Those with one are few, and a later nest may need any. */
static void thin_candidates(trial *t, const target *machine) {
    if (t->candidates.count <= 2 * MOST_CANDIDATES)
        return;
    double *times = NEW(double, t->candidates.count);
    for (int i = 0; i < t->candidates.count; i++)
        times[i] = time_of(&t->candidates.at[i], machine);
    qsort(times, (size_t)t->candidates.count, sizeof *times, compare_doubles);
    int kept = 0;
    EACH (c, t->candidates)
        if (c->tiling.cuts[1].units == 1 || time_of(c, machine) <= times[MOST_CANDIDATES])
            t->candidates.at[kept++] = *c;
    t->candidates.count = kept;
}

/* How many times too large a tile of what the bound members store is, or 1 if it is not. */
static double excess(const trial *t, const candidate *c, const target *machine) {
    double most = 1;
    EACH (m, t->members) {
        const access *stored = nest_output(m->nest);
        if (!m->nest->bound)
            continue;
        int64_t allowed =
            max_i64(machine->l2_bytes / dtype_size(stored->buffer->dtype), stored->buffer->count / 8);
        most = fmax(most, (double)tile_count(m->nest, stored, m->uses, &c->tiling) / (double)allowed);
    }
    return most;
}

/* A new group must keep some candidate, even if all are too large. */
static void drop_large_tiles(trial *t, const target *machine) {
    double least = t->into ? 1 : INFINITY;
    EACH (c, t->candidates)
        least = fmin(least, excess(t, c, machine));
    int kept = 0;
    EACH (c, t->candidates)
        if (excess(t, c, machine) <= least)
            t->candidates.at[kept++] = *c;
    t->candidates.count = kept;
}

void try_group(trial *t, group *into, nest *const *nests, int count, const seams *last,
               const target *machine) {
    t->into = into;
    t->members.count = t->candidates.count = t->touches.count = 0;
    double work = 0;
    for (int i = 0; i < count; i++) {
        int64_t extents[MAX_LOOPS];
        nest_extents(nests[i], extents);
        work += arithmetic_cycles(nests[i], extents, machine);
        PUSH(t->members, (member){.nest = nests[i]});
    }
    if (!into)
        list_tilings(t, last, work > TWO_CUTS_CYCLES);
    for (int i = 0; into && i < into->candidates.count; i++)
        PUSH(t->candidates, into->candidates.at[i]);

    place_members(t, last);
    bool any_bound = false;
    EACH (m, t->members) {
        add_member(t, m, machine);
        any_bound |= m->nest->bound;
    }
    if (any_bound)
        drop_large_tiles(t, machine);
    thin_candidates(t, machine);
    t->time = INFINITY;
    EACH (c, t->candidates)
        t->time = fmin(t->time, time_of(c, machine));
}

group *commit_trial(const trial *t) {
    group *g = t->into ? t->into : NEW(group, 1);
    EACH (m, t->members)
        PUSH(g->members, *m);
    g->candidates.count = 0;
    EACH (c, t->candidates)
        PUSH(g->candidates, *c);
    EACH (updated, t->touches) {
        void **known = table_insert(&g->touches, &updated->buffer->id, sizeof updated->buffer->id);
        *known = *known ? *known : NEW(touch, 1);
        *(touch *)*known = *updated;
    }
    g->time = t->time;
    return g;
}
