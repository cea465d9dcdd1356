#include "passes/kernels/tuning/leads.h"

#include <stdlib.h>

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
