/* Indexing by several tensors: x[i, :, j] is index(x, [i, None, j]), and assigning to it is index_put.
 *
 * The dims from the first that is indexed to the last are merged into one, and the indices become one index
 * into that. Dims in between that are not indexed join it with all of their positions. So the input is never
 * permuted, and a gather or a put along one dim touches only the elements that are asked for. */
#include "trace/ops/indexing.h"
#include "trace/schema.h"

/* An input of shape [*before, *merged, *after], where `merged` holds the indexed dims and those `between`. */
typedef struct subscript {
    shape before, between, after;
    shape listed; /* to which all the indices broadcast */
    int64_t merged_size;
    value *places; /* i64[*listed, *between], into the merged dim */
} subscript;

static values checked_indices(op_args args) {
    const value *x = get_tensor(args, "input");
    values indices = get_tensors(args, "indices");
    REQUIRE(indices.count <= x->shape.rank, FG_ERROR_INDEX, "%d indices are too many for the shape %s",
            indices.count, shape_text(x->shape));
    while (indices.count > 0 && !indices.at[indices.count - 1])
        indices.count--;
    REQUIRE(indices.count > 0, FG_ERROR_INDEX, "at least one index must be a tensor");
    return indices;
}

static int first_indexed_dim(values indices) {
    int dim = 0;
    while (!indices.at[dim])
        dim++;
    return dim;
}

static subscript subscript_of(const value *x, values indices) {
    int first = first_indexed_dim(indices), end = indices.count;
    subscript s = {.before = shape_part(x->shape, 0, first),
                   .after = shape_part(x->shape, end, x->shape.rank),
                   .merged_size = shape_count(shape_part(x->shape, first, end))};
    for (int dim = first; dim < end; dim++) {

        if (indices.at[dim])
            s.listed = broadcast_shapes(s.listed, indices.at[dim]->shape);
        else
            shape_push(&s.between, x->shape.at[dim]);
    }
    shape all = shape_joined(s.listed, s.between), spread = shape_filled(s.between.rank, 1);
    for (int dim = first, next_between = s.listed.rank; dim < end; dim++) {
        value *index = indices.at[dim];
        if (!index) {
            index = ir_iota(all, next_between++, FG_I64);
        } else {
            index =
                shape_count(s.listed) ? index : ir_broadcast(index, s.listed); // then none is out of range
            index = ir_reshape(wrapped_index(index, x->shape.at[dim]), shape_joined(index->shape, spread));
        }
        s.places = s.places ? ir_add(ir_mul(s.places, x->shape.at[dim]), index) : index;
    }
    return s;
}

static shape with_merged_size(const subscript *s, int64_t size) {
    return shape_joined(shape_joined(s->before, SHAPE(size)), s->after);
}

/* The shape of what is indexed, in the order in which it is gathered. */
static shape gathered_shape(const subscript *s) {
    return shape_joined(shape_joined(s->before, s->places->shape), s->after);
}

/* From that order to the result's. As in NumPy, if the indexed dims are not neighbours, the dims of the
 * indices come first. */
static shape to_result(const subscript *s) {
    int rank = gathered_shape(s).rank, first = s->before.rank, rest = first + s->listed.rank;
    if (s->between.rank == 0)
        return shape_range(rank);
    return shape_joined(shape_joined(dims_between(first, rest), dims_between(0, first)),
                        dims_between(rest, rank));
}

static value *index_by_tensors(op_args args) {
    value *x = get_tensor(args, "input");
    subscript s = subscript_of(x, checked_indices(args));
    value *taken =
        take_slices(ir_reshape(x, with_merged_size(&s, s.merged_size)), s.before.rank, ir_flatten(s.places));
    return ir_permute(ir_reshape(taken, gathered_shape(&s)), to_result(&s));
}

/* Masks. */

static void require_mask_fits(const value *mask, const value *x, int first) {
    int end = first + mask->shape.rank;
    REQUIRE(end <= x->shape.rank && shape_equal(mask->shape, shape_part(x->shape, first, end)),
            FG_ERROR_INDEX, "a mask of shape %s does not match the shape %s from dim %d on",
            shape_text(mask->shape), shape_text(x->shape), first);
}

static bool is_one_mask(values indices) {
    return first_indexed_dim(indices) == indices.count - 1 && indices.at[indices.count - 1]->dtype == FG_BOOL;
}

/* Applies the op with each mask replaced by the coordinates of its true elements. */
static values with_masks_measured(op_args args) {
    values indices = checked_indices(args), listed = {0};
    bool has_mask = false;
    EACH (index, indices) {
        bool is_mask = *index && (*index)->dtype == FG_BOOL;
        if (is_mask) {
            require_rank(*index, "a mask", 1, MAX_RANK);
            require_mask_fits(*index, args.at[0].tensor, listed.count);
        }
        listed = values_joined(listed, is_mask ? CALL_TUPLE("nonzero", *index, KEYWORD(as_tuple, true))
                                               : one(*index));
        has_mask |= is_mask;
    }
    arg *changed = COPY(arg, args.at, op_schema(args.op).count);
    changed[1] = arg_tensors(listed);
    return has_mask ? apply(args.op, changed) : (values){0};
}

static values measure_put(op_args args) {
    return is_one_mask(checked_indices(args)) ? (values){0} : with_masks_measured(args);
}

/* With one mask, the values say how many true elements it must have, or else are the same for each. */
static int64_t rows_for_mask(op_args args, int first, const value *mask) {
    const value *x = get_tensor(args, "input"), *given = get_tensor(args, "values");
    require_mask_fits(mask, x, first);
    int counted = given->shape.rank - 1 - (x->shape.rank - first - mask->shape.rank);
    int64_t rows = counted < 0 ? 1 : given->shape.at[counted];
    return !size_is_measured(rows) && size_is(rows, 1) ? 1 : rows;
}

/* The indices, with their one mask replaced by the coordinates of its `count` true elements. */
static values with_mask_counted(values indices, int64_t count) {
    value *mask = indices.at[--indices.count];
    ir_ensure(ir_eq(CALL("sum", mask), count), FG_ERROR_SHAPE,
              "the values must be as many as the true elements of the mask, or one");
    return values_joined(indices,
                         CALL_TUPLE("unbind", CALL("nonzero_static", mask, KEYWORD(size, count)), 1));
}

static value *put_by_mask(op_args args, int first, value *mask) {
    value *x = get_tensor(args, "input"), *given = get_tensor(args, "values");
    int end = first + mask->shape.rank;
    shape before = shape_part(x->shape, 0, first), after = shape_part(x->shape, end, x->shape.rank);

    given = ir_broadcast(given, shape_joined(shape_joined(before, SHAPE(1)), after));
    given = ir_reshape(given, shape_joined(shape_joined(before, shape_filled(mask->shape.rank, 1)), after));
    mask = ir_reshape(mask, shape_joined(mask->shape, shape_filled(after.rank, 1)));
    return ir_where(mask, get_bool(args, "accumulate") ? ir_add(x, given) : given, x);
}

static value *index_put(op_args args) {
    value *x = get_tensor(args, "input"), *given = get_tensor(args, "values");
    values indices = checked_indices(args);
    require_same_dtype(x, given);
    int first = first_indexed_dim(indices);
    if (is_one_mask(indices)) {
        int64_t count = rows_for_mask(args, first, indices.at[first]);
        if (count == 1 || indices.at[first]->shape.rank == 0)
            return put_by_mask(args, first, indices.at[first]);
        indices = with_mask_counted(indices, count);
    }

    subscript s = subscript_of(x, indices);
    shape order = to_result(&s), slices = with_merged_size(&s, shape_count(s.places->shape));
    given = ir_permute(ir_broadcast(given, shape_permuted(gathered_shape(&s), order)), shape_inverse(order));
    value *places = ir_broadcast(along_dim(s.places, first, slices.rank), slices);
    value *written =
        ir_put(get_bool(args, "accumulate") ? PRIM_PUT_ADD : PRIM_PUT,
               ir_reshape(x, with_merged_size(&s, s.merged_size)), first, places, ir_reshape(given, slices));
    return ir_reshape(written, x->shape);
}

static const op rows[] = {
    {"index", "input: Tensor, indices: Tensors?", OP_COMPLEX, .decompose = index_by_tensors,
     .measure = with_masks_measured},
    {"index_put", "input: Tensor, indices: Tensors?, values: Tensor, accumulate: Bool = False", OP_COMPLEX,
     .order = ORDER_OF_FIRST, .decompose = index_put, .measure = measure_put},

    /* Python's x[i] with indices that have no dims. PyTorch gives a view, whose place depends on data here,
     * so this is a copy, and check_writes refuses a write to it that x would miss. */
    {"select_at", "input: Tensor, indices: Tensors?", OP_INTERNAL | OP_COMPLEX,
     .decompose = index_by_tensors},

    {"index_put_", .in_place_of = "index_put"},
};

const op_group subscripts_ops = {"indexing", rows, LENGTH(rows), .takes_named_sizes = true};
