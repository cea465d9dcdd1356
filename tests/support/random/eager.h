/* Runs a captured trace as PyTorch would: op by op, on strided memory that views share and writes change.
 * No pass is involved, so it is a check on them all.
 *
 * It also gives finite differences that respect `detach` and `no_grad`. Memory is kept twice, for the given
 * inputs and for inputs moved along their tangents, and where a derivative stops, the move is dropped. */
#pragma once

#include "fulgurite/safetensors.h"
#include "trace/trace.h"

typedef struct eager_options {
    double step;        /* each input `x` moves by this times `x.tangent`, if there is one */
    bool stops_no_grad; /* as reverse mode does, and forward mode does not */
} eager_options;

/* The results of the moved run as "out0" and so on, and the inputs that it wrote. The caller frees them. */
fg_safetensors *run_eagerly(const trace *captured, const fg_safetensors *inputs, eager_options how);
