/* Rows for the ops of trace/streams.h. */
#include "trace/streams.h"

static values no_results(op_args args) {
    return (values){0};
}

static const op rows[] = {
    [STREAM_NOTE] = {"note_stream", "name: Int", OP_INTERNAL, .infer = no_results},
    [STREAM_RESUME] = {"resume_stream", "name: Int", OP_INTERNAL, .infer = no_results},
    [STREAM_SEED] = {"seed_stream", "seed: Int", OP_INTERNAL, .infer = no_results},
};

const op_group streams_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};

stream_op stream_op_of(const node *n) {
    stream_op which = STREAM_NOTE;
    while (which < STREAM_NONE && n->op != &rows[which])
        which++;
    return which;
}
