/* Ops that give the same elements in other memory. Copying matters only to the passes that follow aliases and
 * strides; to the later ones, each of these is its operand. */
#include "trace/ops/idioms.h"

static value *first_operand(op_args args) {
    return args.at[0].tensor;
}

static value *second_operand(op_args args) {
    return args.at[1].tensor;
}

static value *to(op_args args) {
    value *x = args.at[0].tensor;
    fg_dtype dtype = args.at[1].tensor ? args.at[1].tensor->dtype : (fg_dtype)args.at[1].integer;
    return dtype == x->dtype && args.at[2].integer ? CALL("clone", x) : ir_convert(x, dtype);
}

static const op rows[] = {
    {"clone", "input: Tensor", .decompose = first_operand},
    {"contiguous", "input: Tensor", .decompose = first_operand},
    {"to", "input: Tensor, dtype: Dtype, *, copy: Bool = False", OP_SEE_THROUGH, .decompose = to},
    {"to", "input: Tensor, tensor: Data, *, copy: Bool = False", OP_SEE_THROUGH, .decompose = to},

    /* A copy of x whose dims lie in memory in the order of the model's. */
    {"laid_out_like", "model: Data, x: Tensor", OP_POINTWISE | OP_INTERNAL, .decompose = second_operand},
};

const op_group copies_ops = {"shape", rows, LENGTH(rows)};
