/* From a plan to machine code. The JIT and compiled libraries share this. */
#pragma once

#include "codegen/generated.h"
#include "passes/lowering.h"

/* The symbols of generated functions start with `prefix`. Unwinds. */
generated generate(const plan *p, const char *prefix);

/* The same functions as LLVM IR or as assembly. Unwinds. */
const char *generate_text(const plan *p, bool assembly);
