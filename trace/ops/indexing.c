/* Reading and writing at indices that are data. Each op checks its indices once, as they were given, then
 * broadcasts them into a `take_along` or its transpose. */
#include "trace/ops/idioms.h"

/* The part of `x` that an elementwise index reaches: all of `dim`, and the index's sizes elsewhere. */
static value *reached_part(value *x, const char *name, int dim, const value *index) {
    shape sizes = dim < 0 ? index->shape : shape_with(index->shape, dim, x->shape.at[dim]);
    bool fits = sizes.rank == x->shape.rank;
    for (int i = 0; fits && i < sizes.rank; i++)
        fits = sizes.at[i] <= x->shape.at[i];
    REQUIRE(fits, FG_ERROR_SHAPE,
            "an index of shape %s must have the dims of %s, of shape %s, and be no larger%s",
            shape_text(index->shape), name, shape_text(x->shape),
            dim < 0 ? "" : format(" except in dim %d", dim));
    return ir_slice(x, shape_filled(sizes.rank, 0), sizes, shape_filled(sizes.rank, 1));
}

/* An empty tensor of shape `sizes` that depends on `x`, so that x gets a gradient of zeros. */
static value *nothing_of(value *x, shape sizes) {
    return ir_reshape(ir_narrow(at_least_1d(x), 0, 0, 0), sizes);
}

static value *gather(op_args args) {
    value *x = at_least_1d(args.at[0].tensor), *index = args.at[2].tensor;
    int dim = wrap_dim(args.at[1].integer, x->shape.rank);
    if (shape_count(index->shape) == 0)
        return nothing_of(x, index->shape);
    value *places = checked_index(at_least_1d(index), x->shape.at[dim]);
    return ir_reshape(ir_take(reached_part(x, "input", dim, places), dim, places), index->shape);
}

typedef value *putter(value *base, int dim, value *index, value *x);

static value *put(value *base, int dim, value *index, value *x) {
    return ir_put(PRIM_PUT, base, dim, index, x);
}

static value *put_added(value *base, int dim, value *index, value *x) {
    return ir_put(PRIM_PUT_ADD, base, dim, index, x);
}

/* A number is raised to its count of hits. For a tensor, each place along `dim` looks through all the
 * indices: that is quadratic, but PyTorch deprecates this form, and it does not earn a primitive. */
static value *put_multiplied(value *base, int dim, value *index, value *x) {
    element number;
    if (constant_of(x, &number)) {
        value *hits = put_added(ir_full(base->shape, FG_I64, 0), dim, index, ir_like(index, 1));
        return ir_mul(
            base, ir_convert(ir_binary(PRIM_POW, ARG(ir_constant(number, x->dtype)), ARG(hits)), x->dtype));
    }
    value *places = along_dim(ir_iota(SHAPE(base->shape.at[dim]), 0, FG_I64), dim, base->shape.rank + 1);
    value *factors = ir_where(ir_eq(ir_unsqueeze(index, dim), places), ir_unsqueeze(x, dim),
                              ir_full((shape){0}, x->dtype, 1));
    return ir_mul(base, ir_reduce(PRIM_REDUCE_PROD, factors, SHAPE(dim + 1)));
}

/* (input, dim, index), and the elements to put there. */
static value *scatter_with(putter *combine, op_args args, value *source) {
    value *x = at_least_1d(args.at[0].tensor), *index = at_least_1d(args.at[2].tensor);
    int dim = wrap_dim(args.at[1].integer, x->shape.rank), rank = x->shape.rank;
    require_same_dtype(x, source);
    if (shape_count(index->shape) == 0) {
        index = ir_full(shape_with(x->shape, dim, 0), FG_I64, 0);
        source = nothing_of(source, index->shape);
    }
    index = checked_index(index, x->shape.at[dim]);
    value *part = reached_part(x, "input", dim, index);
    part = combine(part, dim, index, reached_part(at_least_1d(source), "src", -1, index));
    if (!shape_equal(part->shape, x->shape))
        part = ir_place(x, part, shape_filled(rank, 0), shape_filled(rank, 1));
    return ir_reshape(part, args.at[0].tensor->shape);
}

static value *scatter_add(op_args args) {
    return scatter_with(put_added, args, args.at[3].tensor);
}

/* (input, dim, index, a tensor or a number, reduce) */
static value *scatter(op_args args) {
    value *source = args.at[3].tensor;
    if (!source)
        source = ir_broadcast(ir_operand(args.at[3], args.at[0].tensor->dtype), args.at[2].tensor->shape);
    if (args.at[4].kind == ARG_NONE)
        return scatter_with(put, args, source);
    return scatter_with(choice_of(args.at[4], "reduce", "add, multiply") ? put_multiplied : put_added, args,
                        source);
}

/* A list of slices along `dim` of `x`, checked. */
static value *slice_index(value *index, const value *x, int dim) {
    require_rank(index, "index", 0, 1);
    return checked_index(at_least_1d(index), x->shape.at[dim]);
}

static value *index_select(op_args args) {
    value *x = at_least_1d(args.at[0].tensor);
    int dim = wrap_dim(args.at[1].integer, x->shape.rank);
    value *taken = take_slices(x, dim, slice_index(args.at[2].tensor, x, dim));
    if (args.at[0].tensor->shape.rank)
        return taken;
    require_shape(taken, "the index into a 0-dim tensor", SHAPE(1));
    return ir_squeeze(taken, 0);
}

/* (input, dim, index), and the slices to put or add there. */
static value *put_slices(primitive p, op_args args, value *source) {
    value *x = at_least_1d(args.at[0].tensor);
    int dim = wrap_dim(args.at[1].integer, x->shape.rank);
    value *index = slice_index(args.at[2].tensor, x, dim);
    source = at_least_1d(source);
    require_same_dtype(x, source);
    require_shape(source, "source", shape_with(x->shape, dim, index->shape.at[0]));
    index = ir_broadcast(along_dim(index, dim, x->shape.rank), source->shape);
    return ir_reshape(ir_put(p, x, dim, index, source), args.at[0].tensor->shape);
}

static value *index_add(op_args args) {
    value *source = args.at[3].tensor;
    if (args.at[4].real != 1)
        source = ir_mul(source, ir_operand(args.at[4], source->dtype));
    return put_slices(PRIM_PUT_ADD, args, source);
}

static value *index_copy(op_args args) {
    return put_slices(PRIM_PUT, args, args.at[3].tensor);
}

static value *one_hot(op_args args) {
    int64_t classes = args.at[1].integer;
    REQUIRE(classes >= 0, FG_ERROR_ARGUMENT, "give num_classes: a shape cannot depend on data");
    value *index = checked_index(args.at[0].tensor, classes);
    value *hot = ir_eq(ir_unsqueeze(index, index->shape.rank), ir_iota(SHAPE(classes), 0, FG_I64));
    return ir_convert(hot, FG_I64);
}

/* The row of `table` that `padding_idx` names. */
static int64_t padding_row(arg padding_idx, const value *table) {
    int64_t row = padding_idx.integer, count = table->shape.at[0];
    REQUIRE(row >= -count && row < count, FG_ERROR_ARGUMENT,
            "padding_idx %" PRId64 " is not a row of a weight of shape %s", row, shape_text(table->shape));
    return row < 0 ? row + count : row;
}

/* An index of any shape as a checked list of the rows of `table`. */
static value *row_index(value *index, const value *table) {
    require_rank(table, "weight", 2, 2);
    return ir_flatten(checked_index(index, table->shape.at[0]));
}

static value *embedding(op_args args) {
    value *table = args.at[1].tensor, *index = row_index(args.at[0].tensor, table);
    value *found = take_slices(table, 0, index);
    if (args.at[2].kind != ARG_NONE) {
        /* The padding row is read like any other, and has its tangent, but gets no gradient. */
        value *is_padding = ir_unsqueeze(ir_eq(index, padding_row(args.at[2], table)), 1);
        found = ir_where(is_padding, ir_graft(found, NULL, found), found);
    }
    return ir_reshape(found, shape_joined(args.at[0].tensor->shape, SHAPE(table->shape.at[1])));
}

/* How `embedding_bag` divides a list of entries. Bag number `count` is for the entries that are in none. */
typedef struct bags {
    int64_t count;
    value *starts, *ends; /* i64[count] */
    value *of_entry;      /* i64[entries], ascending */
} bags;

static bags bags_from_offsets(value *offsets, int64_t entries, bool has_last) {
    require_rank(offsets, "offsets", 1, 1);
    offsets = checked_index(offsets, entries + 1);
    REQUIRE(!has_last || offsets->shape.at[0] > 0, FG_ERROR_SHAPE, "include_last_offset needs an offset");
    if (!has_last)
        offsets = ir_concat(TUPLE(offsets, ir_full(SHAPE(1), FG_I64, (double)entries)), 0);
    bags b = {.count = offsets->shape.at[0] - 1};
    b.starts = ir_narrow(offsets, 0, 0, b.count);
    b.ends = ir_narrow(offsets, 0, 1, b.count);
    ir_ensure(ir_and(ir_le(b.starts, b.ends), ir_eq(ir_narrow(offsets, 0, 0, 1), 0)), FG_ERROR_INDEX,
              "offsets must start at index 0 and never decrease");
    value *ending =
        ir_put(PRIM_PUT_ADD, ir_full(SHAPE(entries + 1), FG_I64, 0), 0, b.ends, ir_like(b.ends, 1));
    b.of_entry = ir_scan(PRIM_SCAN_SUM, ir_narrow(ending, 0, 0, entries), 0);
    return b;
}

static bags bags_of(const value *input, value *offsets, bool has_last) {
    require_rank(input, "input", 1, 2);
    REQUIRE((input->shape.rank == 1) == (offsets != NULL), FG_ERROR_ARGUMENT,
            "a 1-dim input needs offsets and a 2-dim input takes none; its shape is %s",
            shape_text(input->shape));
    if (offsets)
        return bags_from_offsets(offsets, input->shape.at[0], has_last);
    value *row_starts = ir_mul(ir_iota(SHAPE(input->shape.at[0]), 0, FG_I64), input->shape.at[1]);
    return bags_from_offsets(row_starts, shape_count(input->shape), false);
}

/* [entries, width] to [bags, width], without the entries that `skipped` marks. */
static value *bag_sums(bags b, value *x, value *skipped) {
    value *bag = ir_broadcast(ir_where(skipped, b.count, ir_unsqueeze(b.of_entry, 1)), x->shape);
    value *zeros = ir_full(SHAPE(b.count + 1, x->shape.at[1]), x->dtype, 0);
    return ir_narrow(ir_put(PRIM_PUT_ADD, zeros, 0, bag, x), 0, 0, b.count);
}

/* A running maximum within each bag, by doubling; a bag's last entry then holds the answer. Ties keep the
 * earlier entry, which so gets the derivative. As in PyTorch, a nan counts only at the start of a bag. */
static value *bag_maxima(bags b, value *x, value *skipped) {
    int64_t entries = x->shape.at[0];
    value *bag = ir_unsqueeze(ir_add(b.of_entry, 1), 1); /* from 1, unlike the zeros that are shifted in */
    value *has_earlier = ir_eq(bag, pad_dim(bag, 0, 1, -1));
    x = ir_where(ir_or(skipped, ir_and(has_earlier, ir_isnan(x))), -INFINITY, x);
    for (int64_t reach = 1; reach < entries; reach *= 2) {
        value *earlier = pad_dim(x, 0, reach, -reach), *same_bag = ir_eq(bag, pad_dim(bag, 0, reach, -reach));
        x = ir_where(ir_and(same_bag, ir_not(ir_gt(x, earlier))), earlier, x);
    }
    return take_slices(x, 0, ir_maximum(ir_sub(b.ends, 1), 0));
}

static value *embedding_bag(op_args args) {
    enum { SUM, MEAN, MAX };
    value *input = args.at[0].tensor, *table = args.at[1].tensor, *scales = args.at[4].tensor;
    int mode = choice_of(args.at[3], "mode", "sum, mean, max");
    require_floating(table, "weight");
    bags b = bags_of(input, args.at[2].tensor, args.at[5].integer);
    value *index = row_index(input, table), *found = widened(take_slices(table, 0, index));
    value *skipped =
        ir_unsqueeze(ir_eq(index, args.at[6].kind == ARG_NONE ? -1 : padding_row(args.at[6], table)), 1);
    if (scales) {
        REQUIRE(mode == SUM, FG_ERROR_ARGUMENT, "per_sample_weights needs mode=\"sum\"");
        require_shape(scales, "per_sample_weights", input->shape);
        require_same_dtype(table, scales);
        found = ir_mul(found, ir_reshape(widened(scales), skipped->shape));
    }
    if (mode == SUM || index->shape.at[0] == 0)
        return ir_convert(bag_sums(b, found, skipped), table->dtype);
    value *sizes = bag_sums(b, ir_full(skipped->shape, FG_I64, 1), skipped);
    value *pooled = mode == MEAN ? ir_div(bag_sums(b, found, skipped), ir_maximum(sizes, 1))
                                 : ir_where(ir_gt(sizes, 0), bag_maxima(b, found, skipped), 0);
    return ir_convert(pooled, table->dtype);
}

#define INDEXED "input: Tensor, dim: Int, index: Data"

static const op rows[] = {
    {"index_select", INDEXED, .decompose = index_select},
    {"gather", INDEXED, .decompose = gather},
    {"scatter", INDEXED ", src: Tensor, *, reduce: Str? = None", .decompose = scatter},
    {"scatter", INDEXED ", value: Number, *, reduce: Str? = None", .decompose = scatter},
    {"scatter_add", INDEXED ", src: Tensor", .decompose = scatter_add},
    {"index_add", INDEXED ", source: Tensor, *, alpha: Number = 1", .decompose = index_add},
    {"index_copy", INDEXED ", source: Tensor", .autocast = AUTOCAST_WIDEST, .decompose = index_copy},
    {"one_hot", "input: Data, num_classes: Int = -1", .decompose = one_hot},
    {"embedding", "input: Data, weight: Tensor, padding_idx: Int? = None", .decompose = embedding},
    {"embedding_bag",
     "input: Data, weight: Tensor, offsets: Data? = None, *, mode: Str = \"mean\", "
     "per_sample_weights: Tensor? = None, include_last_offset: Bool = False, padding_idx: Int? = None",
     .decompose = embedding_bag},
};

const op_group indexing_ops = {"indexing", rows, LENGTH(rows)};
