/* Calls of LAPACK. It reads matrices by columns, so it sees each of ours transposed: our lower triangle is
 * its upper one, and a x = b is x a = b to it. No matrix here is empty. */
#include "openblas.h"
#include "routines.h"

#include <stddef.h>
#include <string.h>

/* The f32 and f64 forms differ only in what their arrays hold. Fortran passes everything by address, and
 * the length of each string at the end. */
typedef void potrf(const char *triangle, const int *n, void *a, const int *stride, int *info, size_t);
typedef void getrf(const int *m, const int *n, void *a, const int *stride, int *pivots, int *info);
typedef void trsm(const char *side, const char *triangle, const char *transposed, const char *diagonal,
                  const int *m, const int *n, const void *scale, const void *a, const int *a_stride, void *b,
                  const int *b_stride, size_t, size_t, size_t, size_t);
typedef void syevd(const char *job, const char *triangle, const int *n, void *a, const int *stride,
                   void *values, void *work, const int *work_count, int *integers, const int *integer_count,
                   int *info, size_t, size_t);
typedef void gesdd(const char *job, const int *m, const int *n, void *a, const int *stride, void *values,
                   void *u, const int *u_stride, void *vt, const int *vt_stride, void *work,
                   const int *work_count, int *integers, int *info, size_t);

potrf spotrf_, dpotrf_;
getrf sgetrf_, dgetrf_;
trsm strsm_, dtrsm_;
syevd ssyevd_, dsyevd_;
gesdd sgesdd_, dgesdd_;

enum { BLOCK = 64 }; /* columns of extra workspace, with which LAPACK takes its blocked paths */

static size_t bytes_of(const routine_sizes *sizes, int64_t count) {
    return (size_t)count * (sizes->is_f64 ? sizeof(double) : sizeof(float));
}

/* Entry `i` of a batch whose entries have `count` floats. */
static void *entry(const routine_sizes *sizes, void *batch, int64_t i, int64_t count) {
    return (char *)batch + bytes_of(sizes, i * count);
}

/* LAPACK works in place, so it is given a copy of matrix `i`. */
static void *copy_matrix(const routine_sizes *sizes, void *copy, void *batch, int64_t i) {
    int64_t count = sizes->rows * sizes->columns;
    return memcpy(copy, entry(sizes, batch, i, count), bytes_of(sizes, count));
}

static void *copy_to_result(const routine_sizes *sizes, void *result, void *batch, int64_t i) {
    return copy_matrix(sizes, entry(sizes, result, i, sizes->rows * sizes->columns), batch, i);
}

static void cholesky(void *const *data) {
    const routine_sizes *sizes = data[0];
    int n = (int)sizes->rows, *info = data[3];
    for (int64_t i = 0; i < sizes->count; i++)
        (sizes->is_f64 ? dpotrf_ : spotrf_)("U", &n, copy_to_result(sizes, data[2], data[1], i), &n, &info[i],
                                            1);
}

/* Turns LAPACK's list of row swaps, which counts from 1, into an order. Returns its sign. */
static int order_from_swaps(int64_t *order, const int *swaps, int n) {
    int sign = 1;
    for (int row = 0; row < n; row++)
        order[row] = row;
    for (int row = 0; row < n; row++) {
        int other = swaps[row] - 1;
        if (other <= row || other >= n) /* a column of nans may have no pivot */
            continue;
        int64_t moved = order[row];
        order[row] = order[other];
        order[other] = moved;
        sign = -sign;
    }
    return sign;
}

int64_t lu_scratch(const routine_sizes *sizes) {
    return sizes->rows;
}

static void lu(void *const *data) {
    const routine_sizes *sizes = data[0];
    int64_t *order = data[3];
    int n = (int)sizes->rows, *sign = data[4], *info = data[5], *swaps = data[6];
    for (int64_t i = 0; i < sizes->count; i++) {
        (sizes->is_f64 ? dgetrf_ : sgetrf_)(&n, &n, copy_to_result(sizes, data[2], data[1], i), &n, swaps,
                                            &info[i]);
        sign[i] = order_from_swaps(order + i * n, swaps, n);
    }
}

static void triangular_solve(void *const *data) {
    static const double one_f64 = 1;
    static const float one_f32 = 1;
    const routine_sizes *sizes = data[0];
    const void *one = sizes->is_f64 ? (const void *)&one_f64 : &one_f32;
    const char *triangle = sizes->option & TRIANGLE_UPPER ? "L" : "U";
    const char *transposed = sizes->option & TRIANGLE_TRANSPOSED ? "T" : "N";
    const char *diagonal = sizes->option & TRIANGLE_UNIT ? "U" : "N";
    int n = (int)sizes->rows, k = (int)sizes->columns;
    for (int64_t i = 0; i < sizes->count; i++) {
        void *a = entry(sizes, data[1], i, sizes->rows * n), *x = copy_to_result(sizes, data[3], data[2], i);
        (sizes->is_f64 ? dtrsm_ : strsm_)("R", triangle, transposed, diagonal, &k, &n, one, a, &n, x, &k, 1,
                                          1, 1, 1);
    }
}

/* Scratch memory as a copy of the matrix, then floats, then integers, each given 8 bytes. */
typedef struct workspace {
    int64_t matrix, floats, integers;
} workspace;

static workspace eigen_workspace(const routine_sizes *sizes) {
    int64_t n = sizes->rows, with_vectors = sizes->option != VECTORS_NONE;
    return (workspace){with_vectors ? 0 : n * n, 1 + (6 + BLOCK) * n + with_vectors * 2 * n * n, 3 + 5 * n};
}

static workspace svd_workspace(const routine_sizes *sizes) {
    int64_t m = sizes->rows, n = sizes->columns, k = m < n ? m : n,
            with_vectors = sizes->option != VECTORS_NONE;
    return (workspace){m * n, 10 * k + BLOCK * (m + n) + with_vectors * 4 * k * k, 8 * k};
}

static int64_t total_of(workspace parts) {
    return parts.matrix + parts.floats + parts.integers;
}

int64_t eigen_scratch(const routine_sizes *sizes) {
    return total_of(eigen_workspace(sizes));
}

int64_t svd_scratch(const routine_sizes *sizes) {
    return total_of(svd_workspace(sizes));
}

static void eigen(void *const *data) {
    const routine_sizes *sizes = data[0];
    workspace parts = eigen_workspace(sizes);
    int with_vectors = sizes->option != VECTORS_NONE;
    double *scratch = data[with_vectors ? 5 : 4], *floats = scratch + parts.matrix;
    int n = (int)sizes->rows, float_count = (int)parts.floats, integer_count = (int)parts.integers;
    int *info = data[3], *integers = (int *)(floats + parts.floats);
    for (int64_t i = 0; i < sizes->count; i++) {
        void *a = with_vectors ? copy_to_result(sizes, data[4], data[1], i)
                               : copy_matrix(sizes, scratch, data[1], i);
        (sizes->is_f64 ? dsyevd_ : ssyevd_)(with_vectors ? "V" : "N", "U", &n, a, &n,
                                            entry(sizes, data[2], i, n), floats, &float_count, integers,
                                            &integer_count, &info[i], 1, 1);
    }
}

/* The transpose of u s vh is v s ut, so what LAPACK gives as its u is our vh, and its vt is our u. */
static void svd(void *const *data) {
    const routine_sizes *sizes = data[0];
    workspace parts = svd_workspace(sizes);
    int with_vectors = sizes->option != VECTORS_NONE, full = sizes->option == VECTORS_FULL;
    double *scratch = data[with_vectors ? 6 : 4], *floats = scratch + parts.matrix;
    int m = (int)sizes->rows, n = (int)sizes->columns, k = m < n ? m : n, float_count = (int)parts.floats;
    int u_columns = full ? m : k, vh_rows = full ? n : k, *info = data[3],
        *integers = (int *)(floats + parts.floats);
    const char *job = full ? "A" : with_vectors ? "S" : "N";
    for (int64_t i = 0; i < sizes->count; i++) {
        void *u = with_vectors ? entry(sizes, data[4], i, sizes->rows * u_columns) : NULL;
        void *vh = with_vectors ? entry(sizes, data[5], i, vh_rows * sizes->columns) : NULL;
        (sizes->is_f64 ? dgesdd_ : sgesdd_)(job, &n, &m, copy_matrix(sizes, scratch, data[1], i), &n,
                                            entry(sizes, data[2], i, k), vh, &n, u, &u_columns, floats,
                                            &float_count, integers, &info[i], 1);
    }
}

/* The routines. */

static void with_openblas(void (*work)(void *const *data), void *const *data) {
    openblas_enter();
    work(data);
    openblas_leave();
}

void routine_cholesky(void *const *data) {
    with_openblas(cholesky, data);
}

void routine_lu(void *const *data) {
    with_openblas(lu, data);
}

void routine_triangular_solve(void *const *data) {
    with_openblas(triangular_solve, data);
}

void routine_eigen(void *const *data) {
    with_openblas(eigen, data);
}

void routine_svd(void *const *data) {
    with_openblas(svd, data);
}

bool routine_calls_lapack(void (*run)(void *const *data)) {
    return run == routine_cholesky || run == routine_lu || run == routine_triangular_solve ||
           run == routine_eigen || run == routine_svd;
}
