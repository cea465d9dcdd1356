/* The row for the primitive of trace/prefixes.h. It comes after differentiation, so it has no rules. */
#include "trace/prefixes.h"

#include "trace/ops/rules.h"

static values infer_prefix(op_args args) {
    const value *count = get_tensor(args, "count");
    checked_dim(get_arg(args, "dim"), get_tensor(args, "input"));
    REQUIRE(count->dtype == FG_I64 && count->shape.rank == 0, FG_ERROR_DTYPE,
            "the count must be i64[], not %s", value_type_text(count));
    return infer_like_first(args);
}

static const op rows[] = {
    {"prefix_of", "input: Tensor, dim: Int, count: Data, fill: Number? = None", OP_INTERNAL,
     .primitive = PRIM_PREFIX, .order = ORDER_OF_FIRST, .infer = infer_prefix},
};

const op_group prefix_primitive_ops = {"primitives", rows, LENGTH(rows)};

value *ir_prefix(value *x, int dim, value *count, arg fill) {
    return apply(rows, (arg[]){ARGS(x, dim, count, fill)}).at[0];
}
