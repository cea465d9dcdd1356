/* Ops that join, repeat, shift, pad and mask tensors. They are views and concatenations, so that they cost
 * one store of each element, or fuse into what reads them. */
#include "trace/ops/idioms.h"

/* The tensors of a list, in the dtype that holds them all. */
static values promoted_parts(values list) {
    REQUIRE(list.count > 0, FG_ERROR_ARGUMENT, "the list of tensors is empty");
    values parts = tuple(list.at, list.count);
    fg_dtype dtype = FG_BOOL;
    EACH (part, parts)
        dtype = promote_dtypes(dtype, (*part)->dtype);
    EACH (part, parts)
        *part = ir_convert(*part, dtype);
    return parts;
}

/* A part of shape [0] fits any shape. It stays in the list, since it still gets its empty gradient. */
static value *cat(op_args args) {
    values parts = promoted_parts(get_tensors(args, "tensors"));
    shape empty = SHAPE(0), model = empty;
    EACH (part, parts) {
        require_rank(*part, "each tensor", 1, MAX_RANK);
        if (shape_equal(model, empty))
            model = (*part)->shape;
    }
    int dim = shape_equal(model, empty) ? 0 : wrap_dim(get_int(args, "dim"), model.rank);
    shape others = shape_with(model, dim, 0);
    EACH (part, parts) {
        if (shape_equal((*part)->shape, empty))
            *part = ir_reshape(*part, others);
        REQUIRE(shape_equal(shape_with((*part)->shape, dim, 0), others), FG_ERROR_SHAPE,
                "shapes %s and %s differ in more than dim %d", shape_text(model), shape_text((*part)->shape),
                dim);
    }
    return ir_concat(parts, dim);
}

static value *stack(op_args args) {
    values parts = promoted_parts(get_tensors(args, "tensors"));
    shape model = parts.at[0]->shape;
    int dim = wrap_dim(get_int(args, "dim"), model.rank + 1);
    EACH (part, parts) {
        require_shape(*part, "each tensor, like the first,", model);
        *part = ir_unsqueeze(*part, dim);
    }
    return ir_concat(parts, dim);
}

/* Repeats all of `dim` if `new_dim` is `dim`, and each of its elements if it is the one after. */
static value *repeat_dim(value *x, int dim, int new_dim, int64_t times) {
    REQUIRE(size_at_most(0, times), FG_ERROR_ARGUMENT, "cannot repeat %s times", size_text(times));
    if (times == 1)
        return x;
    value *copies = ir_broadcast(ir_unsqueeze(x, new_dim), shape_inserted(x->shape, new_dim, times));
    return ir_reshape(copies, shape_with(x->shape, dim, shape_count(SHAPE(x->shape.at[dim], times))));
}

static value *repeat(op_args args) {
    value *x = get_tensor(args, "input");
    shape times = get_ints(args, "repeats");
    REQUIRE(times.rank >= x->shape.rank, FG_ERROR_SHAPE, "repeats %s needs an entry for each dim of shape %s",
            shape_text(times), shape_text(x->shape));
    x = ir_reshape(x, shape_joined(shape_filled(times.rank - x->shape.rank, 1), x->shape));
    for (int dim = 0; dim < times.rank; dim++)
        x = repeat_dim(x, dim, dim, times.at[dim]);
    return x;
}

static value *repeat_interleave(op_args args) {
    value *x = get_tensor(args, "input");
    if (!is_given(args, "dim"))
        x = ir_flatten(x);
    require_rank(x, "an input with a dim", 1, MAX_RANK);
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    x = repeat_dim(x, dim, dim + 1, get_int(args, "repeats"));
    REQUIRE(!is_given(args, "output_size") || size_is(get_int(args, "output_size"), x->shape.at[dim]),
            FG_ERROR_SHAPE, "output_size is %s, but the result has %s",
            size_text(get_int(args, "output_size")), size_text(x->shape.at[dim]));
    return x;
}

static value *flip(op_args args) {
    value *x = get_tensor(args, "input");
    arg listed = get_arg(args, "dims");
    shape dims = listed.count ? wrap_dims(listed, x->shape.rank) : (shape){0};
    for (int i = 0; i < dims.rank; i++)
        x = ir_flip(x, (int)dims.at[i]);
    return x;
}

static value *first_slices(value *x, int dim, int64_t count) {
    return ir_narrow(x, dim, 0, count);
}

static value *last_slices(value *x, int dim, int64_t count) {
    return ir_narrow(x, dim, size_sub(x->shape.at[dim], count), count);
}

/* Rolls `x` by each of the shifts from `first` on. The two parts along one dim are each rolled along the next
 * before they are joined, so that an element is copied only once. That doubles the parts with each dim. */
static value *rolled(value *x, arg dims, arg shifts, int first) {
    enum { MOST_DIMS_AT_ONCE = 3 };
    if (first == shifts.count)
        return x;
    int dim = dims.count ? wrap_dim(dims.ints[first], x->shape.rank) : 0;
    int64_t size = x->shape.at[dim], shift = shifts.ints[first];
    bool is_repeated = false;
    for (int i = first + 1; i < dims.count; i++)
        is_repeated |= wrap_dim(dims.ints[i], x->shape.rank) == dim;
    if (size_is_named(size) || size_is_named(shift)) {
        value *place = ir_sub(ir_iota(SHAPE(size), 0, FG_I64), shift), *period = ir_size(size, FG_I64);
        value *rest = ir_binary(PRIM_FMOD, ARG(place), ARG(period));
        return rolled(take_slices(x, dim, ir_where(ir_lt(rest, 0), ir_add(rest, period), rest)), dims, shifts,
                      first + 1);
    }
    if (size == 0 || shift % size == 0)
        return rolled(x, dims, shifts, first + 1);
    shift = shift % size + (shift < 0 ? size : 0);
    values parts = TUPLE(last_slices(x, dim, shift), first_slices(x, dim, size - shift));
    if (is_repeated || shifts.count - first > MOST_DIMS_AT_ONCE)
        return rolled(ir_concat(parts, dim), dims, shifts, first + 1);
    EACH (part, parts)
        *part = rolled(*part, dims, shifts, first + 1);
    return ir_concat(parts, dim);
}

static value *roll(op_args args) {
    value *x = get_tensor(args, "input");
    arg shifts = get_arg(args, "shifts"), dims = get_arg(args, "dims");
    REQUIRE(shifts.count == max_i64(dims.count, 1), FG_ERROR_ARGUMENT,
            "there must be a shift for each of the dims, or one and no dims; there are %d and %d",
            shifts.count, dims.count);
    if (dims.count == 0)
        return ir_reshape(rolled(ir_flatten(x), dims, shifts, 0), x->shape);
    require_rank(x, "an input with dims", 1, MAX_RANK);
    return rolled(x, dims, shifts, 0);
}

/* With no dims, it rolls the flattened tensor. */
static result_order roll_order(op_args args) {
    return get_arg(args, "dims").count ? ORDER_OF_IMAGE : ORDER_DEFAULT;
}

typedef enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR } pad_mode;

/* What a mode other than constant puts before the start of `dim`, or after its end. */
static value *margin(value *x, int dim, int64_t width, pad_mode mode, bool at_end) {
    int64_t size = x->shape.at[dim];
    REQUIRE(mode == PAD_CIRCULAR ? size_at_most(width, size)
                                 : size_below(mode == PAD_REFLECT ? width : 0, size),
            FG_ERROR_SHAPE, "dim %d of shape %s is too small to give %s elements of padding", dim,
            shape_text(x->shape), size_text(width));
    int64_t last = size_sub(size, 1);
    if (mode == PAD_CIRCULAR)
        return at_end ? first_slices(x, dim, width) : last_slices(x, dim, width);
    if (mode == PAD_REFLECT)
        return ir_flip(ir_narrow(x, dim, at_end ? size_sub(last, width) : 1, width), dim);
    return ir_broadcast(ir_narrow(x, dim, at_end ? last : 0, 1), shape_with(x->shape, dim, width));
}

static value *crop(value *x, int dim, int64_t before, int64_t after) {
    int64_t size = x->shape.at[dim];
    before = size_lesser(before, 0), after = size_lesser(after, 0);
    REQUIRE(size_at_most(size_sub(0, size), before) &&
                size_at_most(size_sub(size_sub(0, size), before), after),
            FG_ERROR_SHAPE, "negative padding takes more than there is from dim %d of shape %s", dim,
            shape_text(x->shape));
    return ir_narrow(x, dim, size_sub(0, before), size_add(size_add(size, before), after));
}

/* Circular padding wraps what cropping leaves; the others are taken from the whole input. */
static value *pad_from_itself(value *x, int dim, int64_t before, int64_t after, pad_mode mode) {
    if (mode == PAD_CIRCULAR)
        x = crop(x, dim, before, after);
    x = ir_concat(TUPLE(margin(x, dim, size_greater(before, 0), mode, false), x,
                        margin(x, dim, size_greater(after, 0), mode, true)),
                  dim);
    return mode == PAD_CIRCULAR ? x : crop(x, dim, before, after);
}

/* PyTorch's list of ops to run in f32 has every replication, and reflection in one or two dims. */
static autocast_class pad_autocast(op_args args) {
    const char *mode = get_string(args, "mode");
    bool reflects = strcmp(mode, "reflect") == 0 && get_arg(args, "pad").count <= 4;
    return reflects || strcmp(mode, "replicate") == 0 ? AUTOCAST_F32 : AUTOCAST_KEEP;
}

static result_order pad_order(op_args args) {
    return strcmp(get_string(args, "mode"), "circular") == 0 ? ORDER_DEFAULT : ORDER_OF_IMAGE;
}

static value *pad(op_args args) {
    value *x = get_tensor(args, "input");
    arg amounts = get_arg(args, "pad"); /* before and after for the last dim, then for the one before it */
    int rank = x->shape.rank, padded = amounts.count / 2;
    pad_mode mode = (pad_mode)get_choice(args, "mode", "constant, reflect, replicate, circular");
    REQUIRE(amounts.count % 2 == 0 && padded <= rank, FG_ERROR_SHAPE,
            "pad must have two numbers for each padded dim of shape %s, but has %d", shape_text(x->shape),
            amounts.count);
    if (mode != PAD_CONSTANT) {
        REQUIRE(get_float(args, "value") == 0, FG_ERROR_ARGUMENT, "only constant padding takes a value");
        REQUIRE(padded >= 1 && padded <= 3, FG_ERROR_ARGUMENT, "%s padding is for 1 to 3 dims",
                get_string(args, "mode"));
        require_rank(x, "input", padded + 1, padded + 2);
    }
    shape before = shape_filled(rank, 0), after = before;
    for (int i = 0, dim = rank - 1; i < amounts.count; i += 2, dim--) {
        if (mode == PAD_CONSTANT) {
            x = crop(x, dim, amounts.ints[i], amounts.ints[i + 1]);
            before.at[dim] = size_greater(amounts.ints[i], 0);
            after.at[dim] = size_greater(amounts.ints[i + 1], 0);
        } else {
            x = pad_from_itself(x, dim, amounts.ints[i], amounts.ints[i + 1], mode);
        }
    }
    return ir_pad(x, before, after, is_given(args, "value") ? get_arg(args, "value") : ARG(0));
}

/* How far each element of a matrix lies above its diagonal number `diagonal`. */
static value *height_above(int64_t row_count, int64_t column_count, int64_t diagonal) {
    shape sizes = SHAPE(row_count, column_count);
    int64_t reach = size_add(size_add(row_count, column_count), 1);
    fg_dtype dtype = size_is_named(diagonal) ? FG_I64 : position_dtype(reach);
    if (!size_is_named(reach) && !size_is_named(diagonal))
        diagonal = max_i64(-row_count, min_i64(diagonal, column_count));
    else if (!size_is_named(diagonal) && (diagonal < INT16_MIN || diagonal > INT16_MAX))
        dtype = FG_I64, diagonal = max_i64(-UNBOUNDED, min_i64(diagonal, UNBOUNDED));
    return ir_sub(ir_sub(ir_iota(sizes, 1, dtype), ir_iota(sizes, 0, dtype)), diagonal);
}

static value *zero_unless(value *kept, value *x) {
    return ir_where(kept, x, ir_like(x, 0));
}

static value *triangle(op_args args, bool upper) {
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 2, MAX_RANK);
    const int64_t *matrix = x->shape.at + x->shape.rank - 2;
    value *height = height_above(matrix[0], matrix[1], get_int(args, "diagonal"));
    return zero_unless(upper ? ir_ge(height, 0) : ir_le(height, 0), x);
}

static value *tril(op_args args) {
    return triangle(args, false);
}

static value *triu(op_args args) {
    return triangle(args, true);
}

static value *diag(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t diagonal = max_i64(get_int(args, "diagonal"), -INT64_MAX);
    require_rank(x, "input", 1, 2);
    if (x->shape.rank == 2)
        return CALL("diagonal", x, diagonal);
    int64_t size = x->shape.at[0], above = max_i64(diagonal, 0), below = max_i64(-diagonal, 0);
    value *square = zero_unless(ir_eq(height_above(size, size, 0), 0), x);
    return ir_pad(square, SHAPE(below, above), SHAPE(above, below), ARG(0));
}

static const op rows[] = {
    {"cat", "tensors: Tensors, dim: Int = 0", OP_COMPLEX, .autocast = AUTOCAST_WIDEST,
     .order = ORDER_OF_ALL_IMAGES, .decompose = cat},
    {"stack", "tensors: Tensors, dim: Int = 0", OP_COMPLEX, .autocast = AUTOCAST_WIDEST, .decompose = stack},
    {"repeat", "input: Tensor, repeats: Sizes", OP_COMPLEX, .decompose = repeat},
    {"repeat_interleave", "input: Tensor, repeats: Size, dim: Int? = None, *, output_size: Size? = None",
     OP_COMPLEX, .decompose = repeat_interleave},
    {"flip", "input: Tensor, dims: Ints", OP_COMPLEX, .order = ORDER_OF_FIRST, .decompose = flip},
    {"roll", "input: Tensor, shifts: Sizes, dims: Ints? = None", OP_COMPLEX, .order_of = roll_order,
     .decompose = roll},
    {"pad", "input: Tensor, pad: Sizes, mode: Str = \"constant\", value: Number? = None", OP_COMPLEX,
     .autocast_of = pad_autocast, .order_of = pad_order, .decompose = pad},
    {"tril", "input: Tensor, diagonal: Size = 0", OP_COMPLEX, .decompose = tril},
    {"triu", "input: Tensor, diagonal: Size = 0", OP_COMPLEX, .decompose = triu},
    {"diag", "input: Tensor, diagonal: Int = 0", OP_COMPLEX, .decompose = diag},
};

const op_group shape_ops = {"shape", rows, LENGTH(rows), .takes_named_sizes = true};
