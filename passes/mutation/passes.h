/* The passes that know tensors as PyTorch does, with memory and flags that change, and the side tables that
 * they fill. The last of them leaves pure values.
 *
 * A time is the index of a node: what holds at time t is what that node sees. The trace ends at the time
 * that is its count of nodes. */
#pragma once

#include "passes/mutation/strides.h"
#include "passes/ports.h"
#include "passes/program.h"
#include "runtime/table.h"

typedef struct alias {
    strided place;       /* within the root */
    const value *parent; /* what it is a view or a `detach` of; NULL if it owns its memory */
    const value *root;   /* the owner of its memory */
    int changed_at;      /* the first write to that memory after it was made; INT_MAX if there is none */
    int writes;          /* of a root: how many there are to it and through its views */
    int view_group;      /* of an input: its parameter's */

    /* The view on the way to it that autograd cannot remake after a write, if any: one that was taken under
     * no_grad, or one of an op's many. */
    const node *frozen_by;

    /* Whether there is a view_as_real, a view_as_complex or a conjugate on the way to it, and whether there
     * is an odd number of conjugates. `place` counts in elements of its own dtype. */
    bool is_recast, is_conjugated;

    const scheme *scheme; /* if it is quantized. A `detach` keeps that; a view is of the decoded values. */
} alias;

typedef struct views {
    /* The captured trace, with its views and writes shown. Each value is a tensor of its own, and each
     * reshape is a view. */
    const trace *trace;
    alias *aliases;   /* by id */
    bool has_regions; /* see regions.h */

    /* By the id of a captured value: the tensor that it is, and the time at which its op is done. */
    value **tensor_of;
    int *done_at;
} views;

const views *derive_views(const trace *captured);

/* The same in steps, for a trace that is still growing. Each step takes in the parameters and nodes that are
 * new. The results are left out. */
views *views_begin(const trace *captured);
void views_advance(views *v);

/* The other inputs whose history a write to `x` changes. There are none unless `x` is in a view group. */
values relatives_of(const views *v, const value *x);

typedef struct flag_table flag_table;

const flag_table *derive_requires_grad(const views *v);
flag_table *flags_begin(const views *v);
void flags_advance(flag_table *flags); /* as far as the views have come */

const flag *flag_at(const flag_table *flags, const value *x, int time);

/* The tensor whose history and flag `x` shares: itself, unless it is a view. */
const value *base_at(const flag_table *flags, const value *x, int time);

/* Whether `x` is a view with no history that reports its base's flag. No gradient reaches it. */
bool flag_is_borrowed(const flag_table *flags, const value *x, int time);

/* What a backward from `outputs` would pass through, were it run at the end of the trace. */
typedef struct ancestry {
    const views *views;
    const flag_table *flags;
    table histories; /* by flag */
    table tensors;   /* the views that it passes, and the leaves and inputs that it ends at */
    bool is_inexact; /* it passes a sweep, or the trace has loops, and the flags do not tell all about either
                      */
} ancestry;

ancestry find_ancestry(const views *v, const flag_table *flags, values outputs);
bool ancestry_includes(const ancestry *found, const value *x);

void check_regions(const views *v);

/* These two refuse what PyTorch would. */
void check_writes(const views *v, const flag_table *flags);
void check_grads(const views *v, const flag_table *flags);

/* The effects by slot, with the generator's if `draws`. Fills `tensors` with tensors of the views' trace. */
effect *derive_effects(const views *v, const flag_table *flags, bool draws, ports *tensors);

/* Replaces the tensors of `crossing` with values of the new trace. */
const trace *functionalize(const views *v, const flag_table *flags, bool draws, ports *crossing);

/* The same for ports that are not slots, but any tensors. Writes to inputs are left out of the result. */
trace *functionalize_tensors(const views *v, const flag_table *flags, bool draws, ports *crossing);
