/* Fits the innermost part of a product to the registers. They hold a block of C, of some rows by one panel's
 * columns, for as long as the sum runs. */
#pragma once

#include "passes/kernels/ir/plan.h"

enum { MOST_BLOCK_ROWS = 14 }; /* beyond this, the rows of A are too many streams */

/* How many of `rows` rows a block of `columns` takes. If that leaves some over, the last blocks take one
 * less. */
int64_t block_rows(int64_t rows, int64_t columns, fg_dtype dtype, const target *machine);

/* For the call of a product, with its loops as block_kernels leaves them. */
product_tuning tune_product(const nest *n, const target *machine);
