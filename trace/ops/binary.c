/* Pointwise arithmetic on two or three operands. */
#include "trace/ops/rules.h"

static const op rows[] = {
    {"add", "input: Operand, other: Operand", ARITHMETIC, .primitive = PRIM_ADD, .infer = infer_like_first},
    {"sub", "input: Operand, other: Operand", ARITHMETIC, .primitive = PRIM_SUB, .infer = infer_like_first},
    {"mul", "input: Operand, other: Operand", ARITHMETIC, .primitive = PRIM_MUL, .infer = infer_like_first},
    {"pow", "input: Operand, other: Operand", ARITHMETIC, .primitive = PRIM_POW, .infer = infer_like_first},
    {"maximum", "input: Operand, other: Operand", ARITHMETIC, .primitive = PRIM_MAXIMUM,
     .infer = infer_like_first},
    {"minimum", "input: Operand, other: Operand", ARITHMETIC, .primitive = PRIM_MINIMUM,
     .infer = infer_like_first},
    {"div", "input: Operand, other: Operand", REAL_FUNCTION, .primitive = PRIM_DIV,
     .infer = infer_like_first},
    {"atan2", "input: Operand, other: Operand", REAL_FUNCTION, .primitive = PRIM_ATAN2,
     .infer = infer_like_first},
};

const op_group binary_ops = {"binary", rows, LENGTH(rows)};
