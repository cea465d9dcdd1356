/* Ops whose results share their operand's memory. Each decomposes into view primitives, from which the
 * passes learn what it aliases. Whether `view` and `reshape` can do without a copy depends on strides, so it
 * is settled when views are derived. */
#include "trace/ops/idioms.h"

/* A view of all of `x` is still a tensor of its own: it is no leaf, and can be given its own flag. */
static value *distinct_from(value *x, value *viewed) {
    return viewed != x ? viewed : apply(primitive_op(PRIM_RESHAPE), (arg[]){ARGS(x, x->shape)}).at[0];
}

/* `sizes`, with its -1 replaced so that it holds `count` elements. */
static shape resolved_sizes(shape sizes, int64_t count) {
    int unknown = -1;
    int64_t known = 1;
    for (int i = 0; i < sizes.rank; i++) {
        REQUIRE(size_at_most(0, sizes.at[i]) || (sizes.at[i] == -1 && unknown < 0), FG_ERROR_SHAPE,
                "the shape %s is invalid: one size may be -1, and no other negative", shape_text(sizes));
        if (sizes.at[i] == -1)
            unknown = i;
        else
            known = size_mul(known, sizes.at[i]);
    }
    REQUIRE(unknown < 0 || known > 0, FG_ERROR_SHAPE, "the -1 in the shape %s could be any size",
            shape_text(sizes));
    int64_t missing = unknown < 0 ? 1 : size_div(count, known);
    REQUIRE(size_is(size_mul(known, missing), count), FG_ERROR_SHAPE,
            "the shape %s is invalid for %s elements", shape_text(sizes), size_text(count));
    return unknown < 0 ? sizes : shape_with(sizes, unknown, missing);
}

static value *reshaped(value *x, shape sizes) {
    return distinct_from(x, ir_reshape(x, resolved_sizes(sizes, shape_count(x->shape))));
}

static value *view(op_args args) {
    return reshaped(get_tensor(args, "input"), get_ints(args, "size"));
}

static value *reshape(op_args args) {
    return reshaped(get_tensor(args, "input"), get_ints(args, "shape"));
}

static value *with_dims_replaced(value *x, int first, int last, shape sizes) {
    shape before = shape_part(x->shape, 0, first), after = shape_part(x->shape, last + 1, x->shape.rank);
    return ir_reshape(x, shape_joined(shape_joined(before, sizes), after));
}

/* With nothing to merge, PyTorch returns the input itself rather than a view. */
static value *flatten(op_args args) {
    value *x = at_least_1d(get_tensor(args, "input"));
    int first = wrap_dim(get_int(args, "start_dim"), x->shape.rank);
    int last = wrap_dim(get_int(args, "end_dim"), x->shape.rank);
    REQUIRE(first <= last, FG_ERROR_SHAPE, "start_dim %d cannot come after end_dim %d", first, last);
    return with_dims_replaced(x, first, last, SHAPE(shape_count(shape_part(x->shape, first, last + 1))));
}

/* The argument `dim`, for an op that cannot take a 0-dim tensor. */
static int existing_dim(const value *x, op_args args) {
    require_rank(x, "input", 1, MAX_RANK);
    return wrap_dim(get_int(args, "dim"), x->shape.rank);
}

static value *unflatten(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = existing_dim(x, args);
    REQUIRE(get_arg(args, "sizes").count > 0, FG_ERROR_SHAPE, "sizes cannot be empty");
    shape sizes = resolved_sizes(get_ints(args, "sizes"), x->shape.at[dim]);
    return distinct_from(x, with_dims_replaced(x, dim, dim, sizes));
}

static value *squeeze(op_args args) {
    value *x = get_tensor(args, "input");
    arg listed = get_arg(args, "dim");
    bool lists_none = listed.kind == ARG_INTS && listed.count == 0;
    shape sizes = x->shape, dims = lists_none ? (shape){0} : wrap_dims(listed, sizes.rank);
    for (int i = dims.rank - 1; i >= 0; i--)
        if (size_is(sizes.at[dims.at[i]], 1))
            sizes = shape_without(sizes, (int)dims.at[i]);
    return distinct_from(x, ir_reshape(x, sizes));
}

static value *unsqueeze(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_unsqueeze(x, wrap_dim(get_int(args, "dim"), x->shape.rank + 1));
}

static value *transpose(op_args args) {
    value *x = get_tensor(args, "input");
    int a = wrap_dim(get_int(args, "dim0"), x->shape.rank);
    int b = wrap_dim(get_int(args, "dim1"), x->shape.rank);
    return distinct_from(x, ir_transpose(x, a, b));
}

static value *transpose_matrix(op_args args) {
    require_rank(get_tensor(args, "input"), "input", 0, 2);
    return CALL("transpose", get_tensor(args, "input"), 0, -1);
}

/* Checks and wraps `dims` as wrap_dims does, but keeps them in their order. */
static shape distinct_dims(arg dims, int rank) {
    shape listed = arg_shape(dims);
    wrap_dims(dims, rank);
    for (int i = 0; i < listed.rank; i++)
        listed.at[i] = wrap_dim(listed.at[i], rank);
    return listed;
}

static value *permute(op_args args) {
    value *x = get_tensor(args, "input");
    arg dims = get_arg(args, "dims");
    REQUIRE(dims.count == x->shape.rank, FG_ERROR_SHAPE, "dims %s must list each dim of the shape %s",
            shape_text(arg_shape(dims)), shape_text(x->shape));
    return distinct_from(x, ir_permute(x, distinct_dims(dims, x->shape.rank)));
}

/* Dims `from` go to places `to`, and the others fill the rest in order. */
static value *moved_dims(value *x, shape from, shape to) {
    shape order = shape_filled(x->shape.rank, -1);
    bool moved[MAX_RANK] = {0};
    for (int i = 0; i < from.rank; i++) {
        order.at[to.at[i]] = from.at[i];
        moved[from.at[i]] = true;
    }
    for (int place = 0, next = 0; place < order.rank; place++) {
        if (order.at[place] >= 0)
            continue;
        while (moved[next])
            next++;
        order.at[place] = next++;
    }
    return ir_permute(x, order);
}

static value *movedim(op_args args) {
    value *x = get_tensor(args, "input");
    arg source = get_arg(args, "source"), destination = get_arg(args, "destination");
    REQUIRE(source.count == destination.count, FG_ERROR_SHAPE,
            "source %s and destination %s must list the same number of dims", shape_text(arg_shape(source)),
            shape_text(arg_shape(destination)));
    shape from = distinct_dims(source, x->shape.rank), to = distinct_dims(destination, x->shape.rank);
    return distinct_from(x, moved_dims(x, from, to));
}

static value *expand(op_args args) {
    value *x = get_tensor(args, "input");
    shape sizes = get_ints(args, "size");
    for (int own = x->shape.rank - 1, dim = sizes.rank - 1; own >= 0 && dim >= 0; own--, dim--)
        if (sizes.at[dim] == -1)
            sizes.at[dim] = x->shape.at[own];
    return distinct_from(x, ir_broadcast(x, sizes));
}

static value *expand_as(op_args args) {
    return CALL("expand", get_tensor(args, "input"), get_tensor(args, "other")->shape);
}

/* An end of a slice as Python reads it: from the back if it is negative, and clamped. */
static int64_t slice_bound(arg bound, int64_t size, int64_t if_none) {
    if (bound.kind == ARG_NONE)
        return if_none;
    int64_t index = bound.integer;
    if (size_is_named(size) && !size_is_named(index))
        index = max_i64(index, -UNBOUNDED); // so that the sum cannot overflow
    return size_below(index, 0) ? size_greater(size_add(index, size), 0) : size_lesser(index, size);
}

static value *slice(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = existing_dim(x, args), rank = x->shape.rank;
    int64_t size = x->shape.at[dim], step = get_int(args, "step");
    REQUIRE(step > 0, FG_ERROR_ARGUMENT, "step must be positive, but is %" PRId64 "; use flip to reverse",
            step);
    int64_t start = slice_bound(get_arg(args, "start"), size, 0),
            end = slice_bound(get_arg(args, "end"), size, size);
    int64_t length = size_ceil_div(size_greater(size_sub(end, start), 0), step);
    shape starts = shape_with(shape_filled(rank, 0), dim, start);
    shape steps = shape_with(shape_filled(rank, 1), dim, length > 1 ? step : 1);
    return distinct_from(x, ir_slice(x, starts, shape_with(x->shape, dim, length), steps));
}

static value *slice_at(value *x, int dim, int64_t position) {
    return ir_pick(x, dim, position);
}

static value *select_slice(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = existing_dim(x, args);
    int64_t size = x->shape.at[dim], index = get_int(args, "index");
    bool from_back = size_below(index, 0);
    REQUIRE(from_back ? size_at_most(size_sub(0, size), index) : size_below(index, size), FG_ERROR_INDEX,
            "index %s is out of range for dim %d of the shape %s", size_text(index), dim,
            shape_text(x->shape));
    return slice_at(x, dim, from_back ? size_add(index, size) : index);
}

static value *narrow(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = existing_dim(x, args);
    int64_t size = x->shape.at[dim], length = get_int(args, "length");
    int64_t given = get_int(args, "start"), start = size_below(given, 0) ? size_add(given, size) : given;
    REQUIRE(size_at_most(0, start) && size_at_most(0, length) && size_at_most(length, size_sub(size, start)),
            FG_ERROR_SHAPE, "start %s and length %s are out of range for dim %d of the shape %s",
            size_text(given), size_text(length), dim, shape_text(x->shape));
    return distinct_from(x, ir_narrow(x, dim, start, length));
}

static values room_for_views(int64_t count) {
    enum { MAX_VIEWS = 1 << 20 };
    REQUIRE(size_fixed(count) <= MAX_VIEWS, FG_ERROR_LIMIT,
            "it would give %" PRId64 " tensors, and the limit is %d", count, MAX_VIEWS);
    return no_values((int)count);
}

/* `count` runs of `length` along `dim`, of which the last may be shorter. */
static values equal_pieces(value *x, int dim, int64_t length, int64_t count) {
    values pieces = room_for_views(count);
    for (int i = 0; i < pieces.count; i++) {
        int64_t start = size_mul(i, length), left = size_sub(x->shape.at[dim], start);
        pieces.at[i] = distinct_from(x, ir_narrow(x, dim, start, size_lesser(length, left)));
    }
    return pieces;
}

/* How many runs of `length` cover `size`. That must be a plain number, so named sizes get guards. */
static int64_t count_pieces(int64_t size, int64_t length) {
    int64_t count = size_ceil_div(size_typical(size), max_i64(size_typical(length), 1));
    if (size_is_named(size) || size_is_named(length))
        if (!size_at_most(size, size_mul(count, length)) || !size_below(size_mul(count - 1, length), size))
            size_fixed(size);
    return count;
}

static values split_evenly(op_args args) {
    value *x = get_tensor(args, "tensor");
    int dim = existing_dim(x, args);
    int64_t size = x->shape.at[dim], length = get_int(args, "split_size_or_sections");
    REQUIRE(size_below(0, length) || (length == 0 && size == 0), FG_ERROR_ARGUMENT,
            "cannot split a dim of size %s into pieces of %s", size_text(size), size_text(length));
    return equal_pieces(x, dim, length, size ? count_pieces(size, length) : 1);
}

static values split_as_listed(op_args args) {
    value *x = get_tensor(args, "tensor");
    int dim = existing_dim(x, args);
    arg lengths = get_arg(args, "split_size_or_sections");
    values pieces = room_for_views(lengths.count);
    int64_t size = x->shape.at[dim], start = 0;
    int made = 0;
    for (; made < pieces.count && size_at_most(0, lengths.ints[made]) &&
           size_at_most(lengths.ints[made], size_sub(size, start));
         made++) {
        pieces.at[made] = distinct_from(x, ir_narrow(x, dim, start, lengths.ints[made]));
        start = size_add(start, lengths.ints[made]);
    }
    REQUIRE(made == pieces.count && size_is(start, size), FG_ERROR_SHAPE,
            "the sizes must sum to %s, the size of dim %d, and none be negative", size_text(size), dim);
    return pieces;
}

static values chunk(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = existing_dim(x, args);
    int64_t size = x->shape.at[dim], chunks = get_int(args, "chunks");
    REQUIRE(chunks > 0, FG_ERROR_ARGUMENT, "chunks must be positive, but is %" PRId64, chunks);
    int64_t length = size_ceil_div(size, chunks);
    return equal_pieces(x, dim, length, size ? count_pieces(size, length) : chunks);
}

static values unbind(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = existing_dim(x, args);
    values slices = room_for_views(x->shape.at[dim]);
    for (int i = 0; i < slices.count; i++)
        slices.at[i] = slice_at(x, dim, i);
    return slices;
}

static value *diagonal(op_args args) {
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 2, MAX_RANK);
    int rank = x->shape.rank, row = rank - 2, column = rank - 1;
    shape dims = distinct_dims(ARG(SHAPE(get_int(args, "dim1"), get_int(args, "dim2"))), rank);
    x = moved_dims(x, dims, SHAPE(row, column));

    int64_t offset = max_i64(get_int(args, "offset"), -INT64_MAX), height = x->shape.at[row],
            width = x->shape.at[column];
    int64_t top = size_lesser(max_i64(-offset, 0), height), left = size_lesser(max_i64(offset, 0), width);
    int64_t length = size_lesser(size_sub(height, top), size_sub(width, left));
    value *square = ir_narrow(ir_narrow(x, row, top, length), column, left, length);
    return apply(primitive_op(PRIM_DIAGONAL), (arg[]){ARG(square)}).at[0];
}

/* Tensor.unfold: `dimension` counts the windows that fit along it, and a new last dim goes through each. */
static value *unfold_dim(op_args args) {
    value *input = get_tensor(args, "input"), *x = at_least_1d(input);
    int dim = wrap_dim(get_int(args, "dimension"), x->shape.rank), rank = x->shape.rank;
    int64_t size = get_int(args, "size"), step = get_int(args, "step"), length = x->shape.at[dim];
    REQUIRE(size >= 0 && size_at_most(size, length) && step > 0, FG_ERROR_SHAPE,
            "windows of size %" PRId64 " and step %" PRId64 " do not fit dim %d of shape %s", size, step, dim,
            shape_text(input->shape));
    if (input->shape.rank == 0)
        return ir_narrow(x, 0, 0, size);
    if (size == 0)
        return ir_reshape(
            ir_narrow(x, dim, 0, 0),
            shape_inserted(shape_with(x->shape, dim, size_add(size_div(length, step), 1)), rank, 0));
    return ir_windows(x, SHAPE(dim), SHAPE(size), SHAPE(step), SHAPE(1));
}

/* From the largest stride down, each dim is a set of windows on what is left, which is the last dim. */
static value *strided_part(value *span, shape sizes, shape strides) {
    shape places = shape_filled(sizes.rank, -1);
    for (int done = 0; done < sizes.rank; done++) {
        int dim = -1;
        for (int other = 0; other < sizes.rank; other++)
            dim = places.at[other] < 0 && (dim < 0 || strides.at[other] > strides.at[dim]) ? other : dim;
        places.at[dim] = done;
        if (sizes.at[dim] == 1 || strides.at[dim] == 0) {
            span = ir_unsqueeze(span, done);
            continue;
        }
        int64_t left = span->shape.at[done] - (sizes.at[dim] - 1) * strides.at[dim];
        span = ir_windows(span, SHAPE(done), SHAPE(left), SHAPE(strides.at[dim]), SHAPE(1));
    }
    return ir_broadcast(ir_permute(ir_squeeze(span, sizes.rank), places), sizes);
}

/* No view primitive has named steps. So this is a copy, and deriving views makes sure that it cannot be told
 * from a view. */
static value *gathered_by_strides(value *flat, shape sizes, shape strides, int64_t offset) {
    value *index = ir_full(sizes, FG_I64, (double)offset);
    int64_t last = offset;
    for (int dim = 0; dim < sizes.rank; dim++) {
        if (size_below(sizes.at[dim], 1) || size_below(strides.at[dim], 0))
            return NULL;
        value *places = along_dim(ir_iota(SHAPE(sizes.at[dim]), 0, FG_I64), dim, sizes.rank);
        index = ir_add(index, ir_mul(places, ir_size(strides.at[dim], FG_I64)));
        last = size_add(last, size_mul(size_sub(sizes.at[dim], 1), strides.at[dim]));
    }
    return size_below(last, flat->shape.at[0]) ? ir_reshape(ir_take(flat, 0, ir_flatten(index)), sizes)
                                               : NULL;
}

/* This takes the input for row-major. When views are derived, it is given the memory's own order instead. */
static value *as_strided(op_args args) {
    value *flat = ir_flatten(get_tensor(args, "input"));
    shape sizes = get_ints(args, "size"), strides = get_ints(args, "stride");
    int64_t offset = get_int(args, "storage_offset");
    REQUIRE(sizes.rank == strides.rank && offset >= 0, FG_ERROR_ARGUMENT,
            "it needs a stride for each size, and no negative offset");
    bool has_names = shape_has_names(flat->shape) || shape_has_names(sizes) || shape_has_names(strides);
    value *gathered = has_names ? gathered_by_strides(flat, sizes, strides, offset) : NULL;
    if (gathered)
        return gathered;
    int64_t count = size_fixed(flat->shape.at[0]);
    shape_fixed(sizes), shape_fixed(strides);
    double last = 0;
    for (int dim = 0; dim < sizes.rank; dim++) {
        REQUIRE(sizes.at[dim] >= 0 && strides.at[dim] >= 0, FG_ERROR_ARGUMENT,
                "no size or stride can be negative");
        last = sizes.at[dim] ? last + (double)(sizes.at[dim] - 1) * (double)strides.at[dim] : -INFINITY;
    }
    if (last < 0)
        return ir_reshape(ir_narrow(flat, 0, 0, 0), sizes);
    REQUIRE((double)offset + last < (double)count, FG_ERROR_UNSUPPORTED,
            "the view reaches outside the input's %" PRId64 " elements; take it of their base", count);
    return strided_part(ir_narrow(flat, 0, offset, (int64_t)last + 1), sizes, strides);
}

enum { VIEW = OP_SEE_THROUGH | OP_COMPLEX, VIEWS = VIEW | OP_MANY_VIEWS };

static const op rows[] = {
    {"view", "input: Tensor, size: Sizes", OP_COMPLEX, .decompose = view},
    {"as_strided", "input: Tensor, size: Sizes, stride: Sizes, storage_offset: Int? = None", OP_COMPLEX,
     .decompose = as_strided},
    {"reshape", "input: Tensor, shape: Sizes", VIEW, .decompose = reshape},
    {"flatten", "input: Tensor, start_dim: Int = 0, end_dim: Int = -1", VIEW, .decompose = flatten},
    {"unflatten", "input: Tensor, dim: Int, sizes: Sizes", VIEW, .decompose = unflatten},
    {"squeeze", "input: Tensor, dim: Ints? = None", VIEW, .decompose = squeeze},
    {"unsqueeze", "input: Tensor, dim: Int", VIEW, .decompose = unsqueeze},
    {"transpose", "input: Tensor, dim0: Int, dim1: Int", VIEW, .decompose = transpose},
    {"t", "input: Tensor", VIEW, .decompose = transpose_matrix},
    {"permute", "input: Tensor, dims: Ints", VIEW, .decompose = permute},
    {"movedim", "input: Tensor, source: Ints, destination: Ints", VIEW, .decompose = movedim},
    {"expand", "input: Tensor, size: Sizes", VIEW, .decompose = expand},
    {"expand_as", "input: Tensor, other: Data", VIEW, .decompose = expand_as},
    {"slice", "input: Tensor, dim: Int = 0, start: Size? = None, end: Size? = None, step: Int = 1", VIEW,
     .decompose = slice},
    {"select", "input: Tensor, dim: Int, index: Size", VIEW, .decompose = select_slice},
    {"narrow", "input: Tensor, dim: Int, start: Size, length: Size", VIEW, .decompose = narrow},
    {"split", "tensor: Tensor, split_size_or_sections: Size, dim: Int = 0", VIEWS,
     .decompose_tuple = split_evenly},
    {"split", "tensor: Tensor, split_size_or_sections: Sizes, dim: Int = 0", VIEWS,
     .decompose_tuple = split_as_listed},
    {"chunk", "input: Tensor, chunks: Int, dim: Int = 0", VIEWS, .decompose_tuple = chunk},
    {"unbind", "input: Tensor, dim: Int = 0", VIEWS, .decompose_tuple = unbind},
    {"diagonal", "input: Tensor, offset: Int = 0, dim1: Int = 0, dim2: Int = 1", VIEW, .decompose = diagonal},
    {"unfold_dim", "input: Tensor, dimension: Int, size: Int, step: Int", VIEW, .decompose = unfold_dim},
};

const op_group views_ops = {"views", rows, LENGTH(rows), .takes_named_sizes = true};
