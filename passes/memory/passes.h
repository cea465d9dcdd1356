/* Trading time for memory: what a backward reads of the forward is computed again, and so need not be kept.
 * docs/memory.md says what users see of it.
 *
 *     budget.c    finds the least `thrift` with which a program fits its budget, by planning it with several
 *     dropping.c  says which values are not kept, from the checkpoints and the thrift
 *     segments.c  cuts the forward where little is live, so that no value is made again from far back
 *     repeats.c   computes the dropped values again, each just before the backward first reads it
 *     chunks.c    makes a long loop a loop of loops, whose backward keeps the carries of only a few steps
 *
 * A call that leaves its backward for later asks dropping.c what to save (autodiff/saving.c). */
#pragma once

#include "passes/program.h"
#include "passes/target.h"
#include "trace/control.h"

enum { ALL_PARTS = 32 }; /* what a thrift's `dropped_parts` is out of */

/* `p` itself if its captured trace has no budget. Otherwise the same program with the least thrift that fits.
 * If none does, it fails with the bytes that the thriftiest needs. */
const program *program_within_budget(const program *p, const target *machine);

/* By id: the values that the nodes marked in `is_backward` are to compute again. Views are never among them:
 * one is made again if what it views is. */
const bool *choose_dropped(const trace *t, const bool *is_backward, int dropped_parts);

/* Requires: a functional trace of primitives, with its derivatives taken.
 * Leaves: nodes whose origin `is_repeated`, which simplify keeps apart from the first computation and which
 * fusion does not move to an earlier wave; and dead code. */
const trace *repeat_for_backward(const trace *source);

/* Applies `call` as loop_end_differentiable would, but a long LOOP_FOR becomes loops nested so deep. */
values apply_in_chunks(loop_call call, int depth);
bool is_worth_chunking(const node *n);

/* For dropping.c. The forward is a row of places, which are to be cut into segments. */
typedef struct place {
    double activation_bytes; /* what the backward reads of it */
    double crossing_bytes;   /* what must be kept if a segment starts here */
} place;

/* By place: the number of its segment, from 0. The sum of what crosses the cuts and of the largest segment's
 * activations is about the least that it can be. */
const int *choose_segments(const place *places, int count);
