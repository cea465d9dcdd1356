#include "passes/kernels/tuning/parts.h"

#include "passes/kernels/ir/limits.h"
#include "passes/kernels/tuning/vectors.h"

#include <math.h>

#define PARTS_MARGIN 0.9 /* more parts are more code, so they must save a tenth */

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
    double least = PARTS_MARGIN * cycles_for_a_term(n, usual.loop, 1, (int)ceil_div(usual.width, lanes));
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
                    least = PARTS_MARGIN * cycles;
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
