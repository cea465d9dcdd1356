/* Elementary functions of vectors of f32 or f64, emitted inline so that they fuse with what is around them.
 *
 * Each reduces its argument to a short interval, where a polynomial from polynomials.h stands in for it. All
 * are within a few ulp of the true value for every input, and treat nan, inf, -0 and subnormals as C does. */
#pragma once

#include "codegen/llvm/emitter.h"

LLVMValueRef emit_exp(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_expm1(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_log(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_log1p(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_tanh(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_erf(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_erfc(const emitter *e, LLVMValueRef x);
LLVMValueRef emit_trigonometric(const emitter *e, primitive p, LLVMValueRef x); /* sin, cos or tan */
LLVMValueRef emit_lgamma(const emitter *e, LLVMValueRef given);
LLVMValueRef emit_fmod(const emitter *e, const LLVMValueRef *operands); /* which is exact */

/* A loop over the lanes that calls libm's function `name`, or its f32 form. It takes one operand or two. */
LLVMValueRef emit_libm(const emitter *e, const char *name, const LLVMValueRef *operands, int count);
