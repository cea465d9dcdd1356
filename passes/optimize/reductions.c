/* Splits long reductions into partial results and a reduction of those. The split follows from the shape
 * alone, so the result is the same for any number of threads.
 *
 * A reduction along rows keeps many running totals in vector lanes and can be long. One down the columns has
 * a single total for each, and is split early; its partial results can then be made tile by tile, beside
 * whatever produces the rows. */
#include "passes/optimize/optimize.h"

enum {
    LONGEST_ROW = 1 << 16,
    LONGEST_LONE_ROW = 1 << 13, /* when there are too few rows to share among threads */
    FEW_ROWS = 8,
    ROW_PIECE = 1 << 11,
    LONGEST_COLUMN = 1 << 10,
    LARGE_TABLE = 1 << 16, /* elements; larger ones are worth reading while they are in cache */
    COLUMN_PIECE = 32,
};

static value *reduce_in_levels(primitive p, value *x, shape dims);

static primitive combining(primitive reduction) {
    static const primitive by_reduction[] = {PRIM_ADD, PRIM_MUL, PRIM_MAXIMUM, PRIM_MINIMUM};
    return by_reduction[reduction - PRIM_REDUCE_SUM];
}

/* The number of elements that one partial result should cover, or 0 if the reduction is short enough. */
static int64_t piece_length(const value *x, shape dims) {
    int64_t count = shape_count(x->shape), length = shape_count(shape_permuted(x->shape, dims));
    int64_t inner = shape_count(shape_part(x->shape, (int)dims.at[dims.rank - 1] + 1, x->shape.rank));
    if (inner == 1)
        return length > (count / length < FEW_ROWS ? LONGEST_LONE_ROW : LONGEST_ROW) ? ROW_PIECE : 0;
    bool leading = dims.at[0] == 0 && count >= LARGE_TABLE && length >= (int64_t)8 * COLUMN_PIECE;
    return leading || length > LONGEST_COLUMN ? COLUMN_PIECE : 0;
}

/* Reduces over all of `dims` but the first, then over that. */
static value *outermost_last(primitive p, value *x, shape dims) {
    shape inner = shape_part(dims, 1, dims.rank);
    bool short_enough = shape_count(shape_permuted(x->shape, inner)) <= LONGEST_COLUMN;
    value *partial = short_enough ? ir_reduce(p, x, inner) : reduce_in_levels(p, x, inner);
    return reduce_in_levels(p, partial, SHAPE(dims.at[0]));
}

static value *reduce_in_levels(primitive p, value *x, shape dims) {
    int64_t piece = dims.rank && x->shape.rank < MAX_RANK ? piece_length(x, dims) : 0;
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
    if (size % rows != 0 || rows == 1) {
        int64_t even = size - size % wanted;
        return ir_binary(combining(p), ARG(reduce_in_levels(p, ir_narrow(x, dim, 0, even), dims)),
                         ARG(ir_reduce(p, ir_narrow(x, dim, even, size - even), dims)));
    }
    value *pieces = ir_reshape(x, shape_inserted(shape_with(x->shape, dim, rows), dim, size / rows));
    for (int i = 0; i < dims.rank; i++)
        dims.at[i]++;
    return reduce_in_levels(p, ir_reduce(p, pieces, dims), SHAPE(dim));
}

trace *split_reductions(const trace *source) {
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        const node *n = *each;
        if (!primitive_is_reduction(node_primitive(n))) {
            rewrite_node(&r, n);
            continue;
        }
        rewrite_enter(n);
        value *x = r.map[n->operands.at[0]->id];
        rewrite_bind(&r, n, one(reduce_in_levels(node_primitive(n), x, arg_shape(n->args[1]))));
    }
    return rewrite_end(&r);
}
