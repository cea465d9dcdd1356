/* The ops that move a trace's stream of random numbers. None has a result, and functionalizing removes them.
 *
 * A stream's position is a key and a count of the draws that were made from it. */
#pragma once

#include "trace/op.h"

typedef enum stream_op {
    STREAM_NOTE,   /* note_stream(name): remembers the present position under an integer */
    STREAM_RESUME, /* resume_stream(name): goes back to it, so the same ops draw the same numbers again */
    STREAM_SEED,   /* seed_stream(seed): goes on as a call would begin if its generator held [seed, 0] */
    STREAM_NONE,   /* any other op */
} stream_op;

stream_op stream_op_of(const node *n);
