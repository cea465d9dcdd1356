/* What the kinds of generated function share: their addresses, counted loops, and memory access. */
#pragma once

#include "codegen/llvm/lanes.h"
#include "passes/kernels/ir/plan.h"

/* Where each access of a nest is, at the current step of the loops that are open. */
typedef const LLVMValueRef *cursor;

/* Starts a `schedule_function`, and gives the addresses that it was called with. If the nest prefetches, the
 * address of the list of pieces to fetch follows them. */
cursor begin_function(const emitter *e, const char *name, const nest *n);

LLVMValueRef emit_address_at(const emitter *e, LLVMValueRef array, int64_t number);

/* Calls a `schedule_function` of this module or of another. */
void emit_function_call(const emitter *e, const char *name, LLVMValueRef addresses);

/* Ends the call here unless the i1 `condition` holds. */
void emit_return_unless(const emitter *e, LLVMValueRef condition);

/* `at`, moved `steps` along loop `l`. */
cursor cursor_moved(const emitter *e, const nest *n, cursor at, int l, LLVMValueRef steps);

LLVMValueRef emit_index(const emitter *e, int64_t number); /* an i64 */
LLVMValueRef emit_offset(const emitter *e, LLVMValueRef address, fg_dtype dtype, int64_t elements);
void emit_prefetch(const emitter *e, LLVMValueRef address, bool to_write); /* any address will do */

/* A loop of at least one step. Between `loop_open` and `loop_close`, `carried` holds what each step hands to
 * the next. A loop of exactly one step emits nothing. */
typedef struct counted_loop {
    LLVMValueRef index; /* 0, step, 2 * step, ... */
    LLVMValueRef end;   /* where it stops; a loop of several steps may be given an earlier one */
    int64_t count, step;
    LLVMBasicBlockRef head;
    LLVMValueRef *carried, *phis;
    int carried_count;

    /* If it may take no step: the block that branches past it, where to, and what it would have carried in.
     */
    LLVMBasicBlockRef tested, past;
    const LLVMValueRef *initial;
} counted_loop;

counted_loop loop_open(const emitter *e, int64_t count, int64_t step, LLVMValueRef *carried,
                       int carried_count);

/* One that stops at `end`, a multiple of `step` that is known only at run time. It may take no step at all.
 */
counted_loop loop_open_until(const emitter *e, LLVMValueRef end, int64_t step, LLVMValueRef *carried,
                             int carried_count);
void loop_close(const emitter *e, const counted_loop *opened);

/* What is emitted between these two runs only if the i1 `condition` holds. Closing gives `rare` if it did. */
typedef struct rare_path {
    LLVMBasicBlockRef before, join;
} rare_path;

rare_path rare_path_open(const emitter *e, LLVMValueRef condition);
LLVMValueRef rare_path_close(const emitter *e, rare_path opened, LLVMValueRef rare, LLVMValueRef usual);

/* Part of a vector: the first `active` of `lanes` lanes. Memory is never touched for the others. */
typedef struct span {
    int lanes, active;
} span;

span span_of(int64_t active); /* in the narrowest vector that holds them */

/* Elements `stride` apart, as registers hold them. Lanes that are not active load as zero. */
LLVMValueRef emit_load(const emitter *e, LLVMValueRef address, fg_dtype dtype, int64_t stride, span part);
void emit_store(const emitter *e, LLVMValueRef x, LLVMValueRef address, fg_dtype dtype, int64_t stride,
                span part);

/* The same at `offsets`, a vector of counts of elements. */
LLVMValueRef emit_gather(const emitter *e, LLVMValueRef address, fg_dtype dtype, LLVMValueRef offsets,
                         span part);
void emit_scatter(const emitter *e, LLVMValueRef x, LLVMValueRef address, fg_dtype dtype,
                  LLVMValueRef offsets, span part);

/* 0, stride, 2 * stride, ... */
LLVMValueRef emit_ramp(const emitter *e, fg_dtype dtype, int64_t stride, int lanes);

/* Lane i is lane picks[i] of `a` and `b` laid end to end. One that picks ANY_LANE must never be used. */
enum { ANY_LANE = -1 };
LLVMValueRef emit_shuffle(const emitter *e, LLVMValueRef a, LLVMValueRef b, const int *picks, int count);

/* Lanes first, first + step, ... of `x`. With a step of 0, it spreads one lane over all. */
LLVMValueRef emit_lanes(const emitter *e, LLVMValueRef x, int first, int step, int count);
