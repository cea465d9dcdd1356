/* The pointwise primitives that are not PyTorch ops. The others are rows of their own groups. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/rules.h"

static value *fma_slope(const node *n, int operand, value *d) {
    return operand == 2 ? d : ir_mul(d, operand_of(n, 1 - operand));
}

static value *fmod_slope(const node *n, int operand, value *d) {
    if (operand == 0)
        return d;
    return ir_mul(ir_neg(d), CALL("trunc", ir_div(operand_of(n, 0), operand_of(n, 1))));
}

static values infer_fmod(op_args args) {
    refuse_bool(args);
    return infer_like_first(args);
}

static values infer_convert(op_args args) {
    return one(value_new(get_dtype(args, "dtype"), get_tensor(args, "x")->shape));
}

static values convert_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_convert(cotangents[0], operand_of(n, 0)->dtype));
}

static values infer_reinterpret(op_args args) {
    const value *x = get_tensor(args, "x");
    switch (x->dtype) {
    case FG_F32: return one(value_new(FG_I32, x->shape));
    case FG_I32: return one(value_new(FG_F32, x->shape));
    case FG_F64: return one(value_new(FG_I64, x->shape));
    case FG_I64: return one(value_new(FG_F64, x->shape));
    default: fail(FG_ERROR_DTYPE, "needs f32, i32, f64 or i64, not %s", value_type_text(x));
    }
}

static values infer_decode(op_args args) {
    const value *codes = get_tensor(args, "codes"), *scale = get_tensor(args, "scale");
    REQUIRE(codes->dtype == FG_U8 && scale->dtype == FG_F32, FG_ERROR_DTYPE,
            "needs u8 and f32, not %s and %s", value_type_text(codes), value_type_text(scale));
    return one(value_new(FG_F32, codes->shape));
}

static values infer_on_integers(op_args args) {
    REQUIRE(!dtype_is_float(get_tensor(args, "a")->dtype), FG_ERROR_DTYPE, "needs integers, not %s",
            value_type_text(get_tensor(args, "a")));
    return infer_fmod(args);
}

static values infer_random_bits(op_args args) {
    REQUIRE(get_tensor(args, "key")->dtype == FG_I64, FG_ERROR_DTYPE, "needs i64, not %s",
            value_type_text(get_tensor(args, "key")));
    return infer_like_first(args);
}

#define DECODER(name) name, "codes: Data, scale: Data", OP_POINTWISE | OP_INTERNAL, .infer = infer_decode

static const op rows[] = {
    {"round_down", "x: Tensor", REAL_FUNCTION | OP_INTERNAL, .primitive = PRIM_FLOOR,
     .infer = infer_like_first, .slope = slope_zero},
    {"round_to_even", "x: Tensor", REAL_FUNCTION | OP_INTERNAL, .primitive = PRIM_ROUND,
     .infer = infer_like_first, .slope = slope_zero},
    {"fma", "a: Operand, b: Operand, c: Operand", REAL_FUNCTION | OP_INTERNAL, .primitive = PRIM_FMA,
     .infer = infer_like_first, .slope = fma_slope},
    {"division_rest", "a: Operand, b: Operand", ARITHMETIC | OP_ROUND_NUMBERS | OP_INTERNAL,
     .primitive = PRIM_FMOD, .infer = infer_fmod, .slope = fmod_slope},
    {"convert", "x: Tensor, dtype: Dtype", OP_POINTWISE | OP_LINEAR | OP_INTERNAL, .primitive = PRIM_CONVERT,
     .infer = infer_convert, .vjp = convert_vjp, .of_complex = complex_convert},
    {"reinterpret", "x: Tensor", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_REINTERPRET,
     .infer = infer_reinterpret},
    {DECODER("decode_e4m3"), .primitive = PRIM_DECODE_E4M3},
    {DECODER("decode_e5m2"), .primitive = PRIM_DECODE_E5M2},
    {DECODER("decode_e2m1"), .primitive = PRIM_DECODE_E2M1},
    {"bit_and", "a: Operand, b: Operand", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_BIT_AND,
     .infer = infer_on_integers},
    {"bit_or", "a: Operand, b: Operand", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_BIT_OR,
     .infer = infer_on_integers},
    {"bit_xor", "a: Operand, b: Operand", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_BIT_XOR,
     .infer = infer_on_integers},
    {"shift_left", "a: Operand, count: Operand", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_SHIFT_LEFT,
     .infer = infer_on_integers},
    {"shift_right", "a: Operand, count: Operand", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_SHIFT_RIGHT,
     .infer = infer_on_integers},
    {"quotient", "a: Operand, b: Operand", OP_POINTWISE | OP_INTERNAL, .primitive = PRIM_QUOTIENT,
     .infer = infer_on_integers},
    {"random_bits", "key: Operand, counter: Operand", OP_POINTWISE | OP_INTERNAL,
     .primitive = PRIM_RANDOM_BITS, .infer = infer_random_bits},
};

const op_group pointwise_primitive_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
