#include "passes/kernels/tuning/unrolling.h"

#include "passes/analysis/work.h"
#include "passes/kernels/tuning/vectors.h"

#include <math.h>

/* One pass takes up to this many registers, which shortens the code that LLVM is given. */
enum { REGISTERS_PER_PASS = 4 };

/* How many different vectors an instruction gives, if it varies along those loops. */
static double count_vectors(const nest *n, loop_set varying, int vector_loop, int lanes) {
    double count = 1;
    for (int l = 0; l < n->loop_count; l++)
        if (varying >> l & 1)
            count *= (double)ceil_div(n->loops[l].extent, l == vector_loop ? lanes : 1);
    return count;
}

static loop_set loops_where(const nest *n, bool serial) {
    loop_set found = 0;
    for (int l = 0; l < n->loop_count; l++)
        found |= (loop_set)(n->loops[l].serial == serial) << l;
    return found;
}

/* Elements that are not neighbours are moved one at a time, by this nest or by the one that reads them. */
static double moves_per_vector(const nest *n, const instruction *instr, int vector_loop, int lanes) {
    int64_t stride = vector_loop == NONE ? 0 : n->accesses.at[instr->access].at.stride[vector_loop];
    return stride == 0 || stride == 1 ? 1 : (double)min_i64(lanes, n->loops[vector_loop].extent) / 2;
}

static double count_instructions(const nest *n, const loop_set *varying, int vector_loop, int lanes) {
    loop_set kept = loops_where(n, false), all = kept | loops_where(n, true);
    double count = 0, steps = count_vectors(n, all, vector_loop, lanes);
    for (int i = 0; i < n->body.count; i++) {
        const instruction *instr = &n->body.at[i];
        double vectors = count_vectors(n, varying[i], vector_loop, lanes);
        if (instr->opcode == OPCODE_APPLY) {
            count += vectors * primitive_work(instr->primitive);
        } else if (instr->opcode == OPCODE_STORE && primitive_is_reduction(instr->primitive)) {
            bool across_lanes = vector_loop != NONE && n->loops[vector_loop].serial;
            double halvings =
                across_lanes ? ceil(log2((double)min_i64(lanes, n->loops[vector_loop].extent))) : 0;
            double each_total = 2 * halvings + moves_per_vector(n, instr, vector_loop, lanes);
            bool is_fused = n->body.at[instr->in[INPUT_STORED]].primitive == PRIM_MUL;
            count += (is_fused ? 0 : steps) + count_vectors(n, kept, vector_loop, lanes) * each_total;
        } else if (instr->opcode != OPCODE_CONSTANT) {
            count += (instr->opcode == OPCODE_STORE ? steps : vectors) *
                     moves_per_vector(n, instr, vector_loop, lanes);
        }
    }
    return count;
}

typedef struct choice {
    int loop;
    double instructions;
} choice;

static choice shortest_code(const nest *n, int lanes) {
    const loop_set *varying = nest_varying_loops(n);
    choice best = {NONE, count_instructions(n, varying, NONE, lanes)};
    for (int l = n->loop_count - 1; l >= 0; l--) {
        double instructions = can_vectorize(n, l) ? count_instructions(n, varying, l, lanes) : INFINITY;
        if (instructions < best.instructions)
            best = (choice){l, instructions};
    }
    return best;
}

vector_tuning choose_unrolled_vectors(const nest *n, const target *machine) {
    int lanes = count_lanes(n, machine), l = shortest_code(n, lanes).loop, width = 1;
    if (l == NONE)
        return (vector_tuning){NONE, 1};
    int64_t extent = n->loops[l].extent;
    while (width < min_i64(extent, lanes) ||
           (2 * width <= REGISTERS_PER_PASS * lanes && extent % (2 * width) == 0))
        width *= 2;
    return (vector_tuning){l, width};
}

double count_unrolled_instructions(const nest *n, const target *machine) {
    return shortest_code(n, count_lanes(n, machine)).instructions;
}
