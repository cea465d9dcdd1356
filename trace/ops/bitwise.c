/* Ops on the bits of integers and bools, and on the sign bit of floats. */
#include "trace/ops/idioms.h"

static void refuse_floats(const value *x) {
    REQUIRE(!dtype_is_float(x->dtype), FG_ERROR_DTYPE, "takes integers and bools, not %s",
            dtype_name(x->dtype));
}

static value *combine_bits(op_args args, primitive of_integers, primitive of_bools) {
    value *a = get_tensor(args, "input");
    refuse_floats(a);
    return ir_binary(a->dtype == FG_BOOL ? of_bools : of_integers, ARG(a), get_arg(args, "other"));
}

static value *bitwise_and(op_args args) {
    return combine_bits(args, PRIM_BIT_AND, PRIM_MUL);
}

static value *bitwise_or(op_args args) {
    return combine_bits(args, PRIM_BIT_OR, PRIM_ADD);
}

static value *bitwise_xor(op_args args) {
    return combine_bits(args, PRIM_BIT_XOR, PRIM_NE);
}

static value *bitwise_not(op_args args) {
    value *x = get_tensor(args, "input");
    refuse_floats(x);
    return x->dtype == FG_BOOL ? ir_not(x) : ir_binary(PRIM_BIT_XOR, ARG(x), ARG(-1));
}

static value *logical_xor(op_args args) {
    value *a = ir_convert(get_tensor(args, "input"), FG_BOOL);
    return ir_ne(a, ir_convert(get_tensor(args, "other"), FG_BOOL));
}

/* A count that is negative, or not below the width, shifts every bit out. The primitives would wrap it. */
static value *shift(op_args args, primitive p) {
    value *x = get_tensor(args, "input"), *count = get_tensor(args, "other");
    REQUIRE(DTYPES[x->dtype].category == CATEGORY_INTEGER, FG_ERROR_DTYPE, "takes integers, not %s",
            dtype_name(x->dtype));
    int64_t last = 8 * dtype_size(x->dtype) - 1;
    value *shifted = ir_binary(p, ARG(x), ARG(count));
    element known;
    if (constant_of(count, &known) && known.integer >= 0 && known.integer <= last)
        return shifted;
    bool keeps_sign = p == PRIM_SHIFT_RIGHT && dtype_is_signed(x->dtype);
    value *emptied = keeps_sign ? ir_binary(p, ARG(x), ARG(last)) : ir_like(x, 0);
    return ir_where(ir_and(ir_ge(count, 0), ir_le(count, last)), shifted, emptied);
}

static value *left_shift(op_args args) {
    return shift(args, PRIM_SHIFT_LEFT);
}

static value *right_shift(op_args args) {
    return shift(args, PRIM_SHIFT_RIGHT);
}

static value *sign_bit(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_lt(dtype_is_float(x->dtype) ? ir_unary(PRIM_REINTERPRET, x) : x, 0);
}

static value *copy_sign(op_args args) {
    value *size = ir_abs(get_tensor(args, "input"));
    return ir_where(CALL("signbit", get_tensor(args, "other")), ir_neg(size), size);
}

/* 1 where the sign was kept, -1 where it was changed, and 0 at the kink. */
static value *copy_sign_slope(const node *n, int operand, value *d) {
    if (operand == 1)
        return ir_like(d, 0);
    value *x = ir_detach(operand_of(n, 0));
    return ir_mul(d, ir_where(ir_eq(x, 0), 0, ir_div(ir_detach(result_of(n)), x)));
}

#define PAIR "input: Operand, other: Operand"

static const op rows[] = {
    {"bitwise_and", PAIR, OP_POINTWISE, .decompose = bitwise_and},
    {"bitwise_or", PAIR, OP_POINTWISE, .decompose = bitwise_or},
    {"bitwise_xor", PAIR, OP_POINTWISE, .decompose = bitwise_xor},
    {"bitwise_not", "input: Tensor", OP_POINTWISE, .decompose = bitwise_not},
    {"bitwise_left_shift", PAIR, OP_POINTWISE, .decompose = left_shift},
    {"bitwise_right_shift", PAIR, OP_POINTWISE, .decompose = right_shift},
    {"logical_xor", "input: Data, other: Data", OP_POINTWISE | OP_COMPLEX, .decompose = logical_xor},
    {"signbit", "input: Tensor", ARITHMETIC, .decompose = sign_bit},
    {"copysign", "input: Tensor, other: Operand", REAL_FUNCTION, .decompose = copy_sign,
     .slope = copy_sign_slope},
    {"bitwise_and_", .in_place_of = "bitwise_and"},
    {"bitwise_or_", .in_place_of = "bitwise_or"},
    {"bitwise_xor_", .in_place_of = "bitwise_xor"},
    {"bitwise_left_shift_", .in_place_of = "bitwise_left_shift"},
    {"bitwise_right_shift_", .in_place_of = "bitwise_right_shift"},
};

const op_group bitwise_ops = {"bitwise", rows, LENGTH(rows), .takes_named_sizes = true};
