/* Making an op's operands uniform, as its flags ask: PyTorch's broadcasting and type promotion, written out
 * as casts and views so that the op's own code, its rules and the executors never meet them. */
#pragma once

#include "trace/schema.h"

bool operands_are_uniform(const op *row, schema parameters, const arg *args);

/* Applies casts and broadcasts, then the op, then the casts back from f32. */
values apply_made_uniform(const op *row, schema parameters, const arg *args);
