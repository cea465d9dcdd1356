#include "codegen/llvm/frame.h"

#include <string.h>

enum { WIDEST_SHUFFLED_STRIDE = 4 }; /* up to here, loading the gaps too is quicker than a gather */

enum { MASKED_VECTOR_BYTES = 64 }; /* CPUs with vectors this wide have registers for masks */

static LLVMTypeRef address_type(const emitter *e) {
    return LLVMPointerTypeInContext(e->context, 0);
}

LLVMValueRef emit_index(const emitter *e, int64_t number) {
    return LLVMConstInt(LLVMInt64TypeInContext(e->context), (uint64_t)number, true);
}

static LLVMValueRef address_plus(const emitter *e, LLVMValueRef address, fg_dtype dtype,
                                 LLVMValueRef elements) {
    return LLVMBuildGEP2(e->builder, memory_type(e, dtype), address, &elements, 1, "");
}

LLVMValueRef emit_offset(const emitter *e, LLVMValueRef address, fg_dtype dtype, int64_t elements) {
    return elements ? address_plus(e, address, dtype, emit_index(e, elements)) : address;
}

void emit_prefetch(const emitter *e, LLVMValueRef address, bool to_write) {
    enum { NEAREST = 3, DATA = 1 };
    LLVMTypeRef type = address_type(e), number = memory_type(e, FG_I32);
    LLVMValueRef arguments[] = {address, LLVMConstInt(number, to_write, false),
                                LLVMConstInt(number, NEAREST, false), LLVMConstInt(number, DATA, false)};
    emit_intrinsic(e, "llvm.prefetch", &type, 1, arguments, LENGTH(arguments));
}

static LLVMTypeRef function_type(const emitter *e) {
    LLVMTypeRef address = address_type(e);
    return LLVMFunctionType(LLVMVoidTypeInContext(e->context), &address, 1, false);
}

LLVMValueRef emit_address_at(const emitter *e, LLVMValueRef array, int64_t number) {
    return LLVMBuildLoad2(e->builder, address_type(e), emit_offset(e, array, FG_I64, number), "");
}

cursor begin_function(const emitter *e, const char *name, const nest *n) {
    LLVMValueRef function = emit_function(e, name, function_type(e));
    LLVMValueRef *at = NEW(LLVMValueRef, n->accesses.count + n->prefetches);
    for (int i = 0; i < n->accesses.count + n->prefetches; i++)
        at[i] = i < n->accesses.count && n->accesses.at[i].starts_at_zero
                    ? LLVMConstNull(address_type(e))
                    : emit_address_at(e, LLVMGetParam(function, 0), i);
    return at;
}

void emit_function_call(const emitter *e, const char *name, LLVMValueRef addresses) {
    LLVMValueRef function = LLVMGetNamedFunction(e->module, name);
    if (!function)
        function = LLVMAddFunction(e->module, name, function_type(e));
    LLVMBuildCall2(e->builder, function_type(e), function, &addresses, 1, "");
}

void emit_return_unless(const emitter *e, LLVMValueRef condition) {
    LLVMBasicBlockRef goes_on = block_at_end(e, "needed"), returns = block_at_end(e, "needless");
    LLVMBuildCondBr(e->builder, condition, goes_on, returns);
    LLVMPositionBuilderAtEnd(e->builder, returns);
    LLVMBuildRetVoid(e->builder);
    LLVMPositionBuilderAtEnd(e->builder, goes_on);
}

cursor cursor_moved(const emitter *e, const nest *n, cursor at, int l, LLVMValueRef steps) {
    if (LLVMIsNull(steps))
        return at;
    LLVMValueRef *moved = COPY(LLVMValueRef, at, n->accesses.count);
    for (int i = 0; i < n->accesses.count; i++) {
        const access *a = &n->accesses.at[i];
        if (a->at.stride[l] && !a->anchor)
            moved[i] = address_plus(e, at[i], a->buffer ? a->buffer->dtype : FG_U8,
                                    LLVMBuildMul(e->builder, steps, emit_index(e, a->at.stride[l]), ""));
    }
    return moved;
}

counted_loop loop_open(const emitter *e, int64_t count, int64_t step, LLVMValueRef *carried,
                       int carried_count) {
    counted_loop opened = {emit_index(e, 0), emit_index(e, count * step), count, step, NULL, carried, NULL,
                           carried_count};
    if (count == 1)
        return opened;
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder);
    opened.head = block_at_end(e, "loop");
    LLVMBuildBr(e->builder, opened.head);
    LLVMPositionBuilderAtEnd(e->builder, opened.head);
    opened.index = phi_starting(e, before, opened.index);
    for (int i = 0; i < carried_count; i++)
        carried[i] = carried[i] ? phi_starting(e, before, carried[i]) : NULL;
    opened.phis = COPY(LLVMValueRef, carried, carried_count);
    return opened;
}

counted_loop loop_open_until(const emitter *e, LLVMValueRef end, int64_t step, LLVMValueRef *carried,
                             int carried_count) {
    enum { SEVERAL = 2 };
    const LLVMValueRef *initial = COPY(LLVMValueRef, carried, carried_count);
    LLVMBasicBlockRef tested = LLVMGetInsertBlock(e->builder), starts = block_at_end(e, "starts"),
                      past = block_at_end(e, "past");
    LLVMBuildCondBr(e->builder, LLVMBuildIsNull(e->builder, end, ""), past, starts);
    LLVMPositionBuilderAtEnd(e->builder, starts);
    counted_loop opened = loop_open(e, SEVERAL, step, carried, carried_count);
    opened.end = end, opened.tested = tested, opened.past = past, opened.initial = initial;
    return opened;
}

/* Joins the path that took no step. */
static void join_past(const emitter *e, const counted_loop *opened) {
    LLVMBasicBlockRef after = LLVMGetInsertBlock(e->builder);
    LLVMBuildBr(e->builder, opened->past);
    LLVMPositionBuilderAtEnd(e->builder, opened->past);
    for (int i = 0; i < opened->carried_count; i++) {
        if (!opened->phis[i])
            continue;
        opened->carried[i] = phi_starting(e, after, opened->carried[i]);
        phi_from(opened->carried[i], opened->tested, opened->initial[i]);
    }
}

void loop_close(const emitter *e, const counted_loop *opened) {
    if (opened->count == 1)
        return;
    LLVMBasicBlockRef last = LLVMGetInsertBlock(e->builder), after = block_at_end(e, "after");
    LLVMValueRef next = LLVMBuildNUWAdd(e->builder, opened->index, emit_index(e, opened->step), "");
    phi_from(opened->index, last, next);
    for (int i = 0; i < opened->carried_count; i++)
        if (opened->phis[i])
            phi_from(opened->phis[i], last, opened->carried[i]);
    LLVMValueRef more = LLVMBuildICmp(e->builder, LLVMIntNE, next, opened->end, "");
    LLVMBuildCondBr(e->builder, more, opened->head, after);
    LLVMPositionBuilderAtEnd(e->builder, after);
    if (opened->past)
        join_past(e, opened);
}

/* So that registers are saved around the calls on the rare path, and not on the common one. */
static void mark_unlikely(const emitter *e, LLVMValueRef branch) {
    LLVMTypeRef weight = LLVMInt32TypeInContext(e->context);
    LLVMMetadataRef weights[] = {
        LLVMMDStringInContext2(e->context, "branch_weights", strlen("branch_weights")),
        LLVMValueAsMetadata(LLVMConstInt(weight, 1, false)),
        LLVMValueAsMetadata(LLVMConstInt(weight, 1 << 20, false))};
    LLVMSetMetadata(
        branch, LLVMGetMDKindIDInContext(e->context, "prof", strlen("prof")),
        LLVMMetadataAsValue(e->context, LLVMMDNodeInContext2(e->context, weights, LENGTH(weights))));
}

rare_path rare_path_open(const emitter *e, LLVMValueRef condition) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder), rare = block_at_end(e, "unusual");
    rare_path opened = {before, block_at_end(e, "usual")};
    mark_unlikely(e, LLVMBuildCondBr(e->builder, condition, rare, opened.join));
    LLVMPositionBuilderAtEnd(e->builder, rare);
    return opened;
}

LLVMValueRef rare_path_close(const emitter *e, rare_path opened, LLVMValueRef rare, LLVMValueRef usual) {
    LLVMBasicBlockRef last = LLVMGetInsertBlock(e->builder);
    LLVMBuildBr(e->builder, opened.join);
    LLVMPositionBuilderAtEnd(e->builder, opened.join);
    LLVMValueRef answer = phi_starting(e, opened.before, usual);
    phi_from(answer, last, rare);
    return answer;
}

span span_of(int64_t active) {
    span part = {1, (int)active};
    while (part.lanes < active)
        part.lanes *= 2;
    return part;
}

static LLVMValueRef emit_mask(const emitter *e, span part) {
    return test_integer(e, emit_ramp(e, FG_I32, 1, part.lanes), LLVMIntSLT, part.active);
}

LLVMValueRef emit_ramp(const emitter *e, fg_dtype dtype, int64_t stride, int lanes) {
    LLVMValueRef *steps = NEW(LLVMValueRef, lanes);
    for (int i = 0; i < lanes; i++)
        steps[i] = LLVMConstInt(memory_type(e, dtype), (uint64_t)i * (uint64_t)stride, true);
    return LLVMConstVector(steps, (unsigned)lanes);
}

LLVMValueRef emit_shuffle(const emitter *e, LLVMValueRef a, LLVMValueRef b, const int *picks, int count) {
    LLVMValueRef *numbers = NEW(LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        numbers[i] = picks[i] == ANY_LANE ? LLVMGetPoison(memory_type(e, FG_I32))
                                          : LLVMConstInt(memory_type(e, FG_I32), (unsigned)picks[i], false);
    return LLVMBuildShuffleVector(e->builder, a, b, LLVMConstVector(numbers, (unsigned)count), "");
}

LLVMValueRef emit_lanes(const emitter *e, LLVMValueRef x, int first, int step, int count) {
    int *picks = NEW(int, count);
    for (int i = 0; i < count; i++)
        picks[i] = first + i * step;
    return emit_shuffle(e, x, LLVMGetPoison(LLVMTypeOf(x)), picks, count);
}

static LLVMValueRef from_memory(const emitter *e, LLVMValueRef x, fg_dtype dtype) {
    return dtype == FG_BOOL ? test_integer(e, x, LLVMIntNE, 0) : x;
}

static LLVMValueRef to_memory(const emitter *e, LLVMValueRef x, fg_dtype dtype) {
    return dtype == FG_BOOL ? LLVMBuildZExt(e->builder, x, type_beside(e, FG_U8, x), "") : x;
}

/* `address` is one, or a vector of them. */
static LLVMValueRef masked_read(const emitter *e, const char *how, LLVMValueRef address, fg_dtype dtype,
                                span part) {
    LLVMTypeRef types[] = {LLVMVectorType(memory_type(e, dtype), (unsigned)part.lanes), LLVMTypeOf(address)};
    LLVMValueRef alignment = LLVMConstInt(memory_type(e, FG_I32), (uint64_t)dtype_size(dtype), false);
    LLVMValueRef arguments[] = {address, alignment, emit_mask(e, part), LLVMConstNull(types[0])};
    return from_memory(e, emit_intrinsic(e, how, types, 2, arguments, 4), dtype);
}

static void masked_write(const emitter *e, const char *how, LLVMValueRef x, LLVMValueRef address,
                         fg_dtype dtype, span part) {
    LLVMValueRef alignment = LLVMConstInt(memory_type(e, FG_I32), (uint64_t)dtype_size(dtype), false);
    LLVMValueRef arguments[] = {to_memory(e, x, dtype), address, alignment, emit_mask(e, part)};
    emit_intrinsic(e, how, (LLVMTypeRef[]){LLVMTypeOf(arguments[0]), LLVMTypeOf(address)}, 2, arguments, 4);
}

LLVMValueRef emit_gather(const emitter *e, LLVMValueRef address, fg_dtype dtype, LLVMValueRef offsets,
                         span part) {
    return masked_read(e, "llvm.masked.gather", address_plus(e, address, dtype, offsets), dtype, part);
}

void emit_scatter(const emitter *e, LLVMValueRef x, LLVMValueRef address, fg_dtype dtype,
                  LLVMValueRef offsets, span part) {
    masked_write(e, "llvm.masked.scatter", x, address_plus(e, address, dtype, offsets), dtype, part);
}

static LLVMValueRef strided_offsets(const emitter *e, int64_t stride, int lanes) {
    bool narrow = stride < INT32_MAX / lanes && stride > INT32_MIN / lanes;
    return emit_ramp(e, narrow ? FG_I32 : FG_I64, stride, lanes);
}

/* Few CPUs can mask a load of narrow elements. So this takes two halves, of which the second ends at the last
 * element that is wanted. */
static LLVMValueRef load_narrow_with_gaps(const emitter *e, LLVMValueRef address, fg_dtype dtype, int stride,
                                          int lanes) {
    int half = lanes * stride / 2, *picks = NEW(int, lanes);
    LLVMValueRef first = emit_load(e, address, dtype, 1, span_of(half));
    LLVMValueRef second =
        emit_load(e, emit_offset(e, address, dtype, half - (stride - 1)), dtype, 1, span_of(half));
    for (int i = 0; i < lanes; i++)
        picks[i] = i * stride + (2 * i < lanes ? 0 : stride - 1);
    return emit_shuffle(e, first, second, picks, lanes);
}

LLVMValueRef emit_load(const emitter *e, LLVMValueRef address, fg_dtype dtype, int64_t stride, span part) {
    bool whole = part.active == part.lanes;
    if (part.lanes == 1 || (stride == 1 && whole)) {
        LLVMValueRef loaded = LLVMBuildLoad2(
            e->builder, LLVMVectorType(memory_type(e, dtype), (unsigned)part.lanes), address, "");
        LLVMSetAlignment(loaded, (unsigned)dtype_size(dtype));
        return from_memory(e, loaded, dtype);
    }
    if (stride == 1)
        return masked_read(e, "llvm.masked.load", address, dtype, part);
    if (stride == -1 && whole)
        return emit_lanes(e, emit_load(e, emit_offset(e, address, dtype, 1 - part.lanes), dtype, 1, part),
                          part.lanes - 1, -1, part.lanes);
    if (stride > 1 && stride <= WIDEST_SHUFFLED_STRIDE && dtype_size(dtype) >= 4) {
        span with_gaps = {span_of(part.lanes * stride).lanes, (part.active - 1) * (int)stride + 1};
        return emit_lanes(e, emit_load(e, address, dtype, 1, with_gaps), 0, (int)stride, part.lanes);
    }
    if ((stride == 2 || stride == 4) && whole)
        return load_narrow_with_gaps(e, address, dtype, (int)stride, part.lanes);
    return emit_gather(e, address, dtype, strided_offsets(e, stride, part.lanes), part);
}

/* A masked store is slow before AVX-512, on some CPUs twenty times as slow as a whole one, and a load that
 * follows it must wait for the cache. Each bit of the count of lanes becomes a whole store instead. */
static void store_in_parts(const emitter *e, LLVMValueRef x, LLVMValueRef address, fg_dtype dtype,
                           span part) {
    for (int size = part.lanes / 2, first = 0; size; first += part.active & size, size /= 2)
        if (part.active & size)
            emit_store(e, emit_lanes(e, x, first, 1, size), emit_offset(e, address, dtype, first), dtype, 1,
                       span_of(size));
}

void emit_store(const emitter *e, LLVMValueRef x, LLVMValueRef address, fg_dtype dtype, int64_t stride,
                span part) {
    if (part.lanes == 1 || (stride == 1 && part.active == part.lanes))
        LLVMSetAlignment(LLVMBuildStore(e->builder, to_memory(e, x, dtype), address),
                         (unsigned)dtype_size(dtype));
    else if (stride == 1 && e->target->vector_bytes < MASKED_VECTOR_BYTES)
        store_in_parts(e, x, address, dtype, part);
    else if (stride == 1)
        masked_write(e, "llvm.masked.store", x, address, dtype, part);
    else
        emit_scatter(e, x, address, dtype, strided_offsets(e, stride, part.lanes), part);
}
