/* Building LLVM IR. Code is emitted as explicit vectors in SSA form, and no LLVM pass runs on it. */
#pragma once

#include "passes/target.h"
#include "trace/primitive.h"

#include <llvm-c/Core.h>

typedef struct emitter {
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    const target *target;
} emitter;

/* In registers every value is a vector, of one lane or of any power of two, which may be wider than the
 * machine's. A bool is i1 in registers and i8 in memory; f16 and bf16 are i16 in both. */
LLVMTypeRef register_type(const emitter *e, fg_dtype dtype, int lanes);
LLVMTypeRef memory_type(const emitter *e, fg_dtype dtype); /* of one element */

LLVMValueRef emit_constant(const emitter *e, fg_dtype dtype, element number, int lanes);

/* Calls the intrinsic `name`, overloaded on `types`. */
LLVMValueRef emit_intrinsic(const emitter *e, const char *name, LLVMTypeRef *types, int type_count,
                            LLVMValueRef *arguments, int argument_count);

/* Adds a function with the target's attributes to the module, and starts its first block. */
LLVMValueRef emit_function(const emitter *e, const char *name, LLVMTypeRef type);

/* A pointwise primitive. `from` is the dtype of its last operand and `to` that of its result. A lane's
 * result depends on that lane alone, not on the number of lanes, and no lane can trap. It may add blocks. */
LLVMValueRef emit_pointwise(const emitter *e, primitive p, fg_dtype from, fg_dtype to,
                            const LLVMValueRef *operands);
