#include "passes/kernels/fuse/kernels.h"

#include <stdlib.h>

/* A buffer that one kernel keeps to itself shrinks to a tile, in each thread's scratch memory. A large one
 * that would hardly shrink stays shared, since every thread would need its own. */
static void move_to_scratch(const group *g, const tiling *t, const buffer_history *histories,
                            const target *machine) {
    EACH (m, g->members) {
        EACH (a, m->nest->accesses) {
            buffer *b = a->buffer;
            if (!a->writes || b->kind != BUFFER_SHARED || b->precedes_updates ||
                histories[b->id].has_several_groups)
                continue;
            int64_t count = tile_elements(m, a, t);
            if (2 * count <= b->count || buffer_bytes(b) <= machine->l2_bytes) {
                b->kind = BUFFER_SCRATCH;
                b->count = count;
            }
        }
    }
}

/* Successive tasks go along the inner of the loops over tiles. */
static nest *tiled_in_order(const member *m, const candidate *chosen, bool ragged) {
    nest *tiled = tile_nest(m, &chosen->tiling, ragged);
    nest_move_loop(tiled, fastest_cut(chosen), TILE_LOOPS - 1);
    return tiled;
}

static kernel make_kernel(const group *g, const buffer_history *histories, const target *machine) {
    const candidate *best = best_candidate(&g->candidates, machine);
    kernel made = {g->wave, .cycles = total_cycles(best, machine), .tile_bytes = best->tile_bytes};
    move_to_scratch(g, &best->tiling, histories, machine);
    EACH (m, g->members) {
        PUSH(made.untiled, m->nest);
        PUSH(made.nests, tiled_in_order(m, best, false));
        if (cut_is_ragged(best->tiling.cuts[0]))
            PUSH(made.ragged, tiled_in_order(m, best, true));
    }
    return made;
}

/* Within a wave, long tasks go first, and short ones fill the gaps at the end. Ties keep their order. */
static int by_wave_then_task_length(const void *a, const void *b) {
    const kernel *first = *(const kernel *const *)a, *second = *(const kernel *const *)b;
    if (first->wave != second->wave)
        return first->wave - second->wave;
    double first_task = first->cycles / (double)kernel_tasks(first);
    double second_task = second->cycles / (double)kernel_tasks(second);
    if (first_task != second_task)
        return first_task < second_task ? 1 : -1;
    return (first > second) - (first < second);
}

void make_kernels(plan *p, group_list groups, const buffer_history *histories) {
    kernel *made = NEW(kernel, groups.count);
    const kernel **sorted = NEW(const kernel *, groups.count);
    for (int i = 0; i < groups.count; i++) {
        made[i] = make_kernel(groups.at[i], histories, p->program->machine);
        sorted[i] = &made[i];
    }
    qsort(sorted, (size_t)groups.count, sizeof *sorted, by_wave_then_task_length);
    for (int i = 0; i < groups.count; i++)
        PUSH(p->kernels, *sorted[i]);
}
