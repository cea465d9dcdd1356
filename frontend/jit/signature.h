/* A signature: all that a trace assumed about the call it was made for, and where each of its parameters
 * comes from. A later call may use the trace if, and only if, it matches.
 *
 * The facts about tensors are those on the trace's parameters; they are not kept twice. */
#pragma once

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

    /* Working space, by parameter: one thread at a time may match a signature. */
    VECTOR(fg_tensor *) bound;
    const void *const *bases; /* the request's */
    int *order;
    aliasing *aliasing;
    bool *group_written;
} signature;

/* Building one. These unwind. */

/* Begins the signature's trace, with a parameter for each input. */
void signature_begin(signature *made, const char *name, const request *call);

/* One more input, for a builder that meets its inputs as it goes and fetches nothing. The call must have
 * gained it too by the time the signature ends. */
value *signature_add_input(signature *made, const char *name, fg_tensor *tensor);

/* The parameter for a fetched tensor, added if it is new; or -1 if there is no tensor. */
int signature_fetch_slot(signature *made, fg_tensor *const *slot);
int signature_fetch_grad(signature *made, int owner);

void signature_watch(signature *made, const void *address, size_t bytes);

/* Once the trace is whole: makes it ready for matching. */
void signature_end(signature *made, const request *call);

/* Once `written` is filled in: marks the parameters that overlap a written one. False if none does. */
bool signature_mark_overlaps(signature *made);

/* Why a call does not match. */
typedef struct mismatch {
    char at[1024];
} mismatch;

/* If the call matches, `bound` holds its tensors. `why` may be NULL. */
bool signature_match(signature *known, const request *call, mismatch *why);
