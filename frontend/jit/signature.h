/* A signature: all that a trace assumed about the call it was made for, and where each of its parameters
 * comes from. A later call may use the trace if, and only if, it matches.
 *
 * The facts about tensors are those on the trace's parameters; they are not kept twice. */
#pragma once

#include "frontend/jit/naming.h"
#include "runtime/overlap.h"
#include "trace/trace.h"

/* What the caller passes. */
typedef struct request {
    fg_tensor *const *inputs;
    int input_count;
    const int64_t *statics;
    int static_count;
    bool grad_enabled;

    /* For inputs whose history is on another library's tape: by input, an address that is the same for a
     * base and its views. It is read only for inputs that overlap a written one. If it is NULL, the tensors'
     * own bases count. */
    const void *const *bases;

    naming_policy naming;
} request;

/* Refuses NULLs and negative counts, on behalf of the public `function`. */
fg_status request_check(const char *function, const request *given);

/* A tensor that a call fetches for itself: what is in `slot`, or else the `grad` of parameter `owner`. */
typedef struct fetch {
    fg_tensor *const *slot;
    int owner;
    int parameter; /* or -1 if there was no tensor, as there must then be none */
} fetch;

/* Bytes of the user's that must not have changed. */
typedef struct watch {
    const void *address, *copy;
    size_t bytes;
} watch;

/* Where a trace's named sizes come from. With neither, it has none but those that it measures. */
typedef struct size_origin {
    size_memory *memory;
    const trace *declared; /* one that has them in its parameters */
    const int64_t *probe;  /* if it is set, a C body is shown the strides that these sizes would give */
} size_origin;

/* The dim that a call's value for a named size is read from, and what is added to it there. */
typedef struct size_reading {
    int parameter, dim; /* the parameter is -1 if there is none */
    int64_t added;
} size_reading;

typedef struct signature {
    trace *trace; /* its first parameters are the inputs */
    int input_count, static_count;
    const int64_t *statics;
    bool grad_enabled;
    fg_dtype autocast;
    int rank_count;
    VECTOR(fetch) fetches;
    VECTOR(watch) watches;
    VECTOR(const struct fg_module *) models; /* the roots of those that it used, for a compiled library */
    VECTOR(const struct fg_optimizer *) optimizers;
    bool *written;     /* by parameter. Overlap is guarded only where something is written. */
    bool has_overlaps; /* some parameter overlaps a written one */

    size_origin sizes_from;
    size_reading *readings; /* by named size */
    const char *
        *guard_texts; /* by guard, and likewise by parameter: a mismatch has no arena to make them in */
    const char **type_texts;
    int64_t *sizes; /* working space: the named sizes of the call that matched */

    /* Working space, by parameter: one thread at a time may match a signature. */
    VECTOR(fg_tensor *) bound;
    const void *const *bases; /* the request's */
    int *order;
    aliasing *aliasing;
    bool *group_written;
} signature;

/* Building one. These unwind. */

/* Begins the signature's trace, with a parameter for each input, and makes its sizes current. */
void signature_begin(signature *made, const char *name, const request *call, size_origin sizes);

/* One more input, for a builder that meets its inputs as it goes and fetches nothing. The call must have
 * gained it too by the time the signature ends. */
value *signature_add_input(signature *made, const char *name, fg_tensor *tensor, bool may_name_sizes);

/* The parameter for a fetched tensor, added if it is new; or -1 if there is no tensor. */
int signature_fetch_slot(signature *made, fg_tensor *const *slot);
int signature_fetch_grad(signature *made, int owner);

void signature_watch(signature *made, const void *address, size_t bytes);

/* Once the trace is whole: makes it ready for matching. */
void signature_end(signature *made, const request *call);

/* Once the passes have added their guards. It refuses a call that fails one. */
void signature_close_sizes(signature *made, const request *call);

/* Once `written` is filled in: marks the parameters that overlap a written one. False if none does. */
bool signature_mark_overlaps(signature *made);

/* Why a call does not match. */
typedef struct mismatch {
    char at[1024];
} mismatch;

/* If the call matches, `bound` holds its tensors and `sizes` its named sizes. `why` may be NULL. */
bool signature_match(signature *known, const request *call, mismatch *why);
