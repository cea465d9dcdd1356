#include "passes/kernels/tuning/vectors.h"

#include "passes/analysis/work.h"
#include "passes/kernels/ir/limits.h"

#include <math.h>
#include <stdlib.h>

/* In cycles. */
#define INSTRUCTION_CYCLES 0.5 /* a core starts about two vector instructions a cycle */
#define WHOLE_ACCESS_CYCLES 0.75
#define PAIRED_ACCESS_CYCLES 2.0 /* for one part of complex numbers: whole accesses and a shuffle */
#define LANE_LOAD_CYCLES 1.0     /* when lanes are not neighbours in memory, and are moved one at a time */
#define LANE_STORE_CYCLES 1.5
#define EVICTED_LANE_CYCLES 8.0
#define LOOP_START_CYCLES 3   /* to enter the vector loop */
#define ACROSS_LANES_CYCLES 8 /* the same for a serial one, whose lanes are then combined into one total */

/* An outer loop is taken for the vectors only if that saves a tenth, since the inner ones follow memory. */
#define OUTER_LOOP_MARGIN 0.9

enum { LONG_REDUCTION_CYCLES = 12, LONG_MAP_CYCLES = 40 }; /* of one pass of a body */

/* Lanes must not store to one place, and a scan's steps depend on each other. */
bool can_vectorize(const nest *n, int l) {
    bool can = true;
    EACH (instr, n->body) {
        if (instr->opcode != OPCODE_STORE || primitive_is_reduction(instr->primitive))
            continue;
        can &= n->accesses.at[instr->access].at.stride[l] != 0 &&
               !(primitive_is_scan(instr->primitive) && n->loops[l].serial);
    }
    return can;
}

/* Lanes that are a multiple of 2 KB apart share one or two sets of the first-level cache. A gather or a
 * scatter cannot be given a copy that lies better, and comes back to the lines that it has just lost. */
static bool lanes_evict_each_other(const access *a, int64_t stride) {
    return a->index_limit && stride && stride * dtype_size(a->buffer->dtype) % 2048 == 0;
}

/* One pass of the body with vectors of `lanes` along loop `l`, which may be NONE: a cycle for the loop
 * itself, and the cost of each instruction. */
static double body_cycles(const nest *n, int l, int lanes) {
    double cycles = 1;
    EACH (instr, n->body) {
        if (instr->opcode == OPCODE_APPLY)
            cycles += INSTRUCTION_CYCLES * primitive_work(instr->primitive);
        if (instr->opcode != OPCODE_LOAD && instr->opcode != OPCODE_STORE)
            continue;
        const access *a = &n->accesses.at[instr->access];
        int64_t stride = l == NONE ? 0 : llabs(a->at.stride[l]);
        if (stride == 2 && other_of_pair(n, a)) {
            cycles += PAIRED_ACCESS_CYCLES;
            continue;
        }
        bool lane_by_lane = stride > 1 || (stride == 0 && instr->in[INPUT_INDEX] != NONE);
        double each_lane = instr->opcode == OPCODE_STORE ? LANE_STORE_CYCLES : LANE_LOAD_CYCLES;
        each_lane += lanes_evict_each_other(a, stride) ? EVICTED_LANE_CYCLES : 0;
        cycles += lane_by_lane ? lanes * each_lane : WHOLE_ACCESS_CYCLES;
    }
    return cycles;
}

/* As many as a register holds of the widest dtype. Integers that are not stored do not count: they are mostly
 * indices and labels, which rarely vary along the vector. */
int count_lanes(const nest *n, const target *machine) {
    int64_t widest = 4;
    EACH (instr, n->body)
        if (dtype_is_float(instr->dtype) || instr->opcode == OPCODE_STORE)
            widest = max_i64(widest, dtype_size(instr->dtype));
    return (int)(machine->vector_bytes / widest);
}

/* Several registers a pass hide the latency of a running total, or the loop's own instructions. A long body
 * hides both by itself, and would only run out of registers. */
static int registers_per_pass(const nest *n) {
    enum { RUNNING_TOTALS = 4, MANY_ACCESSES = 16 };
    double cycles = body_cycles(n, NONE, 1);
    if (nest_has_serial_loops(n))
        return cycles > LONG_REDUCTION_CYCLES ? 2 : RUNNING_TOTALS;
    return cycles > LONG_MAP_CYCLES || n->accesses.count > MANY_ACCESSES ? 1 : 2;
}

static int pass_width(const nest *n, int l, int64_t extent, int lanes) {
    enum { MANY_PASSES = 8 };
    int width = lanes * registers_per_pass(n);
    while (width > 1 && width >= 2 * extent) // half of it would cover the loop
        width /= 2;
    // A limit ends the loop only after a whole pass, which must therefore be a small part of it.
    while (width > lanes && nest_limited_loops(n) >> l & 1 && extent < MANY_PASSES * width)
        width /= 2;
    // A last pass that is only part full is a second copy of the body. A narrower pass that divides the loop
    // avoids that, and costs little except in a long reduction.
    while (width > lanes && extent % width != 0 && extent % lanes == 0 &&
           (extent < MANY_PASSES * width || !nest_has_serial_loops(n)))
        width /= 2;
    return width;
}

typedef struct vector_loop {
    int loop;
    double cycles;
} vector_loop;

static vector_loop cheapest_vector_loop(const nest *n, const int64_t *extents, int lanes) {
    double steps = count_steps(n, extents);
    vector_loop best = {NONE, steps * body_cycles(n, NONE, 1)};
    for (int l = n->loop_count - 1; l >= 0; l--) {
        if (extents[l] == 1 || !can_vectorize(n, l))
            continue;
        // The vector loop runs once for each step of the others. A last pass costs as much as a full one.
        double runs = steps / (double)extents[l], passes = (double)ceil_div(extents[l], lanes);
        double each_run = passes * body_cycles(n, l, (int)min_i64(lanes, extents[l])) +
                          (n->loops[l].serial ? ACROSS_LANES_CYCLES : LOOP_START_CYCLES);
        if (runs * each_run < OUTER_LOOP_MARGIN * best.cycles)
            best = (vector_loop){l, runs * each_run};
    }
    return best;
}

vector_tuning choose_vectors(const nest *n, const int64_t *extents, const target *machine) {
    int lanes = count_lanes(n, machine), l = cheapest_vector_loop(n, extents, lanes).loop;
    return (vector_tuning){l, l == NONE ? 1 : pass_width(n, l, extents[l], lanes)};
}

/* Whether loop `l` may be cut into parts that run side by side. Each would need limits of its own, and the
 * steps of a scatter must keep their order. */
static bool can_cut_into_parts(const nest *n, int l) {
    bool can = !n->loops[l].serial;
    EACH (a, n->accesses)
        can &= !(access_is_limit(a) && a->at.stride[l]) && !(a->writes && a->index_limit) && !a->follows;
    return can;
}

/* The most registers that one pass should take, or 0 if there is no reason for more than the usual. A short
 * reduction gives its totals all the registers that its other instructions leave. A long map's chains are too
 * long for the core to look past, so they overlap only if they are in one pass. */
static int most_registers_at_once(const nest *n, const target *machine) {
    enum { PRODUCT_INSTRUCTIONS = 4, MOST_TOTALS = 16, MOST_CHAINS = 5, LONGEST_CHAINS_CYCLES = 120 };
    double cycles = body_cycles(n, NONE, 1);
    if (!nest_has_serial_loops(n))
        return cycles > LONG_MAP_CYCLES && cycles <= LONGEST_CHAINS_CYCLES ? MOST_CHAINS : 0;
    int stores = 0, totals = 0;
    EACH (instr, n->body) {
        stores += instr->opcode == OPCODE_STORE;
        totals += primitive_is_reduction(instr->primitive);
    }
    if (stores != 1 || totals != 1 || cycles > LONG_REDUCTION_CYCLES)
        return 0;
    // A sum of products needs one register beside its totals, for the factor that they share.
    int spare = 1 + (int)max_i64(n->body.count - PRODUCT_INSTRUCTIONS, 0);
    return (int)min_i64(machine->vector_registers - spare, MOST_TOTALS);
}

/* LLVM keeps a vector in registers only if its lanes are a power of two. So 12 registers are 3 parts of 4. */
vector_tuning choose_vectors_for_latency(const nest *n, const int64_t *extents, const target *machine) {
    vector_tuning usual = choose_vectors(n, extents, machine);
    int lanes = count_lanes(n, machine), l = usual.loop;
    if (l == NONE || extents[l] % lanes || !can_cut_into_parts(n, l))
        return usual;
    for (int registers = most_registers_at_once(n, machine); registers * lanes > usual.width; registers--) {
        int in_a_part = registers & -registers;
        if (extents[l] / lanes % registers == 0)
            return (vector_tuning){l, in_a_part * lanes, registers / in_a_part, l};
    }
    return usual;
}

/* One core reads memory faster in several streams than in one, if they are some pages apart. A product of a
 * matrix and a vector also loads the vector only once for them all. */
static vector_tuning in_several_streams(const nest *n, vector_tuning usual, const target *machine) {
    enum { STREAMS = 4, LEAST_DISTANCE = 8192, TOTALS_FOR_EACH = 2 };
    if (n->loop_count < 2 || usual.loop != n->loop_count - 1 || n->loops[0].extent % STREAMS ||
        !can_cut_into_parts(n, 0) || body_cycles(n, NONE, 1) > LONG_REDUCTION_CYCLES)
        return usual;
    EACH (a, n->accesses) {
        bool is_far = a->buffer && a->buffer->kind == BUFFER_PARAMETER &&
                      buffer_bytes(a->buffer) > machine->l2_bytes / 2;
        // Codes of one byte take longer to decode than to read, and more streams only crowd the registers.
        if (is_far && dtype_size(a->buffer->dtype) > 1 &&
            n->loops[0].extent / STREAMS * a->at.stride[0] * dtype_size(a->buffer->dtype) >= LEAST_DISTANCE)
            return (vector_tuning){
                usual.loop, (int)min_i64(usual.width, (int64_t)TOTALS_FOR_EACH * count_lanes(n, machine)),
                STREAMS, 0};
    }
    return usual;
}

/* For each vector of terms, if a pass has `registers` totals in each of `parts` along loop `l`. A load that
 * does not move along that loop serves them all. */
static double cycles_for_a_term(const nest *n, int l, int parts, int registers) {
    enum { LATENCY = 4, LOADS_A_CYCLE = 2 };
    double loads = 0;
    EACH (instr, n->body)
        if (instr->opcode == OPCODE_LOAD)
            loads += n->accesses.at[instr->access].at.stride[l] ? parts : 1;
    return fmax(1 + registers * loads / LOADS_A_CYCLE, LATENCY) / (parts * registers);
}

/* If `n` sums products, the loops along which only one of the factors changes. */
static loop_set loops_sharing_a_factor(const nest *n) {
    const loop_set *varying = nest_varying_loops(n);
    const instruction *store = &n->body.at[n->body.count - 1], *term = &n->body.at[store->in[INPUT_STORED]];
    bool sums_products = store->primitive == PRIM_REDUCE_SUM && term->primitive == PRIM_MUL;
    return sums_products ? varying[term->in[0]] ^ varying[term->in[1]] : 0;
}

/* Where lanes hold neighbouring totals, as in a convolution of each channel by itself, a pass may have too
 * few of them to keep the core busy. It then takes several positions at once, as a product takes several
 * rows. */
static vector_tuning in_several_positions(const nest *n, vector_tuning usual, const target *machine) {
    enum { FEWEST_TERMS = 8 };
    int lanes = count_lanes(n, machine), most = most_registers_at_once(n, machine);
    double terms = 1;
    for (int l = 0; l < n->loop_count; l++)
        terms *= n->loops[l].serial ? (double)n->loops[l].extent : 1;
    vector_tuning best = usual;
    double least = OUTER_LOOP_MARGIN * cycles_for_a_term(n, usual.loop, 1, (int)ceil_div(usual.width, lanes));
    if (!most || terms < FEWEST_TERMS)
        return usual;
    for (int l = MAX_LOOPS - 1; l >= 0; l--) {
        if (l >= n->loop_count || l == usual.loop || !can_cut_into_parts(n, l) ||
            !(loops_sharing_a_factor(n) >> l & 1))
            continue;
        for (int width = usual.width; width >= min_i64(lanes, usual.width); width /= 2) {
            int registers = (int)ceil_div(width, lanes);
            for (int parts = 2; parts * registers <= most - registers; parts++) {
                double cycles = cycles_for_a_term(n, l, parts, registers);
                if (n->loops[l].extent % parts == 0 && cycles < least) {
                    best = (vector_tuning){usual.loop, width, parts, l, .parts_alternate = true};
                    least = OUTER_LOOP_MARGIN * cycles;
                }
            }
        }
    }
    return best;
}

vector_tuning in_parts_if_faster(const nest *n, vector_tuning usual, const target *machine) {
    if (usual.loop == NONE || !nest_has_serial_loops(n))
        return usual;
    return (n->loops[usual.loop].serial ? in_several_streams : in_several_positions)(n, usual, machine);
}

/* A CPU cannot foresee which row of a table comes next, so it waits for each. That matters if the table is
 * beyond its own cache. Some tens of lines may be on their way at once. */
int choose_lead(const nest *n, int l, const target *machine) {
    enum { LINES_ON_THEIR_WAY = 48, FEWEST_STEPS = 32 };
    if (l < 1 || nest_has_serial_loops(n) || n->loops[0].extent < FEWEST_STEPS)
        return 0;
    const loop_set *varying = nest_varying_loops(n);
    int64_t lines = 0;
    bool is_far = false;
    EACH (instr, n->body) {
        if (instr->access == NONE || !n->accesses.at[instr->access].index_limit)
            continue;
        const access *a = &n->accesses.at[instr->access];
        if (varying[instr->in[INPUT_INDEX]] != 1 || a->skips_outside)
            return 0;
        lines += ceil_div(fetched_of_row(n, a, l), CACHE_LINE);
        is_far |= a->index_limit * llabs(a->index_stride) * dtype_size(a->buffer->dtype) > machine->l2_bytes;
    }
    return is_far && lines ? (int)min_i64(ceil_div(LINES_ON_THEIR_WAY, lines), FEWEST_STEPS / 2) : 0;
}

double vectorized_cycles(const nest *n, const int64_t *extents, const target *machine) {
    return cheapest_vector_loop(n, extents, count_lanes(n, machine)).cycles;
}

/* The square is a register wide, unless a side of the copy is shorter. */
transposition_tuning tune_transposition(const nest *n, const target *machine) {
    enum { MOST_SQUARES = 2 };
    const access *from = &n->accesses.at[0], *to = &n->accesses.at[1];
    transposition_tuning t = {contiguous_loop(n, from), contiguous_loop(n, to),
                              machine->vector_bytes / (int)dtype_size(to->buffer->dtype)};
    while (t.side > n->loops[t.read_loop].extent || t.side > n->loops[t.write_loop].extent)
        t.side /= 2;
    // Each pass comes to new lines of the destination. If those will be gone by the next, it must fill them.
    int64_t size = dtype_size(to->buffer->dtype),
            squares = min_i64(CACHE_LINE / (t.side * size), MOST_SQUARES);
    int64_t pitch = llabs(to->at.stride[t.read_loop]) * size;
    bool are_lost = n->loops[t.read_loop].extent * min_i64(pitch & -pitch, 4096) > machine->l1_bytes * 4;
    t.squares = are_lost && n->loops[t.write_loop].extent >= squares * t.side ? (int)squares : 1;
    return t;
}
