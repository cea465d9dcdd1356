/* Rough costs, from a trace of primitives alone, and the choices about loops that rest on them. They are made
 * before there are nests, so they only have to tell a tiny body from a small one, and that from a large one.
 */
#pragma once

#include "passes/kernels/ir/sections.h"

/* For each byte that a loop stacks and another reads back, which goes through the last-level cache. */
#define STACKED_CYCLES_PER_BYTE 0.25

/* Threads gain nothing from sharing less work than this. */
enum {
    SHARED_STEP_CYCLES = 30000,  /* in each step of a loop, where they wait for each other several times */
    SHARED_LOOP_CYCLES = 200000, /* in a whole loop, for which they may have to be woken */
};

static inline int64_t value_bytes(const value *x) {
    return shape_count(x->shape) * dtype_size(x->dtype);
}

/* On one core, with the data in its cache. A loop counts all its steps. */
double node_cycles(const node *n, const target *machine);
double step_cycles(const loop_call *call, const target *machine);
double loop_cycles(const loop_call *call, const target *machine);

/* What threads could share in one step, with the reading of its slices. Inner loops are left out, since they
 * decide for themselves. */
double shareable_step_cycles(const loop_call *call, const target *machine);

/* The most bytes that a pass may have a LOOP_FOR stack, to save time. They are few under a tight memory
 * budget, and for a body with a checkpoint, which stacking would undo. */
int64_t stacking_allowance(const loop_call *call);

/* It has no precompiled routine, and is not so long that LLVM would be slow over it as one function. */
bool can_be_machine_loop(const loop_call *call);

/* For a loop that is not inside a machine loop. */
loop_driver choose_driver(const loop_call *call, const target *machine);
