#include "passes/kernels/tuning/tuner.h"

#include "passes/kernels/tuning/leads.h"
#include "passes/kernels/tuning/parts.h"
#include "passes/kernels/tuning/products.h"
#include "passes/kernels/tuning/registers.h"
#include "passes/kernels/tuning/unrolling.h"
#include "passes/kernels/tuning/vectors.h"

enum {
    CALL_CYCLES = 40,         /* for the schedule to work out a call's addresses and make it */
    ROUTINE_CYCLES = 40,      /* for each element of its last result: a guess, since routines differ widely */
    PIECE_CYCLES = 3,         /* the same for a piece of one that works in pieces, such as a sort */
    TRANSPOSED_PER_CYCLE = 2, /* elements */
};

/* A piece is as long as the routine's last operand or its first result, which are neighbours. */
static double piece_cycles(const nest *n) {
    const access *result = nest_output(n), *operand = result - 1;
    return PIECE_CYCLES * (double)max_i64(operand->routine_elements, result->routine_elements);
}

double arithmetic_cycles(const nest *n, const int64_t *extents, const target *machine) {
    if (n->form == FORM_PRODUCT)
        return CALL_CYCLES + product_cycles(n, extents, machine);
    if (n->form == FORM_ROUTINE && n->routine && n->routine->whole_operands)
        return count_steps(n, extents) * piece_cycles(n);
    if (n->form == FORM_ROUTINE)
        return ROUTINE_CYCLES * (double)n->accesses.at[n->accesses.count - 1].buffer->count;
    if (nest_is_transposition(n, extents))
        return CALL_CYCLES + count_steps(n, extents) / TRANSPOSED_PER_CYCLE;
    return CALL_CYCLES + vectorized_cycles(n, extents, machine);
}

planned_function tune_function(const nest *n, piece_place place, const target *machine) {
    loop_extents extents = nest_extents(n);
    if (n->form == FORM_PRODUCT)
        return (planned_function){FUNCTION_PRODUCT, n, .product = tune_product(n, machine)};
    if (n->form == FORM_ROUTINE)
        return (planned_function){n->solver.kind ? FUNCTION_SOLVER : FUNCTION_ROUTINE, n};
    if (n->is_unrolled)
        return (planned_function){FUNCTION_UNROLLED, n, .vectors = choose_unrolled_vectors(n, machine)};
    if (nest_is_transposition(n, extents.at))
        return (planned_function){FUNCTION_TRANSPOSITION, n, .transposition = tune_transposition(n, machine)};
    if (place == PLACE_IN_MACHINE_LOOP)
        return (planned_function){FUNCTION_LOOPS, n,
                                  .vectors = choose_vectors_for_latency(n, extents.at, machine)};
    vector_tuning vectors = in_parts_if_faster(n, choose_vectors(n, extents.at, machine), machine);
    vectors.lead = choose_lead(n, vectors.loop, machine);
    return (planned_function){FUNCTION_LOOPS, n, .vectors = vectors};
}
