/* The tuner fits one nest of any form to the machine. Fusion asks what each tile that it considers would
 * cost. Planning asks once more, for the calls that were chosen, and records the answer for code
 * generation. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* The cycles that one tile, whose loops have `extents`, takes if its data is in the core's own caches. */
double arithmetic_cycles(const nest *n, const int64_t *extents, const target *machine);

/* For a call, without the loops that the schedule runs. */
planned_function tune_function(const nest *n, piece_place place, const target *machine);

/* How far ahead of its use data may be fetched. More would push out of the cache what is still needed. */
static inline int64_t prefetch_lead_bytes(const target *machine) {
    return machine->l2_bytes / 4;
}
