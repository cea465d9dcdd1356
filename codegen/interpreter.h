/* The reference executor. It is there to check the compiler, so it is plain and shares nothing with it:
 * every value is a dense row-major array, and every primitive is a loop over single elements. */
#pragma once

#include "trace/primitive.h"

/* Runs a functional trace that keeps primitives. `arguments` are as for executable_run. If it fails, its
 * message is reported and no parameter or result has changed. */
fg_status interpret(const trace *primitives, void *const *arguments);

/* One element of a pointwise primitive, before element_store rounds or wraps it. `from` is the dtype of the
 * last operand and `to` that of the result. */
element interpret_pointwise(primitive p, fg_dtype from, fg_dtype to, const element operands[3]);

/* Runs a `loop`. `data` has the elements of its operands and room for its results, by id. It unwinds. */
void interpret_loop(const node *n, void *const *data);

/* What stands for an unspecified element: the likeliest to show if it is used. */
element unspecified_element(fg_dtype dtype);
