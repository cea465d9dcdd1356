/* Complex numbers in a trace. No executor ever sees one.
 *
 * Arithmetic on them decomposes into real arithmetic between `complex_parts` and `complex`. PyTorch's
 * gradient of a complex tensor is that of its real part plus i times that of its imaginary part, so
 * differentiating those real ops gives it with no further rule.
 *
 * The only other primitives that take complex operands treat both parts alike: they view, move, select or
 * add. So the last step, split_complex_values, has only to apply each of those twice. */
#pragma once

#include "trace/op.h"

/* Whether any is a complex tensor, number or dtype, or a list with one. */
bool has_complex_arg(const arg *args, int count);

static inline bool op_takes_complex(const op *row) {
    return row->of_complex || row->flags & (OP_COMPLEX | OP_HOLOMORPHIC);
}

_Noreturn void refuse_complex(const op *row);

/* For a trace that keeps primitives. A complex parameter or result becomes the real tensor that lies in the
 * same memory, with a last dim of 2. Gives `source` itself if it has nothing complex. */
trace *split_complex_values(trace *source);
