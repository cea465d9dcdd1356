/* What the pointwise primitives cost. Every pass that weighs computing a value against storing it asks
 * here. */
#pragma once

#include "trace/primitive.h"

/* A rough count of the vector instructions that one application takes. */
int primitive_work(primitive p);

/* Whether it is a function such as exp or sqrt, rather than an operator, a rounding or a cast. */
bool primitive_is_function(primitive p);
