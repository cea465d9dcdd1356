/* The pointwise primitives, as vector instructions. No fast-math flag is set, so LLVM rounds as the trace
 * reads: an expression gives the same bits in every kernel that computes it. */
#include "codegen/llvm/cast.h"
#include "codegen/llvm/lanes.h"
#include "codegen/llvm/math.h"
#include "codegen/llvm/minifloat.h"
#include "runtime/random.h"
#include "trace/op.h"

/* A nan if there is one, or else `b` only if it beats `a`. A comparison that selects one of its own operands
 * is one instruction on x86, and a constant is known not to be nan, so relu is that one instruction. */
static LLVMValueRef real_extreme(const emitter *e, LLVMRealPredicate beats, LLVMValueRef a, LLVMValueRef b) {
    LLVMValueRef winner = choose(e, LLVMBuildFCmp(e->builder, beats, b, a, ""), b, a);
    LLVMValueRef is_nan = test_real(e, b, LLVMRealUNO, 0);
    return LLVMIsNull(is_nan) ? winner : choose(e, is_nan, b, winner);
}

static LLVMValueRef emit_real(const emitter *e, primitive p, const LLVMValueRef *x) {
    switch (p) {
    case PRIM_EXP: return emit_exp(e, x[0]);
    case PRIM_EXPM1: return emit_expm1(e, x[0]);
    case PRIM_LOG: return emit_log(e, x[0]);
    case PRIM_LOG1P: return emit_log1p(e, x[0]);
    case PRIM_SQRT: return INTRINSIC(e, "llvm.sqrt", x[0]);
    case PRIM_SIN:
    case PRIM_COS:
    case PRIM_TAN: return emit_trigonometric(e, p, x[0]);
    case PRIM_TANH: return emit_tanh(e, x[0]);
    case PRIM_ERF: return emit_erf(e, x[0]);
    case PRIM_ERFC: return emit_erfc(e, x[0]);
    case PRIM_LGAMMA: return emit_lgamma(e, x[0]);
    case PRIM_FLOOR: return INTRINSIC(e, "llvm.floor", x[0]);
    case PRIM_ROUND: return INTRINSIC(e, "llvm.rint", x[0]);
    case PRIM_DIV: return ratio(e, x[0], x[1]);
    case PRIM_ATAN2: return emit_libm(e, "atan2", x, 2);
    case PRIM_FMA: return multiply_add(e, x[0], x[1], x[2]);
    case PRIM_NEG: return LLVMBuildFNeg(e->builder, x[0], "");
    case PRIM_ABS: return INTRINSIC(e, "llvm.fabs", x[0]);
    case PRIM_ADD: return plus(e, x[0], x[1]);
    case PRIM_SUB: return minus(e, x[0], x[1]);
    case PRIM_MUL: return product(e, x[0], x[1]);
    case PRIM_POW: return emit_libm(e, "pow", x, 2);
    case PRIM_FMOD: return emit_fmod(e, x);
    case PRIM_MAXIMUM: return real_extreme(e, LLVMRealOGT, x[0], x[1]);
    case PRIM_MINIMUM: return real_extreme(e, LLVMRealOLT, x[0], x[1]);
    case PRIM_EQ: return LLVMBuildFCmp(e->builder, LLVMRealOEQ, x[0], x[1], "");
    case PRIM_NE: return LLVMBuildFCmp(e->builder, LLVMRealUNE, x[0], x[1], "");
    case PRIM_LT: return LLVMBuildFCmp(e->builder, LLVMRealOLT, x[0], x[1], "");
    case PRIM_LE: return LLVMBuildFCmp(e->builder, LLVMRealOLE, x[0], x[1], "");
    default: fail(FG_ERROR_INTERNAL, "%s does not take floats", primitive_op(p)->name);
    }
}

/* The CPU traps on a divisor of 0, and of -1 under the least integer. For both, the quotient is a * b. */
static LLVMValueRef integer_division(const emitter *e, primitive p, bool is_signed, LLVMValueRef a,
                                     LLVMValueRef b) {
    // A lane past the end of a tensor may be undefined, yet must be tested as it is used.
    if (!LLVMIsConstant(b))
        b = LLVMBuildFreeze(e->builder, b, "");
    LLVMValueRef traps = test_integer(e, b, LLVMIntEQ, 0);
    if (is_signed)
        traps = LLVMBuildOr(e->builder, traps, test_integer(e, b, LLVMIntEQ, -1), "");
    LLVMValueRef divisor = choose(e, traps, integer_like(b, 1), b);
    if (p == PRIM_FMOD)
        return LLVMBuildBinOp(e->builder, is_signed ? LLVMSRem : LLVMURem, a, divisor, "");
    LLVMValueRef quotient = LLVMBuildBinOp(e->builder, is_signed ? LLVMSDiv : LLVMUDiv, a, divisor, "");
    return choose(e, traps, product(e, a, b), quotient);
}

/* By squaring, until no lane has any bits of its exponent left. */
static LLVMValueRef unsigned_power(const emitter *e, LLVMValueRef base, LLVMValueRef exponent) {
    exponent = LLVMBuildFreeze(e->builder, exponent, "");
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder);
    LLVMBasicBlockRef loop = block_at_end(e, "square"), after = block_at_end(e, "raised");
    LLVMBuildBr(e->builder, loop);
    LLVMPositionBuilderAtEnd(e->builder, loop);
    LLVMValueRef so_far = phi_starting(e, before, integer_like(base, 1));
    LLVMValueRef square = phi_starting(e, before, base), bits = phi_starting(e, before, exponent);

    LLVMValueRef odd = test_integer(e, with_integer(e, LLVMAnd, bits, 1), LLVMIntNE, 0);
    LLVMValueRef power = choose(e, odd, product(e, so_far, square), so_far);
    LLVMValueRef left = with_integer(e, LLVMLShr, bits, 1);
    phi_from(so_far, loop, power);
    phi_from(square, loop, product(e, square, square));
    phi_from(bits, loop, left);
    LLVMBuildCondBr(e->builder, any_lane(e, test_integer(e, left, LLVMIntNE, 0)), loop, after);
    LLVMPositionBuilderAtEnd(e->builder, after);
    return power;
}

static LLVMValueRef integer_magnitude(const emitter *e, LLVMValueRef x) {
    return INTRINSIC(e, "llvm.abs", x, LLVMConstNull(LLVMInt1TypeInContext(e->context)));
}

/* Under a negative exponent only 1 and -1 do not truncate to 0, and for those its sign makes no difference.
 */
static LLVMValueRef signed_power(const emitter *e, LLVMValueRef base, LLVMValueRef exponent) {
    LLVMValueRef vanishes = LLVMBuildAnd(e->builder, test_integer(e, exponent, LLVMIntSLT, 0),
                                         test_integer(e, integer_magnitude(e, base), LLVMIntNE, 1), "");
    return choose(e, vanishes, integer_like(base, 0),
                  unsigned_power(e, base, integer_magnitude(e, exponent)));
}

static LLVMValueRef shifted(const emitter *e, LLVMOpcode shift, LLVMValueRef x, LLVMValueRef count) {
    count = with_integer(e, LLVMAnd, count, LLVMGetIntTypeWidth(LLVMGetElementType(LLVMTypeOf(x))) - 1);
    return LLVMBuildBinOp(e->builder, shift, x, count, "");
}

static LLVMValueRef xor_shifted(const emitter *e, LLVMValueRef bits, int count) {
    return LLVMBuildXor(e->builder, bits, with_integer(e, LLVMLShr, bits, count), "");
}

static LLVMValueRef emit_random_bits(const emitter *e, LLVMValueRef key, LLVMValueRef counter) {
    LLVMValueRef bits =
        with_integer(e, LLVMMul, with_integer(e, LLVMAdd, counter, 1), (int64_t)RANDOM_INCREMENT);
    bits = with_integer(e, LLVMMul, xor_shifted(e, plus(e, key, bits), 30), (int64_t)RANDOM_MULTIPLIER_1);
    bits = with_integer(e, LLVMMul, xor_shifted(e, bits, 27), (int64_t)RANDOM_MULTIPLIER_2);
    return xor_shifted(e, bits, 31);
}

static LLVMValueRef emit_integer(const emitter *e, primitive p, bool is_signed, const LLVMValueRef *x) {
    switch (p) {
    case PRIM_NEG: return LLVMBuildNeg(e->builder, x[0], "");
    case PRIM_ABS: return is_signed ? integer_magnitude(e, x[0]) : x[0];
    case PRIM_ADD: return plus(e, x[0], x[1]);
    case PRIM_SUB: return minus(e, x[0], x[1]);
    case PRIM_MUL: return product(e, x[0], x[1]);
    case PRIM_POW: return is_signed ? signed_power(e, x[0], x[1]) : unsigned_power(e, x[0], x[1]);
    case PRIM_FMOD:
    case PRIM_QUOTIENT: return integer_division(e, p, is_signed, x[0], x[1]);
    case PRIM_MAXIMUM: return INTRINSIC(e, is_signed ? "llvm.smax" : "llvm.umax", x[0], x[1]);
    case PRIM_MINIMUM: return INTRINSIC(e, is_signed ? "llvm.smin" : "llvm.umin", x[0], x[1]);
    case PRIM_EQ: return LLVMBuildICmp(e->builder, LLVMIntEQ, x[0], x[1], "");
    case PRIM_NE: return LLVMBuildICmp(e->builder, LLVMIntNE, x[0], x[1], "");
    case PRIM_LT: return LLVMBuildICmp(e->builder, is_signed ? LLVMIntSLT : LLVMIntULT, x[0], x[1], "");
    case PRIM_LE: return LLVMBuildICmp(e->builder, is_signed ? LLVMIntSLE : LLVMIntULE, x[0], x[1], "");
    case PRIM_BIT_AND: return LLVMBuildAnd(e->builder, x[0], x[1], "");
    case PRIM_BIT_OR: return LLVMBuildOr(e->builder, x[0], x[1], "");
    case PRIM_BIT_XOR: return LLVMBuildXor(e->builder, x[0], x[1], "");
    case PRIM_SHIFT_LEFT: return shifted(e, LLVMShl, x[0], x[1]);
    case PRIM_SHIFT_RIGHT: return shifted(e, is_signed ? LLVMAShr : LLVMLShr, x[0], x[1]);
    case PRIM_RANDOM_BITS: return emit_random_bits(e, x[0], x[1]);
    default: fail(FG_ERROR_INTERNAL, "%s does not take integers", primitive_op(p)->name);
    }
}

/* Bools are unsigned integers of one bit, but for the primitives that would carry out of it. */
static LLVMValueRef emit_bool(const emitter *e, primitive p, const LLVMValueRef *x) {
    switch (p) {
    case PRIM_ADD:
    case PRIM_MAXIMUM: return LLVMBuildOr(e->builder, x[0], x[1], "");
    case PRIM_MUL:
    case PRIM_MINIMUM:
    case PRIM_QUOTIENT: return LLVMBuildAnd(e->builder, x[0], x[1], "");
    case PRIM_POW: return LLVMBuildOr(e->builder, x[0], LLVMBuildNot(e->builder, x[1], ""), "");
    case PRIM_FMOD: return integer_like(x[0], 0);
    default: return emit_integer(e, p, false, x);
    }
}

LLVMValueRef emit_pointwise(const emitter *e, primitive p, fg_dtype from, fg_dtype to,
                            const LLVMValueRef *operands) {
    if (p == PRIM_WHERE)
        return choose(e, operands[0], operands[1], operands[2]);
    if (p == PRIM_CONVERT)
        return emit_cast(e, operands[0], from, to);
    if (p == PRIM_REINTERPRET)
        return dtype_is_float(from) ? bits_of(e, operands[0]) : real_from_bits(e, operands[0]);
    if (decoded_format(p))
        return emit_decoded(e, decoded_format(p), operands[0], operands[1], false);
    REQUIRE(!dtype_is_half(from), FG_ERROR_INTERNAL, "%s does not take %s", primitive_op(p)->name,
            dtype_name(from));
    if (dtype_is_float(from))
        return emit_real(e, p, operands);
    return from == FG_BOOL ? emit_bool(e, p, operands) : emit_integer(e, p, dtype_is_signed(from), operands);
}
