/* Ops that give the same elements in other memory. Copying matters only to the passes that follow aliases and
 * strides; to the later ones, each of these is its operand. */
#include "trace/ops/idioms.h"

static value *same_elements(op_args args) {
    return get_tensor(args, "input");
}

static value *to(op_args args) {
    value *x = get_tensor(args, "input");
    fg_dtype dtype =
        has_parameter(args, "dtype") ? get_dtype(args, "dtype") : get_tensor(args, "tensor")->dtype;
    return dtype == x->dtype && get_bool(args, "copy") ? CALL("clone", x) : ir_convert(x, dtype);
}

static const op rows[] = {
    {"clone", "input: Tensor", OP_COMPLEX, .order = ORDER_OF_FIRST, .decompose = same_elements},
    {"contiguous", "input: Tensor", OP_COMPLEX, .decompose = same_elements},
    {"to", "input: Tensor, dtype: Dtype, *, copy: Bool = False", OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = to},
    {"to", "input: Tensor, tensor: Data, *, copy: Bool = False", OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = to},

    /* A copy of the input whose dims lie in memory in the order of the model's. */
    {"laid_out_like", "model: Data, input: Tensor", OP_POINTWISE | OP_INTERNAL | OP_COMPLEX,
     .decompose = same_elements},
};

const op_group copies_ops = {"shape", rows, LENGTH(rows), .takes_named_sizes = true};
