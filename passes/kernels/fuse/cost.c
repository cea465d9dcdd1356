#include "passes/kernels/fuse/cost.h"

#include "passes/kernels/tuning/products.h"
#include "passes/kernels/tuning/tuner.h"

#include <math.h>

/* Memory. */
#define NEAR_CYCLES_PER_BYTE 0.025 /* from the core's own second-level cache */
#define FAR_CYCLES_PER_BYTE 0.15   /* from anywhere else */
#define RUN_START_BYTES 192   /* each contiguous run from far away costs as much as this many more bytes */
#define WRITTEN_RUN_CYCLES 16 /* for each run that a tile writes, since its ends share lines */
#define UNHIDDEN_SHARE 0.25   /* of the cost of far data remains if nothing has to wait for it */
#define FETCHING_SHARE 0.4    /* of a product's time can hide fetches */

/* Tasks. */
#define TASK_CYCLES 150         /* to claim one and start on it */
#define INDEX_TEST_CYCLES 3     /* to see whether an index of a scatter is this tile's */
#define IDLE_CALL_CYCLES 60     /* for a nest to find that its tile is beyond a limit */
#define MISSED_BRANCH_CYCLES 12 /* more for that, if no slice is moved while the CPU recovers */
#define WAVE_CYCLES 5000        /* to wake one other thread and wait for it */
#define WAVE_GROWTH 0.25        /* of that is added each time that the threads double */
#define SPEED_SPREAD 0.05       /* by which the speeds of cores differ */
#define LONGEST_WAIT 0.3        /* of a task: the most that threads wait for the last one, on average */
#define RAGGED_PENALTY 1.02     /* a short last tile doubles the code, so an even cut wins a near tie */
#define REORDERING_MARGIN 0.1   /* of the kernel's cycles, which it must save to leave the order of memory */

static double count_tasks(const tiling *t) {
    return (double)cut_tiles(t->cuts[0]) * (double)cut_tiles(t->cuts[1]);
}

/* The tiles along a cut in which a nest has work, at typical counts. */
static double count_busy_tiles(const member *m, cut c) {
    return (double)cut_tiles(c) * (cut_is_limited(m, c) ? TYPICAL_FILL : 1);
}

static double count_busy_tasks(const member *m, const tiling *t) {
    return count_busy_tiles(m, t->cuts[0]) * count_busy_tiles(m, t->cuts[1]);
}

/* The share of a working set of `bytes` that is gone from the second-level cache when it is next needed.
 * Other data competes for the cache, so this starts at half its size, and grows evenly to 1 at one and a
 * half. */
static double share_evicted(double bytes, const target *machine) {
    return fmin(fmax(bytes / (double)machine->l2_bytes - 0.5, 0), 1);
}

/* From the sums in a candidate to its time. */

/* By default tasks follow the order of memory, in which the later axis is the inner one. Then each core keeps
 * to its own part of the data, from one kernel to the next. */
int fastest_cut(const candidate *c) {
    int inner = c->tiling.cuts[1].axis >= c->tiling.cuts[0].axis;
    double gain = c->prefetchable.saved[!inner] + c->on_demand.saved[!inner] - c->prefetchable.saved[inner] -
                  c->on_demand.saved[inner];
    return gain > REORDERING_MARGIN * c->cycles ? !inner : inner;
}

double total_cycles(const candidate *c, const target *machine) {
    // A task finds what the one before it left only as far as a tile fits the cache.
    double kept = 1 - share_evicted(c->tile_bytes, machine);
    double prefetchable = c->prefetchable.cycles - kept * c->prefetchable.saved[fastest_cut(c)];
    double on_demand = c->on_demand.cycles - kept * c->on_demand.saved[fastest_cut(c)];

    // Products fetch while they multiply. That hides most of the cost, of as much as they have time for.
    double hidden = (1 - UNHIDDEN_SHARE) * fmin(prefetchable, FETCHING_SHARE * c->product_cycles);
    return c->cycles + prefetchable + on_demand - hidden + count_tasks(&c->tiling) * TASK_CYCLES;
}

/* The work of the busiest core, in tasks of full size. With 9 equal tasks, one of 4 cores must run 3. But if
 * those that are left for the last round are short, at most a quarter of a task for each core, that round
 * counts as only a quarter. */
static double count_rounds(double tasks, double full_tasks, int cores) {
    double with_short_round = ceil(full_tasks / cores - 0.25) + 0.25;
    return fmin(ceil(tasks / cores), with_short_round);
}

/* The time for which the cores are held, and the work that they do meanwhile. Both are in tasks of full size.
 */
typedef struct sharing {
    double time, work;
} sharing;

/* If each count is the share `fill` of its bound. A short last tile counts as the fraction that it is, unless
 * it is the only one along its cut. */
static sharing share_tasks(const candidate *c, double fill, int cores) {
    double tasks = 1, full_tasks = 1;
    for (int i = 0; i < TILE_LOOPS; i++) {
        cut along = c->tiling.cuts[i];
        double tiles = (double)along.units / (double)along.per_tile;
        tiles = c->is_limited[i] ? fmax(fill * tiles, 1) : tiles;
        tasks *= ceil(tiles);
        full_tasks *= tiles;
    }
    double rounds = count_rounds(tasks, full_tasks, cores);

    // The others then wait for the last core. Cores drift apart with each round, but a quick one claims more
    // tasks, so the gap stays a fraction of one task. That is why smaller tasks can be quicker.
    double waiting = fmin(SPEED_SPREAD * (1 + rounds), LONGEST_WAIT);

    // Even with cores to spare there is one round.
    return (sharing){fmax(rounds, 1) + waiting, full_tasks};
}

/* The time for each unit of work, on average over counts from a quarter of their bounds up. The fills are
 * evenly spaced in their logarithms, and so only the ends fall on the edges of tiles. */
static sharing share_limited_tasks(const candidate *c, int cores) {
    static const double fills[] = {0.25, 0.33, 0.44, 0.57, 0.76, 1};
    sharing mean = {.work = LENGTH(fills)};
    for (int i = 0; i < LENGTH(fills); i++) {
        sharing each = share_tasks(c, fills[i], cores);
        mean.time += each.time / each.work;
    }
    return mean;
}

static double wave_cycles(double threads) {
    return WAVE_CYCLES * (1 + WAVE_GROWTH * log2(fmax(threads / 2, 1)));
}

double elapsed_cycles(const candidate *c, const target *machine) {
    double cycles = total_cycles(c, machine);
    if (count_tasks(&c->tiling) == 1) // no other thread is involved
        return cycles;
    sharing shared = c->is_limited[0] || c->is_limited[1] ? share_limited_tasks(c, machine->cores)
                                                          : share_tasks(c, 1, machine->cores);
    double penalty = cut_is_ragged(c->tiling.cuts[0]) ? RAGGED_PENALTY : 1;
    return penalty * cycles * shared.time / shared.work +
           wave_cycles(fmin(count_tasks(&c->tiling), machine->cores));
}

/* What one nest adds to those sums. */

/* Adds the traffic of an access that costs each task `cycles_each`, if the task has to bring its part. */
static void add_traffic(traffic *to, double cycles_each, const tiling *t, const member *m, const access *a,
                        const target *machine) {
    // Along a cut on which the access does not depend, all tiles touch the same part, as blocks of a
    // product's rows all read the whole of B.
    double tasks = count_busy_tasks(m, t), distinct_parts = tasks;
    bool same_part[TILE_LOOPS];
    for (int i = 0; i < TILE_LOOPS; i++) {
        nest_axis axis = m->axes[t->cuts[i].axis];
        same_part[i] = t->cuts[i].units == 1 || (stride_along(a, axis) == 0 && axis.loop != BY_INDEX);
        distinct_parts /= same_part[i] ? count_busy_tiles(m, t->cuts[i]) : 1;
    }
    to->cycles += cycles_each * tasks;

    // If successive tasks go along such a cut, each part is brought only once; but at least once for each
    // core. Where a cut has only one tile, they really go along the other.
    for (int i = 0; i < TILE_LOOPS; i++) {
        bool reuses = same_part[i] && (cut_tiles(t->cuts[i]) > 1 || same_part[!i]);
        double brought = fmin(fmax(reuses ? distinct_parts : tasks, machine->cores), tasks);
        to->saved[i] += cycles_each * (tasks - brought);
    }
}

/* The bytes that one tile of a product brings from far away again, because they left the cache meanwhile. */
static double bytes_brought_again(const nest *n, const int64_t *extents, const target *machine) {
    product_blocks blocks = choose_blocks(n, extents, machine);
    double size = (double)dtype_size(n->accesses.at[ACCESS_C].buffer->dtype);
    double depth = (double)min_i64(blocks.depth, blocks.k);
    double passes = ceil((double)blocks.k / depth), panels = (double)ceil_div(blocks.n, blocks.panel_columns);
    double a = (double)blocks.m * depth * size, b = (double)blocks.n * depth * size; // what one pass reads
    double c = (double)blocks.m * (double)blocks.n * size;

    // Each pass over a block of the sum, after the first, reads and writes all of C. To stay, C must fit
    // beside that pass's A and B, and what is being prefetched.
    double prefetched = (double)machine->l2_bytes / 8;
    double again_of_c = 2 * c * (passes - 1) * share_evicted(c + a + b + prefetched, machine);

    // In each pass, every panel after the first reads that block of A again, while B and C stream past it.
    double again_of_a = a * passes * (panels - 1) * share_evicted(2 * a, machine);
    return again_of_c + again_of_a;
}

/* A cut within each span of the contiguous loop leaves that loop in pieces, which its extent does not show.
 * The last vector of each piece may be only part full. This is the factor by which that lengthens the
 * work. */
static double part_full_vectors(const member *m, const tiling *t, const target *machine) {
    const nest *n = m->nest;
    const access *written = nest_output(n);
    int64_t lanes = machine->vector_bytes / max_i64(dtype_size(written->buffer->dtype), 4);
    int64_t width = n->form == FORM_PRODUCT ? 2 * lanes : lanes; // a product needs two vectors for full speed
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS && c->units > 1; c++) {
        nest_axis axis = m->axes[c->axis];
        int64_t piece = axis.span / c->units * c->per_tile;
        if (axis.loop != BY_INDEX && axis.span < n->loops[axis.loop].extent &&
            written->at.stride[axis.loop] == 1)
            return (double)round_up(piece, width) / (double)piece;
    }
    return 1;
}

/* If a scatter is cut by its indices, each task must look at all of them to find its own. */
static double index_test_cycles(const member *m, const tiling *t) {
    bool by_index = false;
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS; c++)
        by_index |= c->units > 1 && m->axes[c->axis].loop == BY_INDEX;
    if (!by_index)
        return 0;
    bool takes_elements = nest_output(m->nest)->index_stride == 1;
    double cycles = INDEX_TEST_CYCLES + (takes_elements ? MISSED_BRANCH_CYCLES : 0);
    loop_extents extents = nest_typical_extents(m->nest);
    for (int l = 0; l < m->nest->loop_count; l++)
        cycles *= nest_output(m->nest)->at.stride[l] ? 1 : (double)extents.at[l];
    return cycles;
}

/* Such pieces are runs in memory too, though a footprint does not show it. That matters once they are so
 * short that tiles share cache lines, or each use only a line or two of a page. This is then their length,
 * and else infinity. */
static double sliver_bytes(const member *m, const access *a, const tiling *t) {
    for (const cut *c = t->cuts; c < t->cuts + TILE_LOOPS && c->units > 1; c++) {
        nest_axis axis = m->axes[c->axis];
        int64_t bytes = axis.span / c->units * c->per_tile * dtype_size(a->buffer->dtype);
        if (axis.loop != BY_INDEX && axis.span < m->nest->loops[axis.loop].extent &&
            stride_along(a, axis) == 1 && bytes < 4 * CACHE_LINE)
            return (double)bytes;
    }
    return INFINITY;
}

/* What one tile of a nest touches. */
typedef struct tile_data {
    footprint by_access[SCHEDULE_ADDRESSES];
    double bytes, new_bytes; /* all of it, and the part that the kernel has not touched before */
} tile_data;

static void measure_tile(tile_data *data, const nest *n, const int64_t *extents, const bool *is_near) {
    data->bytes = data->new_bytes = 0;
    for (int i = 0; i < n->accesses.count; i++) {
        if (!n->accesses.at[i].buffer)
            continue;
        data->by_access[i] = footprint_of(n, &n->accesses.at[i], extents);
        data->bytes += data->by_access[i].bytes;
        data->new_bytes += is_near[i] ? 0 : data->by_access[i].bytes;
    }
}

static void add_access_cost(candidate *c, const member *m, int number, const tile_data *data, bool is_near,
                            const target *machine) {
    const access *a = &m->nest->accesses.at[number];
    footprint part = data->by_access[number];
    if (buffer_bytes(a->buffer) > machine->l2_bytes)
        part.run_bytes = fmin(part.run_bytes, sliver_bytes(m, a, &c->tiling));
    bool is_product = m->nest->form == FORM_PRODUCT, is_shared = a->buffer->kind == BUFFER_SHARED;
    double tasks = count_busy_tasks(m, &c->tiling);

    // Every byte costs at least its trip from the second-level cache, unless it is always at hand.
    c->cycles += a->buffer->stays_in_cache ? 0 : tasks * part.bytes * NEAR_CYCLES_PER_BYTE;
    if (a->writes && !is_near && part.run_bytes < part.bytes)
        c->cycles += tasks * part.bytes / part.run_bytes * WRITTEN_RUN_CYCLES;

    // What one task pays on top of that if its part is far. Short runs waste the start of each.
    double far =
        part.bytes * (FAR_CYCLES_PER_BYTE * (1 + RUN_START_BYTES / part.run_bytes) - NEAR_CYCLES_PER_BYTE);

    // Data that the kernel has touched is far only if this very nest pushes it out. A shared buffer that the
    // kernel writes counts as such, since it may yet become scratch.
    if (is_near || a->buffer->stays_in_cache || (a->writes && is_shared)) {
        traffic *kind = is_product ? &c->prefetchable : &c->on_demand;
        kind->cycles += tasks * far * share_evicted(data->bytes, machine);
        return;
    }
    // If another kernel reads it, it did not become scratch. So that reader pays for its being written out.
    // What is written twice starts with a fill or a copy, which has no arithmetic to hide two trips behind:
    // each line comes in, and goes out.
    double trips = a->buffer->written_twice ? 2 : UNHIDDEN_SHARE;
    if (is_shared)
        c->cycles += trips * FAR_CYCLES_PER_BYTE * fmin(tasks * part.bytes, (double)buffer_bytes(a->buffer));

    // A product fetches its own data as it goes. Of another nest's, the product before it can fetch the
    // start.
    double ahead = is_product ? 1 : fmin((double)prefetch_lead_bytes(machine) / fmax(data->new_bytes, 1), 1);
    add_traffic(&c->prefetchable, far * ahead, &c->tiling, m, a, machine);
    add_traffic(&c->on_demand, far * (1 - ahead), &c->tiling, m, a, machine);
}

void add_cost(candidate *c, const member *m, const int64_t *extents, const bool *is_near,
              const target *machine) {
    const nest *n = m->nest;
    double tasks = count_busy_tasks(m, &c->tiling);
    double arithmetic =
        tasks * arithmetic_cycles(n, extents, machine) * part_full_vectors(m, &c->tiling, machine);
    if (n->form == FORM_PRODUCT) {
        c->cycles += arithmetic + tasks * bytes_brought_again(n, extents, machine) * FAR_CYCLES_PER_BYTE;
        c->product_cycles += arithmetic;
    } else {
        c->cycles += arithmetic;
        c->cycles += tasks * index_test_cycles(m, &c->tiling);
    }

    c->cycles += (count_tasks(&c->tiling) - tasks) * IDLE_CALL_CYCLES;
    for (int i = 0; i < TILE_LOOPS; i++)
        c->is_limited[i] |= cut_is_limited(m, c->tiling.cuts[i]);

    tile_data data;
    measure_tile(&data, n, extents, is_near);
    c->tile_bytes += data.new_bytes;
    for (int i = 0; i < n->accesses.count; i++)
        if (n->accesses.at[i].buffer)
            add_access_cost(c, m, i, &data, is_near[i], machine);
}
