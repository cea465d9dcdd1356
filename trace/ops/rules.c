#include "trace/ops/rules.h"

#include <inttypes.h>

/* These rules serve rows that name their first parameter differently. */
static const value *first_tensor(op_args args) {
    return args.at->tensor;
}

void require_float(op_args args) {
    const value *x = first_tensor(args);
    REQUIRE(!x || dtype_is_differentiable(x->dtype), FG_ERROR_DTYPE,
            "needs a floating-point tensor, not %s; cast it with `to`", value_type_text(x));
}

void refuse_bool(op_args args) {
    const value *x = first_tensor(args);
    REQUIRE(!x || x->dtype != FG_BOOL, FG_ERROR_DTYPE, "does not take a bool tensor; cast it with `to`");
}

values infer_like_first(op_args args) {
    return one(value_new(first_tensor(args)->dtype, first_tensor(args)->shape));
}

value *slope_one(const node *n, int operand, value *d) {
    return d;
}

value *slope_zero(const node *n, int operand, value *d) {
    return ir_like(d, 0);
}

values batch_unchanged(const node *n, op_args args) {
    return apply(n->op, args.at);
}

values batch_shifting_dims(const node *n, op_args args) {
    if (has_parameter(args, "dim"))
        return apply(n->op, args_with(args, "dim", arg_int(get_int(args, "dim") + 1)).at);
    return apply(n->op, args_with(args, "dims", arg_ints(dims_after_batch(get_arg(args, "dims")))).at);
}

shape dims_after_batch(arg dims) {
    shape shifted = arg_shape(dims);
    for (int i = 0; i < shifted.rank; i++)
        shifted.at[i]++;
    return shifted;
}

shape after_batch(int64_t first, arg rest) {
    return shape_inserted(arg_shape(rest), 0, first);
}

int checked_dim(arg dim, const value *x) {
    REQUIRE(dim.integer >= 0 && dim.integer < x->shape.rank, FG_ERROR_SHAPE, "%s has no dim %" PRId64,
            value_type_text(x), dim.integer);
    return (int)dim.integer;
}

void require_same_dtype(const value *a, const value *b) {
    REQUIRE(a->dtype == b->dtype, FG_ERROR_DTYPE, "%s and %s must have the same dtype", value_type_text(a),
            value_type_text(b));
}

/* It is so written that it holds where the size is 0, if the slice then starts no further than just outside.
 */
static bool named_slice_fits(int64_t bound, int64_t start, int64_t size, int64_t step) {
    int64_t last = size_add(start, size_mul(size_sub(size, 1), step));
    return size_at_most(0, step > 0 ? start : last) && size_below(step > 0 ? last : start, bound);
}

static bool slice_fits(int64_t bound, int64_t start, int64_t size, int64_t step) {
    int64_t last = 0;
    if (size <= 0 || step == 0)
        return size == 0 && step != 0;
    if (shape_has_names(SHAPE(bound, start, size)))
        return named_slice_fits(bound, start, size, step);
    return !__builtin_mul_overflow(size - 1, step, &last) && !__builtin_add_overflow(last, start, &last) &&
           min_i64(start, last) >= 0 && max_i64(start, last) < bound;
}

void require_slice_within(shape bounds, shape starts, shape sizes, shape steps) {
    bool fits = starts.rank == bounds.rank && sizes.rank == bounds.rank && steps.rank == bounds.rank;
    for (int i = 0; fits && i < bounds.rank; i++)
        fits = slice_fits(bounds.at[i], starts.at[i], sizes.at[i], steps.at[i]);
    REQUIRE(fits, FG_ERROR_SHAPE, "a slice of sizes %s from %s by steps of %s does not fit in the shape %s",
            shape_text(sizes), shape_text(starts), shape_text(steps), shape_text(bounds));
}

shape windows_shape(shape of, shape dims, shape sizes, shape steps, shape dilations) {
    bool fits = sizes.rank == dims.rank && steps.rank == dims.rank && dilations.rank == dims.rank;
    bool listed[MAX_RANK] = {0};
    shape counts = of;
    for (int i = 0; fits && i < dims.rank; i++) {
        int64_t dim = dims.at[i];
        fits = dim >= 0 && dim < of.rank && !listed[dim] && sizes.at[i] > 0 && steps.at[i] > 0 &&
               dilations.at[i] > 0 && slice_fits(of.at[dim], 0, sizes.at[i], dilations.at[i]);
        if (fits) {
            listed[dim] = true;
            int64_t span = size_add(size_mul(size_sub(sizes.at[i], 1), dilations.at[i]), 1);
            counts.at[dim] = size_add(size_div(size_sub(of.at[dim], span), steps.at[i]), 1);
        }
    }
    REQUIRE(fits, FG_ERROR_SHAPE, "windows of sizes %s, steps %s and dilations %s do not fit dims %s of %s",
            shape_text(sizes), shape_text(steps), shape_text(dilations), shape_text(dims), shape_text(of));
    return shape_joined(counts, sizes);
}
