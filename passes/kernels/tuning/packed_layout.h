/* Layouts for the compact copies that nests read in place of strided data. */
#pragma once

#include "passes/kernels/ir/nest.h"

/* The room, in elements, for a row of `length` elements: whole cache lines. A row of more than
 * `longest_unpadded` bytes is read a part at a time, with the same part of the rows below it. It gets an odd
 * number of lines, which spreads those parts over all the sets of a cache. */
int64_t padded_row(int64_t length, fg_dtype dtype, int64_t longest_unpadded);

/* Sets `at` to a layout for what `a` touches in the loops from `first` on. Its rows run along loop
 * `innermost`, and are `row` elements apart. Gives the number of elements that it takes. */
int64_t packed_layout(const nest *n, const access *a, int first, int innermost, int64_t row, affine *at);
