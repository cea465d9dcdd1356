/* The code for the limits of a nest (passes/kernels/ir/limits.h). A limit's position moves with the cursor
 * like any address, so at each loop it tells how far there is still to go. */
#pragma once

#include "codegen/llvm/frame.h"
#include "passes/kernels/ir/limits.h"

/* Reads the counts. In the cursor that this gives, each limit's position counts from its end instead, so it
 * is negative for as long as the step is within the limit. The functions below take such a cursor. */
cursor begin_limits(const emitter *e, const nest *n, cursor at);

/* An i1: whether the step at `at` is within `limit`. If not, no later one is. */
LLVMValueRef emit_is_within(const emitter *e, const nest *n, cursor at, const access *limit);

/* Ends the call if its first step is beyond a hint. */
void return_if_needless(const emitter *e, const nest *n, cursor at);

/* Where loop `l` must stop, from `at` on, if it has `count` passes of `step` steps: a multiple of `step`.
 * NULL if no limit can end it. */
LLVMValueRef emit_loop_end(const emitter *e, const nest *n, cursor at, int l, int64_t count, int64_t step);

/* loop_open for those passes, which stops there. */
counted_loop limited_loop_open(const emitter *e, const nest *n, cursor at, int l, int64_t count, int64_t step,
                               LLVMValueRef *carried, int carried_count);

/* Which of `lanes` steps along loop `l`, from `at` on, are within `limit`. The loop may be NONE for one lane.
 */
LLVMValueRef emit_lanes_within(const emitter *e, const nest *n, cursor at, const access *limit, int l,
                               int lanes);
