/* The ops that are about derivatives rather than numbers. Passes give most of them their meaning. */
#pragma once

#include "trace/op.h"

typedef enum autograd_op {
    AUTOGRAD_DETACH,        /* detach(x): the same memory, with no history and no tangent */
    AUTOGRAD_REQUIRES_GRAD, /* requires_grad_(x, flag): `set_flag`, then x itself */
    AUTOGRAD_SET_FLAG,      /* set_flag(x, flag) has no result */
    AUTOGRAD_NEW_LEAF,      /* new_leaf(x): x's value and tangent, in a leaf that requires grad */
    AUTOGRAD_TIE,           /* tie(x, others): x, as a function of `others` too, with a derivative of zero */
    AUTOGRAD_STAND_IN,      /* stand_in(x): a copy that cannot be written, which a transform passes for x */

    /* supersede(earlier, later, has_other_memory) has no result. `earlier` is a stand-in that was taken of a
     * tensor before a change that autograd does not notice: passes/autodiff/superseded.h. */
    AUTOGRAD_SUPERSEDE,

    /* Each of these sweeps the part of the trace that leads from `inputs` to `outputs`, its first args. */
    AUTOGRAD_GRAD,     /* torch.autograd.grad */
    AUTOGRAD_JACOBIAN, /* jacobian(y, x) */
    AUTOGRAD_VJP,      /* vjp(outputs, inputs, cotangents): whatever the inputs' flags; it can be nested */
    AUTOGRAD_JVP,      /* jvp(outputs, inputs, tangents) */
    AUTOGRAD_VMAP,     /* vmap(outputs, inputs, batches): the outputs for each row of the batches, stacked */

    /* custom(inputs, name, forward, backward, jvp), with nested traces that have no effects:
     *     forward(inputs...) -> outputs
     *     backward(inputs..., outputs..., cotangents...) -> a gradient for each input
     *     jvp(inputs..., outputs..., tangents...) -> a tangent for each output */
    AUTOGRAD_CUSTOM,

    AUTOGRAD_NONE, /* any other op */
} autograd_op;

enum { SWEEP_OUTPUTS, SWEEP_INPUTS, SWEEP_SEEDS, GRAD_RETAIN_GRAPH, GRAD_CREATE_GRAPH };
enum { GRAD_ALLOW_UNUSED = GRAD_CREATE_GRAPH + 2, GRAD_MATERIALIZE_GRADS };
enum { CUSTOM_INPUTS, CUSTOM_NAME, CUSTOM_FORWARD, CUSTOM_BACKWARD, CUSTOM_JVP, CUSTOM_ARG_COUNT };

autograd_op autograd_op_of(const node *n);

static inline bool node_is_sweep(const node *n) {
    autograd_op which = autograd_op_of(n);
    return which >= AUTOGRAD_GRAD && which <= AUTOGRAD_VMAP;
}

/* A sweep that takes no notice of requires_grad. */
static inline bool node_is_transform(const node *n) {
    return node_is_sweep(n) && autograd_op_of(n) >= AUTOGRAD_VJP;
}

/* The inputs of a `vjp`, a `jvp` or a `vmap` are values of their own, so that the sweep follows only the uses
 * inside the transformed function. A row's elements are real ones, since checks run on them too. */
value *stand_in(value *x);
value *stand_in_for_row(value *batch);

/* The tensors of an arg that is a list, one tensor or None. */
values arg_values(const arg *given);

/* The number of the operand that is arg `which` of a graft, or -1 if that is None. */
enum { GRAFT_VALUE, GRAFT_HISTORY, GRAFT_TANGENT };
int graft_operand(const node *graft, int which);
