/* Notation for batches of matrices, which are the last two dims of a tensor. */
#pragma once

#include "trace/ops/idioms.h"

static inline shape batch_shape(const value *x) {
    return shape_part(x->shape, 0, x->shape.rank - 2);
}
static inline int64_t row_count(const value *x) {
    return x->shape.at[x->shape.rank - 2];
}
static inline int64_t column_count(const value *x) {
    return x->shape.at[x->shape.rank - 1];
}
static inline value *transposed(value *x) {
    return ir_transpose(x, x->shape.rank - 2, x->shape.rank - 1);
}
static inline value *transposed_if(bool condition, value *x) {
    return condition ? transposed(x) : x;
}
static inline value *times(value *a, value *b) {
    return CALL("matmul", a, b);
}
static inline value *diagonal_of(value *x) {
    return CALL("main_diagonal", x);
}

/* A batch of vectors, as matrices of one row or of one column. */
static inline value *as_row(value *vector) {
    return ir_unsqueeze(vector, vector->shape.rank - 1);
}
static inline value *as_column(value *vector) {
    return ir_unsqueeze(vector, vector->shape.rank);
}

/* bool[size, size] */
static inline value *on_diagonal(int64_t size) {
    return ir_eq(ir_iota(SHAPE(size, size), 0, FG_I32), ir_iota(SHAPE(size, size), 1, FG_I32));
}

/* Checks for what LAPACK is given. */
static inline void require_matrices(const value *x, const char *name) {
    require_rank(x, name, 2, MAX_RANK);
    REQUIRE(x->dtype == FG_F32 || x->dtype == FG_F64, FG_ERROR_DTYPE, "%s must be f32 or f64, but is %s",
            name, value_type_text(x));
}
static inline void require_square(const value *x, const char *name) {
    require_matrices(x, name);
    REQUIRE(row_count(x) == column_count(x), FG_ERROR_SHAPE, "%s must be square, but has shape %s", name,
            shape_text(x->shape));
}
