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
static inline value *adjoint(value *x) {
    return ir_conj(transposed(x));
}
static inline value *adjoint_if(bool condition, value *x) {
    return condition ? adjoint(x) : x;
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

static inline value *first_rows(value *x, int64_t count) {
    return ir_narrow(x, x->shape.rank - 2, 0, count);
}
static inline value *first_columns(value *x, int64_t count) {
    return ir_narrow(x, x->shape.rank - 1, 0, count);
}
static inline int64_t shorter_side(const value *x) {
    return min_i64(row_count(x), column_count(x));
}

/* `x` with zeros below it and to its right, up to the shape of `model`. */
static inline value *padded_like(value *x, const value *model) {
    int last = x->shape.rank - 1;
    return pad_dim(pad_dim(x, last, 0, column_count(model) - column_count(x)), last - 1, 0,
                   row_count(model) - row_count(x));
}

/* These keep the dtype. A real matrix has no imaginary part, which is NULL. */
static inline value *real_part(value *x) {
    return dtype_is_complex(x->dtype) ? ir_convert(ir_parts(x).real, x->dtype) : x;
}
static inline value *imaginary_part(value *x) {
    return dtype_is_complex(x->dtype) ? ir_sub(x, real_part(x)) : NULL;
}

/* bool[size, size] */
static inline value *on_diagonal(int64_t size) {
    return ir_eq(ir_iota(SHAPE(size, size), 0, FG_I32), ir_iota(SHAPE(size, size), 1, FG_I32));
}

/* A matrix with ones on its diagonal, for each of the batch of `a`. */
static inline value *unit_matrices(const value *a, int64_t rows, int64_t columns) {
    shape sizes = SHAPE(rows, columns);
    value *ones = ir_eq(ir_iota(sizes, 0, FG_I32), ir_iota(sizes, 1, FG_I32));
    return ir_broadcast(ir_convert(ones, a->dtype), shape_joined(batch_shape(a), sizes));
}

/* inverse(t) b if `left`, and else b inverse(t), for a triangular t. */
static inline value *divide_by_triangle(value *b, value *t, bool upper, bool left, bool unit) {
    return CALL("linalg_solve_triangular", t, b, KEYWORD(upper, upper), KEYWORD(left, left),
                KEYWORD(unitriangular, unit));
}

/* Checks for what LAPACK is given. */
static inline void require_matrices(const value *x, const char *name) {
    require_rank(x, name, 2, MAX_RANK);
    REQUIRE(dtype_is_differentiable(x->dtype) && !dtype_is_half(x->dtype), FG_ERROR_DTYPE,
            "%s must be f32, f64, c64 or c128, but is %s", name, value_type_text(x));
}
static inline void require_square(const value *x, const char *name) {
    require_matrices(x, name);
    REQUIRE(row_count(x) == column_count(x), FG_ERROR_SHAPE, "%s must be square, but has shape %s", name,
            shape_text(x->shape));
}
