#include "passes/kernels/tuning/registers.h"

#include "passes/kernels/ir/limits.h"

enum {
    MULTIPLIES_PER_PASS = 48,   /* enough to hide the instructions of the loop itself */
    MOST_UNROLLED = 4,          /* steps of the sum in one pass */
    MULTIPLIES_PER_FETCH = 192, /* which asks of memory about half of what it can give one core */
};

int64_t block_rows(int64_t rows, int64_t columns, fg_dtype dtype, const target *machine) {
    // A row of B takes `vectors` registers, and an element of A one. The rest are for rows of C.
    int64_t vectors = ceil_div(columns * dtype_size(dtype), machine->vector_bytes);
    int64_t most = min_i64((machine->vector_registers - vectors - 1) / vectors, MOST_BLOCK_ROWS);
    // With fewer rows than vectors, it is the other way round.
    if (rows <= most || (rows < vectors && rows * (vectors + 1) < machine->vector_registers))
        return rows;
    // Blocks of one size are half the code, which is worth up to a quarter of their rows.
    for (int64_t even = most; 4 * even >= 3 * most; even--)
        if (rows % even == 0)
            return even;
    return ceil_div(rows, ceil_div(rows, most));
}

/* Shares the `extent` steps of the innermost sum evenly among its fetches, in stretches that can be
 * unrolled. */
static int64_t steps_per_fetch(int64_t extent, int64_t multiplies_per_step) {
    int64_t fetches = ceil_div(extent, ceil_div(MULTIPLIES_PER_FETCH, multiplies_per_step));
    return min_i64(round_up(ceil_div(extent, fetches), MOST_UNROLLED), extent);
}

/* It divides both the sum and each stretch between fetches, so that no pass is only part full. */
static int unrolled_steps(const product_tuning *t, int rows, int64_t extent) {
    int64_t unroll = min_i64(ceil_div(MULTIPLIES_PER_PASS, (int64_t)rows * t->vectors), MOST_UNROLLED);
    while (extent % unroll != 0 || t->steps_per_fetch % unroll != 0)
        unroll--;
    return (int)unroll;
}

/* One for each stretch of the innermost sum, each time that the loops around it come to it. */
static int64_t count_fetches(const nest *n, const product_tuning *t) {
    int innermost_sum = n->loop_count - 2;
    int64_t count = ceil_div(n->loops[innermost_sum].extent, t->steps_per_fetch);
    for (int l = 0; l < innermost_sum; l++)
        count *= l == t->row_loop ? t->blocks[0].count + t->blocks[1].count : n->loops[l].extent;
    return count;
}

product_tuning tune_product(const nest *n, const target *machine) {
    fg_dtype dtype = n->accesses.at[ACCESS_C].buffer->dtype;
    int64_t columns = n->loops[n->loop_count - 1].extent, sum_extent = n->loops[n->loop_count - 2].extent;
    product_tuning t = {.lanes = machine->vector_bytes / (int)dtype_size(dtype)};
    while (t.lanes >= 2 * columns) // a narrower vector holds them all
        t.lanes /= 2;
    t.vectors = (int)ceil_div(columns, t.lanes);
    while (!n->loops[t.row_loop + 1].serial)
        t.row_loop++;

    int64_t all_rows = n->loops[t.row_loop].extent;
    int rows = (int)block_rows(all_rows, columns, dtype, machine);
    int64_t shorter = round_up(all_rows, rows) - all_rows;
    t.steps_per_fetch = n->prefetches ? steps_per_fetch(sum_extent, (int64_t)rows * t.vectors) : sum_extent;
    t.blocks[0] =
        (register_blocks){ceil_div(all_rows, rows) - shorter, rows, unrolled_steps(&t, rows, sum_extent)};
    t.shares_rows_as_it_runs = all_rows > rows && rows > 1 && some_limit_ends_loop(n, t.row_loop);
    if (shorter || t.shares_rows_as_it_runs)
        t.blocks[1] = (register_blocks){shorter, rows - 1, unrolled_steps(&t, rows - 1, sum_extent)};
    t.fetch_count = n->prefetches ? count_fetches(n, &t) : 0;
    return t;
}
