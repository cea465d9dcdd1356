/* Functions whose traces do not come from a C body. They are called like any other: fg_compile,
 * fg_call_with and fg_backward_with. Both constructors give NULL on failure, and `options` may be NULL. */
#pragma once

#include "fulgurite/function.h"
#include "trace/trace.h"

/* Records a function's ops and results in `begun`, which is the current trace and has a parameter for each
 * input of the call. It runs under `protect`, once for each new signature. */
typedef void trace_builder(trace *begun, void *context);

fg_function *function_new(trace_builder *build, void *context, const fg_jit_options *given);

/* A function that replays `recorded`, which must outlive it. Inputs must have the dtypes and shapes of its
 * parameters; their strides, flags and aliasing are those of each call. */
fg_function *function_of_trace(const trace *recorded, const fg_jit_options *options);

/* A function whose inputs have the named sizes of the parameters of `declared`, which must outlive it. */
fg_function *function_with_sizes(trace_builder *build, void *context, const trace *declared,
                                 const fg_jit_options *options);
