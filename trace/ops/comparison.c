/* Comparisons, logic and selection. A number is compared in the tensor's dtype, so a bf16 0.1 equals 0.1. */
#include "trace/ops/idioms.h"

static values infer_comparison(const arg *args) {
    return one(value_new(FG_BOOL, args[0].tensor->shape));
}

static value *greater(const arg *args) {
    return ir_gt(args[0], args[1]);
}

static value *greater_or_equal(const arg *args) {
    return ir_ge(args[0], args[1]);
}

static value *is_nan(const arg *args) {
    return ir_isnan(args[0].tensor);
}

static value *is_infinite(const arg *args) {
    value *x = args[0].tensor;
    return dtype_is_float(x->dtype) ? ir_eq(ir_abs(x), INFINITY) : ir_full(x->shape, FG_BOOL, false);
}

static value *is_finite(const arg *args) {
    value *x = args[0].tensor;
    return dtype_is_float(x->dtype) ? ir_lt(ir_abs(x), INFINITY) : ir_full(x->shape, FG_BOOL, true);
}

static value *logical_and(const arg *args) {
    return ir_and(ir_operand(args[0], FG_BOOL), ir_operand(args[1], FG_BOOL));
}

static value *logical_or(const arg *args) {
    return ir_or(ir_operand(args[0], FG_BOOL), ir_operand(args[1], FG_BOOL));
}

static value *logical_not(const arg *args) {
    return ir_not(ir_operand(args[0], FG_BOOL));
}

static void require_bool(const value *x, const char *name) {
    REQUIRE(x->dtype == FG_BOOL, FG_ERROR_DTYPE, "%s must be bool, but is %s", name, value_type_text(x));
}

static values infer_where(const arg *args) {
    require_bool(args[0].tensor, "condition");
    return infer_like_first(args + 1);
}

static value *where_slope(const node *n, int operand, value *d) {
    value *condition = operand_of(n, 0);
    return operand == 1 ? ir_where(condition, d, 0) : ir_where(condition, 0, d);
}

static value *masked_fill(const arg *args) {
    value *x = args[0].tensor, *mask = args[1].tensor;
    require_bool(mask, "mask");
    require_fill_value(args[2], x->dtype);
    return ir_where(mask, ir_operand(args[2], x->dtype), x);
}

#define COMPARISON "input: Operand, other: Operand", ARITHMETIC | OP_ROUND_NUMBERS

static const op rows[] = {
    {"eq", COMPARISON, .primitive = PRIM_EQ, .infer = infer_comparison},
    {"ne", COMPARISON, .primitive = PRIM_NE, .infer = infer_comparison},
    {"lt", COMPARISON, .primitive = PRIM_LT, .infer = infer_comparison},
    {"le", COMPARISON, .primitive = PRIM_LE, .infer = infer_comparison},
    {"gt", COMPARISON, .decompose = greater},
    {"ge", COMPARISON, .decompose = greater_or_equal},
    {"isnan", "input: Tensor", ARITHMETIC, .decompose = is_nan},
    {"isinf", "input: Tensor", ARITHMETIC, .decompose = is_infinite},
    {"isfinite", "input: Tensor", ARITHMETIC, .decompose = is_finite},
    {"logical_and", "input: Data, other: Data", OP_POINTWISE, .decompose = logical_and},
    {"logical_or", "input: Data, other: Data", OP_POINTWISE, .decompose = logical_or},
    {"logical_not", "input: Data", OP_POINTWISE, .decompose = logical_not},
    {"where", "condition: Data, input: Operand, other: Operand", OP_POINTWISE, .primitive = PRIM_WHERE,
     .infer = infer_where, .slope = where_slope},
    {"masked_fill", "input: Tensor, mask: Data, value: Operand", .decompose = masked_fill},
};

const op_group comparison_ops = {"comparison", rows, LENGTH(rows)};
