/* Small linear systems are solved by generated code, and not by LAPACK, whose locks and dispatch would take
 * longer than the arithmetic. A library that has only those needs no OpenBLAS. */
#pragma once

#include "passes/kernels/ir/nest.h"

/* What stands in for the routine that `n` calls. Its kind is SOLVER_NONE if nothing does. */
solver solver_for(const node *n);
