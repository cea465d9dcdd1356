/* The primitives that make a tensor from no other. */
#include "trace/ops/rules.h"

/* Executors read `integer` for an integer dtype, which a float does not set. */
static void require_number_of(arg number, fg_dtype dtype) {
    REQUIRE(arg_is_number(number) && (number.kind != ARG_FLOAT || dtype_is_float(dtype)), FG_ERROR_DTYPE,
            "needs %s for the dtype %s", dtype_is_float(dtype) ? "numbers" : "whole numbers",
            dtype_name(dtype));
}

static values infer_constant(op_args args) {
    fg_dtype dtype = get_dtype(args, "dtype");
    require_number_of(get_arg(args, "number"), dtype);
    return one(value_new(dtype, (shape){0}));
}

static values infer_size(op_args args) {
    return one(value_new(FG_I64, (shape){0}));
}

static values infer_iota(op_args args) {
    fg_dtype dtype = get_dtype(args, "dtype");
    REQUIRE(dtype == FG_I32 || dtype == FG_I64, FG_ERROR_DTYPE, "counts in i32 or i64, not %s",
            dtype_name(dtype));
    return one(value_new(dtype, SHAPE(get_int(args, "count"))));
}

static values infer_literal(op_args args) {
    fg_dtype dtype = get_dtype(args, "dtype");
    arg numbers = get_arg(args, "numbers");
    REQUIRE(arg_is_list(numbers), FG_ERROR_ARGUMENT, "needs a list of numbers");
    for (int i = 0; i < numbers.count; i++)
        require_number_of(arg_item(numbers, i), dtype);
    return one(value_new(dtype, SHAPE(numbers.count)));
}

static const op rows[] = {
    {"constant", "number: Number, dtype: Dtype", OP_INTERNAL, .primitive = PRIM_CONSTANT,
     .infer = infer_constant},
    {"size_of", "size: Size", OP_INTERNAL, .primitive = PRIM_SIZE, .infer = infer_size},
    {"iota", "count: Size, dtype: Dtype", OP_INTERNAL, .primitive = PRIM_IOTA, .infer = infer_iota},
    {"literal", "numbers: Any, dtype: Dtype", OP_INTERNAL, .primitive = PRIM_LITERAL, .infer = infer_literal},
};

const op_group source_primitive_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
