/* Autocast: the casts that go before an op, by its class in the op table, while a trace is captured. They are
 * recorded as ordinary nodes, so no later stage knows of the mode. */
#pragma once

#include "trace/op.h"

/* The args of `row`, with their tensors cast for autocast to `lower`, which is f16 or bf16. */
const arg *autocast_args(const op *row, const arg *args, fg_dtype lower);
