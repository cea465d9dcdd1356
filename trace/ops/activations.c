/* Activation functions. */
#include "trace/ops/rules.h"

static const op rows[] = {
    {"tanh", "input: Tensor", REAL_FUNCTION, .primitive = PRIM_TANH, .infer = infer_like_first},
};

const op_group activations_ops = {"activations", rows, LENGTH(rows)};
