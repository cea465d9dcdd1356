/* Ops that write to their first argument. Most are a pure op and then a write, and need only name that op. */
#include "trace/ops/factories.h"

/* The copy is pointwise, so it is checked for overlap as other in-place ops are. */
static value *copy(op_args args) {
    value *target = get_tensor(args, "input"), *source = get_tensor(args, "other");
    if (!source)
        source = ir_operand(get_arg(args, "other"), target->dtype);
    return ir_write(target, ir_convert(CALL("laid_out_like", target, source), target->dtype));
}

/* A tensor is cloned, since it may be one of the target's own elements. */
static value *fill(op_args args) {
    value *target = get_tensor(args, "input");
    value *filler = filling(get_arg(args, "value"), target->dtype, target->shape);
    return ir_write(target, get_tensor(args, "value") ? CALL("clone", filler) : filler);
}

static value *zero(op_args args) {
    value *target = get_tensor(args, "input");
    return ir_write(target, ir_like(target, 0));
}

static const op rows[] = {
    {"add_", .in_place_of = "add"},
    {"sub_", .in_place_of = "sub"},
    {"mul_", .in_place_of = "mul"},
    {"div_", .in_place_of = "div"},
    {"pow_", .in_place_of = "pow"},
    {"neg_", .in_place_of = "neg"},
    {"sqrt_", .in_place_of = "sqrt"},
    {"exp_", .in_place_of = "exp"},
    {"clamp_", .in_place_of = "clamp"},
    {"lerp_", .in_place_of = "lerp"},
    {"addcmul_", .in_place_of = "addcmul"},
    {"addcdiv_", .in_place_of = "addcdiv"},
    {"relu_", .in_place_of = "relu"},
    {"sigmoid_", .in_place_of = "sigmoid"},
    {"tanh_", .in_place_of = "tanh"},
    {"masked_fill_", .in_place_of = "masked_fill"},
    {"index_add_", .in_place_of = "index_add"},
    {"index_copy_", .in_place_of = "index_copy"},
    {"scatter_", .in_place_of = "scatter"},
    {"scatter_add_", .in_place_of = "scatter_add"},
    {"copy_", "input: Tensor, other: Amount", OP_SEE_THROUGH | OP_COMPLEX, .decompose = copy},
    {"fill_", "input: Tensor, value: Amount", OP_SEE_THROUGH | OP_COMPLEX, .decompose = fill},
    {"zero_", "input: Tensor", OP_SEE_THROUGH | OP_COMPLEX, .decompose = zero},
};

const op_group inplace_ops = {"inplace", rows, LENGTH(rows), .takes_named_sizes = true};
