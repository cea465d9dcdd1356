/* The back half of the pipeline: from a functional trace to a plan, which is a schedule and the loop nests
 * that it calls. Everything here lives in the current arena and unwinds on failure. */
#pragma once

#include "passes/kernels/kernels.h"

typedef struct lowering {
    const trace *decomposed; /* primitives alone */
    const trace *simplified; /* what the kernels compute */
    const plan *plan;
} lowering;

lowering lower(const trace *functional, const target *machine);
