/* ONNX's ops that read and write at indices. A negative index counts from the end. */
#include "frontend/onnx/call.h"

#include "trace/ops/indexing.h"

static value *gather(const onnx_call *c) {
    value *x = input_at(c, 0);
    int dim = attribute_axis(c, 0, x->shape.rank);
    const constant *known = item_at(c, 1).known;
    arg place =
        known && known->named && !known->shape.rank ? ARG(known_one_size(c, 1)) : number_or_input(c, 1);
    if (place.kind == ARG_INT)
        return CALL("select", x, dim, place);
    values indices = no_values(dim + 1);
    indices.at[dim] = input_at(c, 1);
    return CALL("index", x, indices);
}

/* The op that takes it checks its range. */
static value *from_start(value *index, int64_t size) {
    index = ir_convert(index, FG_I64);
    return ir_where(ir_lt(index, 0), ir_add(index, size), index);
}

static value *gather_elements(const onnx_call *c) {
    value *x = input_at(c, 0);
    int dim = attribute_axis(c, 0, x->shape.rank);
    return CALL("gather", x, dim, from_start(input_at(c, 1), x->shape.at[dim]));
}

static value *scattered(const onnx_call *c, value *x, int dim, value *index, value *updates) {
    static const char *const reductions[] = {NULL, "sum", "prod", "amax", "amin", "mean"};
    const char *reduction = reductions[attribute_choice(c, "reduction", "none, add, mul, max, min, mean")];
    return reduction ? CALL("scatter_reduce", x, dim, index, updates, reduction)
                     : CALL("scatter", x, dim, index, updates);
}

static value *scatter_elements(const onnx_call *c) {
    value *x = input_at(c, 0);
    int dim = attribute_axis(c, 0, x->shape.rank);
    return scattered(c, x, dim, from_start(input_at(c, 1), x->shape.at[dim]), input_at(c, 2));
}

/* The last dim of `indices` holds places in the first dims of `x`, after those of the batch. With all those
 * dims as one, each is the number of a row. */
typedef struct row_choice {
    value *rows;   /* x, as [rows, elements] */
    value *chosen; /* i64[count] */
    shape sizes;   /* of what is chosen */
} row_choice;

static row_choice choose_rows(value *x, value *indices, int64_t batch) {
    require_rank(indices, "indices", 1, MAX_RANK);
    int last = indices->shape.rank - 1;
    int64_t depth = size_fixed(indices->shape.at[last]);
    REQUIRE(batch >= 0 && batch <= last && depth <= x->shape.rank - batch &&
                shape_equal(shape_part(x->shape, 0, (int)batch), shape_part(indices->shape, 0, (int)batch)),
            FG_ERROR_SHAPE, "indices of shape %s do not fit the shape %s", shape_text(indices->shape),
            shape_text(x->shape));
    int end = (int)(batch + depth);
    shape listed = shape_without(indices->shape, last), rest = shape_part(x->shape, end, x->shape.rank);
    value *row = ir_full(listed, FG_I64, 0);
    for (int dim = 0; dim < end; dim++) {
        value *place = dim < batch
                           ? ir_iota(listed, dim, FG_I64)
                           : wrapped_index(CALL("select", indices, last, dim - batch), x->shape.at[dim]);
        row = ir_add(ir_mul(row, x->shape.at[dim]), place);
    }
    return (row_choice){ir_reshape(x, SHAPE(shape_count(shape_part(x->shape, 0, end)), shape_count(rest))),
                        ir_flatten(row), shape_joined(listed, rest)};
}

static value *gather_nd(const onnx_call *c) {
    row_choice choice = choose_rows(input_at(c, 0), input_at(c, 1), attribute_int(c, "batch_dims", 0));
    return ir_reshape(take_slices(choice.rows, 0, choice.chosen), choice.sizes);
}

static value *scatter_nd(const onnx_call *c) {
    value *x = input_at(c, 0), *updates = input_at(c, 2);
    row_choice choice = choose_rows(x, input_at(c, 1), 0);
    require_shape(updates, "updates", choice.sizes);
    shape flat = shape_with(choice.rows->shape, 0, choice.chosen->shape.at[0]);
    value *index = ir_broadcast(ir_unsqueeze(choice.chosen, 1), flat);
    return ir_reshape(scattered(c, choice.rows, 0, index, ir_reshape(updates, flat)), x->shape);
}

/* Writes a stretch of each sequence of a cache, from a place of its own. */
static value *scatter_into_cache(const onnx_call *c) {
    value *cache = input_at(c, 0), *update = input_at(c, 1), *starts = input_if_given(c, 2);
    int rank = cache->shape.rank, dim = attribute_axis(c, -2, rank);
    require_shape(update, "update", shape_with(cache->shape, dim, update->shape.at[dim]));
    value *index = ir_iota(update->shape, dim, FG_I64);
    index = starts ? ir_add(index, along_dim(starts, 0, rank)) : index;
    if (attribute_choice(c, "mode", "linear, circular"))
        index = CALL("remainder", index, cache->shape.at[dim]);
    return CALL("scatter", cache, dim, index, update);
}

static value *reverse_sequence(const onnx_call *c) {
    value *x = input_at(c, 0);
    int rank = x->shape.rank, time = checked_axis(attribute_int(c, "time_axis", 0), rank);
    value *lengths = along_dim(input_at(c, 1), checked_axis(attribute_int(c, "batch_axis", 1), rank), rank);
    value *places = ir_iota(x->shape, time, FG_I64);
    return CALL("gather", x, time,
                ir_where(ir_lt(places, lengths), ir_sub(ir_sub(lengths, 1), places), places));
}

/* An index that is out of range marks nothing. */
static value *one_hot(const onnx_call *c) {
    value *index = input_at(c, 0), *marks = input_at(c, 2);
    int64_t depth = known_one_size(c, 1);
    int dim = attribute_axis(c, -1, index->shape.rank + 1);
    require_shape(marks, "values", SHAPE(2));
    value *classes = ir_iota(shape_inserted(index->shape, dim, depth), dim, FG_I64);
    return ir_where(ir_eq(classes, ir_unsqueeze(from_start(index, depth), dim)), CALL("select", marks, 0, 1),
                    CALL("select", marks, 0, 0));
}

/* How many elements these give depends on data, and is measured. A mask that is a constant gives a plain
 * size. */

static value *true_places(const constant *mask) {
    VECTOR(int64_t) places = {0};
    for (int64_t i = 0; i < shape_count(mask->shape); i++)
        if (constant_real(mask, i) != 0)
            PUSH(places, i);
    return constant_value(new_constant(FG_I64, SHAPE(places.count), places.at));
}

static value *non_zero(const onnx_call *c) {
    if (!item_at(c, 0).known)
        return ir_transpose(CALL("nonzero", input_at(c, 0)), 0, 1);
    const constant *mask = known_input(c, 0);
    value *places = ir_unsqueeze(true_places(mask), 0);
    value *strides = ir_unsqueeze(sizes_value(dense_strides(mask->shape)), 1);
    return CALL("remainder", CALL("floor_divide", places, strides),
                ir_unsqueeze(sizes_value(mask->shape), 1));
}

static value *compress(const onnx_call *c) {
    value *x = find_attribute(c, "axis") ? input_at(c, 0) : ir_flatten(input_at(c, 0));
    require_rank(input_at(c, 1), "condition", 1, 1);
    value *places =
        item_at(c, 1).known ? true_places(known_input(c, 1)) : ir_squeeze(CALL("nonzero", input_at(c, 1)), 1);
    return CALL("index_select", x, attribute_axis(c, 0, x->shape.rank), places);
}

/* Gives the distinct elements, where each first is, which of them each element is, and how often each comes.
 */
static values unique(const onnx_call *c) {
    value *x = input_at(c, 0);
    REQUIRE(!find_attribute(c, "axis") || (attribute_axis(c, 0, x->shape.rank) == 0 && x->shape.rank == 1),
            FG_ERROR_UNSUPPORTED, "an axis is supported only for a vector");
    x = ir_flatten(x);
    values sorted = CALL_TUPLE("unique", x, KEYWORD(return_inverse, true), KEYWORD(return_counts, true));
    value *which = sorted.at[1], *counts = sorted.at[2], *places = ir_iota(x->shape, 0, FG_I64);
    value *firsts = ir_put(PRIM_PUT_MIN, ir_like(counts, (double)UNBOUNDED), 0, which, places);
    if (attribute_int(c, "sorted", 1))
        return TUPLE(sorted.at[0], firsts, which, counts);
    value *own_first = ir_take(firsts, 0, which), *is_first = ir_eq(own_first, places);
    firsts = ir_squeeze(CALL("nonzero_static", is_first, KEYWORD(size, counts->shape.at[0])), 1);
    value *order = ir_take(which, 0, firsts);
    return TUPLE(ir_take(sorted.at[0], 0, order), firsts,
                 ir_take(ir_sub(CALL("cumsum", is_first, 0), 1), 0, own_first), ir_take(counts, 0, order));
}

/* It is never folded, since it measures even a constant. */
static item_list unique_node(const onnx_call *c) {
    return items_of(unique(c));
}

static const onnx_op rows[] = {
    {"Gather", "axis", .one = gather},
    {"GatherElements", "axis", .one = gather_elements},
    {"GatherND", "batch_dims", .one = gather_nd},
    {"Scatter", "axis", .one = scatter_elements},
    {"ScatterElements", "axis reduction", .one = scatter_elements},
    {"ScatterND", "reduction", .one = scatter_nd},
    {"TensorScatter", "axis mode", .one = scatter_into_cache},
    {"ReverseSequence", "batch_axis time_axis", .one = reverse_sequence},
    {"OneHot", "axis", .one = one_hot, .settings = PLACE(1) | PLACE(2)},
    {"NonZero", .one = non_zero},
    {"Unique", "axis sorted", .items = unique_node},
    {"Compress", "axis", .one = compress},
};

const onnx_op_group onnx_indexing = {rows, LENGTH(rows)};
