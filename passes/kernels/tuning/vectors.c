#include "passes/kernels/tuning/vectors.h"

#include "passes/analysis/work.h"
#include "passes/kernels/ir/limits.h"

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

double body_cycles(const nest *n, int l, int lanes) {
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
