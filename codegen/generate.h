/* From a plan to machine code. The JIT and compiled libraries share this. */
#pragma once

#include "codegen/llvm/object.h"
#include "passes/lowering.h"

/* A schedule that lacks only the addresses of its functions. It is in the current arena, and points nowhere
 * else. */
typedef struct generated {
    schedule schedule;
    objects code;
    const char **symbols; /* by function: one that `code` defines, or else a routine's */
} generated;

/* The symbols of generated functions start with `prefix`. Unwinds. */
generated generate(const plan *p, const char *prefix);

/* The same functions as LLVM IR or as assembly. Unwinds. */
const char *generate_text(const plan *p, bool assembly);
