/* Fuses nests into kernels. Each nest in turn joins a group that it depends on, or else the latest that reads
 * the same data, if they can share a loop over tiles and the cost model says that it pays. Otherwise it
 * starts a group of its own. Nothing is ever taken back.
 *
 * This one mechanism gives a product its epilogue, runs the passes of a softmax or a norm over rows in cache,
 * keeps attention's scores in scratch memory, and takes a block of rows through all the layers of a small
 * network with no barrier.
 *
 * Read periods.h first, for when nests can share tiles; then group.h, and cost.h. */
#include "passes/kernels/fuse/kernels.h"
#include "passes/kernels/passes.h"

enum {
    MOST_TRIALS = 4, /* of existing groups, for each run of nests */
    LONGEST_RUN = 4, /* a product and its decodings count as one */
};

typedef struct fuser {
    const target *machine;
    wave_order order;
    group_list groups;
    trial best, other;
} fuser;

static nest_run part_of_run(nest_run nests, int first, int count) {
    return (nest_run){nests.at + first, count, nests.axes + first};
}

/* The nest at `first`; or, if that is a decoding, all from there up to its product. */
static nest_run inseparable_part(nest_run nests, int first) {
    int last = first;
    while (nests.at[last]->wish == FUSE_WITH_NEXT_ALWAYS)
        last++;
    return part_of_run(nests, first, last + 1 - first);
}

/* From `first` on, for as long as each nest leads into the next. */
static nest_run next_run(nest_run all, int first) {
    int end = first + inseparable_part(all, first).count;
    for (int parts = 1; parts < LONGEST_RUN && end < all.count; parts++) {
        if (!nest_leads_into_next(all.at[end - 1]) || all.at[end]->wish == FUSE_NEVER)
            break;
        end += inseparable_part(all, end).count;
    }
    return part_of_run(all, first, end - first);
}

static double cycles_apart(fuser *f, nest_run nests) {
    double cycles = 0;
    for (int i = 0; i < nests.count; i += inseparable_part(nests, i).count) {
        try_group(&f->other, NULL, inseparable_part(nests, i), f->machine);
        cycles += f->other.cycles;
    }
    return cycles;
}

/* Two long tasks that need nothing of each other, such as two sorts, would have run side by side. */
static bool gives_up_a_core(const fuser *f, const trial *joined, double cycles_alone) {
    enum { LONG_TASK_CYCLES = 20000 };
    bool is_needed = false;
    EACH (g, f->order.needed)
        is_needed |= *g == joined->into;
    const tiling *t = &best_candidate(&joined->candidates, f->machine)->tiling;
    return !is_needed && f->machine->cores > 1 && cut_tiles(t->cuts[0]) * cut_tiles(t->cuts[1]) == 1 &&
           cycles_alone > LONG_TASK_CYCLES && joined->into->cycles > LONG_TASK_CYCLES;
}

/* `best` comes with the nests in a new group. This leaves in it the trial that adds the least time. */
static void try_existing_groups(fuser *f, nest_run nests) {
    group_list groups = list_joinable_groups(&f->order, nests);
    double alone = f->best.cycles, least = alone;
    for (int i = 0; i < groups.count && i < MOST_TRIALS; i++) {
        try_group(&f->other, groups.at[i], nests, f->machine);
        double added = f->other.cycles - groups.at[i]->cycles;
        if (added <= least && !gives_up_a_core(f, &f->other, alone)) {
            least = added;
            trial worse = f->best;
            f->best = f->other;
            f->other = worse;
        }
    }
}

static void place_run(fuser *f, nest_run nests) {
    try_group(&f->best, NULL, nests, f->machine);
    if (inseparable_part(nests, 0).count < nests.count && f->best.cycles > cycles_apart(f, nests)) {
        for (int i = 0; i < nests.count; i += inseparable_part(nests, i).count)
            place_run(f, inseparable_part(nests, i));
        return;
    }
    bool stays_alone = nests.at[0]->wish == FUSE_NEVER;
    find_needed_groups(&f->order, nests);
    if (!stays_alone)
        try_existing_groups(f, nests);

    group *g = commit_trial(&f->best);
    if (!f->best.into)
        PUSH(f->groups, g);
    g->is_closed = stays_alone;
    place_in_wave(&f->order, nests, g);
}

/* A recurrent weight, say, is read so often that it stays in every core's cache. */
static void mark_buffers_that_stay_in_cache(loop_program *program) {
    enum { MANY_READS = 8 };
    int *reads = NEW(int, program->buffers.count);
    EACH (n, program->nests)
        EACH (a, (*n)->accesses)
            if (a->buffer && !a->writes)
                reads[a->buffer->id]++;
    EACH (each, program->buffers) {
        buffer *b = *each;
        b->stays_in_cache = reads[b->id] >= MANY_READS && b->count > 1 &&
                            3 * buffer_bytes(b) <= 2 * program->machine->l2_bytes;
    }
}

void fuse_kernels(plan *p) {
    loop_program *program = p->program;
    mark_buffers_that_stay_in_cache(program);
    nest_list nests = take_nests(program);
    axis_list *axes = NEW(axis_list, nests.count);
    for (int i = 0; i < nests.count; i++) {
        axes[i] = axes_of(nests.at[i]);
        nest_coalesce(nests.at[i], 0);
    }

    fuser f = {program->machine, .order.histories = NEW(buffer_history, program->buffers.count)};
    nest_run all = {nests.at, nests.count, axes};
    for (int first = 0; first < all.count;) {
        nest_run run = next_run(all, first);
        place_run(&f, run);
        first += run.count;
    }
    make_kernels(p, f.groups, f.order.histories);
}
