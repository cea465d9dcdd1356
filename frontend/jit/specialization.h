/* A specialization: a function as traced for one signature, and the code compiled from that trace so far. The
 * function's cache and the tape nodes of its calls share it, so it may outlive the function. */
#pragma once

#include "codegen/executable.h"
#include "frontend/jit/capture.h"
#include "frontend/jit/ranges.h"
#include "passes/program.h"
#include "runtime/lock.h"

/* What a function is made from. */
typedef struct recipe {
    const char *name;
    trace_builder *build;
    void *context;
    fg_executor executor;
    bool check_finite, data_parallel;
    size_t memory_budget;
    size_origin sizes;
    bool shows_strides; /* to the user's code, as plain numbers */
} recipe;

typedef struct specialization {
    atomic_int references;
    arena memory;
    const char *name;
    fg_executor executor;
    bool check_finite;
    signature signature;
    const program *program;

    /* The user's results. After them the program has one for each grad update that does not clear. */
    int result_count;
    grad_updates grad_updates;

    /* Drawn from the program's effects, so that a call looks only at the slots that concern it. */
    slot_list changed;     /* inputs that are written, or get a new flag or history */
    slot_list outputs;     /* of a call's tape node: the slots with new history */
    slot_list edges;       /* of a call's tape node: the slots that take a gradient */
    bool *is_whole_buffer; /* by slot: a result that is the first to be exactly its buffer */

    steadiness calls; /* if it has named sizes */
    lock compiling;
    struct variant *_Atomic variants;
    struct specialization *next; /* in the function's cache */
} specialization;

/* Traces the function for `call`. The new gradients follow the user's results. Unwinds. */
grad_updates capture_call(const recipe *source, const request *call, signature *made);

/* Runs the front half of the pipeline on a signature's trace, and marks the overlaps that matter. Unwinds. */
const program *derive_program(signature *captured);

/* The named sizes of its trace, or NULL. */
static inline const size_scope *sizes_of(const specialization *traced) {
    return traced->signature.trace->sizes;
}

/* Traces the function for `call`, once, and runs the front half of the pipeline. */
fg_status specialization_new(const recipe *source, const request *call, specialization **made);
specialization *specialization_retain(specialization *shared);
void specialization_release(specialization *shared);

typedef enum variant_kind {
    VARIANT_FORWARD,
    VARIANT_JVP,
    VARIANT_BACKWARD,
    VARIANT_RECOMPUTING_BACKWARD, /* for create_graph */
} variant_kind;

/* One of the traces that passes/program.h derives, compiled when it is first asked for. */
typedef struct variant {
    variant_kind kind;
    bool meta;                 /* it is for meta tensors, and has no code */
    derivative_request wanted; /* empty for the forward variant */
    size_range range;
    derivative derived;
    const bool *reads;  /* by parameter of the derived trace: whether any result depends on it */
    const shape *rooms; /* if it measures sizes: by result, a shape that holds whatever they turn out to be */
    bool has_loops;

    bool names_failed_step; /* which takes a second run, so it is only for `check_finite` */
    executable *code;
    fg_function *function; /* in place of code, where calls must be recorded on the tape */
    arena memory;
    struct variant *next;
} variant;

/* A variant's `rooms`, at the bounds of the current sizes. Unwinds. */
const shape *rooms_for_results(const trace *derived);

/* Any thread may ask. The variant lives as long as its owner. Here and below, `sizes` has the call's number
 * for each named size, and is NULL if there are none. */
fg_status specialization_variant(specialization *owner, variant_kind kind, bool meta,
                                 derivative_request wanted, const int64_t *sizes, const variant **found);

/* The same if it is there already, which takes no time; else NULL. */
const variant *variant_if_compiled(const specialization *owner, variant_kind kind, bool meta,
                                   derivative_request wanted, const int64_t *sizes);

/* `tensors` has an entry for each parameter of the variant, then for each result. This makes the results that
 * are NULL; the caller releases them, even on failure. */
fg_status variant_allocate(const variant *chosen, fg_tensor **tensors, const int64_t *sizes);

/* Parameters that it does not read may be NULL. It fills in the sizes that it measures, and gives the results
 * their shapes. */
fg_status variant_run(const variant *chosen, fg_tensor *const *tensors, int64_t *sizes);
