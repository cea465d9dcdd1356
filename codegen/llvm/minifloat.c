/* A code's fields, moved to where an f32 has them, are its value but for the bias, subnormals included. So
 * one multiplication usually both corrects the bias and scales. This is the inner loop of a product with a
 * quantized weight, where each instruction counts.
 *
 * That way reads a subnormal code as a subnormal f32, which a thread in a flush-to-zero mode takes for zero.
 * Such a thread takes the longer way, which is otherwise for codes and scales that are rare. */
#include "codegen/llvm/minifloat.h"

#include "codegen/llvm/frame.h"
#include "codegen/llvm/object.h"

#include <math.h>
#include <string.h>

enum { F32_LEAST_NORMAL = 0x00800000, F32_INFINITY = 0x7f800000, PREFETCHED_BYTES = 2048 };
enum { TABLE_ENTRIES = 8, NIBBLE_AT_TOP = 28 };

static int magnitude_mask(const minifloat *format) {
    return (1 << (format->bits - 1)) - 1;
}

static int bias_bits(const minifloat *format) {
    return minifloat_extra_bias(format) << F32_FRACTION_BITS;
}

static LLVMValueRef fields_in_f32(const emitter *e, const minifloat *format, LLVMValueRef codes) {
    LLVMValueRef x = LLVMBuildSExt(e->builder, codes, type_beside(e, FG_I32, codes), "");
    int spare = 32 - format->bits, dropped = minifloat_dropped_bits(format);
    x = format->bits == 8 ? with_integer(e, LLVMShl, x, dropped)
                          : with_integer(e, LLVMAShr, with_integer(e, LLVMShl, x, spare), spare - dropped);
    return with_integer(e, LLVMAnd, x, INT32_MIN + (magnitude_mask(format) << dropped));
}

/* The value of a finite code, by way of no subnormal f32: each code is read as if normal and then corrected,
 * in that 1.f becomes 0.f where that is nearer to zero. Nibbles come this way or by a table, because an
 * eighth of them are subnormal, and some CPUs are slow to multiply a subnormal f32. */
static LLVMValueRef finite_value(const emitter *e, const minifloat *format, LLVMValueRef fields) {
    LLVMValueRef normal =
        with_integer(e, LLVMAdd, with_integer(e, LLVMAnd, fields, INT32_MAX), bias_bits(format));
    LLVMValueRef real = real_from_bits(e, normal);
    LLVMValueRef subnormal =
        multiply_add(e, real, real_like(real, 2), real_like(real, -ldexp(1, format->least_exponent)));
    LLVMValueRef magnitude = INTRINSIC(e, "llvm.smin", bits_of(e, subnormal), normal);
    return real_from_bits(
        e, LLVMBuildOr(e->builder, magnitude, with_integer(e, LLVMAnd, fields, INT32_MIN), ""));
}

static LLVMValueRef byte_value(const emitter *e, const minifloat *format, LLVMValueRef fields) {
    LLVMValueRef x = finite_value(e, format, fields);
    LLVMValueRef magnitude = INTRINSIC(e, "llvm.fabs", x);
    LLVMValueRef beyond = real_like(x, NAN);
    if (format->has_infinity)
        beyond = choose(e, test_real(e, magnitude, LLVMRealOEQ, ldexp(2, ilogb(format->largest))),
                        product(e, x, real_like(x, INFINITY)), beyond);
    return choose(e, test_real(e, magnitude, LLVMRealOLE, format->largest), x, beyond);
}

/* The one lane that `x` was spread from, or else `x`. */
static LLVMValueRef unspread(LLVMValueRef x) {
    return LLVMIsAShuffleVectorInst(x) && lanes_of(LLVMGetOperand(x, 0)) == 1 ? LLVMGetOperand(x, 0) : x;
}

/* What was loaded, loaded once more. Given one load, LLVM would take its register apart for the other uses,
 * which is slower than reading each part from memory. */
static LLVMValueRef loaded_again(const emitter *e, LLVMValueRef x) {
    if (!LLVMIsALoadInst(x))
        return x;
    LLVMValueRef again = LLVMBuildLoad2(e->builder, LLVMTypeOf(x), LLVMGetOperand(x, 0), "");
    LLVMSetAlignment(again, LLVMGetAlignment(x));
    LLVMSetVolatile(again, true);
    return again;
}

/* Whether the running thread takes subnormal numbers for zero. The load is volatile, so that the CPU answers
 * and not LLVM. */
static LLVMValueRef flushes_subnormals(const emitter *e) {
    LLVMTypeRef type = memory_type(e, FG_F32);
    LLVMValueRef place = LLVMBuildAlloca(e->builder, type, "");
    LLVMBuildStore(e->builder, LLVMConstReal(type, 0x1p-127), place);
    LLVMValueRef subnormal = LLVMBuildLoad2(e->builder, type, place, "");
    LLVMSetVolatile(subnormal, true);
    return LLVMBuildFCmp(e->builder, LLVMRealOEQ, subnormal, LLVMConstNull(type), "");
}

/* The bits that have no say in whether a code is rare: a code is, if all its other bits are set. In a thread
 * that flushes they are all eight, so that every code is rare and the loop needs no further test. They are
 * worked out once, as the function starts. */
static LLVMValueRef ignored_bits(const emitter *e, const minifloat *format, LLVMValueRef codes) {
    int bits = 1 << (format->bits - 1) | (format->has_infinity ? (1 << format->fraction_bits) - 1 : 0);
    LLVMValueRef all = integer_like(codes, -1), usual = integer_like(codes, (int8_t)bits);
    unsigned mark = LLVMGetMDKindIDInContext(e->context, "ignored_bits", strlen("ignored_bits"));
    LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(LLVMGetInsertBlock(e->builder)));
    for (LLVMValueRef each = LLVMGetFirstInstruction(entry); each; each = LLVMGetNextInstruction(each))
        if (LLVMGetMetadata(each, mark) && LLVMGetOperand(each, 2) == usual)
            return each;

    emitter at_entry = *e;
    at_entry.builder = LLVMCreateBuilderInContext(e->context);
    LLVMPositionBuilder(at_entry.builder, entry, LLVMGetFirstInstruction(entry));
    LLVMValueRef ignored = choose(&at_entry, flushes_subnormals(&at_entry), all, usual);
    LLVMSetMetadata(ignored, mark,
                    LLVMMetadataAsValue(e->context, LLVMMDNodeInContext2(e->context, NULL, 0)));
    LLVMDisposeBuilder(at_entry.builder);
    return ignored;
}

/* Whether a code is not finite, or a scale is not a positive, normal number with room for the bias. */
static LLVMValueRef any_is_rare(const emitter *e, const minifloat *format, LLVMValueRef codes,
                                LLVMValueRef scales) {
    LLVMValueRef ignored = ignored_bits(e, format, codes);
    LLVMValueRef odd = test_integer(e, LLVMBuildOr(e->builder, codes, ignored, ""), LLVMIntEQ, -1);
    LLVMValueRef above_least = with_integer(e, LLVMSub, bits_of(e, scales), F32_LEAST_NORMAL);
    LLVMValueRef large =
        test_integer(e, above_least, LLVMIntUGE, F32_INFINITY - F32_LEAST_NORMAL - bias_bits(format));
    return LLVMBuildOr(e->builder, any_lane(e, odd), any_lane(e, large), "");
}

static LLVMValueRef decoded_bytes(const emitter *e, const minifloat *format, LLVMValueRef codes,
                                  LLVMValueRef scales) {
    LLVMValueRef fields = real_from_bits(e, fields_in_f32(e, format, codes));
    LLVMValueRef usual = product(
        e, fields, real_from_bits(e, with_integer(e, LLVMAdd, bits_of(e, scales), bias_bits(format))));
    if (LLVMIsALoadInst(codes))
        emit_prefetch(e, emit_offset(e, LLVMGetOperand(codes, 0), FG_U8, PREFETCHED_BYTES), false);

    rare_path rare =
        rare_path_open(e, any_is_rare(e, format, loaded_again(e, codes), loaded_again(e, unspread(scales))));
    return rare_path_close(e, rare, product(e, byte_value(e, format, bits_of(e, fields)), scales), usual);
}

/* Nibbles by a table of their eight magnitudes, which is one register. The instruction reads three bits of
 * each index. An entry has its own index flipped into its top bits, so that one `xor` with the whole nibble
 * both takes that out again and sets the sign. */
static LLVMValueRef looked_up(const emitter *e, const minifloat *format, LLVMValueRef codes) {
    int lanes = lanes_of(codes), half = lanes / 2;
    bool is_wide = lanes > TABLE_ENTRIES && e->target->vector_bytes > TABLE_ENTRIES * (int)sizeof(float) &&
                   has_features(e->target->features, "+avx512f");
    if (lanes > (is_wide ? 2 : 1) * TABLE_ENTRIES)
        return lanes_from(e, looked_up(e, format, lanes_from(e, codes, codes, 0, half)),
                          looked_up(e, format, lanes_from(e, codes, codes, half, half)), 0, lanes);
    LLVMValueRef entries[2 * TABLE_ENTRIES];
    for (int i = 0; i < lanes; i++) {
        int code = i % TABLE_ENTRIES;
        union {
            float real;
            uint32_t bits;
        } entry = {minifloat_value(format, code)};
        entries[i] =
            LLVMConstInt(memory_type(e, FG_I32), entry.bits ^ (uint32_t)code << NIBBLE_AT_TOP, false);
    }
    LLVMValueRef arguments[] = {LLVMConstVector(entries, (unsigned)lanes), codes};
    const char *name = is_wide ? "llvm.x86.avx512.permvar.si.512" : "llvm.x86.avx2.permd";
    LLVMValueRef found = emit_intrinsic(e, name, NULL, 0, arguments, LENGTH(arguments));
    return LLVMBuildXor(e->builder, found, with_integer(e, LLVMShl, codes, NIBBLE_AT_TOP), "");
}

/* Nibbles by a table of bytes, which is quicker where a shuffle of words has to cross the halves of a
 * register. A float whose four bytes are all 0x4a has a last place worth a quarter. The table gives that byte
 * for an index of 0, as the three upper ones are, and for the lowest it adds four times the value. So taking
 * that float away leaves the value, though +0 for -0. */
static LLVMValueRef looked_up_in_bytes(const emitter *e, const minifloat *format, LLVMValueRef codes) {
    enum { NEUTRAL = 0x4a, QUARTERS = 4, CODES = 16 };
    int lanes = lanes_of(codes), half = lanes / 2;
    if (lanes > TABLE_ENTRIES)
        return lanes_from(e, looked_up_in_bytes(e, format, lanes_from(e, codes, codes, 0, half)),
                          looked_up_in_bytes(e, format, lanes_from(e, codes, codes, half, half)), 0, lanes);
    LLVMValueRef entries[2 * CODES];
    for (int i = 0; i < LENGTH(entries); i++)
        entries[i] = LLVMConstInt(memory_type(e, FG_U8),
                                  (uint64_t)(NEUTRAL + QUARTERS * minifloat_value(format, i % CODES)), false);
    LLVMValueRef table = LLVMConstVector(entries, LENGTH(entries)),
                 indices = with_integer(e, LLVMAnd, codes, CODES - 1);
    LLVMValueRef arguments[] = {table, LLVMBuildBitCast(e->builder, indices, LLVMTypeOf(table), "")};
    LLVMValueRef found = emit_intrinsic(e, "llvm.x86.avx2.pshuf.b", NULL, 0, arguments, LENGTH(arguments));
    return minus(e, LLVMBuildBitCast(e->builder, found, type_beside(e, FG_F32, codes), ""),
                 real_from_bits(e, integer_like(codes, NEUTRAL * 0x01010101)));
}

static LLVMValueRef nibble_value(const emitter *e, const minifloat *format, LLVMValueRef codes,
                                 bool is_summed) {
    if (lanes_of(codes) < TABLE_ENTRIES || !has_features(e->target->features, "+avx2"))
        return finite_value(e, format, fields_in_f32(e, format, codes));
    LLVMTypeRef words = type_beside(e, FG_I32, codes);
    bool was_narrowed = LLVMIsATruncInst(codes) && LLVMTypeOf(LLVMGetOperand(codes, 0)) == words;
    codes = was_narrowed ? LLVMGetOperand(codes, 0) : LLVMBuildZExt(e->builder, codes, words, "");
    if (is_summed && e->target->vector_bytes == TABLE_ENTRIES * (int)sizeof(float))
        return looked_up_in_bytes(e, format, codes);
    return real_from_bits(e, looked_up(e, format, codes));
}

LLVMValueRef emit_decoded(const emitter *e, const minifloat *format, LLVMValueRef codes, LLVMValueRef scales,
                          bool is_summed) {
    return format->bits == 8 ? decoded_bytes(e, format, codes, scales)
                             : product(e, nibble_value(e, format, codes, is_summed), scales);
}
