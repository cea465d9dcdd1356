/* What the files of `shorten_convolutions` share. */
#pragma once

#include "passes/optimize/optimize.h"

/* What `x` is a permutation of. `term` is brought into the order of its dims. */
const value *unpermuted(const value *x, char *term);

/* winograd.c: the contraction `n` of the current trace in fewer multiplications, or NULL if it is no
 * convolution with 3 x 3 windows or that does not pay. The alternative takes `share` of the work of `n`. */
value *by_winograd(const node *n, double share, const target *machine);
