/* Fuses nests into kernels. Each nest in turn joins a kernel that it depends on, or else the latest that
 * reads the same data, if they can share a tile loop and the cost model says that it pays.
 *
 * This one mechanism gives a product its epilogue, runs the passes of a softmax or a norm over rows in cache,
 * keeps attention's scores in scratch memory, and takes a block of rows through all the layers of a small
 * network with no barrier. */
#include "passes/kernels/group.h"
#include "passes/kernels/tuning.h"

#include <stdlib.h>

enum { MOST_TRIALS = 4, LONGEST_RUN = 4, SHARED_CYCLES = 100000 };

typedef VECTOR(group *) group_list;

/* The groups that a new access to a buffer must come after. */
typedef struct history {
    group_list writers, readers; /* the readers are those since the last write */
    group *sole;                 /* the only group to touch it, if `shared` is false */
    bool shared;
} history;

typedef struct fuser {
    loop_program *program;
    history *histories; /* by buffer */
    group_list groups, gates, needed;
    group *last_collective; /* each has a wave after the one before, so all ranks keep one order */
    trial fresh, best, other;
} fuser;

static void add_once(group_list *list, group *g) {
    for (int i = list->count - 1; i >= 0 && i >= list->count - 8; i--) // a repeat further back is harmless
        if (list->at[i] == g)
            return;
    PUSH(*list, g);
}

static bool order_matters(const buffer *b) {
    return b->rewritten || b->kind == BUFFER_PARAMETER;
}

static bool communicates(const nest *n) {
    return n->routine && n->routine->communicates;
}

static void find_needed(fuser *f, const nest *n) {
    if (communicates(n) && f->last_collective)
        add_once(&f->needed, f->last_collective);
    EACH (a, n->accesses) {
        if (!a->buffer || (a->writes && !order_matters(a->buffer)))
            continue;
        const history *h = &f->histories[a->buffer->id];
        EACH (g, h->writers)
            add_once(&f->needed, *g);
        for (int i = 0; a->writes && i < h->readers.count; i++)
            add_once(&f->needed, h->readers.at[i]);
    }
}

static void record_accesses(fuser *f, const nest *n, group *g) {
    EACH (a, n->accesses) {
        if (!a->buffer)
            continue;
        history *h = &f->histories[a->buffer->id];
        if (a->writes && order_matters(a->buffer))
            h->writers.count = h->readers.count = 0;
        add_once(a->writes ? &h->writers : &h->readers, g);
        h->shared |= h->sole && h->sole != g;
        h->sole = g;
    }
    if (communicates(n))
        f->last_collective = g;
    if (nest_is_gate(n))
        add_once(&f->gates, g);
}

/* The first wave in which new nests can run as part of `g`. */
static int earliest_wave(const fuser *f, const group *g, bool gated) {
    int wave = g ? g->wave : 0;
    EACH (other, f->needed)
        wave = *other != g && (*other)->wave >= wave ? (*other)->wave + 1 : wave;
    for (int i = 0; gated && i < f->gates.count; i++)
        wave = f->gates.at[i]->wave >= wave ? f->gates.at[i]->wave + 1 : wave;
    return wave;
}

/* A group may move to a later wave only while nothing waits for it, and checks wait for a gate. */
static bool may_join(const fuser *f, const group *g, bool gated) {
    bool pinned = g->has_dependents;
    EACH (gate, f->gates)
        pinned |= *gate == g;
    return !g->closed && (!pinned || earliest_wave(f, g, gated) == g->wave);
}

static group_list list_hosts(const fuser *f, nest *const *nests, int count, bool gated) {
    group_list hosts = {0};
    for (int i = f->needed.count - 1; i >= 0; i--)
        if (may_join(f, f->needed.at[i], gated))
            add_once(&hosts, f->needed.at[i]);
    int wave = earliest_wave(f, NULL, gated);
    for (int i = 0; i < count; i++) {
        EACH (a, nests[i]->accesses) {
            group *latest = a->buffer && a->buffer->count > 1 ? f->histories[a->buffer->id].sole : NULL;
            if (latest && latest->wave == wave && may_join(f, latest, gated))
                add_once(&hosts, latest);
        }
    }
    return hosts;
}

/* Leaves in `best` the trial that saves the most. */
static void find_host(fuser *f, nest *const *nests, int count, bool gated) {
    group_list hosts = list_hosts(f, nests, count, gated);
    trial *best = &f->fresh;
    double least = f->fresh.time;
    for (int i = 0; i < hosts.count && i < MOST_TRIALS && !nests[0]->shared; i++) {
        trial *next = best == &f->best ? &f->other : &f->best;
        try_group(next, hosts.at[i], nests, count, NULL, f->program->machine);
        double added = next->time - hosts.at[i]->time;
        if (added <= least) {
            least = added;
            best = next;
        }
    }
    trial swapped = f->best;
    f->best = *best;
    *best = swapped;
}

/* How many of the first nests cannot be parted. */
static int inseparable(nest *const *nests) {
    int count = 1;
    while (nests[count - 1]->bound)
        count++;
    return count;
}

static bool pays_to_keep_together(fuser *f, nest *const *nests, const seams *axes, int count) {
    double apart = 0;
    for (int i = 0, part = 0; i < count; i += part) {
        part = inseparable(&nests[i]);
        try_group(&f->other, NULL, &nests[i], part, &axes[i + part - 1], f->program->machine);
        apart += f->other.time;
    }
    return f->fresh.time <= apart;
}

/* Places a run of nests, all but the last of which lead into it. */
static void place_run(fuser *f, nest *const *nests, const seams *axes, int count) {
    try_group(&f->fresh, NULL, nests, count, &axes[count - 1], f->program->machine);
    if (count > inseparable(nests) && !pays_to_keep_together(f, nests, axes, count)) {
        for (int i = 0; i < count; i += inseparable(&nests[i]))
            place_run(f, &nests[i], &axes[i], inseparable(&nests[i]));
        return;
    }
    bool gated = false;
    f->needed.count = 0;
    for (int i = 0; i < count; i++) {
        find_needed(f, nests[i]);
        gated |= nest_writes_parameter(nests[i]);
    }
    find_host(f, nests, count, gated);

    int wave = earliest_wave(f, f->best.into, gated);
    group *g = commit_trial(&f->best);
    if (!f->best.into)
        PUSH(f->groups, g);
    g->wave = wave;
    g->closed = nests[0]->shared;
    EACH (other, f->needed)
        (*other)->has_dependents |= *other != g;
    for (int i = 0; i < count; i++)
        record_accesses(f, nests[i], g);
}

/* A buffer that one kernel keeps to itself shrinks to a tile, in each worker's scratch memory. */
static void claim_scratch(const fuser *f, const group *g, const tiling *t) {
    EACH (m, g->members) {
        EACH (a, m->nest->accesses) {
            buffer *b = a->buffer;
            if (!a->writes || b->kind != BUFFER_SHARED || b->pinned || f->histories[b->id].shared)
                continue;
            int64_t count = tile_count(m->nest, a, m->uses, t);
            if (2 * count <= b->count || buffer_bytes(b) <= f->program->machine->l2_bytes) {
                b->kind = BUFFER_SCRATCH;
                b->count = count;
            }
        }
    }
}

static nest *ordered(nest *tiled, const candidate *chosen) {
    nest_move_loop(tiled, fastest_cut(chosen), TILE_LOOPS - 1);
    return tiled;
}

static kernel finish_group(const fuser *f, const group *g) {
    const candidate *best = best_candidate(g, f->program->machine);
    const tiling *t = &best->tiling;
    kernel made = {g->wave, .cycles = total_cycles(best, f->program->machine), .tile_bytes = best->bytes};
    claim_scratch(f, g, t);
    EACH (m, g->members) {
        PUSH(made.whole, m->nest);
        PUSH(made.nests, ordered(tile_nest(m->nest, m->uses, t, false), best));
        if (t->cuts[0].units % t->cuts[0].per_tile != 0)
            PUSH(made.ragged, ordered(tile_nest(m->nest, m->uses, t, true), best));
    }
    return made;
}

static int by_wave_then_size(const void *a, const void *b) {
    const kernel *first = a, *second = b;
    if (first->wave != second->wave)
        return first->wave - second->wave;
    double each[] = {first->cycles / (double)kernel_tasks(first),
                     second->cycles / (double)kernel_tasks(second)};
    if (each[0] != each[1]) // long tasks go first, and short ones fill the gaps at the end
        return each[0] < each[1] ? 1 : -1;
    return first->number - second->number;
}

static void decide_on_threads(loop_program *program) {
    double cycles = 0;
    EACH (n, program->nests) {
        int64_t extents[MAX_LOOPS];
        nest_extents(*n, extents);
        cycles += arithmetic_cycles(*n, extents, program->machine);
    }
    if ((program->one_thread = cycles < SHARED_CYCLES)) {
        target *lone = COPY(target, program->machine, 1);
        lone->cores = 1;
        program->machine = lone;
    }
}

kernel_list fuse_kernels(loop_program *program) {
    decide_on_threads(program);
    fuser f = {program, .histories = NEW(history, program->buffers.count)};
    int count = program->nests.count;
    seams *axes = NEW(seams, count);
    for (int i = 0; i < count; i++) {
        axes[i] = seams_of(program->nests.at[i]);
        nest_coalesce(program->nests.at[i], 0);
        EACH (a, program->nests.at[i]->accesses)
            if (a->buffer && !a->writes)
                a->buffer->readers++;
    }
    nest **nests = program->nests.at;
    for (int first = 0, end = 0; first < count; first = end) {
        int parts = 0;
        do
            end += inseparable(&nests[end]);
        while (end < count && ++parts < LONGEST_RUN && nests[end - 1]->leads && !nests[end]->shared);
        place_run(&f, &nests[first], &axes[first], end - first);
    }

    kernel_list kernels = {0};
    EACH (g, f.groups) {
        PUSH(kernels, finish_group(&f, *g));
        kernels.at[kernels.count - 1].number = kernels.count;
    }
    if (kernels.count)
        qsort(kernels.at, (size_t)kernels.count, sizeof *kernels.at, by_wave_then_size);
    return kernels;
}
