/* The vocabulary of decompositions, derivative rules and passes: primitives and small idioms, applied to
 * the current trace. Dims are not negative here; `wrap_dim` makes them so. Other ops are a CALL away.
 *
 * A function that has nothing to do (a cast to the same dtype, a reshape to the same sizes) returns its
 * operand. */
#pragma once

#include "trace/op.h"

/* Checking a user's dims. A 0-dim tensor accepts 0 and -1, which give 0. */
int wrap_dim(int64_t dim, int rank);
shape wrap_dims(arg dims, int rank); /* ascending, none repeated; all dims for None or [] */

/* PyTorch's rules. */
shape broadcast_shapes(shape a, shape b);
fg_dtype result_dtype(const arg *operands, int count); /* of tensors and numbers; None is skipped */
#define RESULT_DTYPE(...) result_dtype((arg[]){ARGS(__VA_ARGS__)}, LENGTH(((arg[]){ARGS(__VA_ARGS__)})))

/* Sources. */
value *ir_constant(element number, fg_dtype dtype);
value *ir_full(shape sizes, fg_dtype dtype, double number);
value *ir_like(const value *x, double number);        /* x's shape and dtype */
value *ir_operand(arg operand, fg_dtype dtype);       /* a tensor or a number, cast */
value *ir_size(int64_t size, fg_dtype dtype);         /* 0-dim */
value *ir_iota(shape sizes, int dim, fg_dtype dtype); /* each element's index along `dim`, in any dtype */
value *ir_positions(shape sizes);                     /* each element's row-major number, in i64 */
value *ir_literal(const element *numbers, int count, fg_dtype dtype);

/* Pointwise primitives. They broadcast and promote, and either operand of a binary one may be a C number. */
value *ir_unary(primitive p, value *x);
value *ir_binary(primitive p, arg a, arg b);
value *ir_select(value *condition, arg a, arg b);
value *ir_convert(value *x, fg_dtype dtype);

#define ir_neg(x) ir_unary(PRIM_NEG, x)
#define ir_abs(x) ir_unary(PRIM_ABS, x)
#define ir_exp(x) ir_unary(PRIM_EXP, x)
#define ir_log(x) ir_unary(PRIM_LOG, x)
#define ir_sqrt(x) ir_unary(PRIM_SQRT, x)
#define ir_add(a, b) ir_binary(PRIM_ADD, ARG(a), ARG(b))
#define ir_sub(a, b) ir_binary(PRIM_SUB, ARG(a), ARG(b))
#define ir_mul(a, b) ir_binary(PRIM_MUL, ARG(a), ARG(b))
#define ir_div(a, b) ir_binary(PRIM_DIV, ARG(a), ARG(b))
#define ir_maximum(a, b) ir_binary(PRIM_MAXIMUM, ARG(a), ARG(b))
#define ir_minimum(a, b) ir_binary(PRIM_MINIMUM, ARG(a), ARG(b))
#define ir_eq(a, b) ir_binary(PRIM_EQ, ARG(a), ARG(b))
#define ir_ne(a, b) ir_binary(PRIM_NE, ARG(a), ARG(b))
#define ir_lt(a, b) ir_binary(PRIM_LT, ARG(a), ARG(b))
#define ir_le(a, b) ir_binary(PRIM_LE, ARG(a), ARG(b))
#define ir_gt(a, b) ir_lt(b, a)
#define ir_ge(a, b) ir_le(b, a)
#define ir_where(condition, a, b) ir_select(condition, ARG(a), ARG(b))

value *ir_and(value *a, value *b); /* of bools */
value *ir_or(value *a, value *b);
value *ir_not(value *x);
value *ir_isnan(value *x);
value *ir_accumulate(value *total, value *term); /* a sum in which NULL is zero */

/* Complex numbers. The parts of a real tensor are itself and zeros, and it is its own conjugate. */
typedef struct complex_parts {
    value *real, *imaginary;
} complex_parts;

complex_parts ir_parts(value *z);
value *ir_complex(value *real, value *imaginary);
value *ir_complex_of_pairs(value *pairs); /* view_as_complex, but a copy, for pairs with any strides */
value *ir_conj(value *z);

/* Views. */
value *ir_reshape(value *x, shape sizes);
value *ir_flatten(value *x); /* to one dim */
value *ir_permute(value *x, shape order);
value *ir_transpose(value *x, int a, int b);
value *ir_movedim(value *x, int from, int to);
value *ir_unsqueeze(value *x, int dim);
value *ir_squeeze(value *x, int dim);
value *ir_broadcast(value *x, shape sizes); /* adds leading dims too */
value *ir_slice(value *x, shape starts, shape sizes, shape steps);
value *ir_corner(value *x, shape sizes); /* the first elements of each dim */
value *ir_narrow(value *x, int dim, int64_t start, int64_t length);
value *ir_pick(value *x, int dim, int64_t index); /* one slice, without that dim */
value *ir_flip(value *x, int dim);
value *ir_windows(value *x, shape dims, shape sizes, shape steps, shape dilations);

/* Moving data. */
value *ir_concat(values parts, int dim);
value *ir_stack(values parts, int dim); /* along a new dim */
value *ir_place(value *base, value *x, shape starts, shape steps);
value *ir_fold(value *x, shape sizes, shape dims, shape steps, shape dilations);
value *ir_pad(value *x, shape before, shape after, arg fill); /* a negative amount crops */
value *ir_pad_to_room(value *x, shape dims, arg fill); /* gives those dims plain sizes: see size_room */
value *ir_take(value *x, int dim, value *index);
value *ir_put(primitive p, value *base, int dim, value *index, value *x);

/* Reductions. Over no dims, they return `x`. */
value *ir_reduce(primitive p, value *x, shape dims);
value *ir_reduce_keeping(primitive p, value *x, shape dims); /* the dims stay, with size 1 */
value *ir_unreduce(value *reduced, shape dims, shape sizes); /* puts `dims` back, and broadcasts to `sizes` */
value *ir_sum_to(value *x, shape sizes);                     /* the transpose of ir_broadcast */
value *ir_scan(primitive p, value *x, int dim);
value *ir_contract(value *a, value *b, const char *terms);

/* Fails the call at run time unless every element of `condition` is true. */
void ir_ensure(value *condition, fg_status status, const char *message);

/* Writes `x` to `target`, and returns `target`. It must have the same shape, and a dtype that an in-place
 * op may cast from. */
value *ir_write(value *target, value *x);

value *ir_graft(value *x, value *history, value *tangent);
value *ir_detach(value *x); /* stops both modes; for use inside a decomposition */
