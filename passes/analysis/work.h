/* What the primitives cost. Every pass that weighs computing a value against storing it asks
 * here. */
#pragma once

#include "passes/target.h"
#include "trace/op.h"

/* A rough count of the vector instructions that one application takes. */
int primitive_work(primitive p);

/* Whether it is a function such as exp or sqrt, rather than an operator, a rounding or a cast. */
bool primitive_is_function(primitive p);

/* Whether a product could take `x` as bf16, at twice the speed. A pass that computes a new operand from it
 * loses that. */
bool multiplies_in_bf16(const value *x, const target *machine);
