/* Quantization, as passes see it. `quantize` gives an ordinary float value, which decomposes as
 *
 *     graft(unpack(pack(x)), x, x)
 *
 * so derivatives go straight past it, and what its readers read is a pointwise function of packed bytes. */
#pragma once

#include "runtime/quantized.h"
#include "trace/trace.h"

/* The scheme of a `quantize`; NULL for any other node. */
const scheme *node_scheme(const node *n);

/* Its first operand is the bytes. */
bool node_unpacks(const node *n);

value *ir_unpack(value *bytes, const scheme *how, shape sizes, fg_dtype dtype);

/* The same functional trace, with each quantized parameter and result as the bytes that an executor sees. */
const trace *expose_packed_bytes(const trace *source);
