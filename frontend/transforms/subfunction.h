/* Running a part of the user's function inside the capture in progress. The user's code must not run under
 * `protect`, so a transform is a step, then that code, then another step. */
#pragma once

#include "frontend/jit/capture.h"
#include "fulgurite/transforms.h"
#include "trace/nesting.h"

/* Inside a step; these unwind. */
values tensors_in(const fg_arg *given, const char *what); /* one tensor or a list; entries may be NULL */
values inputs_in(const fg_arg *given);                    /* likewise, but at least one, and none NULL */
fg_tensor_proxy *proxy_array(values tensors);

/* Around the ops of a nested function: see trace/nesting.h. */
int nested_begin(void);
excerpt nested_end(int first, values results);

/* Outside a step. Returns what the function returned, or nothing if the trace has failed. */
values run_subfunction(fg_location where, const char *name, fg_subfunction *function,
                       const fg_tensor_proxy *args, void *context);

/* The same for a function that need not return anything. */
values run_body(fg_location where, const char *name, fg_subfunction *function, const fg_tensor_proxy *args,
                void *context);

/* For ON_EXIT, on the name of a transform, which is cleared once the user's code returns. The body may catch
 * an exception from that code and go on, but the trace is then half made. */
void fail_if_unfinished(const char *const *name);
