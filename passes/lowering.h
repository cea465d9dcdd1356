/* The back half of the pipeline: from a functional trace to a plan, which is a schedule and the loop nests
 * that it calls. Everything here lives in the current arena and unwinds on failure. */
#pragma once

#include "passes/kernels/ir/sections.h"

typedef struct lowering {
    const trace *simplified; /* what the kernels compute */
    const plan *plan;
    section_list sections; /* what the plan was joined from, if there are loops */
} lowering;

/* The first step of lowering: what is needed of `functional`, at the bounds of its sizes, as primitives. */
const trace *decompose_for_lowering(const trace *functional, const target *machine);

/* If FULGURITE_VERIFY is set, the plan is verified after each pass. FULGURITE_PRINT_AFTER may name a pass, or
 * be "all", to print the plan after it on the standard error. */
lowering lower(const trace *functional, const target *machine);

/* It is shown the plan so far after each pass of passes/kernels/passes.h, with that pass's name. */
typedef struct pass_watcher {
    void (*see)(void *context, const char *pass, plan *so_far);
    void *context;
} pass_watcher;

/* The same, with a watcher in place of those. */
lowering lower_watched(const trace *functional, const target *machine, pass_watcher watcher);
