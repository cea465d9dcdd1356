/* The values at which a program meets its caller. Each stage hands them on to the next. */
#pragma once

#include "trace/trace.h"

typedef struct ports {
    values outputs; /* by slot: what it holds after the call; NULL for a duplicate or an unwritten input */
    values leaves;  /* by slot: the value whose cotangent is its gradient; NULL if it takes none */
    VECTOR(result) buffers;         /* what the result slots live in */
    const struct table *superseded; /* in the differentiated trace: autodiff/superseded.h */
} ports;
