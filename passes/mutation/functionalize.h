/* What functionalize.c shares with carrying.c, which does the same for regions. */
#pragma once

#include "passes/mutation/passes.h"
#include "passes/mutation/stream.h"

typedef struct memory {
    int writes;
    bool has_flagged_view; /* `requires_grad_` has given a view of it a history of its own */

    /* Inputs that overlap, each other or themselves, have no owner among them. If one is written, they all
     * become windows on this 1-dim value. */
    value *flat;
} memory;

typedef struct tensor {
    memory *memory;
    int writes_seen;
    int64_t offset; /* of an input, in flat memory */
    int reads;

    value *first;    /* the value that it was made with */
    bool opens_vmap; /* it is the first input of one */

    int depth;      /* of views below its root; -1 if a `detach` is on the way */
    bool is_view;   /* its history is its parent's */
    value *history; /* if not: where its gradient goes */
    value *leaf;    /* the value at which it was a leaf that requires grad, if it ever was */
} tensor;

typedef struct replacement {
    const value *x;
    value *old_value;
    int old_writes_seen;
} replacement;

typedef struct state {
    rewrite r; /* maps each tensor to its present value, which may be stale */
    const views *v;
    const alias *aliases;
    const flag_table *flags;
    tensor *tensors; /* by id */
    stream random;
    int region_depth;
    VECTOR(replacement) replaced; /* what set_value has done inside the regions in progress */
} state;

value *graft(value *x, value *history, value *tangent); /* in grad mode */
void set_value(state *s, const value *x, value *now);
value *read_tensor(state *s, const value *x); /* its present value, made again if it was stale */

/* Begins to follow the results of `n`, whose values these are. */
void make_tensors(state *s, const node *n, values results);

void functionalize_nodes(state *s, int first, int end);
int functionalize_region(state *s, const node *enter); /* returns the index of its `leave` */
