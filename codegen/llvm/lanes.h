/* Lane-by-lane instructions as expressions, so that a formula reads like one. Each helper takes the types
 * from its operands, and those that may take floats or integers pick the instruction to suit. */
#pragma once

#include "codegen/llvm/emitter.h"

static inline int lanes_of(LLVMValueRef x) {
    return (int)LLVMGetVectorSize(LLVMTypeOf(x));
}
static inline LLVMTypeKind lane_kind(LLVMValueRef x) {
    return LLVMGetTypeKind(LLVMGetElementType(LLVMTypeOf(x)));
}
static inline bool holds_integers(LLVMValueRef x) {
    return lane_kind(x) == LLVMIntegerTypeKind;
}
static inline bool holds_f64(LLVMValueRef x) {
    return lane_kind(x) == LLVMDoubleTypeKind;
}

/* The type of `dtype` with as many lanes as `x`. */
static inline LLVMTypeRef type_beside(const emitter *e, fg_dtype dtype, LLVMValueRef x) {
    return register_type(e, dtype, lanes_of(x));
}

static inline LLVMValueRef constant_lanes(LLVMTypeRef type, LLVMValueRef lane) {
    unsigned count = LLVMGetVectorSize(type);
    LLVMValueRef *lanes = NEW(LLVMValueRef, count);
    for (unsigned i = 0; i < count; i++)
        lanes[i] = lane;
    return LLVMConstVector(lanes, count);
}
static inline LLVMValueRef real_lanes(LLVMTypeRef type, double number) {
    return constant_lanes(type, LLVMConstReal(LLVMGetElementType(type), number));
}
static inline LLVMValueRef integer_lanes(LLVMTypeRef type, int64_t number) {
    return constant_lanes(type, LLVMConstInt(LLVMGetElementType(type), (uint64_t)number, true));
}
static inline LLVMValueRef real_like(LLVMValueRef x, double number) {
    return real_lanes(LLVMTypeOf(x), number);
}
static inline LLVMValueRef integer_like(LLVMValueRef x, int64_t number) {
    return integer_lanes(LLVMTypeOf(x), number);
}

static inline LLVMValueRef plus(const emitter *e, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildBinOp(e->builder, holds_integers(a) ? LLVMAdd : LLVMFAdd, a, b, "");
}
static inline LLVMValueRef minus(const emitter *e, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildBinOp(e->builder, holds_integers(a) ? LLVMSub : LLVMFSub, a, b, "");
}
static inline LLVMValueRef product(const emitter *e, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildBinOp(e->builder, holds_integers(a) ? LLVMMul : LLVMFMul, a, b, "");
}
static inline LLVMValueRef ratio(const emitter *e, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildFDiv(e->builder, a, b, "");
}
static inline LLVMValueRef choose(const emitter *e, LLVMValueRef condition, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildSelect(e->builder, condition, a, b, "");
}

/* `count` lanes of `a` followed by `b`, from `first` on. */
static inline LLVMValueRef lanes_from(const emitter *e, LLVMValueRef a, LLVMValueRef b, int first,
                                      int count) {
    LLVMValueRef *picks = NEW(LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        picks[i] = LLVMConstInt(LLVMInt32TypeInContext(e->context), (unsigned)(first + i), false);
    return LLVMBuildShuffleVector(e->builder, a, b, LLVMConstVector(picks, (unsigned)count), "");
}

/* An integer instruction, or a comparison, with a constant on the right. */
static inline LLVMValueRef with_integer(const emitter *e, LLVMOpcode opcode, LLVMValueRef x, int64_t number) {
    return LLVMBuildBinOp(e->builder, opcode, x, integer_like(x, number), "");
}
static inline LLVMValueRef test_integer(const emitter *e, LLVMValueRef x, LLVMIntPredicate is,
                                        int64_t number) {
    return LLVMBuildICmp(e->builder, is, x, integer_like(x, number), "");
}
static inline LLVMValueRef test_real(const emitter *e, LLVMValueRef x, LLVMRealPredicate is, double number) {
    return LLVMBuildFCmp(e->builder, is, x, real_like(x, number), "");
}

/* An intrinsic whose arguments and result all have one type. */
static inline LLVMValueRef uniform_intrinsic(const emitter *e, const char *name, LLVMValueRef *arguments,
                                             int count) {
    LLVMTypeRef type = LLVMTypeOf(arguments[0]);
    return emit_intrinsic(e, name, &type, 1, arguments, count);
}
#define INTRINSIC(e, name, ...)                                                                              \
    uniform_intrinsic(e, name, (LLVMValueRef[]){__VA_ARGS__}, LENGTH(((LLVMValueRef[]){__VA_ARGS__})))

static inline LLVMValueRef multiply_add(const emitter *e, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) {
    return e->target->has_fma ? INTRINSIC(e, "llvm.fma", a, b, c) : plus(e, product(e, a, b), c);
}

/* Between floats and the integers that have their bits. */
static inline LLVMValueRef bits_of(const emitter *e, LLVMValueRef x) {
    return LLVMBuildBitCast(e->builder, x, type_beside(e, holds_f64(x) ? FG_I64 : FG_I32, x), "");
}
static inline LLVMValueRef real_from_bits(const emitter *e, LLVMValueRef bits) {
    bool wide = LLVMGetIntTypeWidth(LLVMGetElementType(LLVMTypeOf(bits))) == 64;
    return LLVMBuildBitCast(e->builder, bits, type_beside(e, wide ? FG_F64 : FG_F32, bits), "");
}

/* One i1. */
static inline LLVMValueRef any_lane(const emitter *e, LLVMValueRef mask) {
    return INTRINSIC(e, "llvm.vector.reduce.or", mask);
}

static inline LLVMBasicBlockRef block_at_end(const emitter *e, const char *name) {
    LLVMValueRef function = LLVMGetBasicBlockParent(LLVMGetInsertBlock(e->builder));
    return LLVMAppendBasicBlockInContext(e->context, function, name);
}
static inline void phi_from(LLVMValueRef phi, LLVMBasicBlockRef block, LLVMValueRef incoming) {
    LLVMAddIncoming(phi, &incoming, &block, 1);
}
static inline LLVMValueRef phi_starting(const emitter *e, LLVMBasicBlockRef block, LLVMValueRef incoming) {
    LLVMValueRef phi = LLVMBuildPhi(e->builder, LLVMTypeOf(incoming), "");
    phi_from(phi, block, incoming);
    return phi;
}
