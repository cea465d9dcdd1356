/* Capture: running a function on proxies. A proxy is an index into a table of the capture in progress, with
 * that capture's serial number, so a stale one is recognized without being followed. */
#pragma once

#include "frontend/function.h"
#include "frontend/jit/signature.h"
#include "passes/inquiry.h"
#include "runtime/table.h"

/* A gradient that the call is to leave in a parameter. */
typedef struct grad_update {
    int owner;
    value *grad; /* NULL clears it */
} grad_update;

typedef VECTOR(grad_update) grad_updates;

struct fg_trace {
    uint32_t serial;
    arena *memory;
    signature *signature;
    trace *recording;      /* where ops go */
    trace_inquiry inquiry; /* about it */
    int nesting;           /* how many nested functions are being recorded */
    table array_lengths;   /* an int for each array of proxies that a callback was given */
    VECTOR(value *) proxies;
    VECTOR(arg) lists;
    grad_updates grad_updates;
    const char *last_file; /* a copy of the last location's */

    fg_status status; /* the first error, which sticks */
    char message[2048];
};

/* Runs `build` as this thread's capture, on the trace that `made` has begun. It unwinds on failure. */
grad_updates capture(signature *made, trace_builder *build, void *context);

/* For builders: the capture in progress, and running a C function in it. */
fg_trace *current_capture(void);
void capture_body(fg_body *body, void *context);

/* For the public functions that work inside a trace. `capture_step` runs `step` under `protect`, as the op
 * `name` at `where`; its error sticks. It returns false if this or an earlier step failed, or there is no
 * capture. Steps may nest. */
bool capture_step(fg_location where, const char *name, void (*step)(void *context), void *context);

/* Makes an error stick, for code that is outside any step. */
__attribute__((format(printf, 3, 4))) void capture_fail(const char *name, fg_status status,
                                                        const char *pattern, ...);

/* Inside a step. These unwind. */
fg_tensor_proxy proxy_of(value *x); /* None for NULL */
fg_proxy_list proxies_of(values list);
value *value_of(fg_tensor_proxy proxy); /* NULL for None */
arg arg_of(const fg_arg *given);
arg *args_of(const fg_arg *given, int count);
fg_runtime_tensor_proxy runtime_proxy_of(int parameter_index); /* None for -1 */
value *captured_value(int parameter_index);                    /* NULL for -1 */

/* The `grad` that a parameter has at this point of the trace, or NULL. `owner` is the same as no earlier one.
 */
value *captured_grad(int owner);
void set_captured_grad(int owner, value *grad);

/* What a function that makes a proxy returns once the trace has failed. */
#define POISON ((fg_tensor_proxy){.index = -1})
#define RUNTIME_POISON ((fg_runtime_tensor_proxy){.proxy = POISON, .strides = no_strides})

extern const int64_t no_strides[MAX_RANK];
