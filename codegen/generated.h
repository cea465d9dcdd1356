/* A compiled program that is not yet linked: what the disk cache keeps, and what a library is made from. */
#pragma once

#include "codegen/llvm/object.h"

/* It is in the current arena, and points nowhere else. */
typedef struct generated {
    blob image; /* its schedule: see runtime/image.h */
    objects code;
    int function_count;
    const char **symbols; /* by function: one that `code` defines, or else a routine's */
} generated;
