/* The front half of the pipeline: from a captured trace to functional traces that an executor runs, and the
 * effects that a caller must apply to real tensors around them.
 *
 * The tensors that cross a call are numbered as slots: the inputs, then the results. Everything here lives
 * in the current arena and unwinds on failure. A program never changes once made, so threads may share it;
 * it points into the captured trace, which must outlive it. */
#pragma once

#include "trace/trace.h"

/* Why a tensor does, or does not, require grad. */
typedef enum flag_reason {
    FLAG_INPUT,      /* it was passed so */
    FLAG_SET,        /* by `requires_grad_`, or a factory's argument */
    FLAG_INHERITED,  /* from an operand, or from the base of a view */
    FLAG_WRITTEN,    /* a value that requires grad was written into it */
    FLAG_NO_GRAD,    /* an operand requires grad, but grad mode was off */
    FLAG_DETACHED,   /* an operand requires grad, but the op passes no derivative to it */
    FLAG_NOT_FLOAT,  /* an operand requires grad, but the result holds integers or bools */
    FLAG_NO_OPERAND, /* no operand requires grad */
} flag_reason;

/* The state of a tensor at one point of a trace. Following `from` leads to a leaf, or to what cut it off. */
typedef struct flag {
    bool requires_grad, is_leaf;
    flag_reason reason;
    const value *tensor;     /* for its name; it is of a later stage */
    origin origin;           /* the op and line that decided it */
    const struct flag *from; /* the operand's, or NULL */
    int made_at;             /* the index of that op's node in the later stage, or -1 */
} flag;

/* The flag of each value of a trace of any stage, by id, as it is when the value is made. Refuses nothing
 * that concerns grad, so a trace that the checks reject can still be printed. */
const flag *const *derive_flags(const trace *source);

/* What a call leaves in a slot. */
typedef struct effect {
    fg_dtype dtype;
    shape sizes;

    /* The earlier slot that is this very tensor, or -1. If there is one, only that slot's effect applies,
     * and only it takes cotangents and tangents or gives gradients. */
    int same_as;

    bool requires_grad, is_leaf; /* after the call */
    bool new_history; /* the call becomes its grad_fn, so it may bring a cotangent; inputs too, if written */
    bool released;    /* a `grad` in the trace freed that history: program_backward refuses its cotangent */

    /* Backward may give it a gradient. An input's goes to the history it had before the call (to the tensor
     * itself, if a leaf). A result that takes one is a leaf made inside the trace. */
    bool takes_gradient;

    /* Inputs only. */
    bool written;
    origin write_in_grad_mode; /* the first that autograd sees, if any; else its `op` is NULL */

    /* Results only. The elements are in the memory of slot `input`, or else in result `buffer` of the
     * forward trace; the other is -1. `offset` counts from the first element of either. */
    int input, buffer;
    shape strides;
    int64_t offset;
    int base; /* the slot (maybe a later one) that it is a view of and not detached from, or -1 */
} effect;

/* A tensor that must be kept from a call until its backward. */
typedef struct saved_tensor {
    int slot;   /* kept by reference, if `buffer` is -1 */
    int buffer; /* a result of the forward trace, which a slot may share */
} saved_tensor;

typedef enum stage { STAGE_CAPTURED, STAGE_VIEWS, STAGE_FUNCTIONAL, STAGE_DIFFERENTIATED, STAGE_COUNT } stage;

const char *stage_name(stage which);

typedef struct program {
    /* Each has the captured trace's results. From STAGE_FUNCTIONAL on, written parameters have a `final`. */
    const trace *stages[STAGE_COUNT];

    /* What a call runs. Its parameters are the input slots. The caller allocates its results, the buffers:
     * first those that result slots live in, then those that only backward needs. */
    const trace *forward;

    int input_count, slot_count;
    const effect *effects; /* by slot */

    /* If the trace draws random numbers, it has one more input than was captured: an i64[2] named
     * "generator", holding a seed and a count of calls, which the call advances. Its slot, or -1. */
    int generator;

    bool has_backward;          /* some slot has new history; if not, the call needs no tape node */
    VECTOR(saved_tensor) saved; /* what program_backward reads; `slot` is an input, or -1 with a buffer */

    /* What program_recomputing_backward reads. Each stands for its `slot` as it was before the call (or a
     * leaf among the results), history included. If the call overwrote it, `buffer` has the old elements. */
    VECTOR(saved_tensor) sources;

    const struct ports *ports; /* private to the passes */
} program;

/* The first slot that is the same tensor as `slot`. */
static inline int first_slot(const program *p, int slot) {
    return p->effects[slot].same_as < 0 ? slot : p->effects[slot].same_as;
}

/* Runs the passes and their checks on `captured`, which keeps all ops and marks nodes `no_grad`. */
const program *program_new(const trace *captured);

/* A trace derived from a program. It has one more row-major parameter for each slot that was `present`, in
 * order of slot, and a row-major result for each slot that is `reached`, likewise. */
typedef struct derivative {
    const trace *trace;
    const bool *reached; /* by slot */
} derivative;

/* Which derivative is wanted. The arrays are by slot. */
typedef struct derivative_request {
    const bool *present; /* the slots that bring a cotangent, which needs `new_history`; or a tangent */

    /* For a backward that is run in parts, so that the caller can see or change the gradient of a result that
     * others were made from. No cotangent passes through these slots, though their own goes on. May be NULL.
     */
    const bool *stops;
    bool to_stops; /* give the gradients that arrive at the stops, in place of those of the leaves */

    /* For a recomputing backward: results that the caller passes too, after the cotangents. What is computed
     * again takes their history, so that a second derivative goes through them. May be NULL. */
    const bool *held;

    /* For program_backward: each cotangent and gradient has its dims in the order of its slot's, as PyTorch's
     * mostly do, and is not row-major. */
    bool follows_layouts;
} derivative_request;

/* For `present`: every slot that can bring a cotangent. NULL if there is none. */
const bool *all_cotangents(const program *p);

/* Functional: (saved..., cotangents...) -> gradients. */
derivative program_backward(const program *p, derivative_request wanted);

/* For create_graph: (sources..., cotangents...) -> gradients, by way of the forward computation again. It
 * writes nothing, and is to be treated as a captured trace: trace_inline it, or set its parameters' flags
 * and strides on a trace_copy, and make a program of that. */
derivative program_recomputing_backward(const program *p, derivative_request wanted);

/* Functional, and run in place of `forward`: (inputs..., tangents...) -> (buffers..., tangents...).
 * `present` is by input slot. An input is `reached` only if the call writes it. */
derivative program_jvp(const program *p, const bool *present);

typedef VECTOR(int) slot_list;

/* Where the gradient of a slot with new history goes. A caller that builds its own tape from this can give
 * each result the place that it would have had in eager PyTorch's. */
typedef struct lineage {
    slot_list parents; /* the nearest slots with new history that it was made from */
    slot_list leaves;  /* the slots that take a gradient, and that it reaches with no parent on the way */
    int family;        /* slots of different families share no op, so each family can go backward by itself */
} lineage;

/* By slot. It is empty for a slot that has no new history, or a released one. */
const lineage *program_lineages(const program *p);
