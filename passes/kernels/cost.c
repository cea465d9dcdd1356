#include "passes/kernels/cost.h"

#include "passes/kernels/tuning.h"

#include <math.h>

#define NEAR_PER_BYTE 0.025 /* from the core's own second-level cache */
#define FAR_PER_BYTE 0.15   /* from anywhere else */
#define RUN_START_BYTES 192 /* each contiguous run from far away costs as much as this many more bytes */
#define FETCHED_SHARE 0.25  /* of the cost remains when data is fetched ahead */
#define FETCHING_SHARE 0.4  /* of a product's time can hide fetches */
#define REORDERING_SHARE                                                                                     \
    0.1 /* for less, tasks keep the order of memory, so each core keeps to its part of it */
#define WRITTEN_RUN_CYCLES 16 /* for each separate run that a tile writes */
#define SIFTING_CYCLES 3      /* to look at one index */
#define TASK_CYCLES 150
#define WAVE_CYCLES 5000 /* to wake the other threads and wait for them */
#define UNEVENNESS 0.05  /* of the speeds of cores */
#define STRAGGLING 0.3   /* of a task, the most that threads wait for the last */

static double count_tasks(const tiling *t) {
    return (double)cut_tiles(t->cuts[0]) * (double)cut_tiles(t->cuts[1]);
}

/* How much of `bytes` falls out of the second-level cache, from 0 to 1. */
static double overflow(double bytes, const target *machine) {
    return fmin(fmax(bytes / (double)machine->l2_bytes - 0.5, 0), 1);
}

int fastest_cut(const candidate *c) {
    int inner = c->tiling.cuts[1].axis >= c->tiling.cuts[0].axis;
    double gain =
        c->early.reused[!inner] + c->late.reused[!inner] - c->early.reused[inner] - c->late.reused[inner];
    return gain > REORDERING_SHARE * c->cycles ? !inner : inner;
}

double total_cycles(const candidate *c, const target *machine) {
    double kept = 1 - overflow(c->bytes, machine);
    double early = c->early.cycles - kept * c->early.reused[fastest_cut(c)];
    double late = c->late.cycles - kept * c->late.reused[fastest_cut(c)];
    double hidden = (1 - FETCHED_SHARE) * fmin(early, FETCHING_SHARE * c->multiplying);
    return c->cycles + early + late - hidden + count_tasks(&c->tiling) * TASK_CYCLES;
}

double time_of(const candidate *c, const target *machine) {
    double tasks = count_tasks(&c->tiling), cycles = total_cycles(c, machine);
    if (tasks == 1)
        return cycles;
    cut first = c->tiling.cuts[0];
    double whole = (double)first.units / (double)first.per_tile * (double)cut_tiles(c->tiling.cuts[1]);
    double rounds = fmin(ceil(tasks / machine->cores), ceil(whole / machine->cores - 0.25) + 0.25);
    double ragged = whole < tasks ? 1.02 : 1; // it doubles the code
    double waiting = fmin(UNEVENNESS * (1 + rounds), STRAGGLING);
    return ragged * cycles * (fmax(rounds, 1) + waiting) / whole + WAVE_CYCLES;
}

/* Adds `share` of the cost of bringing each tile's part of `a` from far away. */
static void add_traffic(traffic *to, double share, const tiling *t, const axis_use *uses, const access *a,
                        const target *machine) {
    double tasks = count_tasks(t), distinct = tasks;
    bool same[TILE_LOOPS];
    for (int i = 0; i < TILE_LOOPS; i++) {
        same[i] = t->cuts[i].units == 1 ||
                  (stride_along(a, uses[t->cuts[i].axis]) == 0 && uses[t->cuts[i].axis].loop != BY_INDEX);
        distinct /= same[i] ? (double)cut_tiles(t->cuts[i]) : 1;
    }
    to->cycles += share * tasks;
    for (int i = 0; i < TILE_LOOPS; i++) {
        double fetched = cut_tiles(t->cuts[i]) == 1 && !same[!i] ? tasks : same[i] ? distinct : tasks;
        to->reused[i] += share * (tasks - fmin(fmax(fetched, machine->cores), tasks));
    }
}

/* Each block of a product's sum passes over all of C, and each panel of columns over that block of A. */
static double spilled_bytes(const nest *n, const int64_t *extents, const target *machine) {
    product_blocks blocks = choose_blocks(n, extents, machine);
    double size = (double)dtype_size(n->accesses.at[ACCESS_C].buffer->dtype),
           depth = (double)min_i64(blocks.depth, blocks.k);
    double a = (double)blocks.m * depth * size, c = (double)blocks.m * (double)blocks.n * size;
    double passes = ceil((double)blocks.k / depth), panels = (double)ceil_div(blocks.n, blocks.columns);
    return 2 * c * (passes - 1) *
               overflow(c + a + (double)blocks.n * depth * size + (double)machine->l2_bytes / 8, machine) +
           a * passes * (panels - 1) * overflow(2 * a, machine);
}

/* A cut within each span of a loop leaves it in pieces, which its extent does not show. */
static double vector_waste(const nest *n, const axis_use *uses, const tiling *t, const target *machine) {
    const access *written = nest_output(n);
    int64_t width = machine->vector_bytes / max_i64(dtype_size(written->buffer->dtype), 4) *
                    (n->form == FORM_PRODUCT ? 2 : 1);
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS && c->units > 1; c++) {
        axis_use use = uses[c->axis];
        int64_t piece = use.span / c->units * c->per_tile;
        if (use.loop != BY_INDEX && use.span < n->loops[use.loop].extent && written->at.stride[use.loop] == 1)
            return (double)round_up(piece, width) / (double)piece;
    }
    return 1;
}

static double sifting_cycles(const nest *n, const axis_use *uses, const tiling *t) {
    double cycles = 0;
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS; c++)
        cycles = c->units > 1 && uses[c->axis].loop == BY_INDEX ? SIFTING_CYCLES : cycles;
    for (int l = 0; l < n->loop_count && cycles > 0; l++)
        cycles *= nest_output(n)->at.stride[l] ? 1 : (double)n->loops[l].extent;
    return cycles;
}

/* A recurrent weight, say: it is read so often that it stays in every core's cache. */
static bool is_hot(const buffer *b, const target *machine) {
    enum { MANY_READERS = 8 };
    return b->readers >= MANY_READERS && b->count > 1 && 3 * buffer_bytes(b) <= 2 * machine->l2_bytes;
}

void add_cost(candidate *c, const nest *n, const axis_use *uses, const int64_t *extents, const bool *seen,
              const target *machine) {
    footprint prints[SCHEDULE_ADDRESSES];
    double tasks = count_tasks(&c->tiling),
           arithmetic =
               tasks * arithmetic_cycles(n, extents, machine) * vector_waste(n, uses, &c->tiling, machine),
           bytes = 0, fresh = 0;
    for (int i = 0; i < n->accesses.count; i++) {
        prints[i] =
            n->accesses.at[i].buffer ? footprint_of(n, &n->accesses.at[i], extents) : (footprint){0, 1};
        bytes += prints[i].bytes;
        fresh += seen[i] ? 0 : prints[i].bytes;
    }
    bool product = n->form == FORM_PRODUCT;
    double early = product ? 1 : fmin((double)lead_bytes(machine) / fmax(fresh, 1), 1);
    c->cycles += arithmetic + (product ? tasks * spilled_bytes(n, extents, machine) * FAR_PER_BYTE : 0);
    c->cycles += tasks * sifting_cycles(n, uses, &c->tiling);
    c->multiplying += product ? arithmetic : 0;
    c->bytes += fresh;

    for (int i = 0; i < n->accesses.count; i++) {
        const access *a = &n->accesses.at[i];
        double far = prints[i].bytes * (FAR_PER_BYTE * (1 + RUN_START_BYTES / prints[i].run) - NEAR_PER_BYTE);
        if (!a->buffer)
            continue;
        bool hot = is_hot(a->buffer, machine);
        c->cycles += hot ? 0 : tasks * prints[i].bytes * NEAR_PER_BYTE;
        if (a->writes && !seen[i] && prints[i].run < prints[i].bytes) // lines that it shares with other tiles
            c->cycles += tasks * prints[i].bytes / prints[i].run * WRITTEN_RUN_CYCLES;
        if (seen[i] || hot || (a->writes && a->buffer->kind == BUFFER_SHARED)) {
            (product ? &c->early : &c->late)->cycles += tasks * far * overflow(bytes, machine);
            continue;
        }
        // What a kernel writes may yet become its scratch. So it is the reader in another that pays for the
        // write.
        if (a->buffer->kind == BUFFER_SHARED)
            c->cycles +=
                FETCHED_SHARE * FAR_PER_BYTE * fmin(tasks * prints[i].bytes, (double)buffer_bytes(a->buffer));
        add_traffic(&c->early, far * early, &c->tiling, uses, a, machine);
        add_traffic(&c->late, far * (1 - early), &c->tiling, uses, a, machine);
    }
}
