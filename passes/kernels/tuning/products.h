/* Fits a product to the caches. C is m by n, and the sum has k steps. `extents` are those of one tile's
 * loops.
 *
 * B is taken a panel at a time: a few vectors' worth of columns, by `depth` steps of the sum. A panel stays
 * in the first-level cache while all the rows of A pass by it. registers.h has what happens within one. */
#pragma once

#include "passes/kernels/ir/plan.h"

typedef struct product_blocks {
    int row_loop, column_loop; /* or NONE */
    int64_t m, n, k;           /* m counts all the rows that share B, along any loop */
    int64_t panel_columns, depth;
    int64_t last_columns; /* of a last panel that is narrower or wider than the others, or 0 */
    bool b_is_crowded;    /* the rows of a panel fall into too few sets of the cache to stay there */
    bool pack_a, pack_b;  /* whether each block is first copied to compact memory */
} product_blocks;

product_blocks choose_blocks(const nest *n, const int64_t *extents, const target *machine);

/* The cycles that the tile takes in those blocks, packing included, if its data is in the core's own
 * caches. */
double product_cycles(const nest *n, const int64_t *extents, const target *machine);

/* Between the elements of an operand that consecutive steps of the sum read. */
int64_t summing_stride(const nest *n, const access *a);

int64_t widest_panel(int64_t rows, fg_dtype dtype, const target *machine); /* in columns */
