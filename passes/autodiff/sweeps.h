/* Reverse mode, forward mode and vmap. Each reads a part of the current trace, which is functional and keeps
 * rules, and appends ordinary nodes to it; so each can be applied to what any of them made.
 *
 * NULL stands for a derivative of zero, in and out. New nodes keep the origins of those they derive from, and
 * are `no_grad` if the current trace is. */
#pragma once

#include "passes/autodiff/graph.h"

/* The gradients of `inputs`. If `freed` is not NULL, it gets the results of the nodes whose rules read what
 * the forward computation made: those that PyTorch could not run backward twice. */
values pull_back(values outputs, values cotangents, values inputs, edge_test *follows, value_table *freed);

/* What a backward of PyTorch's can be asked beyond that. Any member may be empty. */
typedef struct reverse_options {
    value_table *freed; /* as for pull_back */

    /* A cotangent that comes down to one of these goes no further, though the value's own seed does. */
    values stops;

    const value_table *superseded; /* see superseded.h */
} reverse_options;

values pull_back_with(values outputs, values cotangents, values inputs, reverse_options options);

/* The tangents of `outputs`. */
values push_forward(values outputs, values inputs, values tangents);

/* What `outputs` would be if `inputs` were each row of `batches` in turn, stacked along a new first dim. */
values map_over(values outputs, values inputs, values batches);
