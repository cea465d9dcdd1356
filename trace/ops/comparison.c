/* Comparisons, logic and selection. A number is compared in the tensor's dtype, so a bf16 0.1 equals 0.1. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/idioms.h"

static values infer_comparison(op_args args) {
    return one(value_new(FG_BOOL, get_tensor(args, "input")->shape));
}

static value *greater(op_args args) {
    return ir_gt(get_tensor(args, "input"), get_tensor(args, "other"));
}

static value *greater_or_equal(op_args args) {
    return ir_ge(get_tensor(args, "input"), get_tensor(args, "other"));
}

static value *is_nan(op_args args) {
    return ir_isnan(get_tensor(args, "input"));
}

static value *is_infinite(op_args args) {
    value *x = get_tensor(args, "input");
    return dtype_is_float(x->dtype) ? ir_eq(ir_abs(x), INFINITY) : ir_full(x->shape, FG_BOOL, false);
}

static value *is_finite(op_args args) {
    value *x = get_tensor(args, "input");
    return dtype_is_float(x->dtype) ? ir_lt(ir_abs(x), INFINITY) : ir_full(x->shape, FG_BOOL, true);
}

static value *logical_and(op_args args) {
    return ir_and(ir_convert(get_tensor(args, "input"), FG_BOOL),
                  ir_convert(get_tensor(args, "other"), FG_BOOL));
}

static value *logical_or(op_args args) {
    return ir_or(ir_convert(get_tensor(args, "input"), FG_BOOL),
                 ir_convert(get_tensor(args, "other"), FG_BOOL));
}

static value *logical_not(op_args args) {
    return ir_not(ir_convert(get_tensor(args, "input"), FG_BOOL));
}

static void require_bool(const value *x, const char *name) {
    REQUIRE(x->dtype == FG_BOOL, FG_ERROR_DTYPE, "%s must be bool, but is %s", name, value_type_text(x));
}

static values infer_where(op_args args) {
    require_bool(get_tensor(args, "condition"), "condition");
    const value *x = get_tensor(args, "input");
    return one(value_new(x->dtype, x->shape));
}

static value *where_slope(const node *n, int operand, value *d) {
    value *condition = operand_of(n, 0);
    return operand == 1 ? ir_where(condition, d, 0) : ir_where(condition, 0, d);
}

static value *masked_fill(op_args args) {
    value *x = get_tensor(args, "input"), *mask = get_tensor(args, "mask");
    arg fill = get_arg(args, "value");
    require_bool(mask, "mask");
    require_fill_value(fill, x->dtype);
    return ir_where(mask, ir_operand(fill, x->dtype), x);
}

#define COMPARISON "input: Operand, other: Operand", ARITHMETIC | OP_ROUND_NUMBERS

static const op rows[] = {
    {"eq", COMPARISON, .primitive = PRIM_EQ, .infer = infer_comparison, .of_complex = complex_eq},
    {"ne", COMPARISON, .primitive = PRIM_NE, .infer = infer_comparison, .of_complex = complex_ne},
    {"lt", COMPARISON, .primitive = PRIM_LT, .infer = infer_comparison},
    {"le", COMPARISON, .primitive = PRIM_LE, .infer = infer_comparison},
    {"gt", COMPARISON, .decompose = greater},
    {"ge", COMPARISON, .decompose = greater_or_equal},
    {"isnan", "input: Tensor", ARITHMETIC | OP_COMPLEX, .decompose = is_nan},
    {"isinf", "input: Tensor", ARITHMETIC, .decompose = is_infinite, .of_complex = of_either_part},
    {"isfinite", "input: Tensor", ARITHMETIC, .decompose = is_finite, .of_complex = of_both_parts},
    {"logical_and", "input: Data, other: Data", OP_POINTWISE | OP_COMPLEX, .decompose = logical_and},
    {"logical_or", "input: Data, other: Data", OP_POINTWISE | OP_COMPLEX, .decompose = logical_or},
    {"logical_not", "input: Data", OP_POINTWISE | OP_COMPLEX, .decompose = logical_not},
    {"where", "condition: Data, input: Operand, other: Operand", OP_POINTWISE | OP_COMPLEX,
     .primitive = PRIM_WHERE, .infer = infer_where, .slope = where_slope},
    {"masked_fill", "input: Tensor, mask: Data, value: Amount", OP_COMPLEX, .decompose = masked_fill},
};

const op_group comparison_ops = {"comparison", rows, LENGTH(rows), .takes_named_sizes = true};
