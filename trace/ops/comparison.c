/* Comparisons, logic and selection. */
#include "trace/ops/rules.h"

static values infer_comparison(const arg *args) {
    return one(value_new(FG_BOOL, args[0].tensor->shape));
}

static values infer_where(const arg *args) {
    return infer_like_first(args + 1);
}

static const op rows[] = {
    {"eq", "input: Operand, other: Operand", ARITHMETIC | OP_ROUND_NUMBERS, .primitive = PRIM_EQ,
     .infer = infer_comparison},
    {"ne", "input: Operand, other: Operand", ARITHMETIC | OP_ROUND_NUMBERS, .primitive = PRIM_NE,
     .infer = infer_comparison},
    {"lt", "input: Operand, other: Operand", ARITHMETIC | OP_ROUND_NUMBERS, .primitive = PRIM_LT,
     .infer = infer_comparison},
    {"le", "input: Operand, other: Operand", ARITHMETIC | OP_ROUND_NUMBERS, .primitive = PRIM_LE,
     .infer = infer_comparison},
    {"where", "condition: Data, input: Operand, other: Operand", OP_POINTWISE, .primitive = PRIM_WHERE,
     .infer = infer_where},
};

const op_group comparison_ops = {"comparison", rows, LENGTH(rows)};
