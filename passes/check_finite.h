/* The checking mode: run-time checks that fail a call at the first op that makes a nan or an inf. */
#pragma once

#include "passes/program.h"

/* `derived` again, with the checks. It is the forward trace of `p` or its jvp, or else, if `is_backward`, its
 * backward. The calls of the captured trace must be numbered. */
const trace *add_finite_checks(const program *p, const trace *derived, bool is_backward);
