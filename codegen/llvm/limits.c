#include "codegen/llvm/limits.h"

/* A count can be anything. Clamped so that it is no further from 0 than this once it is scaled, it still lies
 * on the same side of every position, and no arithmetic on it overflows. */
#define FURTHEST_END (INT64_C(1) << 61)

static LLVMValueRef clamped(const emitter *e, LLVMValueRef x, int64_t least, int64_t most) {
    return INTRINSIC(e, "llvm.smin", INTRINSIC(e, "llvm.smax", x, emit_index(e, least)), emit_index(e, most));
}

cursor begin_limits(const emitter *e, const nest *n, cursor at) {
    LLVMValueRef *moved = COPY(LLVMValueRef, at, n->accesses.count + n->prefetches);
    for (int i = 0; i < n->accesses.count; i++) {
        int64_t scale = n->accesses.at[i].limit_scale;
        if (!scale)
            continue;
        LLVMValueRef count = LLVMBuildLoad2(e->builder, memory_type(e, FG_I64), at[i + 1], "");
        count = clamped(e, count, -FURTHEST_END / scale, FURTHEST_END / scale);
        LLVMValueRef back = LLVMBuildMul(e->builder, count, emit_index(e, -scale), "");
        moved[i] = LLVMBuildGEP2(e->builder, memory_type(e, FG_U8), at[i], &back, 1, "");
    }
    return moved;
}

/* From the position to the end of the limit. */
static LLVMValueRef distance_left(const emitter *e, const nest *n, cursor at, const access *limit) {
    return LLVMBuildNeg(e->builder,
                        LLVMBuildPtrToInt(e->builder, at[limit - n->accesses.at], memory_type(e, FG_I64), ""),
                        "");
}

LLVMValueRef emit_is_within(const emitter *e, const nest *n, cursor at, const access *limit) {
    return LLVMBuildICmp(e->builder, LLVMIntSGT, distance_left(e, n, at, limit), emit_index(e, 0), "");
}

void return_if_needless(const emitter *e, const nest *n, cursor at) {
    EACH (a, n->accesses)
        if (access_is_limit(a) && !a->is_exact)
            emit_return_unless(e, emit_is_within(e, n, at, a));
}

/* How many of `count` passes start within the limit, if each moves its position by `stride`. */
static LLVMValueRef passes_within(const emitter *e, LLVMValueRef distance, int64_t stride, int64_t count) {
    distance = clamped(e, distance, 0, count * stride);
    if (stride == 1)
        return distance;
    return LLVMBuildUDiv(e->builder, LLVMBuildAdd(e->builder, distance, emit_index(e, stride - 1), ""),
                         emit_index(e, stride), "");
}

LLVMValueRef emit_loop_end(const emitter *e, const nest *n, cursor at, int l, int64_t count, int64_t step) {
    LLVMValueRef fewest = NULL;
    EACH (a, n->accesses) {
        if (!limit_ends_loop(n, a, l))
            continue;
        LLVMValueRef passes = passes_within(e, distance_left(e, n, at, a), a->at.stride[l] * step, count);
        fewest = fewest ? INTRINSIC(e, "llvm.umin", fewest, passes) : passes;
    }
    return fewest ? LLVMBuildMul(e->builder, fewest, emit_index(e, step), "") : NULL;
}

counted_loop limited_loop_open(const emitter *e, const nest *n, cursor at, int l, int64_t count, int64_t step,
                               LLVMValueRef *carried, int carried_count) {
    LLVMValueRef end = emit_loop_end(e, n, at, l, count, step);
    return end ? loop_open_until(e, end, step, carried, carried_count)
               : loop_open(e, count, step, carried, carried_count);
}

LLVMValueRef emit_lanes_within(const emitter *e, const nest *n, cursor at, const access *limit, int l,
                               int lanes) {
    int64_t stride = l == NONE ? 0 : limit->at.stride[l];
    LLVMValueRef within = passes_within(e, distance_left(e, n, at, limit), max_i64(stride, 1), lanes);
    within = LLVMBuildTrunc(e->builder, within, memory_type(e, FG_I32), "");
    within = LLVMBuildBitCast(e->builder, within, register_type(e, FG_I32, 1), "");
    return LLVMBuildICmp(e->builder, LLVMIntSLT, emit_ramp(e, FG_I32, stride > 0, lanes),
                         emit_lanes(e, within, 0, 0, lanes), "");
}
