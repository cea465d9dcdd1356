/* Decoding the floats of a few bits that quantized tensors hold. */
#pragma once

#include "codegen/llvm/emitter.h"
#include "runtime/quantized.h"

/* The value of each code times its f32 scale, rounded once. If the result `is_summed`, the sign of a zero
 * does not matter. */
LLVMValueRef emit_decoded(const emitter *e, const minifloat *format, LLVMValueRef codes, LLVMValueRef scales,
                          bool is_summed);
