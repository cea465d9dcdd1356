/* Running extremes and running log-sum-exp along a dim. */
#include "trace/ops/idioms.h"
#include "trace/ops/primitives/reductions.h"

static values running_extreme(primitive scan, op_args args) {
    value *input = get_tensor(args, "input"), *x = at_least_1d(input);
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    value *running = ir_scan(scan, x, dim);
    return TUPLE(ir_reshape(running, input->shape),
                 ir_reshape(record_holders(x, running, dim), input->shape));
}

static values cummax(op_args args) {
    return running_extreme(PRIM_SCAN_MAX, args);
}

static values cummin(op_args args) {
    return running_extreme(PRIM_SCAN_MIN, args);
}

/* Each running sum is kept relative to the running maximum m, so that it neither overflows nor vanishes:
 * s[i] = exp(x[i] - m[i]) + exp(m[i - 1] - m[i]) s[i - 1]. The result, m + log s, does not depend on m, so no
 * derivative need pass through it. */
static value *logcumsumexp(op_args args) {
    value *input = get_tensor(args, "input"), *x = at_least_1d(input);
    require_floating(input, "input");
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    value *peak = ir_scan(PRIM_SCAN_MAX, ir_detach(x), dim), *is_infinite = CALL("isinf", peak);
    value *rescaling = ir_where(is_infinite, 1, ir_exp(ir_sub(pad_dim(peak, dim, 1, -1), peak)));
    value *shift = ir_where(is_infinite, 0, peak);
    value *sums = linear_recurrence(ir_exp(ir_sub(x, shift)), rescaling, dim, 1);
    return ir_reshape(ir_add(ir_log(sums), shift), input->shape);
}

#define ALONG_DIM "input: Tensor, dim: Int", OP_WIDEN

static const op rows[] = {
    {"cummax", ALONG_DIM, .decompose_tuple = cummax},
    {"cummin", ALONG_DIM, .decompose_tuple = cummin},
    {"logcumsumexp", ALONG_DIM, .decompose = logcumsumexp},
};

const op_group cumulative_ops = {"reductions", rows, LENGTH(rows), .takes_named_sizes = true};
