/* The gradients of a model's parameters, inside a trace. They go to each parameter's `grad`, as the capture
 * tracks it. One that is used and cleared in the same trace never becomes a tensor, so it fuses like any
 * other value. These run inside a step of a capture, and unwind. */
#pragma once

#include "frontend/nn/module.h"

/* The parameters among `listed`, captured. For each, the parameter of the trace that stands for it; or -1 for
 * a buffer, one that was removed, and one that is tied to an earlier one. */
int *capture_parameters(members listed);

/* Adds the gradient of `loss` to the `grad` of each of those parameters that it reaches. */
void accumulate_gradients(members listed, value *loss);
