/* Short lists of integers, passed by value: sizes, strides, permutations. In a trace, an entry may be a named
 * size. Then shape_count and dense_strides give formulas, and may unwind. */
#pragma once

#include "runtime/size.h"

enum { MAX_RANK = 16 };

typedef struct shape {
    int rank;
    int64_t at[MAX_RANK];
} shape;

#define SHAPE(...) ((shape){LENGTH(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}
static inline int64_t round_up(int64_t a, int64_t multiple) {
    return ceil_div(a, multiple) * multiple;
}

int64_t shape_count(shape sizes); /* the product */
bool shape_has_names(shape sizes);
bool shape_equal(shape a, shape b);
shape shape_filled(int rank, int64_t entry);
shape shape_range(int rank); /* 0, 1, ... */
shape shape_with(shape list, int position, int64_t entry);
shape shape_without(shape list, int position);
shape shape_part(shape list, int start, int end);
shape shape_permuted(shape list, shape order); /* entry i is list.at[order.at[i]] */
shape shape_inverse(shape order);
shape dense_strides(shape sizes);                    /* row-major, in elements */
shape shape_at(shape sizes, const int64_t *numbers); /* as size_at */
shape strides_at(shape strides,
                 const int64_t *numbers); /* likewise; but as in PyTorch, a named one is never 0 */

/* These unwind: past MAX_RANK, or for want of memory. */
shape shape_of(const int64_t *entries, int rank);
shape shape_inserted(shape list, int position, int64_t entry);
shape shape_joined(shape a, shape b);
void shape_push(shape *list, int64_t entry);
const char *shape_text(shape list); /* "[2, 3]" */
