/* Pointwise functions of one tensor. */
#include "trace/ops/rules.h"

#include <math.h>

static values infer_signed(const arg *args) {
    refuse_bool(args);
    return infer_like_first(args);
}
static const op rows[] = {
    {"abs", "input: Tensor", ARITHMETIC, .primitive = PRIM_ABS, .infer = infer_signed},
    {"neg", "input: Tensor", ARITHMETIC, .primitive = PRIM_NEG, .infer = infer_signed},
    {"sqrt", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_SQRT, .infer = infer_like_first},
    {"exp", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_EXP, .infer = infer_like_first},
    {"expm1", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_EXPM1, .infer = infer_like_first},
    {"log", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_LOG, .infer = infer_like_first},
    {"log1p", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_LOG1P, .infer = infer_like_first},
    {"sin", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_SIN, .infer = infer_like_first},
    {"cos", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_COS, .infer = infer_like_first},
    {"tan", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_TAN, .infer = infer_like_first},
    {"erf", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_ERF, .infer = infer_like_first},
    {"lgamma", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_LGAMMA, .infer = infer_like_first},
};

const op_group unary_ops = {"unary", rows, LENGTH(rows)};
