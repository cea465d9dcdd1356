/* PyTorch's logical strides. They decide what is a view and what is a copy, and never the real layout.
 *
 * With named sizes, the answers are those for large sizes, and seldom add a guard. At other sizes, such as 1,
 * PyTorch may find a view where this copies. strided_guard_layout is for where that could be seen. */
#pragma once

#include "trace/trace.h"

typedef struct strided {
    shape sizes, strides;
    int64_t offset;
} strided;

strided strided_dense(shape sizes); /* row-major */
bool strided_is_contiguous(const strided *x);
bool strided_is_dense(const strided *x);    /* in some order of dims, with no gaps and no overlap */
bool strided_may_overlap(const strided *x); /* false only if its elements are surely distinct */
int64_t strided_end(const strided *x);      /* one past its furthest element; its offset if it has none */

/* Whether stride `a` is less than stride `b`. */
bool stride_below(int64_t a, int64_t b);

/* Adds guards under which the answers about `x` are exact. */
void strided_guard_layout(const strided *x);

/* The same elements in row-major order of `sizes`, if strides can express that. */
bool strided_reshape(const strided *x, shape sizes, strided *reshaped);

/* What a view other than a reshape makes of `x`. */
strided strided_view(const strided *x, const node *view);

/* The place of a complex tensor's parts, which have one more dim, counted in parts. */
strided strided_parts(const strided *z);

/* A dense tensor whose dims are ordered as those of `operands`, which broadcast to it. The first wins. */
strided strided_like(shape sizes, const strided *operands, int count);

/* Where a fresh result of `n` lies, as the op's row says. `operands` has an entry for each of the node's. */
strided strided_result(const node *n, shape sizes, const strided *operands);
