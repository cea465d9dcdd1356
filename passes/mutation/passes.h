/* The passes that know tensors as PyTorch does, with memory and flags that change, and the side tables that
 * they fill. The last of them leaves pure values.
 *
 * A time is the index of a node: what holds at time t is what that node sees. The trace ends at the time
 * that is its count of nodes. */
#pragma once

#include "passes/mutation/strides.h"
#include "passes/ports.h"
#include "passes/program.h"

typedef struct alias {
    strided place;       /* within the root */
    const value *parent; /* what it is a view or a `detach` of; NULL if it owns its memory */
    const value *root;   /* the owner of its memory */
    int changed_at;      /* the first write to that memory after it was made; INT_MAX if there is none */

    /* The view on the way to it that autograd cannot remake after a write, if any: one that was taken under
     * no_grad, or one of an op's many. */
    const node *frozen_by;

    const scheme *scheme; /* if it is quantized. A `detach` keeps that; a view is of the decoded values. */
} alias;

typedef struct views {
    /* The captured trace, with its views and writes shown. Each value is a tensor of its own, and each
     * reshape is a view. */
    const trace *trace;
    alias *aliases; /* by id */

    /* By the id of a captured value: the tensor that it is, and the time at which its op is done. */
    value **tensor_of;
    int *done_at;
} views;

views derive_views(const trace *captured);

typedef struct flag_table flag_table;

const flag_table *derive_requires_grad(const views *v);
const flag *flag_at(const flag_table *flags, const value *x, int time);

/* The tensor whose history and flag `x` shares: itself, unless it is a view. */
const value *base_at(const flag_table *flags, const value *x, int time);

/* Whether `x` is a view with no history that reports its base's flag. No gradient reaches it. */
bool flag_is_borrowed(const flag_table *flags, const value *x, int time);

/* These two refuse what PyTorch would. */
void check_writes(const views *v, const flag_table *flags);
void check_grads(const views *v, const flag_table *flags);

/* The effects by slot, with the generator's if `draws`. Fills `tensors` with tensors of the views' trace. */
effect *derive_effects(const views *v, const flag_table *flags, bool draws, ports *tensors);

/* Replaces the tensors of `crossing` with values of the new trace. */
const trace *functionalize(const views *v, const flag_table *flags, bool draws, ports *crossing);
