/* A parameter's annotation: "f32[8, 4] requires_grad non_leaf strides=[1, 8] alias=x". */
#pragma once

#include "frontend/language/sizes.h"
#include "trace/trace.h"

/* Adds the parameter to the current trace. */
value *declare_parameter(const char *name, const char *annotation, size_names *sizes);

/* Reads a known name of any spelling, or a formula of known names, such as "past + length". False if it is
 * neither. */
bool read_size_formula(const char *formula, size_names *sizes, int64_t *size);
