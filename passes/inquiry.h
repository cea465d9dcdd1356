/* Questions about a trace that is still being recorded. The passes that derive views and flags answer them,
 * and each question takes those passes only over the nodes that are new since the last one. */
#pragma once

#include "trace/trace.h"

/* A zeroed one is ready for use. It serves one trace, and keeps its tables in an arena of its own. */
typedef struct trace_inquiry {
    arena memory;
    struct views *views;
    struct flag_table *flags;
    bool is_whole;     /* false if an error has left the tables half made */
    int draws, writes; /* how many of each the first `counted` nodes of the views' trace hold */
    int counted;
} trace_inquiry;

void inquiry_end(trace_inquiry *asked);

/* A tensor as it is at the end of the trace so far. */
typedef struct tensor_state {
    bool requires_grad, is_leaf;
    shape strides;
    int memory;   /* the same number for a tensor, its views and its detached aliases, and for no other */
    int writes;   /* how many there have been to that memory */
    bool is_view; /* or a detached alias: the memory is another tensor's */
} tensor_state;

tensor_state inquire_state(trace_inquiry *asked, const trace *recording, const value *x);

/* How many draws of random numbers, and how many writes, the trace holds so far. */
typedef struct effect_counts {
    int draws, writes;
} effect_counts;

effect_counts inquire_effects(trace_inquiry *asked, const trace *recording);

/* For each of `targets`, whether a backward from `outputs` would now give it a gradient. */
const bool *inquire_reached(trace_inquiry *asked, const trace *recording, values outputs, values targets);
