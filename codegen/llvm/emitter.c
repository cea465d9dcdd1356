#include "codegen/llvm/emitter.h"

#include "codegen/llvm/lanes.h"

#include <string.h>

LLVMTypeRef memory_type(const emitter *e, fg_dtype dtype) {
    if (dtype == FG_F32)
        return LLVMFloatTypeInContext(e->context);
    if (dtype == FG_F64)
        return LLVMDoubleTypeInContext(e->context);
    return LLVMIntTypeInContext(e->context, 8 * (unsigned)dtype_size(dtype));
}

LLVMTypeRef register_type(const emitter *e, fg_dtype dtype, int lanes) {
    LLVMTypeRef lane = dtype == FG_BOOL ? LLVMInt1TypeInContext(e->context) : memory_type(e, dtype);
    return LLVMVectorType(lane, (unsigned)lanes);
}

LLVMValueRef emit_constant(const emitter *e, fg_dtype dtype, element number, int lanes) {
    LLVMTypeRef type = register_type(e, dtype, lanes);
    if (dtype_is_half(dtype)) {
        uint16_t bits = 0;
        element_store(dtype, &bits, 0, number);
        return integer_lanes(type, bits);
    }
    if (dtype_is_float(dtype))
        return real_lanes(type, number.real);
    return integer_lanes(type, dtype == FG_BOOL ? number.integer != 0 : number.integer);
}

LLVMValueRef emit_intrinsic(const emitter *e, const char *name, LLVMTypeRef *types, int type_count,
                            LLVMValueRef *arguments, int argument_count) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    REQUIRE(id, FG_ERROR_INTERNAL, "LLVM has no intrinsic %s", name);
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(e->module, id, types, (size_t)type_count);
    return LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(function), function, arguments,
                          (unsigned)argument_count, "");
}

static void add_setting(const emitter *e, LLVMValueRef function, const char *name, const char *setting) {
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateStringAttribute(e->context, name, (unsigned)strlen(name), setting,
                                                      (unsigned)strlen(setting)));
}

LLVMValueRef emit_function(const emitter *e, const char *name, LLVMTypeRef type) {
    // A call emitted earlier in this module may have declared it.
    LLVMValueRef function = LLVMGetNamedFunction(e->module, name);
    if (!function || !LLVMIsDeclaration(function))
        function = LLVMAddFunction(e->module, name, type);

    unsigned nounwind = LLVMGetEnumAttributeKindForName("nounwind", strlen("nounwind"));
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(e->context, nounwind, 0));
    // Without these, LLVM splits 512-bit vectors in two for Intel's CPUs.
    const char *width = format("%d", 8 * e->target->vector_bytes);
    add_setting(e, function, "min-legal-vector-width", width);
    add_setting(e, function, "prefer-vector-width", width);

    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->context, function, "start"));
    return function;
}
