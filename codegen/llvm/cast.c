/* Casts between dtypes. Those to and from f16 and bf16 work on the bits, unless the CPU has an instruction
 * that gives the same answer. */
#include "codegen/llvm/cast.h"

#include "codegen/llvm/lanes.h"
#include "codegen/llvm/object.h"

#include <math.h>

enum {
    F32_QUIET_NAN = 0x7fc00000,
    F32_INFINITY = 0x7f800000,
    F16_SIGN = 0x8000,
    F16_QUIET_NAN = 0x7e00,
    F16_INFINITY = 0x7c00,
    F16_LEAST_NORMAL = 0x0400,
    F16_DROPPED_BITS = 13,
    F16_REBIAS = (127 - 15) << 23, /* the difference between the two exponents' biases, in an f32's bits */
    BF16_DROPPED_BITS = 16,
};

static LLVMValueRef resized(const emitter *e, LLVMValueRef x, bool is_signed, fg_dtype to) {
    return LLVMBuildIntCast2(e->builder, x, type_beside(e, to, x), is_signed, "");
}

/* Drops the low `count` bits, rounding to the nearest even. */
static LLVMValueRef rounded_shift(const emitter *e, LLVMValueRef bits, int count) {
    LLVMValueRef odd = with_integer(e, LLVMAnd, with_integer(e, LLVMLShr, bits, count), 1);
    LLVMValueRef nudged = plus(e, with_integer(e, LLVMAdd, bits, (1 << (count - 1)) - 1), odd);
    return with_integer(e, LLVMLShr, nudged, count);
}

static LLVMValueRef widen_bf16(const emitter *e, LLVMValueRef x) {
    return real_from_bits(e, with_integer(e, LLVMShl, resized(e, x, false, FG_I32), BF16_DROPPED_BITS));
}

static LLVMValueRef narrow_to_bf16(const emitter *e, LLVMValueRef x) {
    LLVMValueRef bits = rounded_shift(e, bits_of(e, x), BF16_DROPPED_BITS);
    bits = choose(e, test_real(e, x, LLVMRealUNO, 0), integer_like(bits, F32_QUIET_NAN >> BF16_DROPPED_BITS),
                  bits);
    return resized(e, bits, false, FG_BF16);
}

static bool converts_f16(const emitter *e) {
    return has_features(e->target->features, "+f16c");
}

static LLVMTypeRef halves_beside(const emitter *e, LLVMValueRef x) {
    return LLVMVectorType(LLVMHalfTypeInContext(e->context), (unsigned)lanes_of(x));
}

static LLVMValueRef widen_by_instruction(const emitter *e, LLVMValueRef x) {
    LLVMValueRef halves = LLVMBuildBitCast(e->builder, x, halves_beside(e, x), "");
    return LLVMBuildFPExt(e->builder, halves, type_beside(e, FG_F32, x), "");
}

/* The instruction would keep some of a nan's payload. */
static LLVMValueRef narrow_by_instruction(const emitter *e, LLVMValueRef x) {
    LLVMValueRef plain_nan = INTRINSIC(e, "llvm.copysign", real_like(x, NAN), x);
    x = choose(e, test_real(e, x, LLVMRealUNO, 0), plain_nan, x);
    LLVMValueRef halves = LLVMBuildFPTrunc(e->builder, x, halves_beside(e, x), "");
    return LLVMBuildBitCast(e->builder, halves, type_beside(e, FG_F16, x), "");
}

/* A normal number only has its fields moved. A subnormal one is a count of units of 2^-24. */
static LLVMValueRef widen_f16(const emitter *e, LLVMValueRef x) {
    if (converts_f16(e))
        return widen_by_instruction(e, x);
    LLVMValueRef half = resized(e, x, true, FG_I32), magnitude = with_integer(e, LLVMAnd, half, F16_SIGN - 1);
    LLVMValueRef units = LLVMBuildSIToFP(e->builder, magnitude, type_beside(e, FG_F32, x), "");
    LLVMValueRef subnormal = bits_of(e, product(e, units, real_like(units, 0x1p-24)));

    LLVMValueRef bits =
        with_integer(e, LLVMAdd, with_integer(e, LLVMShl, magnitude, F16_DROPPED_BITS), F16_REBIAS);
    bits = choose(e, test_integer(e, magnitude, LLVMIntSLT, F16_LEAST_NORMAL), subnormal, bits);
    bits = choose(e, test_integer(e, magnitude, LLVMIntEQ, F16_INFINITY), integer_like(bits, F32_INFINITY),
                  bits);
    bits = choose(e, test_integer(e, magnitude, LLVMIntSGT, F16_INFINITY), integer_like(bits, F32_QUIET_NAN),
                  bits);
    return real_from_bits(e, LLVMBuildOr(e->builder, bits, with_integer(e, LLVMAnd, half, INT32_MIN), ""));
}

static LLVMValueRef narrow_to_f16(const emitter *e, LLVMValueRef x) {
    if (converts_f16(e))
        return narrow_by_instruction(e, x);
    // Between 0.5 and 1 the floats are as far apart as f16's subnormals, so adding 0.5 rounds to one of them.
    LLVMValueRef magnitude = INTRINSIC(e, "llvm.fabs", x), half = real_like(x, 0.5);
    LLVMValueRef subnormal = minus(e, bits_of(e, plus(e, magnitude, half)), bits_of(e, half));

    LLVMValueRef bits =
        rounded_shift(e, with_integer(e, LLVMSub, bits_of(e, magnitude), F16_REBIAS), F16_DROPPED_BITS);
    bits = INTRINSIC(e, "llvm.smin", bits, integer_like(bits, F16_INFINITY));
    bits = choose(e, test_real(e, magnitude, LLVMRealOLT, 0x1p-14), subnormal, bits);
    bits = choose(e, test_real(e, x, LLVMRealUNO, 0), integer_like(bits, F16_QUIET_NAN), bits);
    LLVMValueRef sign = with_integer(e, LLVMAnd, with_integer(e, LLVMLShr, bits_of(e, x), 16), F16_SIGN);
    return resized(e, LLVMBuildOr(e->builder, bits, sign, ""), false, FG_F16);
}

static LLVMValueRef truncate_to_integer(const emitter *e, LLVMValueRef x, fg_dtype from, fg_dtype to) {
    // An f32 too large for i32 is a multiple of 256, so a byte needs no i64, which few CPUs convert in
    // vectors.
    bool through_i32 = from == FG_F32 && dtype_size(to) == 1;
    LLVMValueRef whole = LLVMBuildFPToSI(e->builder, x, type_beside(e, through_i32 ? FG_I32 : FG_I64, x), "");
    LLVMValueRef fits =
        test_real(e, INTRINSIC(e, "llvm.fabs", x), LLVMRealOLT, through_i32 ? 0x1p31 : 0x1p63);
    return resized(e, choose(e, fits, whole, integer_like(whole, through_i32 ? 0 : INT64_MIN)), true, to);
}

LLVMValueRef emit_cast(const emitter *e, LLVMValueRef x, fg_dtype from, fg_dtype to) {
    if (from == to)
        return x;
    if (dtype_is_half(from))
        return emit_cast(e, from == FG_F16 ? widen_f16(e, x) : widen_bf16(e, x), FG_F32, to);
    if (dtype_is_half(to))
        return (to == FG_F16 ? narrow_to_f16 : narrow_to_bf16)(e, emit_cast(e, x, from, FG_F32));
    if (to == FG_BOOL)
        return dtype_is_float(from) ? test_real(e, x, LLVMRealUNE, 0) : test_integer(e, x, LLVMIntNE, 0);

    LLVMTypeRef type = type_beside(e, to, x);
    if (dtype_is_float(from))
        return dtype_is_float(to) ? LLVMBuildFPCast(e->builder, x, type, "")
                                  : truncate_to_integer(e, x, from, to);
    if (!dtype_is_float(to))
        return resized(e, x, dtype_is_signed(from), to);
    return LLVMBuildCast(e->builder, dtype_is_signed(from) ? LLVMSIToFP : LLVMUIToFP, x, type, "");
}
