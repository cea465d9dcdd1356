/* Ops that make a tensor from numbers. Elements are computed from their positions, so that a factory fuses
 * into whatever reads it and takes no memory. */
#include "trace/ops/factories.h"

/* PyTorch lets a lone f16 or bf16 element overflow to infinity. */
value *filling(arg fill, fg_dtype dtype, shape sizes) {
    bool may_overflow = dtype_is_half(dtype) && shape_equal(sizes, shape_filled(sizes.rank, 1));
    require_fill_value(fill, may_overflow ? FG_F64 : dtype);
    return ir_broadcast(ir_operand(fill, dtype), sizes);
}

value *new_tensor(value *x, value *model, op_args args) {
    x = model ? CALL("laid_out_like", model, x) : CALL("clone", x);
    return get_bool(args, "requires_grad") ? CALL("new_leaf", x) : x;
}

static value *tensor_from_tensor(op_args args) {
    value *x = get_tensor(args, "data");
    return new_tensor(ir_convert(ir_detach(x), chosen_dtype(args, x->dtype)), NULL, args);
}

typedef VECTOR(arg) number_list;

/* Appends the numbers of `data`, which must have the sizes from `depth` on. */
static void collect_numbers(arg data, const shape *sizes, int depth, number_list *numbers) {
    if (depth == sizes->rank && !arg_is_list(data)) {
        REQUIRE(arg_is_number(data), FG_ERROR_ARGUMENT,
                "data must be a number or nested lists of numbers; use stack to join tensors");
        PUSH(*numbers, data);
        return;
    }
    REQUIRE(depth < sizes->rank && arg_is_list(data) && data.count == sizes->at[depth], FG_ERROR_SHAPE,
            "the lists are ragged: the first entries give the shape %s, and another differs at dim %d",
            shape_text(*sizes), depth);
    for (int i = 0; i < data.count; i++)
        collect_numbers(arg_item(data, i), sizes, depth + 1, numbers);
}

static value *flat_tensor(const arg *numbers, int count, fg_dtype dtype) {
    if (dtype_is_complex(dtype)) {
        arg *reals = NEW(arg, count), *imaginaries = NEW(arg, count);
        for (int i = 0; i < count; i++)
            reals[i] = arg_float(numbers[i].real), imaginaries[i] = arg_float(arg_imaginary(numbers[i]));
        value *real = flat_tensor(reals, count, dtype_of_parts(dtype));
        return ir_complex(real, flat_tensor(imaginaries, count, real->dtype));
    }
    element *elements = NEW(element, count);
    for (int i = 0; i < count; i++) {
        if (!dtype_is_float(dtype))
            require_fill_value(numbers[i], dtype);
        elements[i] = arg_element(numbers[i], dtype);
    }
    return count == 1 ? ir_constant(elements[0], dtype) : ir_literal(elements, count, dtype);
}

static value *tensor_from_numbers(op_args args) {
    arg data = get_arg(args, "data");
    shape sizes = {0};
    for (arg first = data; arg_is_list(first); first = first.count ? arg_item(first, 0) : arg_none())
        shape_push(&sizes, first.count);
    number_list numbers = {0};
    collect_numbers(data, &sizes, 0, &numbers);

    fg_dtype dtype = chosen_dtype(args, numbers.count ? result_dtype(numbers.at, numbers.count) : FG_F32);
    return new_tensor(ir_reshape(flat_tensor(numbers.at, numbers.count, dtype), sizes), NULL, args);
}

/* For a factory that takes either a `size`, or an `input` whose shape and dtype it copies. */
static value *filled(op_args args, arg fill, fg_dtype usual) {
    value *model = has_parameter(args, "input") ? get_tensor(args, "input") : NULL;
    fg_dtype dtype = chosen_dtype(args, model ? model->dtype : usual);
    if (fill.tensor)
        fill.tensor = ir_detach(fill.tensor);
    return new_tensor(filling(fill, dtype, model ? model->shape : get_ints(args, "size")), model, args);
}

static value *zeros(op_args args) {
    return filled(args, ARG(0), FG_F32);
}

static value *ones(op_args args) {
    return filled(args, ARG(1), FG_F32);
}

/* A tensor stands for the Python number that it holds. */
static value *full(op_args args) {
    arg fill = get_arg(args, "fill_value");
    fg_dtype given = RESULT_DTYPE(fill), whole = given == FG_BOOL ? FG_BOOL : FG_I64;
    return filled(args, fill, dtype_is_complex(given) ? FG_C64 : dtype_is_float(given) ? FG_F32 : whole);
}

static void check_range(arg start, arg end, arg step) {
    REQUIRE(step.real > 0 || step.real < 0, FG_ERROR_ARGUMENT, "step must be nonzero");
    REQUIRE(isfinite(start.real) && isfinite(end.real) &&
                (step.real > 0 ? end.real >= start.real : end.real <= start.real),
            FG_ERROR_ARGUMENT, "steps of %g do not lead from %g to %g", step.real, start.real, end.real);
}

static int64_t range_length(arg start, arg end, arg step) {
    check_range(start, end, step);
    double length = ceil((end.real - start.real) / step.real);
    REQUIRE(length < 0x1p62, FG_ERROR_LIMIT, "a range of %g elements is too long", length);
    int64_t span = 0;
    bool integral = !dtype_is_float(RESULT_DTYPE(start, end, step));
    if (!integral || __builtin_sub_overflow(end.integer, start.integer, &span))
        return (int64_t)length;
    return max_i64(span / step.integer + (span % step.integer != 0), 0); // doubles hold only 53 bits
}

static arg as_held_by(arg number, fg_dtype dtype) {
    require_fill_value(number, dtype);
    return arg_number(arg_element(number, dtype), dtype);
}

/* A float among the three is served if it is whole. */
static int64_t whole_number(arg number, int64_t named) {
    if (number.kind == ARG_FLOAT && (number.real != trunc(number.real) || fabs(number.real) > 0x1p53))
        size_fixed(named);
    return number.kind == ARG_FLOAT ? (int64_t)number.real : number.integer;
}

static int64_t named_range_length(arg start, arg end, arg step) {
    int64_t named = arg_is_named_size(end) ? end.integer : start.integer, by = whole_number(step, named);
    int64_t from = whole_number(start, named), to = whole_number(end, named);
    REQUIRE(by, FG_ERROR_ARGUMENT, "step must be nonzero");
    REQUIRE(by > 0 ? size_at_most(from, to) : size_at_most(to, from), FG_ERROR_ARGUMENT,
            "steps of %" PRId64 " do not lead from %s to %s", by, size_text(from), size_text(to));
    return by > 0 ? size_ceil_div(size_sub(to, from), by)
                  : size_ceil_div(size_sub(from, to), size_sub(0, by));
}

static value *range(arg start, arg end, arg step, op_args args) {
    bool fractional = dtype_is_float(RESULT_DTYPE(start, end, step));
    bool is_named = arg_is_named_size(start) || arg_is_named_size(end);
    fg_dtype dtype = chosen_dtype(args, fractional ? FG_F32 : FG_I64);
    REQUIRE(dtype != FG_BOOL, FG_ERROR_DTYPE, "cannot count in bool");
    if (dtype == FG_I64 &&
        !is_named) { // only for this dtype does PyTorch truncate before it finds the length
        check_range(start, end, step);
        start = as_held_by(start, dtype), end = as_held_by(end, dtype), step = as_held_by(step, dtype);
    }
    fg_dtype working = dtype_is_float(dtype) ? FG_F64 : FG_I64;
    value *x = ir_iota(SHAPE((is_named ? named_range_length : range_length)(start, end, step)), 0, working);
    if (step.real != 1)
        x = ir_mul(x, ir_operand(step, working));
    if (start.real != 0)
        x = ir_add(x, ir_operand(start, working));
    return new_tensor(ir_convert(x, dtype), NULL, args);
}

static value *arange_to(op_args args) {
    return range(ARG(0), get_arg(args, "end"), ARG(1), args);
}

static value *arange(op_args args) {
    return range(get_arg(args, "start"), get_arg(args, "end"), get_arg(args, "step"), args);
}

/* Each half is counted from its own end, so both ends are exact. */
static value *evenly_spaced(arg first, arg final, int64_t count, fg_dtype dtype) {
    if (dtype_is_complex(dtype)) {
        value *real = evenly_spaced(ARG(first.real), ARG(final.real), count, dtype_of_parts(dtype));
        return ir_complex(
            real, evenly_spaced(ARG(arg_imaginary(first)), ARG(arg_imaginary(final)), count, real->dtype));
    }
    REQUIRE(size_at_most(0, count), FG_ERROR_ARGUMENT, "steps cannot be negative, but is %s",
            size_text(count));
    REQUIRE(dtype != FG_BOOL || count < 2, FG_ERROR_DTYPE, "cannot count in bool");
    if (count < 2)
        return filling(first, dtype, SHAPE(count));

    double start = as_held_by(first, dtype).real, end = as_held_by(final, dtype).real;
    value *last = ir_size(size_sub(count, 1), FG_F64),
          *step = over_size(end - start, size_sub(count, 1), FG_F64);
    value *position = ir_iota(SHAPE(count), 0, FG_F64);
    value *from_start = ir_add(ir_mul(position, step), start);
    value *from_end = ir_sub(end, ir_mul(ir_sub(last, position), step));
    value *x = ir_where(ir_lt(position, size_div(count, 2)), from_start, from_end);
    return ir_convert(size_is_named(count) ? ir_where(ir_eq(position, 0), start, x) : x,
                      dtype); // it may be 1
}

static value *linspace(op_args args) {
    arg start = get_arg(args, "start"), end = get_arg(args, "end");
    fg_dtype dtype = chosen_dtype(args, promote_dtypes(RESULT_DTYPE(start, end), FG_F32));
    return new_tensor(evenly_spaced(start, end, get_int(args, "steps"), dtype), NULL, args);
}

static value *eye(op_args args) {
    int64_t row_count = get_int(args, "n");
    shape sizes = SHAPE(row_count, is_given(args, "m") ? get_int(args, "m") : row_count);
    fg_dtype counter = promote_dtypes(position_dtype(sizes.at[0]), position_dtype(sizes.at[1]));
    value *row = ir_iota(sizes, 0, counter), *column = ir_iota(sizes, 1, counter);
    return new_tensor(ir_convert(ir_eq(row, column), chosen_dtype(args, FG_F32)), NULL, args);
}

static const op rows[] = {
    {"tensor", "data: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = tensor_from_tensor},
    {"tensor", "data: Any, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = tensor_from_numbers},
    {"zeros", "size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = zeros},
    {"ones", "size: Sizes, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = ones},
    {"full", "size: Sizes, fill_value: Amount, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = full},
    {"arange", "end: Quantity, " FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = arange_to},
    {"arange", "start: Quantity, end: Quantity, step: Number = 1, " FACTORY_OPTIONS, OP_SEE_THROUGH,
     .decompose = arange},
    {"linspace", "start: Number, end: Number, steps: Size, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = linspace},
    {"eye", "n: Size, m: Size? = None, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = eye},
    {"zeros_like", "input: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = zeros},
    {"ones_like", "input: Data, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX, .decompose = ones},
    {"full_like", "input: Data, fill_value: Amount, " FACTORY_OPTIONS, OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = full},
};

const op_group factories_ops = {"factories", rows, LENGTH(rows), .takes_named_sizes = true};
