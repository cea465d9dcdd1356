/* Casts between the dtypes, exactly as element_convert defines them. f16 and bf16 are converted by integer
 * instructions, since LLVM's own conversions may call its runtime library, which compiled code lacks. */
#pragma once

#include "codegen/llvm/emitter.h"

LLVMValueRef emit_cast(const emitter *e, LLVMValueRef x, fg_dtype from, fg_dtype to);
