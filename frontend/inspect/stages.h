/* The stages of one program as they are shown: the front half's, and then the lowering's. Each is made when
 * it is asked for. Everything here lives in the current arena and unwinds on failure. */
#pragma once

#include "passes/describe.h"
#include "passes/program.h"
#include "trace/print.h"

enum { STAGE_DECOMPOSED = STAGE_COUNT, STAGE_SIMPLIFIED, STAGE_FUSED, SHOWN_STAGE_COUNT };

typedef struct inspection {
    const program *program;
    bool backward;   /* of what fg_backward would run, rather than of the call */
    int first_stage; /* a backward has none before it is differentiated */
    const trace *differentiated;

    /* Once lowered. */
    const trace *functional;
    lowering lowered;
} inspection;

/* Runs the front half of the pipeline on a trace whose calls are numbered. */
inspection inspection_begin(const trace *captured, bool backward);

const plan *inspection_plan(inspection *subject);

typedef struct stage_view {
    const char *name;
    const trace *trace;
    listing printed;

    /* Of the fused stage; otherwise NULL. The tables are as in a fused_trace. */
    const plan *plan;
    const int *kernel_of_node;
    const buffer *const *buffer_of_value;
} stage_view;

stage_view view_stage(inspection *subject, int index);

/* By kernel: the user's ops that it computes, such as "linear, relu, backward of tanh". */
const char *const *fused_ops(const stage_view *fused);

const char *bytes_text(int64_t bytes); /* "1.5 KiB" */
