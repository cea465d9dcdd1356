/* Shape rules, derivative rules and checks that rows of several groups share. */
#pragma once

#include "trace/arguments.h"
#include "trace/build.h"

/* The flags of pointwise ops that compute on any dtype, and of those whose results are always floats. */
enum { ARITHMETIC = OP_POINTWISE | OP_WIDEN, REAL_FUNCTION = ARITHMETIC | OP_FLOAT };

/* Those of such a function whose slope holds for complex numbers too. */
enum { ANALYTIC = REAL_FUNCTION | OP_HOLOMORPHIC };

/* A node's operands and first result, as rules name them. */
static inline value *operand_of(const node *n, int position) {
    return n->operands.at[position];
}
static inline value *result_of(const node *n) {
    return n->results.at[0];
}

/* Checks of the first argument. A complex tensor passes both, if the row takes one at all. */
void require_float(op_args args);
void refuse_bool(op_args args);

values infer_like_first(op_args args);

value *slope_one(const node *n, int operand, value *d);

/* Zeros, not NULL: as in PyTorch, a gradient still reaches what lies behind a step function. */
value *slope_zero(const node *n, int operand, value *d);

/* For an op that treats a batch as it does any tensor. */
values batch_unchanged(const node *n, op_args args);

/* For an op whose argument `dim: Int` or `dims: Ints` is all that a batch changes. */
values batch_shifting_dims(const node *n, op_args args);

shape dims_after_batch(arg dims);
shape after_batch(int64_t first, arg rest);

/* Checks of a primitive's args, which users can write too. */
int checked_dim(arg dim, const value *x);
void require_same_dtype(const value *a, const value *b);
void require_slice_within(shape bounds, shape starts, shape sizes, shape steps);
shape windows_shape(shape of, shape dims, shape sizes, shape steps, shape dilations);
