#include "trace/ops/idioms.h"

void require_floating(const value *x, const char *name) {
    REQUIRE(dtype_is_float(x->dtype), FG_ERROR_DTYPE, "%s must be floating point, but is %s", name,
            value_type_text(x));
}

void require_inexact(const value *x, const char *name) {
    if (!dtype_is_complex(x->dtype))
        require_floating(x, name);
}

void require_rank(const value *x, const char *name, int lowest, int highest) {
    if (x->shape.rank >= lowest && x->shape.rank <= highest)
        return;
    const char *wanted = lowest == highest     ? format("%d", lowest)
                         : highest == MAX_RANK ? format("at least %d", lowest)
                                               : format("%d to %d", lowest, highest);
    fail(FG_ERROR_SHAPE, "the number of dims of %s must be %s, but its shape is %s", name, wanted,
         shape_text(x->shape));
}

void require_shape(const value *x, const char *name, shape sizes) {
    REQUIRE(shape_equal(x->shape, sizes), FG_ERROR_SHAPE, "%s must have shape %s, but has %s", name,
            shape_text(sizes), shape_text(x->shape));
}

static bool number_fits(arg number, fg_dtype dtype) {
    if (arg_is_named_size(number))
        return dtype == FG_BOOL || (dtype_is_differentiable(dtype) && dtype != FG_F16) ||
               (size_at_most(dtype == FG_F16 ? -65504 : DTYPES[dtype].lowest, number.integer) &&
                size_at_most(number.integer, dtype == FG_F16 ? 65504 : DTYPES[dtype].highest));
    if (dtype_is_complex(dtype))
        return number_fits(arg_float(number.real), dtype_of_parts(dtype)) &&
               number_fits(arg_float(arg_imaginary(number)), dtype_of_parts(dtype));
    if (dtype == FG_BOOL || dtype == FG_F64)
        return true;
    if (dtype_is_float(dtype))
        return !isfinite(number.real) || fabs(number.real) <= dtype_largest(dtype);
    double highest = (double)DTYPES[dtype].highest, lowest = (double)DTYPES[dtype].lowest;
    return number.real >= (dtype == FG_U8 && number.kind == ARG_INT ? -highest : lowest) &&
           number.real <= highest;
}

void require_fill_value(arg fill, fg_dtype dtype) {
    if (fill.tensor)
        require_rank(fill.tensor, "the value", 0, 0);
    else
        REQUIRE(number_fits(fill, dtype), FG_ERROR_DTYPE,
                "the value %g cannot be converted to %s without overflow", fill.real, dtype_name(dtype));
}

int get_choice(op_args args, const char *name, const char *choices) {
    return find_choice(get_string(args, name), name, choices);
}

int find_choice(const char *given, const char *name, const char *choices) {
    const char *word = choices;
    for (int position = 0; *word; position++) {
        size_t length = strcspn(word, ",");
        if (strlen(given) == length && strncmp(word, given, length) == 0)
            return position;
        word += length + strspn(word + length, ", ");
    }
    fail(FG_ERROR_ARGUMENT, "%s is \"%s\", but must be one of %s", name, given, choices);
}

fg_dtype chosen_dtype(op_args args, fg_dtype otherwise) {
    return is_given(args, "dtype") ? get_dtype(args, "dtype") : otherwise;
}

shape per_dim(arg given, const char *name, int count, int64_t least) {
    shape numbers = arg_shape(given);
    REQUIRE(numbers.rank == 1 || numbers.rank == count, FG_ERROR_ARGUMENT,
            "%s must be one number or a list of %d, but is %s", name, count, shape_text(numbers));
    for (int i = 0; i < numbers.rank; i++)
        REQUIRE(numbers.at[i] >= least && numbers.at[i] <= INT32_MAX, FG_ERROR_ARGUMENT,
                "%s must be from %" PRId64 " to %d, but is %s", name, least, INT32_MAX, shape_text(numbers));
    return numbers.rank == count ? numbers : shape_filled(count, numbers.at[0]);
}

value *widened(value *x) {
    return x && dtype_is_half(x->dtype) ? ir_convert(x, FG_F32) : x;
}

value *times_number(value *x, arg factor) {
    return arg_is(factor, 1) ? x : ir_mul(x, ir_operand(factor, x->dtype));
}

value *over_size(double number, int64_t size, fg_dtype dtype) {
    return size_is_named(size) ? ir_convert(ir_div(number, ir_size(size, FG_F64)), dtype)
                               : ir_operand(ARG(number / (double)size), dtype);
}

value *at_least_1d(value *x) {
    return x->shape.rank ? x : ir_unsqueeze(x, 0);
}

int64_t reduced_count(const value *x, shape dims) {
    return shape_count(shape_permuted(x->shape, dims));
}

value *keeping_dims(value *reduced, shape dims, bool keepdim) {
    shape sizes = reduced->shape;
    for (int i = 0; keepdim && i < dims.rank; i++)
        sizes = shape_inserted(sizes, (int)dims.at[i], 1);
    return ir_reshape(reduced, sizes);
}

value *mean_keeping(value *x, shape dims) {
    return ir_div(ir_reduce_keeping(PRIM_REDUCE_SUM, x, dims), reduced_count(x, dims));
}

/* A sum of f32 in f64 has bits to spare. For f64, the mean of the deviations corrects a first estimate. */
value *center_of(value *x, shape dims) {
    value *mean = mean_keeping(ir_convert(x, FG_F64), dims);
    if (x->dtype != FG_F64)
        return ir_convert(mean, x->dtype);
    value *estimate = ir_where(ir_lt(ir_abs(mean), INFINITY), ir_detach(mean), 0);
    return ir_add(estimate, mean_keeping(ir_sub(x, estimate), dims));
}

shape dims_between(int start, int end) {
    shape dims = {0};
    for (int dim = start; dim < end; dim++)
        shape_push(&dims, dim);
    return dims;
}

value *along_dim(value *vector, int dim, int rank) {
    return ir_reshape(vector, shape_with(shape_filled(rank, 1), dim, shape_count(vector->shape)));
}

fg_dtype position_dtype(int64_t count) {
    return size_at_most(count, INT32_MAX) ? FG_I32 : FG_I64;
}

value *checked_index(value *index, int64_t size) {
    REQUIRE(index->dtype == FG_I32 || index->dtype == FG_I64, FG_ERROR_DTYPE,
            "an index must be i64 or i32, but is %s", value_type_text(index));
    index = ir_convert(index, FG_I64);
    if (shape_count(index->shape) == 0)
        return index;
    const char *message = format("an index is outside the range [0, %s)", size_text(size));
    REQUIRE(size > 0, FG_ERROR_INDEX, "%s", message);
    ir_ensure(ir_and(ir_ge(index, 0), ir_lt(index, size)), FG_ERROR_INDEX, message);
    return index;
}

value *take_slices(value *x, int dim, value *index) {
    shape sizes = shape_with(x->shape, dim, index->shape.at[0]);
    return ir_take(x, dim, ir_broadcast(along_dim(index, dim, sizes.rank), sizes));
}

value *pad_dim(value *x, int dim, int64_t before, int64_t after) {
    shape none = shape_filled(x->shape.rank, 0);
    return ir_pad(x, shape_with(none, dim, before), shape_with(none, dim, after), ARG(0));
}
