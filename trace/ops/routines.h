/* The primitives that call precompiled code: one row for each routine of runtime/routines/routines.h. They
 * have no derivatives; the composites that use them do. */
#pragma once

#include "runtime/routines/routines.h"
#include "trace/op.h"

extern const op_group routines_ops;

/* Applies the row `name` to the batch of matrices `a`, and to `b` if it takes two. The results are the
 * routine's, in its order. Complex matrices are handed over as pairs, and come back complex. */
values call_routine(const char *name, value *a, value *b, int64_t option);

/* Along the last dim of i64 `keys`: the indices of those whose ranks are `first` to `first + count - 1`. */
value *call_order(value *keys, int64_t first, int64_t count);

/* A routine's first operand, from a struct of i64s. */
value *routine_literal(const void *sizes, size_t bytes);
bool is_routine_literal(const value *x, const void *sizes, size_t bytes);
void require_literal_sizes(op_args args, const void *sizes, size_t bytes); /* of the argument `sizes` */
