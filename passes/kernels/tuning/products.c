#include "passes/kernels/tuning/products.h"

#include "passes/kernels/ir/limits.h"
#include "passes/kernels/tuning/registers.h"

#include <math.h>
#include <stdlib.h>

enum {
    DEEPEST_PANEL = 256,  /* steps of the sum; by then, storing the block of C costs next to nothing */
    ROWS_TO_PACK = 40,    /* with fewer rows than this, a panel of B is not used enough to pay for its copy */
    PITCH_TO_PACK = 1024, /* in bytes; from here on, the columns of a transposed A crowd the cache */
};

/* What a core does in a cycle. */
#define MULTIPLIES_PER_CYCLE 2
#define LOADS_PER_CYCLE 1.6 /* it has two ports for them, which are never quite full */

/* In cycles. */
#define MULTIPLY_LATENCY 4
#define BLOCK_START_CYCLES 16   /* to enter and leave the loop of the sum */
#define COPY_CYCLES 2           /* to load a vector and store it */
#define TRANSPOSING_CYCLES 6    /* the same, with its share of the shuffles of a transposition */
#define SECOND_LEVEL_CYCLES 3.0 /* for each vector of a stream from the second-level cache */

#define CROWDED_A_SLOWING 1.6 /* of a step that waits for A, which was too large to pack */
#define CROWDED_SLOWING 1.15  /* of a step whose panel keeps falling out of the first-level cache */

int64_t summing_stride(const nest *n, const access *a) {
    int64_t stride = 0;
    for (int l = 0; l < n->loop_count; l++)
        stride = n->loops[l].serial ? llabs(a->at.stride[l]) : stride;
    return stride;
}

/* The same in bytes. */
static int64_t summing_pitch(const nest *n, int operand) {
    const access *a = &n->accesses.at[operand];
    return summing_stride(n, a) * dtype_size(a->buffer->dtype);
}

/* Columns run along the loop where C is contiguous and A stays put. Rows run along any where B stays put, and
 * blocks are cut from the innermost of those that is long enough. The remaining loops are a batch, and so is
 * any along which the sum has different lengths. */
static product_blocks find_sizes(const nest *n, const int64_t *extents) {
    const access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B],
                 *c = &n->accesses.at[ACCESS_C];
    product_blocks blocks = {NONE, NONE, .m = 1, .n = 1, .k = 1};
    for (int l = 0; l < n->loop_count; l++) {
        if (n->loops[l].serial) {
            blocks.k *= extents[l];
        } else if (sum_ends_along(n, l)) {
            continue;
        } else if (c->at.stride[l] == 1 && a->at.stride[l] == 0) {
            blocks.column_loop = l;
            blocks.n = extents[l];
        } else if (b->at.stride[l] == 0) {
            blocks.m *= extents[l];
            if (blocks.row_loop == NONE || extents[l] >= min_i64(extents[blocks.row_loop], MOST_BLOCK_ROWS))
                blocks.row_loop = l;
        }
    }
    return blocks;
}

/* An eighth of the registers, which leaves room for six rows of C. With very few rows, only a wider panel has
 * enough totals to hide the latency of each. */
static int64_t widest_panel_vectors(int64_t rows, const target *machine) {
    enum { WIDEST_FOR_FEW_ROWS = 4 };
    int64_t vectors = machine->vector_registers / 8;
    return rows * vectors < MULTIPLIES_PER_CYCLE * MULTIPLY_LATENCY ? max_i64(vectors, WIDEST_FOR_FEW_ROWS)
                                                                    : vectors;
}

int64_t widest_panel(int64_t rows, fg_dtype dtype, const target *machine) {
    return widest_panel_vectors(rows, machine) * machine->vector_bytes / dtype_size(dtype);
}

/* The columns are shared evenly among as few panels as can hold them. */
static void choose_panels(product_blocks *blocks, int64_t lanes, const target *machine) {
    int64_t vectors = ceil_div(blocks->n, lanes),
            panels = ceil_div(vectors, widest_panel_vectors(blocks->m, machine));
    blocks->panel_columns = min_i64(blocks->n, ceil_div(vectors, panels) * lanes);
    blocks->last_columns = blocks->n % blocks->panel_columns;
    // A panel of one vector loads as often as it multiplies. It is better joined to the one before.
    if (blocks->last_columns && blocks->last_columns <= lanes && blocks->panel_columns == 2 * lanes)
        blocks->last_columns += blocks->panel_columns;
}

/* A panel may take two thirds of the first-level cache. If each step of the sum reads A from a new line,
 * about one and a half lines a step pass by too, and together they may take nine tenths. */
static int64_t panel_depth(const nest *n, int64_t row_bytes, const target *machine) {
    int64_t bytes_of_a = summing_pitch(n, ACCESS_A) >= CACHE_LINE ? 3 * CACHE_LINE / 2 : 0;
    int64_t alone = machine->l1_bytes * 2 / 3 / row_bytes;
    int64_t beside_a = machine->l1_bytes * 9 / 10 / (row_bytes + bytes_of_a);
    return min_i64(min_i64(alone, beside_a), DEEPEST_PANEL);
}

/* A transposed A is read down its columns, which crowd the cache if they are far apart by an even pitch. */
static bool is_a_crowded(const nest *n, const product_blocks *blocks) {
    int64_t pitch = summing_pitch(n, ACCESS_A);
    bool is_transposed =
        blocks->row_loop != NONE && n->accesses.at[ACCESS_A].at.stride[blocks->row_loop] == 1;
    return is_transposed && pitch >= PITCH_TO_PACK && pitch % (8 * CACHE_LINE) == 0;
}

/* Packing pays if at least two panels use the copy, and it fits in half the second-level cache. */
static bool pays_to_pack_a(const nest *n, const product_blocks *blocks, int64_t block_bytes,
                           const target *machine) {
    return is_a_crowded(n, blocks) && blocks->n >= 2 * blocks->panel_columns &&
           block_bytes <= machine->l2_bytes / 2;
}

product_blocks choose_blocks(const nest *n, const int64_t *extents, const target *machine) {
    int64_t size = dtype_size(n->accesses.at[ACCESS_C].buffer->dtype), lanes = machine->vector_bytes / size;
    product_blocks blocks = find_sizes(n, extents);
    choose_panels(&blocks, lanes, machine);
    blocks.depth = panel_depth(n, round_up(blocks.panel_columns, lanes) * size, machine);

    // Rows that are an even number of lines apart use at most half of the cache's sets, and rows that start
    // within a line take one more each. That matters once the panel spans more than the cache, and has gaps
    // between its rows.
    int64_t depth = min_i64(blocks.depth, blocks.k), pitch = summing_pitch(n, ACCESS_B);
    blocks.b_is_crowded = pitch % (2 * CACHE_LINE) != CACHE_LINE && pitch * depth > machine->l1_bytes &&
                          pitch > blocks.panel_columns * size;
    bool b_is_strided = blocks.n > 1 && n->accesses.at[ACCESS_B].at.stride[blocks.column_loop] != 1;
    blocks.pack_b = b_is_strided || (blocks.b_is_crowded && blocks.m >= ROWS_TO_PACK);
    blocks.pack_a = pays_to_pack_a(n, &blocks, blocks.m * depth * size, machine);
    return blocks;
}

/* One step of the sum, for a block of C in registers. It multiplies into each register, and loads one row of
 * B and an element of A for each row. The slower of the two sets its pace, and it cannot be quicker than one
 * multiplication, whose result the next step needs. */
static double step_cycles(double rows, double vectors) {
    return fmax(fmax(rows * vectors / MULTIPLIES_PER_CYCLE, (rows + vectors) / LOADS_PER_CYCLE),
                MULTIPLY_LATENCY);
}

/* All the rows of a product, by `columns` columns of B, over the whole sum. */
static double panel_cycles(const nest *n, const int64_t *extents, const product_blocks *blocks,
                           int64_t columns, const target *machine) {
    const access *b = &n->accesses.at[ACCESS_B];
    fg_dtype dtype = n->accesses.at[ACCESS_C].buffer->dtype;
    int64_t extent = blocks->row_loop == NONE ? 1 : extents[blocks->row_loop];
    double block_count = (double)ceil_div(extent, block_rows(extent, columns, dtype, machine));
    double rows = (double)extent / block_count, k = (double)blocks->k; // rows of a block, on average
    double vectors = (double)ceil_div(columns * dtype_size(dtype), machine->vector_bytes);
    double step =
        step_cycles(rows, vectors) * (blocks->b_is_crowded && !blocks->pack_b ? CROWDED_SLOWING : 1);

    if (!blocks->pack_a && blocks->n >= 2 * blocks->panel_columns && is_a_crowded(n, blocks))
        step *= CROWDED_A_SLOWING;

    // Each block of rows takes k steps. After every `depth` of them, it adds its registers to C.
    double additions = ceil(k / (double)blocks->depth);
    double each_addition = COPY_CYCLES * rows * vectors + BLOCK_START_CYCLES;
    double cycles = (double)blocks->m / rows * (k * step + additions * each_addition);

    if (blocks->pack_b)
        return cycles +
               vectors * k * (b->at.stride[blocks->column_loop] == 1 ? COPY_CYCLES : TRANSPOSING_CYCLES);
    // Unless all of B stays in the first-level cache, the first block of rows waits for the panel to arrive.
    if (footprint_of(n, b, extents).bytes > (double)machine->l1_bytes)
        return cycles + k * fmax(SECOND_LEVEL_CYCLES * vectors - step, 0);
    return cycles;
}

double product_cycles(const nest *n, const int64_t *extents, const target *machine) {
    product_blocks blocks = choose_blocks(n, extents, machine);
    int64_t lanes = machine->vector_bytes / dtype_size(n->accesses.at[ACCESS_C].buffer->dtype);
    int64_t last = blocks.last_columns, panels = (blocks.n - last) / blocks.panel_columns;
    double m = (double)blocks.m, k = (double)blocks.k;
    double cycles = (double)panels * panel_cycles(n, extents, &blocks, blocks.panel_columns, machine) +
                    (last ? panel_cycles(n, extents, &blocks, last, machine) : 0);
    if (blocks.pack_a)
        cycles += (double)ceil_div(blocks.m, lanes) * k * COPY_CYCLES;
    // That is one product of m n k steps. The tile may have a batch of them.
    return cycles * count_steps(n, extents) / (m * (double)blocks.n * k);
}
