/* The user's own run-time checks. */
#include "trace/ops/idioms.h"

static values check(const arg *args) {
    ir_ensure(ir_convert(args[0].tensor, FG_BOOL), FG_ERROR_CHECK, args[1].string);
    return (values){0};
}

static const op rows[] = {
    {"check", "condition: Data, message: Str", OP_SEE_THROUGH, .decompose_tuple = check},
};

const op_group checks_ops = {"checks", rows, LENGTH(rows)};
