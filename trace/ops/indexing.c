/* Reading at indices that are data. Each op checks its indices once, as they were given, then broadcasts them
 * into a `take_along`. */
#include "trace/ops/indexing.h"

#include "trace/measure.h"

value *reached_part(value *x, const char *name, int dim, const value *index) {
    shape sizes = dim < 0 ? index->shape : shape_with(index->shape, dim, x->shape.at[dim]);
    bool fits = sizes.rank == x->shape.rank;
    for (int i = 0; fits && i < sizes.rank; i++)
        fits = size_at_most(sizes.at[i], x->shape.at[i]);
    REQUIRE(fits, FG_ERROR_SHAPE,
            "an index of shape %s must have the dims of %s, of shape %s, and be no larger%s",
            shape_text(index->shape), name, shape_text(x->shape),
            dim < 0 ? "" : format(" except in dim %d", dim));
    return ir_corner(x, sizes);
}

value *nothing_of(value *x, shape sizes) {
    return ir_reshape(ir_narrow(at_least_1d(x), 0, 0, 0), sizes);
}

value *slice_index(value *index, const value *x, int dim) {
    require_rank(index, "index", 0, 1);
    return checked_index(at_least_1d(index), x->shape.at[dim]);
}

value *wrapped_index(value *index, int64_t size) {
    REQUIRE(index->dtype == FG_I32 || index->dtype == FG_I64, FG_ERROR_DTYPE,
            "an index must be i64 or i32, but is %s", value_type_text(index));
    index = ir_convert(index, FG_I64);
    if (shape_count(index->shape) == 0)
        return index;
    int64_t lowest = size_sub(0, size);
    const char *message =
        format("an index is outside the range [%s, %s)", size_text(lowest), size_text(size));
    REQUIRE(size > 0, FG_ERROR_INDEX, "%s", message);
    ir_ensure(ir_and(ir_ge(index, lowest), ir_lt(index, size)), FG_ERROR_INDEX, message);
    return ir_where(ir_lt(index, 0), ir_add(index, size), index);
}

value *run_of_each(value *ends, int64_t count) {
    value *endings =
        ir_put(PRIM_PUT_ADD, ir_full(SHAPE(size_add(count, 1)), FG_I64, 0), 0, ends, ir_like(ends, 1));
    return ir_scan(PRIM_SCAN_SUM, ir_narrow(endings, 0, 0, count), 0);
}

static value *gather(op_args args) {
    value *x = at_least_1d(get_tensor(args, "input")), *index = get_tensor(args, "index");
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    if (shape_count(index->shape) == 0)
        return nothing_of(x, index->shape);
    value *places = checked_index(at_least_1d(index), x->shape.at[dim]);
    return ir_reshape(ir_take(reached_part(x, "input", dim, places), dim, places), index->shape);
}

static value *index_select(op_args args) {
    value *input = get_tensor(args, "input"), *x = at_least_1d(input);
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    value *taken = take_slices(x, dim, slice_index(get_tensor(args, "index"), x, dim));
    if (input->shape.rank)
        return taken;
    require_shape(taken, "the index into a 0-dim tensor", SHAPE(1));
    return ir_squeeze(taken, 0);
}

static value *take(op_args args) {
    value *x = ir_flatten(get_tensor(args, "input")), *index = get_tensor(args, "index");
    return ir_reshape(ir_take(x, 0, ir_flatten(wrapped_index(index, x->shape.at[0]))), index->shape);
}

static value *one_hot(op_args args) {
    int64_t classes = get_int(args, "num_classes");
    REQUIRE(size_at_most(0, classes), FG_ERROR_ARGUMENT, "give num_classes: a shape cannot depend on data");
    value *index = checked_index(get_tensor(args, "input"), classes);
    value *hot = ir_eq(ir_unsqueeze(index, index->shape.rank), ir_iota(SHAPE(classes), 0, FG_I64));
    return ir_convert(hot, FG_I64);
}

/* The true elements of the mask take the source's, in order. */
static value *masked_scatter(op_args args) {
    value *x = get_tensor(args, "input"), *mask = get_tensor(args, "mask");
    value *source = ir_flatten(get_tensor(args, "source"));
    REQUIRE(mask->dtype == FG_BOOL, FG_ERROR_DTYPE, "mask must be bool, but is %s", value_type_text(mask));
    require_same_dtype(x, source);
    mask = ir_broadcast(mask, broadcast_shapes(x->shape, mask->shape));
    value *counts = ir_scan(PRIM_SCAN_SUM, ir_convert(ir_flatten(mask), FG_I64), 0);
    ir_ensure(ir_le(counts, source->shape.at[0]), FG_ERROR_SHAPE,
              "source has fewer elements than the mask has true ones");
    if (source->shape.at[0] == 0)
        source = pad_dim(source, 0, 0, 1);
    value *taken = ir_take(source, 0, ir_maximum(ir_sub(counts, 1), 0));
    return ir_where(mask, ir_reshape(taken, mask->shape), x);
}

/* Each slice has a count of its own, so only the caller can know the size of the result, or a bound for it.
 */
static values measure_repeats(op_args args) {
    if (is_given(args, "output_size") || !is_given(args, "at_most"))
        return (values){0};
    value *x = get_tensor(args, "input"), *repeats = get_tensor(args, "repeats");
    int64_t slices = is_given(args, "dim") && x->shape.rank
                         ? x->shape.at[wrap_dim(get_int(args, "dim"), x->shape.rank)]
                         : shape_count(x->shape);
    int64_t size = ir_measure(CALL("sum", ir_broadcast(repeats, SHAPE(slices))), get_int(args, "at_most"));
    return CALL_TUPLE("repeat_interleave", x, repeats, get_arg(args, "dim"), KEYWORD(output_size, size));
}

static value *repeat_by_counts(op_args args) {
    value *x = get_tensor(args, "input"), *repeats = get_tensor(args, "repeats");
    REQUIRE(is_given(args, "output_size"), FG_ERROR_ARGUMENT,
            "give output_size, or a bound for it as at_most");
    x = is_given(args, "dim") ? x : ir_flatten(x);
    require_rank(x, "an input with a dim", 1, MAX_RANK);
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    int64_t size = get_int(args, "output_size");
    REQUIRE(size_at_most(0, size) && size < INT64_MAX, FG_ERROR_ARGUMENT, "output_size cannot be %s",
            size_text(size));
    REQUIRE(repeats->dtype == FG_I32 || repeats->dtype == FG_I64, FG_ERROR_DTYPE,
            "repeats must be i64 or i32, but is %s", value_type_text(repeats));
    repeats = ir_broadcast(ir_convert(repeats, FG_I64), SHAPE(x->shape.at[dim]));
    ir_ensure(ir_ge(repeats, 0), FG_ERROR_ARGUMENT, "repeats cannot be negative");
    ir_ensure(ir_eq(CALL("sum", repeats), size), FG_ERROR_SHAPE, "output_size is not the sum of repeats");
    return take_slices(x, dim, run_of_each(ir_scan(PRIM_SCAN_SUM, repeats, 0), size));
}

/* The coordinates of the first `size` elements that are not zero, as rows. */
static value *nonzero_static(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t size = get_int(args, "size"), count = shape_count(x->shape);
    REQUIRE(size_at_most(0, size) && size < INT64_MAX, FG_ERROR_ARGUMENT, "size cannot be %s",
            size_text(size));
    value *so_far = ir_scan(PRIM_SCAN_SUM, ir_convert(ir_ne(ir_flatten(x), 0), FG_I64), 0);
    value *place = run_of_each(ir_minimum(so_far, size), size);
    value *rest = place, *coordinates = ir_full(SHAPE(size, 0), FG_I64, 0);
    for (int dim = x->shape.rank - 1; dim >= 0; dim--) {
        value *coordinate = ir_binary(PRIM_FMOD, ARG(rest), ARG(x->shape.at[dim]));
        coordinates = ir_concat(TUPLE(ir_unsqueeze(coordinate, 1), coordinates), 1);
        rest = ir_binary(PRIM_QUOTIENT, ARG(rest), ARG(x->shape.at[dim]));
    }
    return ir_where(ir_unsqueeze(ir_lt(place, count), 1), coordinates, get_int(args, "fill_value"));
}

/* The rows of indices that ascend by at least `gap`, in lexicographic order. */
static value *ascending_indices(int64_t length, int64_t width, int gap) {
    enum { MOST_INDICES = 1 << 24 };
    VECTOR(element) all = {0};
    int64_t *row = NEW(int64_t, width);
    for (int64_t changed = length > gap * (width - 1) ? 0 : -1; changed >= 0;) {
        REQUIRE(all.count + width <= MOST_INDICES, FG_ERROR_LIMIT, "there are too many combinations");
        for (int64_t i = 0; i < width; i++) {
            row[i] = i > changed ? row[i - 1] + gap : row[i];
            PUSH(all, (element){.integer = row[i]});
        }
        changed = width - 1;
        while (changed >= 0 && ++row[changed] >= length - gap * (width - 1 - changed))
            changed--;
    }
    return ir_reshape(ir_literal(all.at, all.count, FG_I64), SHAPE(all.count / width, width));
}

static value *combinations(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t width = get_int(args, "r");
    require_rank(x, "input", 1, 1);
    REQUIRE(width >= 0 && width <= INT16_MAX, FG_ERROR_ARGUMENT, "r cannot be %" PRId64, width);
    if (width == 0) // which, in PyTorch, does not require grad
        return CALL("clone", ir_full(SHAPE(0), x->dtype, 0));
    return CALL("take", x,
                ascending_indices(size_fixed(x->shape.at[0]), width, !get_bool(args, "with_replacement")));
}

#define INDEXED "input: Tensor, dim: Int, index: Data"

static const op rows[] = {
    {"index_select", INDEXED, OP_COMPLEX, .decompose = index_select},
    {"gather", INDEXED, OP_COMPLEX, .decompose = gather},
    {"take", "input: Tensor, index: Data", OP_COMPLEX, .decompose = take},
    {"nonzero_static", "input: Data, *, size: Size, fill_value: Int = -1", OP_COMPLEX,
     .decompose = nonzero_static},
    {"combinations", "input: Tensor, r: Int = 2, with_replacement: Bool = False", OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = combinations},
    {"one_hot", "input: Data, num_classes: Size = -1", .decompose = one_hot},
    {"masked_scatter", "input: Tensor, mask: Data, source: Tensor", OP_COMPLEX, .decompose = masked_scatter},
    {"repeat_interleave",
     "input: Tensor, repeats: Data, dim: Int? = None, *, output_size: Size? = None, at_most: Size? = None",
     OP_COMPLEX, .decompose = repeat_by_counts, .measure = measure_repeats},
};

const op_group indexing_ops = {"indexing", rows, LENGTH(rows), .takes_named_sizes = true};
