#include "trace/build.h"

#include <inttypes.h>

#define PRIMITIVE(p, ...) (apply(primitive_op(p), (arg[]){ARGS(__VA_ARGS__)}).at[0])

int wrap_dim(int64_t dim, int rank) {
    int limit = rank ? rank : 1;
    REQUIRE(dim >= -limit && dim < limit, FG_ERROR_SHAPE,
            "dim %" PRId64 " is out of range: expected %d to %d", dim, -limit, limit - 1);
    return (int)(dim < 0 ? dim + limit : dim);
}

shape wrap_dims(arg dims, int rank) {
    if (dims.kind == ARG_INT)
        dims = arg_list(&dims, 1);
    bool listed[MAX_RANK + 1] = {0};
    for (int i = 0; i < dims.count; i++) {
        int dim = wrap_dim(dims.ints[i], rank);
        REQUIRE(!listed[dim], FG_ERROR_SHAPE, "dim %d is repeated in the list of dims", dim);
        listed[dim] = true;
    }
    shape wrapped = {0};
    for (int dim = 0; dim < rank; dim++)
        if (listed[dim] || !dims.count)
            shape_push(&wrapped, dim);
    return wrapped;
}

value *ir_constant(element number, fg_dtype dtype) {
    if (dtype_is_complex(dtype))
        return ir_operand(arg_float(number.real), dtype);
    return PRIMITIVE(PRIM_CONSTANT, arg_number(element_convert(number, dtype, dtype), dtype), dtype);
}

value *ir_full(shape sizes, fg_dtype dtype, double number) {
    return ir_broadcast(ir_operand(arg_float(number), dtype), sizes);
}

value *ir_like(const value *x, double number) {
    return ir_full(x->shape, x->dtype, number);
}

value *ir_size(int64_t size, fg_dtype dtype) {
    return size_is_named(size) ? ir_convert(PRIMITIVE(PRIM_SIZE, size), dtype) : ir_operand(ARG(size), dtype);
}

value *ir_operand(arg operand, fg_dtype dtype) {
    if (arg_is_named_size(operand))
        return ir_size(operand.integer, dtype);
    if (dtype_is_complex(dtype) && !operand.tensor) {
        value *real = ir_operand(arg_float(operand.real), dtype_of_parts(dtype));
        return ir_complex(real, ir_operand(arg_float(arg_imaginary(operand)), real->dtype));
    }
    return operand.tensor ? ir_convert(operand.tensor, dtype)
                          : ir_constant(arg_element(operand, dtype), dtype);
}

value *ir_iota(shape sizes, int dim, fg_dtype dtype) {
    int64_t count = sizes.at[dim];
    fg_dtype counter = dtype == FG_I64 || size_bound(count) > INT32_MAX ? FG_I64 : FG_I32;
    value *indices = ir_convert(PRIMITIVE(PRIM_IOTA, count, counter), dtype);
    return ir_broadcast(ir_reshape(indices, shape_with(shape_filled(sizes.rank, 1), dim, count)), sizes);
}

/* With named sizes, a reshape of one long count would be a gather. */
value *ir_positions(shape sizes) {
    if (!shape_has_names(sizes))
        return ir_reshape(ir_iota(SHAPE(shape_count(sizes)), 0, FG_I64), sizes);
    shape strides = dense_strides(sizes);
    value *positions = NULL;
    for (int dim = 0; dim < sizes.rank; dim++)
        if (sizes.at[dim] != 1)
            positions = ir_accumulate(positions, ir_mul(ir_iota(sizes, dim, FG_I64), strides.at[dim]));
    return positions;
}

value *ir_literal(const element *numbers, int count, fg_dtype dtype) {
    arg *items = NEW(arg, count);
    for (int i = 0; i < count; i++)
        items[i] = arg_number(element_convert(numbers[i], dtype, dtype), dtype);
    return PRIMITIVE(PRIM_LITERAL, arg_list(items, count), dtype);
}

value *ir_unary(primitive p, value *x) {
    return PRIMITIVE(p, x);
}

value *ir_binary(primitive p, arg a, arg b) {
    return PRIMITIVE(p, a, b);
}

value *ir_select(value *condition, arg a, arg b) {
    return PRIMITIVE(PRIM_WHERE, condition, a, b);
}

value *ir_convert(value *x, fg_dtype dtype) {
    return x->dtype == dtype ? x : PRIMITIVE(PRIM_CONVERT, x, dtype);
}

value *ir_and(value *a, value *b) {
    return ir_mul(a, b);
}

value *ir_or(value *a, value *b) {
    return ir_add(a, b);
}

value *ir_not(value *x) {
    return ir_eq(x, arg_bool(false));
}

value *ir_isnan(value *x) {
    return ir_ne(x, x);
}

value *ir_accumulate(value *total, value *term) {
    if (!total || !term)
        return total ? total : term;
    return ir_add(total, term);
}

complex_parts ir_parts(value *z) {
    if (!dtype_is_complex(z->dtype))
        return (complex_parts){z, ir_like(z, 0)};
    values parts = apply(primitive_op(PRIM_PARTS), (arg[]){ARG(z)});
    return (complex_parts){parts.at[0], parts.at[1]};
}

value *ir_complex(value *real, value *imaginary) {
    return PRIMITIVE(PRIM_COMPLEX, real, imaginary);
}

value *ir_complex_of_pairs(value *pairs) {
    int last = pairs->shape.rank - 1;
    value *real = ir_pick(pairs, last, 0);
    return ir_complex(real, ir_pick(pairs, last, 1));
}

value *ir_conj(value *z) {
    return dtype_is_complex(z->dtype) ? PRIMITIVE(PRIM_CONJUGATE, z) : z;
}

value *ir_reshape(value *x, shape sizes) {
    return shape_equal(x->shape, sizes) ? x : PRIMITIVE(PRIM_RESHAPE, x, sizes);
}

value *ir_flatten(value *x) {
    return ir_reshape(x, SHAPE(shape_count(x->shape)));
}

value *ir_permute(value *x, shape order) {
    return shape_equal(order, shape_range(x->shape.rank)) ? x : PRIMITIVE(PRIM_PERMUTE, x, order);
}

value *ir_transpose(value *x, int a, int b) {
    return a == b ? x : ir_permute(x, shape_with(shape_with(shape_range(x->shape.rank), a, b), b, a));
}

value *ir_movedim(value *x, int from, int to) {
    if (from == to)
        return x;
    return ir_permute(x, shape_inserted(shape_without(shape_range(x->shape.rank), from), to, from));
}

value *ir_unsqueeze(value *x, int dim) {
    return ir_reshape(x, shape_inserted(x->shape, dim, 1));
}

value *ir_squeeze(value *x, int dim) {
    return ir_reshape(x, shape_without(x->shape, dim));
}

value *ir_broadcast(value *x, shape sizes) {
    int added = sizes.rank - x->shape.rank;
    bool fits = added >= 0;
    for (int i = 0; fits && i < x->shape.rank; i++)
        fits = x->shape.at[i] == 1 || x->shape.at[i] == sizes.at[added + i];
    REQUIRE(fits, FG_ERROR_SHAPE, "cannot broadcast the shape %s to %s", shape_text(x->shape),
            shape_text(sizes));
    x = ir_reshape(x, shape_joined(shape_filled(added, 1), x->shape));
    return shape_equal(x->shape, sizes) ? x : PRIMITIVE(PRIM_BROADCAST, x, sizes);
}

static bool selects_all(const value *x, shape starts, shape sizes, shape steps) {
    int rank = x->shape.rank;
    return shape_equal(sizes, x->shape) && shape_equal(starts, shape_filled(rank, 0)) &&
           shape_equal(steps, shape_filled(rank, 1));
}

value *ir_slice(value *x, shape starts, shape sizes, shape steps) {
    return selects_all(x, starts, sizes, steps) ? x : PRIMITIVE(PRIM_SLICE, x, starts, sizes, steps);
}

static value *slice_along(value *x, int dim, int64_t start, int64_t length, int64_t step) {
    int rank = x->shape.rank;
    return ir_slice(x, shape_with(shape_filled(rank, 0), dim, start), shape_with(x->shape, dim, length),
                    shape_with(shape_filled(rank, 1), dim, step));
}

value *ir_corner(value *x, shape sizes) {
    return ir_slice(x, shape_filled(sizes.rank, 0), sizes, shape_filled(sizes.rank, 1));
}

value *ir_narrow(value *x, int dim, int64_t start, int64_t length) {
    return slice_along(x, dim, start, length, 1);
}

value *ir_pick(value *x, int dim, int64_t index) {
    return ir_squeeze(ir_narrow(x, dim, index, 1), dim);
}

value *ir_flip(value *x, int dim) {
    int64_t size = x->shape.rank ? x->shape.at[dim] : 1;
    return size <= 1 ? x : slice_along(x, dim, size_sub(size, 1), size, -1);
}

static bool windows_tile(const value *x, shape dims, shape sizes, shape steps, shape dilations) {
    bool tile = shape_equal(sizes, steps) && shape_equal(dilations, shape_filled(dims.rank, 1));
    for (int i = 0; tile && i < dims.rank; i++)
        tile = sizes.at[i] >= 1 && size_at_most(sizes.at[i], x->shape.at[dims.at[i]]);
    return tile;
}

/* Windows that neither overlap nor leave gaps are a reshape, whose transpose needs no sum. */
static value *tiles(value *x, shape dims, shape sizes) {
    int rank = x->shape.rank;
    shape tile = shape_filled(rank, 0), covered = x->shape, split = {0}, order = {0};
    for (int i = 0; i < dims.rank; i++)
        tile.at[dims.at[i]] = sizes.at[i];
    for (int dim = 0; dim < rank; dim++) {
        shape_push(&order, split.rank);
        shape_push(&split, size_div(x->shape.at[dim], max_i64(tile.at[dim], 1)));
        if (tile.at[dim]) {
            covered.at[dim] = size_mul(split.at[split.rank - 1], tile.at[dim]);
            shape_push(&split, tile.at[dim]);
        }
    }
    for (int i = 0; i < dims.rank; i++)
        shape_push(&order, order.at[dims.at[i]] + 1);
    value *cropped = ir_slice(x, shape_filled(rank, 0), covered, shape_filled(rank, 1));
    return ir_permute(ir_reshape(cropped, split), order);
}

value *ir_windows(value *x, shape dims, shape sizes, shape steps, shape dilations) {
    if (windows_tile(x, dims, sizes, steps, dilations))
        return tiles(x, dims, sizes);
    return PRIMITIVE(PRIM_WINDOWS, x, dims, sizes, steps, dilations);
}

value *ir_concat(values parts, int dim) {
    return parts.count == 1 ? parts.at[0] : PRIMITIVE(PRIM_CONCAT, parts, dim);
}

value *ir_stack(values parts, int dim) {
    values all = tuple(parts.at, parts.count);
    EACH (part, all)
        *part = ir_unsqueeze(*part, dim);
    return ir_concat(all, dim);
}

value *ir_place(value *base, value *x, shape starts, shape steps) {
    return selects_all(base, starts, x->shape, steps) ? x : PRIMITIVE(PRIM_PLACE, base, x, starts, steps);
}

value *ir_fold(value *x, shape sizes, shape dims, shape steps, shape dilations) {
    return PRIMITIVE(PRIM_FOLD, x, sizes, dims, steps, dilations);
}

static bool adds_up(int64_t *total, int64_t term) {
    if (!size_is_named(*total) && !size_is_named(term))
        return !__builtin_add_overflow(*total, term, total);
    *total = size_add(*total, term);
    return true;
}

value *ir_pad(value *x, shape before, shape after, arg fill) {
    int rank = x->shape.rank;
    shape from = {.rank = rank}, to = {.rank = rank}, kept = x->shape, padded = x->shape;
    for (int i = 0; i < rank; i++) {
        int64_t *size = &padded.at[i];
        REQUIRE(adds_up(size, before.at[i]) && adds_up(size, after.at[i]) && size_at_most(0, *size),
                FG_ERROR_SHAPE, "cannot pad the shape %s by %s before and %s after", shape_text(x->shape),
                shape_text(before), shape_text(after));
        from.at[i] = size_sub(0, size_greater(size_lesser(before.at[i], 0), size_sub(0, x->shape.at[i])));
        to.at[i] = size_lesser(size_greater(before.at[i], 0), *size);
        kept.at[i] = size_lesser(size_sub(x->shape.at[i], from.at[i]), size_sub(*size, to.at[i]));
    }
    shape steps = shape_filled(rank, 1);
    x = ir_slice(x, from, kept, steps);
    return shape_equal(kept, padded)
               ? x
               : ir_place(ir_broadcast(ir_operand(fill, x->dtype), padded), x, to, steps);
}

value *ir_pad_to_room(value *x, shape dims, arg fill) {
    shape none = shape_filled(x->shape.rank, 0), spare = none;
    for (int i = 0; i < dims.rank; i++)
        spare.at[dims.at[i]] = size_sub(size_room(x->shape.at[dims.at[i]]), x->shape.at[dims.at[i]]);
    return shape_equal(spare, none) ? x : ir_pad(x, none, spare, fill);
}

value *ir_take(value *x, int dim, value *index) {
    return PRIMITIVE(PRIM_TAKE, x, dim, index);
}

value *ir_put(primitive p, value *base, int dim, value *index, value *x) {
    return PRIMITIVE(p, base, dim, index, x);
}

value *ir_reduce(primitive p, value *x, shape dims) {
    return dims.rank ? PRIMITIVE(p, x, dims) : x;
}

static shape with_ones_at(shape sizes, shape dims) {
    for (int i = 0; i < dims.rank; i++)
        sizes.at[dims.at[i]] = 1;
    return sizes;
}

value *ir_reduce_keeping(primitive p, value *x, shape dims) {
    return ir_reshape(ir_reduce(p, x, dims), with_ones_at(x->shape, dims));
}

value *ir_unreduce(value *reduced, shape dims, shape sizes) {
    return ir_broadcast(ir_reshape(reduced, with_ones_at(sizes, dims)), sizes);
}

value *ir_sum_to(value *x, shape sizes) {
    int added = x->shape.rank - sizes.rank;
    shape dims = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (x->shape.at[i] != 1 && (i < added || sizes.at[i - added] == 1))
            shape_push(&dims, i);
    return ir_reshape(ir_reduce(PRIM_REDUCE_SUM, x, dims), sizes);
}

value *ir_scan(primitive p, value *x, int dim) {
    return x->shape.rank ? PRIMITIVE(p, x, dim) : x;
}

value *ir_contract(value *a, value *b, const char *terms) {
    return PRIMITIVE(PRIM_CONTRACT, a, b, terms);
}

void ir_ensure(value *condition, fg_status status, const char *message) {
    value *all = ir_reduce(PRIM_REDUCE_MIN, condition, shape_range(condition->shape.rank));
    apply(primitive_op(PRIM_ENSURE), (arg[]){ARGS(all, message, (int)status)});
}

value *ir_write(value *target, value *x) {
    REQUIRE(shape_equal(x->shape, target->shape), FG_ERROR_SHAPE,
            "the result has the shape %s, and cannot be written in place to a tensor of shape %s",
            shape_text(x->shape), shape_text(target->shape));
    REQUIRE(DTYPES[x->dtype].category <= DTYPES[target->dtype].category, FG_ERROR_DTYPE,
            "the result is %s, and cannot be cast in place to %s; use the op without the write",
            dtype_name(x->dtype), dtype_name(target->dtype));
    apply(primitive_op(PRIM_WRITE), (arg[]){ARGS(target, ir_convert(x, target->dtype))});
    return target;
}

value *ir_graft(value *x, value *history, value *tangent) {
    return PRIMITIVE(PRIM_GRAFT, x, history, tangent);
}

value *ir_detach(value *x) {
    return dtype_is_differentiable(x->dtype) ? ir_graft(x, NULL, NULL) : x;
}
