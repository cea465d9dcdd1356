/* The primitives that are more than functions of their operands. Passes give them their meaning. */
#include "trace/ops/rules.h"

static void require_same_type(const value *x, const value *other) {
    if (!other)
        return;
    require_same_dtype(x, other);
    REQUIRE(shape_equal(x->shape, other->shape), FG_ERROR_SHAPE, "%s and %s must have the same shape",
            value_type_text(x), value_type_text(other));
}

static values infer_ensure(op_args args) {
    const value *condition = get_tensor(args, "condition");
    REQUIRE(condition->dtype == FG_BOOL && condition->shape.rank == 0, FG_ERROR_DTYPE,
            "the condition must be bool[], not %s", value_type_text(condition));
    REQUIRE(get_int(args, "status") > FG_OK && get_int(args, "status") <= FG_ERROR_DISTRIBUTED,
            FG_ERROR_ARGUMENT, "the status must be the number of an error");
    return (values){0};
}

static values ensure_batch(const node *n, op_args args) {
    ir_ensure(get_tensor(args, "condition"), (fg_status)get_int(args, "status"), get_string(args, "message"));
    return (values){0};
}

static values infer_measure(op_args args) {
    return (values){0};
}

static values infer_write(op_args args) {
    require_same_type(get_tensor(args, "target"), get_tensor(args, "x"));
    return (values){0};
}

static values infer_draw(op_args args) {
    return one(value_new(FG_I64, (shape){0}));
}

static values infer_graft(op_args args) {
    require_same_type(get_tensor(args, "x"), get_tensor(args, "history"));
    require_same_type(get_tensor(args, "x"), get_tensor(args, "tangent"));
    return infer_like_first(args);
}

static const op rows[] = {
    {"ensure", "condition: Data, message: Str, status: Int", OP_INTERNAL, .primitive = PRIM_ENSURE,
     .infer = infer_ensure, .batch = ensure_batch},
    {"measure", "count: Data, at_most: Size, size: Size", OP_INTERNAL, .primitive = PRIM_MEASURE,
     .infer = infer_measure},
    {"write", "target: Tensor, x: Tensor", OP_INTERNAL | OP_COMPLEX, .primitive = PRIM_WRITE,
     .infer = infer_write},
    {"draw", "", OP_INTERNAL, .primitive = PRIM_DRAW, .infer = infer_draw},
    {"graft", "x: Data, history: Tensor?, tangent: Tensor?", OP_INTERNAL | OP_COMPLEX,
     .primitive = PRIM_GRAFT, .order = ORDER_OF_OPERANDS, .infer = infer_graft, .batch = batch_unchanged},
};

const op_group effect_primitive_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
