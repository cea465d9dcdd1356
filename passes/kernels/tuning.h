/* How a nest is fitted to the machine, and what it then costs. The tiler weighs its choices with the same
 * decisions that the code generator later follows. `extents` are those of a tile's loops. */
#pragma once

#include "passes/kernels/nest.h"

enum { CACHE_LINE = 64 };

typedef struct vector_loop {
    int loop;  /* the one that vectors run along, or -1 if none can */
    int width; /* lanes of one pass, which may take several registers */
    double cycles;
} vector_loop;

vector_loop choose_vector_loop(const nest *n, const int64_t *extents, const target *machine);

/* Whether `n` is a copy between layouts that is best done by transposing square blocks in registers. */
bool is_transposition(const nest *n, const int64_t *extents);

/* A word for what a nest does, such as "map" or "product". */
const char *nest_kind(const nest *n);

/* The loop along which `a` is contiguous, or -1. */
int contiguous_loop(const nest *n, const access *a);

/* A product keeps a block of C, `rows` by `columns`, in registers while it walks `depth` steps of the sum.
 * That much of B stays in the first-level cache while all the rows pass. */
typedef struct product_blocks {
    int row_loop, column_loop; /* or -1 if there is none */
    int64_t m, n, k;           /* all the rows that share B, the columns, and the length of the sum */
    int64_t columns, depth;
    int64_t rest;        /* the columns of a last panel that is narrower or wider than the others, or 0 */
    bool crowded;        /* the rows of B fall into too few sets of that cache to stay there */
    bool pack_a, pack_b; /* whether each block is first copied to compact memory */
} product_blocks;

/* Between the elements of an operand that consecutive steps of the sum read. */
int64_t summing_stride(const nest *n, const access *a);

product_blocks choose_blocks(const nest *n, const int64_t *extents, const target *machine);

/* How many of `rows` rows a block of `columns` takes. If that leaves some over, the last blocks take one
 * less. */
int64_t block_rows(int64_t rows, int64_t columns, fg_dtype dtype, const target *machine);

/* How far ahead of its use data may be fetched. */
static inline int64_t lead_bytes(const target *machine) {
    return machine->l2_bytes / 4;
}

/* For a product whose loops are in the code generator's order: the steps of its innermost sum for each piece
 * that it fetches, and how many pieces that makes. */
int64_t steps_per_fetch(const nest *n, const target *machine);
int64_t count_fetches(const nest *n, const target *machine);

/* The room for a row of `length` elements, in whole lines. One of more than `longest_dense` bytes is read a
 * part at a time, so it gets an odd number of lines, which spreads each part over all the sets of a cache. */
int64_t padded_row(int64_t length, fg_dtype dtype, int64_t longest_dense);

/* A compact layout for what `a` touches in the loops from `first` on, in rows along loop `innermost` that are
 * `row` elements apart. Gives the number of elements. */
int64_t packed_layout(const nest *n, const access *a, int first, int innermost, int64_t row, affine *at);

/* The cycles that one tile takes if its data is in the first-level cache. */
double arithmetic_cycles(const nest *n, const int64_t *extents, const target *machine);

/* The memory that one tile touches through `a`. */
typedef struct footprint {
    double bytes;
    double run; /* bytes of each contiguous piece */
} footprint;

footprint footprint_of(const nest *n, const access *a, const int64_t *extents);

void nest_extents(const nest *n, int64_t *extents);
double count_steps(const nest *n, const int64_t *extents);
