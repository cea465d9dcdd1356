/* The passes for a job of several ranks. What they do depends on the trace alone, never on the machine, so
 * all ranks come to the same collectives in the same order. */
#pragma once

#include "trace/trace.h"

/* A captured step, in which each gradient of a weight is averaged over the ranks. A weight is a parameter
 * that the step writes, or that is marked in `gets_grad`, which may be NULL. A later backward averages too.
 */
trace *make_data_parallel(const trace *captured, const bool *gets_grad);

value *averaged_gradient(value *gradient);

/* The rest take primitives, and give back a trace without collectives as it is. */

/* Moves the checks of a trace that has loops to its end. Refuses a collective that is inside a loop, or that
 * one depends on. */
const trace *defer_checks(const trace *source);

/* Joins sums into buckets. Each starts as soon as it is full, and is awaited only when a sum is needed. */
const trace *bucket_collectives(const trace *source);

/* Makes all checks wait for all collectives, and fail on every rank if they fail on one. So either all ranks
 * change their tensors or none does, and none is left waiting. */
const trace *share_checks(const trace *source);

bool trace_has_collectives(const trace *source);

/* Refuses a start whose buffer could be read, or reused, before it has arrived. A printed trace can be
 * edited. */
void require_paired_collectives(const trace *source);
