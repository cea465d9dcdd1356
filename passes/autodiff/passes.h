/* The passes that take derivatives of a functional trace. */
#pragma once

#include "passes/ports.h"
#include "passes/program.h"

/* Decomposes down to the ops that have rules, and replaces each `grad`, `jacobian`, `vjp`, `jvp` and `vmap`
 * with its sweep. Hands on `crossing`, and marks the slots whose history is released. */
const trace *differentiate(const trace *functional, ports *crossing, effect *effects);

/* Chooses what a call saves for backward, and so fills in the program's `forward`, `saved` and `sources`. */
void plan_backward(program *p);

/* The differentiated trace, with a cotangent parameter for each slot that is `present`, and then the nodes of
 * the reverse sweep. It is the current trace. */
typedef struct joint {
    trace *trace;
    values gradients; /* by slot; NULL where none reaches */
} joint;

joint joint_trace(const program *p, derivative_request wanted);

/* By id: the gradients, and the conditions of the sweep's own checks. */
bool *joint_roots(const program *p, const joint *j);
