/* Splits long reductions into partial results and a reduction of those. The split follows from the shape
 * alone, so the result is the same for any number of threads.
 *
 * A reduction along rows keeps many running totals in vector lanes and can be long. One down the columns has
 * a single total for each, and is split early; its partial results can then be made tile by tile, beside
 * whatever produces the rows. */
#include "passes/analysis/layouts.h"
#include "passes/optimize/optimize.h"
#include "trace/arguments.h"

/* In elements. A reduction that is longer than one of these limits is cut into pieces. */
enum {
    LONGEST_ROW = 1 << 16,
    LONGEST_LONE_ROW = 1 << 13, /* when there are fewer than FEW_ROWS, too few to share among threads */
    FEW_ROWS = 8,
    ROW_PIECE = 1 << 11,
    LONGEST_COLUMN = 1 << 10,
    COLUMN_PIECE = 32,
    LARGE_TABLE =
        1 << 16, /* this many are worth summing a few rows at a time, while those are in the cache */

    /* A table that comes from memory, with each row in pages of its own. The CPU fetches ahead along only so
     * many rows at once. */
    HUGE_TABLE = 1 << 22,
    WIDE_ROW = 1 << 10,
    FOLLOWED_ROWS = 8,
};

static value *reduce_in_levels(primitive p, value *x, shape dims);

/* The number of elements that one partial result should cover, or 0 if the reduction is short enough. */
static int64_t piece_length(shape sizes, shape dims) {
    int64_t count = shape_count(sizes), length = shape_count(shape_permuted(sizes, dims));
    int64_t inner = shape_count(shape_part(sizes, (int)dims.at[dims.rank - 1] + 1, sizes.rank));
    if (inner == 1) // it runs along rows
        return length > (count / length < FEW_ROWS ? LONGEST_LONE_ROW : LONGEST_ROW) ? ROW_PIECE : 0;
    bool sums_large_table = shape_count(shape_part(sizes, 0, (int)dims.at[0])) == 1 && count >= LARGE_TABLE &&
                            length >= (int64_t)8 * COLUMN_PIECE;
    if (sums_large_table && count >= HUGE_TABLE && inner >= WIDE_ROW)
        return FOLLOWED_ROWS;
    return sums_large_table || length > LONGEST_COLUMN ? COLUMN_PIECE : 0;
}

/* Reduces over all of `dims` but the first, then over that. */
static value *outermost_last(primitive p, value *x, shape dims) {
    shape inner = shape_part(dims, 1, dims.rank);
    bool short_enough = shape_count(shape_permuted(x->shape, inner)) <= LONGEST_COLUMN;
    value *partial = short_enough ? ir_reduce(p, x, inner) : reduce_in_levels(p, x, inner);
    return reduce_in_levels(p, partial, SHAPE(dims.at[0]));
}

/* Whether it sums short runs along the last dim, and those down many rows, as a norm over groups of channels
 * does if they lie last. The rows then go first, since that fills vectors and follows memory. */
static bool sums_runs_down_rows(shape sizes, shape dims) {
    enum { LONGEST_RUN = 64, FEWEST_ROWS = 16 };
    int last = sizes.rank - 1;
    return dims.rank > 1 && dims.at[dims.rank - 1] == last && dims.at[dims.rank - 2] < last - 1 &&
           sizes.at[last - 1] > 1 && sizes.at[last] > 1 && sizes.at[last] <= LONGEST_RUN &&
           shape_count(shape_permuted(sizes, dims)) >= FEWEST_ROWS * sizes.at[last];
}

/* The outermost of `dims` is the one that is cut, so a piece is some of its `rows`, with all of the other
 * dims. */
static value *reduce_in_levels(primitive p, value *x, shape dims) {
    if (sums_runs_down_rows(x->shape, dims)) {
        value *columns = reduce_in_levels(p, x, shape_part(dims, 0, dims.rank - 1));
        return ir_reduce(p, columns, SHAPE(columns->shape.rank - 1));
    }
    int64_t piece = dims.rank && x->shape.rank < MAX_RANK ? piece_length(x->shape, dims) : 0;
    if (!piece)
        return ir_reduce(p, x, dims);
    int dim = (int)dims.at[0];
    int64_t size = x->shape.at[dim];
    int64_t wanted = piece / shape_count(shape_permuted(x->shape, shape_part(dims, 1, dims.rank)));
    if (wanted <= 1)
        return outermost_last(p, x, dims);

    int64_t rows = wanted;
    while (rows > wanted / 2 && size % rows != 0)
        rows--;
    if (size % rows != 0 || rows == 1) { // no divisor is near, so the rows left over are reduced apart
        int64_t even = size - size % wanted;
        return ir_binary(combining_step(p), ARG(reduce_in_levels(p, ir_narrow(x, dim, 0, even), dims)),
                         ARG(ir_reduce(p, ir_narrow(x, dim, even, size - even), dims)));
    }
    value *pieces = ir_reshape(x, shape_inserted(shape_with(x->shape, dim, rows), dim, size / rows));
    for (int i = 0; i < dims.rank; i++)
        dims.at[i]++;
    value *partial = ir_reduce(p, pieces, dims);
    // So few rows leave many partial results. A tile sums its own before they leave the cache.
    if (piece == FOLLOWED_ROWS && size / rows % FOLLOWED_ROWS == 0) {
        shape grouped =
            shape_inserted(shape_with(partial->shape, dim, FOLLOWED_ROWS), dim, size / rows / FOLLOWED_ROWS);
        partial = ir_reduce(p, ir_reshape(partial, grouped), SHAPE(dim + 1));
    }
    return reduce_in_levels(p, partial, SHAPE(dim));
}

/* Rows and columns are those of memory, so `x` is seen with its dims in that `order`. NULL if it is short. */
static value *split_in_order(primitive p, value *x, shape dims, shape order) {
    bool reduced[MAX_RANK] = {false};
    for (int i = 0; i < dims.rank; i++)
        reduced[dims.at[i]] = true;
    shape moved = {0}; // the reduced dims, by their places in `order`
    shape kept = {0};  // the others, by their own numbers
    for (int i = 0; i < order.rank; i++) {
        if (reduced[order.at[i]])
            shape_push(&moved, i);
        else
            shape_push(&kept, order.at[i]);
    }
    shape sizes = shape_permuted(x->shape, order);
    if (!dims.rank || !(piece_length(sizes, moved) || sums_runs_down_rows(sizes, moved)))
        return NULL;
    shape places = shape_filled(kept.rank, 0); // of each dim of the result, among those that are kept
    for (int i = 0; i < kept.rank; i++)
        for (int j = 0; j < kept.rank; j++)
            places.at[i] += kept.at[j] < kept.at[i];
    return ir_permute(reduce_in_levels(p, ir_permute(x, order), moved), shape_inverse(places));
}

trace *split_reductions(const trace *source) {
    const shape *layouts = choose_layouts(source);
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        const node *n = *each;
        value *split = NULL;
        rewrite_enter(n);
        if (primitive_is_reduction(node_primitive(n))) {
            const value *x = n->operands.at[0];
            split = split_in_order(node_primitive(n), r.map[x->id], get_ints(n, "dims"),
                                   order_of(x->shape, layouts[x->id]));
        }
        if (split)
            rewrite_bind(&r, n, one(split));
        else
            rewrite_node(&r, n);
    }
    return rewrite_end(&r);
}
