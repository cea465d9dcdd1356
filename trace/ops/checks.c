/* The user's own run-time checks. */
#include "trace/ops/idioms.h"

static values check(op_args args) {
    ir_ensure(ir_convert(get_tensor(args, "condition"), FG_BOOL), FG_ERROR_CHECK,
              get_string(args, "message"));
    return (values){0};
}

static const op rows[] = {
    {"check", "condition: Data, message: Str", OP_SEE_THROUGH | OP_GIVES_NOTHING | OP_COMPLEX,
     .decompose_tuple = check},
};

const op_group checks_ops = {"checks", rows, LENGTH(rows), .takes_named_sizes = true};
