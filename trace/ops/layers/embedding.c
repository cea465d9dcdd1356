/* Looking up the rows of a table, one by one or pooled in bags. */
#include "trace/ops/indexing.h"

/* Which entries of `index` name the row `padding_idx`, as a column. With no such row, none does. */
static value *is_padding(op_args args, value *index) {
    const value *table = get_tensor(args, "weight");
    if (!is_given(args, "padding_idx"))
        return ir_full(SHAPE(index->shape.at[0], 1), FG_BOOL, false);
    int64_t row = get_int(args, "padding_idx"), count = size_fixed(table->shape.at[0]);
    REQUIRE(row >= -count && row < count, FG_ERROR_ARGUMENT,
            "padding_idx %" PRId64 " is not a row of a weight of shape %s", row, shape_text(table->shape));
    return ir_unsqueeze(ir_eq(index, row < 0 ? row + count : row), 1);
}

/* The input, of any shape, as a checked list of the table's rows. */
static value *row_index(op_args args) {
    const value *table = get_tensor(args, "weight");
    require_rank(table, "weight", 2, 2);
    return ir_flatten(checked_index(get_tensor(args, "input"), table->shape.at[0]));
}

static value *embedding(op_args args) {
    value *table = get_tensor(args, "weight"), *index = row_index(args),
          *found = take_slices(table, 0, index);
    if (is_given(args,
                 "padding_idx")) // that row is read like any other, and has its tangent, but no gradient
        found = ir_where(is_padding(args, index), ir_graft(found, NULL, found), found);
    return ir_reshape(found, shape_joined(get_tensor(args, "input")->shape, SHAPE(table->shape.at[1])));
}

/* Scales down, in place, each row that `indices` lists and whose norm is above `max_norm`. */
static value *embedding_renorm(op_args args) {
    value *table = get_tensor(args, "input");
    require_floating(table, "input");
    require_rank(table, "input", 2, 2);
    value *index = checked_index(ir_flatten(get_tensor(args, "indices")), table->shape.at[0]);
    value *rows = widened(take_slices(table, 0, index));
    value *norm = CALL("linalg_vector_norm", rows, get_float(args, "norm_type"), 1, true);
    double most = get_float(args, "max_norm");
    rows = ir_where(ir_gt(norm, most), ir_mul(rows, ir_div(most, ir_add(norm, 1e-7))), rows);
    value *places = ir_broadcast(ir_unsqueeze(index, 1), rows->shape);
    return ir_write(table, ir_put(PRIM_PUT, table, 0, places, ir_convert(rows, table->dtype)));
}

/* How `embedding_bag` divides a list of entries. Bag number `count` is for the entries that are in none. */
typedef struct bags {
    int64_t count;
    value *of_entry; /* i64[entries, 1] */
    value *sizes;    /* i64[count] */
} bags;

static bags bags_from_offsets(value *offsets, int64_t entries, bool has_last) {
    require_rank(offsets, "offsets", 1, 1);
    offsets = checked_index(offsets, size_add(entries, 1));
    REQUIRE(!has_last || size_below(0, offsets->shape.at[0]), FG_ERROR_SHAPE,
            "include_last_offset needs an offset");
    if (!has_last)
        offsets = ir_concat(TUPLE(offsets, ir_unsqueeze(ir_size(entries, FG_I64), 0)), 0);
    int64_t count = size_sub(offsets->shape.at[0], 1);
    value *starts = ir_narrow(offsets, 0, 0, count), *ends = ir_narrow(offsets, 0, 1, count);
    ir_ensure(ir_and(ir_le(starts, ends), ir_eq(ir_narrow(offsets, 0, 0, 1), 0)), FG_ERROR_INDEX,
              "offsets must start at index 0 and never decrease");
    return (bags){count, ir_unsqueeze(run_of_each(ends, entries), 1), ir_sub(ends, starts)};
}

static bags bags_of(op_args args) {
    value *input = get_tensor(args, "input"), *offsets = get_tensor(args, "offsets");
    require_rank(input, "input", 1, 2);
    REQUIRE((input->shape.rank == 1) == (offsets != NULL), FG_ERROR_ARGUMENT,
            "a 1-dim input needs offsets and a 2-dim input takes none; its shape is %s",
            shape_text(input->shape));
    if (offsets)
        return bags_from_offsets(offsets, input->shape.at[0], get_bool(args, "include_last_offset"));
    return (bags){input->shape.at[0],
                  ir_reshape(ir_iota(input->shape, 0, FG_I64), SHAPE(shape_count(input->shape), 1)),
                  ir_broadcast(ir_size(input->shape.at[1], FG_I64), SHAPE(input->shape.at[0]))};
}

/* Combines x: [entries, width] by the put `p`, into a row for each bag and one for the rest. */
static value *pool(primitive p, bags b, value *x) {
    value *start = ir_constant(reduction_identity(p, x->dtype), x->dtype);
    return ir_put(p, ir_broadcast(start, SHAPE(size_add(b.count, 1), x->shape.at[1])), 0,
                  ir_broadcast(b.of_entry, x->shape), x);
}

static value *of_bags(bags b, value *pooled) {
    return ir_narrow(pooled, 0, 0, b.count);
}

/* The first entry that holds a bag's maximum is taken, and so gets the derivative. As in PyTorch, a nan
 * counts only at the start of a bag. */
static value *bag_maxima(bags b, value *x) {
    int64_t entries = x->shape.at[0];
    value *bag = ir_flatten(b.of_entry), *entry = ir_iota(b.of_entry->shape, 0, FG_I64);
    value *is_first = ir_eq(entry, take_slices(pool(PRIM_PUT_MIN, b, entry), 0, bag));
    value *rated = ir_where(ir_or(is_first, ir_not(ir_isnan(x))), ir_detach(x), -INFINITY);
    value *wins = ir_or(ir_eq(rated, take_slices(pool(PRIM_PUT_MAX, b, rated), 0, bag)), ir_isnan(rated));
    value *winners = pool(PRIM_PUT_MIN, b, ir_where(wins, entry, entries));
    return ir_take(x, 0, ir_minimum(winners, size_sub(entries, 1)));
}

/* Bags of one size need no scatter. */
static value *bag_sums(op_args args, bags b, value *x) {
    shape entries = get_tensor(args, "input")->shape;
    if (entries.rank == 1 || is_given(args, "padding_idx") || shape_has_names(entries))
        return of_bags(b, pool(PRIM_PUT_ADD, b, x));
    return ir_reduce(PRIM_REDUCE_SUM, ir_reshape(x, shape_joined(entries, SHAPE(x->shape.at[1]))), SHAPE(1));
}

static value *embedding_bag(op_args args) {
    enum { SUM, MEAN, MAX };
    value *table = get_tensor(args, "weight"), *scales = get_tensor(args, "per_sample_weights");
    int mode = get_choice(args, "mode", "sum, mean, max");
    require_floating(table, "weight");
    bags b = bags_of(args);
    value *index = row_index(args), *found = widened(take_slices(table, 0, index));
    b.of_entry = ir_where(is_padding(args, index), b.count, b.of_entry);
    if (scales) {
        REQUIRE(mode == SUM, FG_ERROR_ARGUMENT, "per_sample_weights needs mode=\"sum\"");
        require_shape(scales, "per_sample_weights", get_tensor(args, "input")->shape);
        require_same_dtype(table, scales);
        found = ir_mul(found, ir_reshape(widened(scales), b.of_entry->shape));
    }
    value *sizes = is_given(args, "padding_idx") ? of_bags(b, pool(PRIM_PUT_ADD, b, ir_like(b.of_entry, 1)))
                                                 : ir_unsqueeze(b.sizes, 1);
    value *pooled = mode == MAX && index->shape.at[0] > 0
                        ? ir_where(ir_gt(sizes, 0), of_bags(b, bag_maxima(b, found)), 0)
                        : bag_sums(args, b, found);
    return ir_convert(mode == MEAN ? ir_div(pooled, ir_maximum(sizes, 1)) : pooled, table->dtype);
}

static const op rows[] = {
    {"embedding", "input: Data, weight: Tensor, padding_idx: Int? = None", OP_COMPLEX,
     .decompose = embedding},
    {"embedding_renorm_", "input: Tensor, indices: Data, max_norm: Float, norm_type: Float", OP_SEE_THROUGH,
     .decompose = embedding_renorm},
    {"embedding_bag",
     "input: Data, weight: Tensor, offsets: Data? = None, *, mode: Str = \"mean\", "
     "per_sample_weights: Tensor? = None, include_last_offset: Bool = False, padding_idx: Int? = None",
     .decompose = embedding_bag},
};

const op_group embedding_ops = {"indexing", rows, LENGTH(rows), .takes_named_sizes = true};
