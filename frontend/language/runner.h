/* Runs a program on named tensors, and names what comes out: `fulgurite run`, less the files. Calls go
 * through fg_call_with and fg_backward_with, like anyone's. */
#pragma once

#include "fulgurite/function.h"
#include "fulgurite/safetensors.h"
#include "trace/trace.h"

typedef struct run_request {
    const trace *captured;
    fg_executor executor;
    bool check_finite, data_parallel, backward;
    const char *jvp;       /* the parameters that have tangents, as in "x,w"; or NULL */
    int64_t memory_budget; /* in bytes, or 0 */
    int calls;             /* at least 1 */

    /* The run frees these as soon as it can, even if it fails, and changes the tensors that it writes. */
    fg_safetensors *inputs;
    const char *inputs_name; /* for messages */
} run_request;

typedef struct run_report {
    fg_safetensors *outputs; /* the caller's to free */
    double ready_at;         /* when the function could be called, by seconds_now */
    double *call_seconds;    /* each with its backward, if there is one; in the current arena */
} run_report;

run_report run_program(run_request request);

/* Instead of calling the program, hands it to `use`, which may unwind, with the arguments of its call. */
typedef void program_use(fg_function *function, fg_tensor *const *arguments, int count, void *context);
void with_program(run_request request, program_use *use, void *context);

/* The input of that name, borrowed. Unwinds unless it is there, with the type of `like`. */
fg_tensor *required_input(const run_request *request, const char *name, const value *like);

double seconds_now(void);

/* Adds a tensor, unless it is NULL, to a run's outputs: decoded, if it is quantized. Unwinds. */
void run_output(fg_safetensors *outputs, const char *name, fg_tensor *tensor);
