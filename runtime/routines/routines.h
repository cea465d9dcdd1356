/* Precompiled routines, for the jobs that generated loops do badly: sorting and dense factorizations. They
 * allocate nothing and need only libc and LAPACK, so compiled libraries carry a copy of this folder.
 *
 * Each works through a batch of dense row-major matrices. `data` holds a `routine_sizes`, the operands,
 * the results, and last, where `scratch` is listed, the memory that the functions below ask for. */
#pragma once

#include <stdint.h>

typedef struct routine_sizes {
    int64_t count;         /* of matrices */
    int64_t rows, columns; /* of the last operand's matrices */
    int64_t is_f64;        /* otherwise f32 */
    int64_t option;
} routine_sizes;

/* With this flag in its `option`, a routine that calls LAPACK takes complex matrices, as pairs of reals. What
 * it gives is complex too, but for the eigenvalues of routine_eigen and for singular values. */
enum { MATRICES_COMPLEX = 256 };

/* i64 keys[length] -> i64 order[count], scratch[2 * length]: the positions of the keys whose ranks are
 * `first` to `first + count - 1`, of which there is at least one. Equal keys keep their order. Unlike the
 * others, it has sizes of its own and takes one row. */
typedef struct order_sizes {
    int64_t length, first, count;
} order_sizes;
void routine_order(void *const *data);

/* a[n, n] -> factor[n, n], i32 info. Only the lower triangles are meaningful. As in LAPACK, here and below,
 * `info` is 0 for success. */
void routine_cholesky(void *const *data);

/* a[n, n] -> factors[n, n], i64 order[n], i32 sign, i32 info, scratch. Both matrices are transposed: the rows
 * of A in that `order` are L U, and `sign` is the order's. `info` is positive if A is singular. */
void routine_lu(void *const *data);

/* a[n, m] -> factors[n, m], i32 swaps[min(m, n)], i32 info. The same for any shape, as LAPACK gives it: row i
 * was swapped with row swaps[i] - 1. */
void routine_lu_with_swaps(void *const *data);

/* i64 swaps[1, m] -> i64 order[m]. It calls no LAPACK. A swap that is out of range is passed over. */
void routine_order_of_swaps(void *const *data);

/* a[n, m] -> factors[n, m], tau[min(m, n)], scratch. Both matrices are transposed: the factors are R, and
 * below it the vectors v of the reflections I - tau v v^H, whose product is Q. */
void routine_qr(void *const *data);

/* i64 times[1, 1], a[n, n] -> power[n, n], scratch: `a`, squared that many times. */
void routine_repeated_square(void *const *data);

/* a[n, n], b[n, k] -> x[n, k], where a x = b. `option` holds these flags. */
enum { TRIANGLE_UPPER = 1, TRIANGLE_UNIT = 2, TRIANGLE_TRANSPOSED = 4 };
void routine_triangular_solve(void *const *data);

/* How many eigenvectors or singular vectors a routine gives: its `option`. With none, they are not among
 * the results. */
enum { VECTORS_NONE, VECTORS_REDUCED, VECTORS_FULL, VECTORS_MASK };

/* a[n, n] -> values[n], i32 info, conjugated vectors[n, n] as rows, scratch. It reads the lower triangle,
 * which must be finite. */
void routine_eigen(void *const *data);

/* The same for any finite matrix, which is given transposed. The values and the vectors are always complex,
 * and not conjugated. */
void routine_general_eigen(void *const *data);

/* a[m, n] -> values[min(m, n)], i32 info, u, vh, scratch. `a` must be finite. */
void routine_svd(void *const *data);

/* Scratch memory, in units of 8 bytes. */
int64_t lu_scratch(const routine_sizes *sizes);
int64_t eigen_scratch(const routine_sizes *sizes);
int64_t general_eigen_scratch(const routine_sizes *sizes);
int64_t qr_scratch(const routine_sizes *sizes);
int64_t repeated_square_scratch(const routine_sizes *sizes);
int64_t svd_scratch(const routine_sizes *sizes);
