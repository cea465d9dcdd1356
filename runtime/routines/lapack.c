/* Calls of LAPACK. It reads matrices by columns, so it sees each of ours transposed: our lower triangle is
 * its upper one, and a x = b is x a = b to it. No matrix here is empty. */
#include "openblas.h"
#include "routines.h"

#include <stddef.h>
#include <string.h>

/* The forms for each dtype differ only in what their arrays hold, but some complex ones need one more.
 * Fortran passes everything by address, and the length of each string at the end. */
typedef void potrf(const char *triangle, const int *n, void *a, const int *stride, int *info, size_t);
typedef void getrf(const int *m, const int *n, void *a, const int *stride, int *pivots, int *info);
typedef void geqrf(const int *m, const int *n, void *a, const int *stride, void *tau, void *work,
                   const int *work_count, int *info);
typedef void trsm(const char *side, const char *triangle, const char *transposed, const char *diagonal,
                  const int *m, const int *n, const void *scale, const void *a, const int *a_stride, void *b,
                  const int *b_stride, size_t, size_t, size_t, size_t);
typedef void gemm(const char *a_transposed, const char *b_transposed, const int *m, const int *n,
                  const int *k, const void *scale, const void *a, const int *a_stride, const void *b,
                  const int *b_stride, const void *kept, void *c, const int *c_stride, size_t, size_t);
typedef void syevd(const char *job, const char *triangle, const int *n, void *a, const int *stride,
                   void *values, void *work, const int *work_count, int *integers, const int *integer_count,
                   int *info, size_t, size_t);
typedef void heevd(const char *job, const char *triangle, const int *n, void *a, const int *stride,
                   void *values, void *work, const int *work_count, void *reals, const int *real_count,
                   int *integers, const int *integer_count, int *info, size_t, size_t);
typedef void geev(const char *left_job, const char *job, const int *n, void *a, const int *stride,
                  void *real_parts, void *imaginary_parts, void *left, const int *left_stride, void *vectors,
                  const int *vectors_stride, void *work, const int *work_count, int *info, size_t, size_t);
typedef void complex_geev(const char *left_job, const char *job, const int *n, void *a, const int *stride,
                          void *values, void *left, const int *left_stride, void *vectors,
                          const int *vectors_stride, void *work, const int *work_count, void *reals,
                          int *info, size_t, size_t);
typedef void gesdd(const char *job, const int *m, const int *n, void *a, const int *stride, void *values,
                   void *u, const int *u_stride, void *vt, const int *vt_stride, void *work,
                   const int *work_count, int *integers, int *info, size_t);
typedef void complex_gesdd(const char *job, const int *m, const int *n, void *a, const int *stride,
                           void *values, void *u, const int *u_stride, void *vt, const int *vt_stride,
                           void *work, const int *work_count, void *reals, int *integers, int *info, size_t);

potrf spotrf_, dpotrf_, cpotrf_, zpotrf_;
getrf sgetrf_, dgetrf_, cgetrf_, zgetrf_;
geqrf sgeqrf_, dgeqrf_, cgeqrf_, zgeqrf_;
trsm strsm_, dtrsm_, ctrsm_, ztrsm_;
gemm sgemm_, dgemm_, cgemm_, zgemm_;
syevd ssyevd_, dsyevd_;
heevd cheevd_, zheevd_;
geev sgeev_, dgeev_;
complex_geev cgeev_, zgeev_;
gesdd sgesdd_, dgesdd_;
complex_gesdd cgesdd_, zgesdd_;

/* LAPACK's function of that name for the dtype of `sizes`. */
#define FOR_DTYPE(sizes, name)                                                                               \
    (is_complex(sizes) ? ((sizes)->is_f64 ? z##name##_ : c##name##_)                                         \
                       : ((sizes)->is_f64 ? d##name##_ : s##name##_))

enum { BLOCK = 64 }; /* columns of extra workspace, with which LAPACK takes its blocked paths */

static bool is_complex(const routine_sizes *sizes) {
    return sizes->option & MATRICES_COMPLEX;
}

static bool has_vectors(const routine_sizes *sizes) {
    return (sizes->option & VECTORS_MASK) != VECTORS_NONE;
}

static int64_t shorter_side(const routine_sizes *sizes) {
    return sizes->rows < sizes->columns ? sizes->rows : sizes->columns;
}

static size_t real_bytes(const routine_sizes *sizes) {
    return sizes->is_f64 ? sizeof(double) : sizeof(float);
}

/* Entry `i` of a batch whose entries have `count` reals. */
static void *real_entry(const routine_sizes *sizes, void *batch, int64_t i, int64_t count) {
    return (char *)batch + (size_t)(i * count) * real_bytes(sizes);
}

/* The same for entries of `count` elements. */
static void *entry(const routine_sizes *sizes, void *batch, int64_t i, int64_t count) {
    return real_entry(sizes, batch, i, count << is_complex(sizes));
}

/* LAPACK works in place, so it is given a copy of matrix `i`. */
static void *copy_matrix(const routine_sizes *sizes, void *copy, void *batch, int64_t i) {
    int64_t count = sizes->rows * sizes->columns;
    return memcpy(copy, entry(sizes, batch, i, count),
                  (size_t)(count << is_complex(sizes)) * real_bytes(sizes));
}

static void *copy_to_result(const routine_sizes *sizes, void *result, void *batch, int64_t i) {
    return copy_matrix(sizes, entry(sizes, result, i, sizes->rows * sizes->columns), batch, i);
}

/* These serve as real numbers and as complex ones. */
static const double zero[2];

static const void *one(const routine_sizes *sizes) {
    static const double one_f64[2] = {1};
    static const float one_f32[2] = {1};
    return sizes->is_f64 ? (const void *)one_f64 : one_f32;
}

/* Scratch memory holds copies of the matrix, then more elements, then reals, then integers. Each real and
 * each integer is given 8 bytes. */
typedef struct workspace {
    int64_t matrices, elements, reals, integers; /* the first is a count of elements too */
} workspace;

static int64_t total_of(const routine_sizes *sizes, workspace parts) {
    return ((parts.matrices + parts.elements) << is_complex(sizes)) + parts.reals + parts.integers;
}

/* The parts after the matrices, as LAPACK takes them. */
typedef struct work {
    double *elements, *reals;
    int *integers;
    int element_count, real_count, integer_count;
} work;

static work work_in(const routine_sizes *sizes, double *scratch, workspace parts) {
    double *elements = scratch + (parts.matrices << is_complex(sizes));
    double *reals = elements + (parts.elements << is_complex(sizes));
    return (work){
        elements,           reals, (int *)(reals + parts.reals), (int)parts.elements, (int)parts.reals,
        (int)parts.integers};
}

/* Triangular factors. */

static void cholesky(void *const *data) {
    const routine_sizes *sizes = data[0];
    int n = (int)sizes->rows, *info = data[3];
    for (int64_t i = 0; i < sizes->count; i++)
        FOR_DTYPE(sizes, potrf)("U", &n, copy_to_result(sizes, data[2], data[1], i), &n, &info[i], 1);
}

/* Swaps a row with one that LAPACK counts from 1, unless that is itself or no row, as for a column of nans.
 */
static bool swap_rows(int64_t *order, int64_t count, int64_t row, int64_t pivot) {
    if (pivot < 1 || pivot > count || pivot - 1 == row)
        return false;
    int64_t moved = order[row];
    order[row] = order[pivot - 1];
    order[pivot - 1] = moved;
    return true;
}

static void start_order(int64_t *order, int64_t count) {
    for (int64_t row = 0; row < count; row++)
        order[row] = row;
}

void routine_order_of_swaps(void *const *data) {
    const routine_sizes *sizes = data[0];
    const int64_t *swaps = data[1];
    for (int64_t i = 0, m = sizes->columns, *order = data[2]; i < sizes->count; i++, order += m, swaps += m) {
        start_order(order, m);
        for (int64_t row = 0; row < m; row++)
            swap_rows(order, m, row, swaps[row]);
    }
}

int64_t lu_scratch(const routine_sizes *sizes) {
    return sizes->rows;
}

static void lu(void *const *data) {
    const routine_sizes *sizes = data[0];
    int64_t *order = data[3];
    int n = (int)sizes->rows, *sign = data[4], *info = data[5], *swaps = data[6];
    for (int64_t i = 0; i < sizes->count; i++, order += n) {
        FOR_DTYPE(sizes, getrf)(&n, &n, copy_to_result(sizes, data[2], data[1], i), &n, swaps, &info[i]);
        start_order(order, n);
        sign[i] = 1;
        for (int row = 0; row < n; row++)
            sign[i] = swap_rows(order, n, row, swaps[row]) ? -sign[i] : sign[i];
    }
}

static void lu_with_swaps(void *const *data) {
    const routine_sizes *sizes = data[0];
    int m = (int)sizes->columns, n = (int)sizes->rows, *swaps = data[3], *info = data[4];
    for (int64_t i = 0; i < sizes->count; i++)
        FOR_DTYPE(sizes, getrf)(&m, &n, copy_to_result(sizes, data[2], data[1], i), &m,
                                swaps + i * shorter_side(sizes), &info[i]);
}

static workspace qr_workspace(const routine_sizes *sizes) {
    return (workspace){.elements = BLOCK * sizes->rows};
}

int64_t qr_scratch(const routine_sizes *sizes) {
    return total_of(sizes, qr_workspace(sizes));
}

static void qr(void *const *data) {
    const routine_sizes *sizes = data[0];
    work w = work_in(sizes, data[4], qr_workspace(sizes));
    int m = (int)sizes->columns, n = (int)sizes->rows, info = 0;
    for (int64_t i = 0; i < sizes->count; i++)
        FOR_DTYPE(sizes, geqrf)(&m, &n, copy_to_result(sizes, data[2], data[1], i), &m,
                                entry(sizes, data[3], i, shorter_side(sizes)), w.elements, &w.element_count,
                                &info);
}

static void triangular_solve(void *const *data) {
    const routine_sizes *sizes = data[0];
    const char *triangle = sizes->option & TRIANGLE_UPPER ? "L" : "U";
    const char *transposed = sizes->option & TRIANGLE_TRANSPOSED ? "T" : "N";
    const char *diagonal = sizes->option & TRIANGLE_UNIT ? "U" : "N";
    int n = (int)sizes->rows, k = (int)sizes->columns;
    for (int64_t i = 0; i < sizes->count; i++) {
        void *a = entry(sizes, data[1], i, sizes->rows * n), *x = copy_to_result(sizes, data[3], data[2], i);
        FOR_DTYPE(sizes, trsm)("R", triangle, transposed, diagonal, &k, &n, one(sizes), a, &n, x, &k, 1, 1, 1,
                               1);
    }
}

/* Powers. */

int64_t repeated_square_scratch(const routine_sizes *sizes) {
    return total_of(sizes, (workspace){.matrices = sizes->rows * sizes->rows});
}

static void repeated_square(void *const *data) {
    enum { MOST_TIMES = 2048 }; // more than the exponent of any f64 can ask for
    const routine_sizes *sizes = data[0];
    const int64_t *times = data[1];
    int n = (int)sizes->rows;
    for (int64_t i = 0; i < sizes->count; i++) {
        void *power = copy_to_result(sizes, data[3], data[2], i);
        for (int64_t done = 0; done < times[i] && done < MOST_TIMES; done++) {
            const void *root = copy_matrix(sizes, data[4], power, 0);
            FOR_DTYPE(sizes, gemm)("N", "N", &n, &n, &n, one(sizes), root, &n, root, &n, zero, power, &n, 1,
                                   1);
        }
    }
}

/* Eigenvalues and singular values. */

static workspace eigen_workspace(const routine_sizes *sizes) {
    int64_t n = sizes->rows, squares = has_vectors(sizes) * n * n;
    return (workspace){has_vectors(sizes) ? 0 : n * n, 1 + (6 + BLOCK) * n + 2 * squares,
                       is_complex(sizes) * (1 + 5 * n + 2 * squares), 3 + 5 * n};
}

int64_t eigen_scratch(const routine_sizes *sizes) {
    return total_of(sizes, eigen_workspace(sizes));
}

static void eigen(void *const *data) {
    const routine_sizes *sizes = data[0];
    void *scratch = data[has_vectors(sizes) ? 5 : 4];
    work w = work_in(sizes, scratch, eigen_workspace(sizes));
    int n = (int)sizes->rows, *info = data[3];
    const char *job = has_vectors(sizes) ? "V" : "N";
    for (int64_t i = 0; i < sizes->count; i++) {
        void *a = has_vectors(sizes) ? copy_to_result(sizes, data[4], data[1], i)
                                     : copy_matrix(sizes, scratch, data[1], i);
        void *values = real_entry(sizes, data[2], i, n);
        if (is_complex(sizes))
            (sizes->is_f64 ? zheevd_ : cheevd_)(job, "U", &n, a, &n, values, w.elements, &w.element_count,
                                                w.reals, &w.real_count, w.integers, &w.integer_count,
                                                &info[i], 1, 1);
        else
            (sizes->is_f64 ? dsyevd_ : ssyevd_)(job, "U", &n, a, &n, values, w.elements, &w.element_count,
                                                w.integers, &w.integer_count, &info[i], 1, 1);
    }
}

static workspace general_eigen_workspace(const routine_sizes *sizes) {
    enum { HESSENBERG_BLOCKS = (BLOCK + 1) * BLOCK };
    int64_t n = sizes->rows;
    return (workspace){(1 + has_vectors(sizes)) * n * n, (4 + 2 * BLOCK) * n + HESSENBERG_BLOCKS, 2 * n};
}

int64_t general_eigen_scratch(const routine_sizes *sizes) {
    return total_of(sizes, general_eigen_workspace(sizes));
}

static double real_at(const routine_sizes *sizes, const void *reals, int64_t i) {
    return sizes->is_f64 ? ((const double *)reals)[i] : ((const float *)reals)[i];
}

static void set_pair(const routine_sizes *sizes, void *pairs, int64_t i, double real, double imaginary) {
    if (sizes->is_f64)
        ((double *)pairs)[2 * i] = real, ((double *)pairs)[2 * i + 1] = imaginary;
    else
        ((float *)pairs)[2 * i] = (float)real, ((float *)pairs)[2 * i + 1] = (float)imaginary;
}

/* LAPACK gives a real matrix's values as n real parts and then n imaginary ones. Conjugate values follow each
 * other, and in place of their two vectors it gives the two parts of the first. */
static void unpack_eigenpairs(const routine_sizes *sizes, const void *parts, const void *packed, void *values,
                              void *vectors) {
    for (int64_t j = 0, n = sizes->rows; j < n; j++) {
        double imaginary = real_at(sizes, parts, n + j);
        set_pair(sizes, values, j, real_at(sizes, parts, j), imaginary);
        int sign = (imaginary > 0 && j + 1 < n) - (imaginary < 0 && j > 0);
        int64_t first = (j - (sign < 0)) * n;
        for (int64_t k = 0; vectors && k < n; k++)
            set_pair(sizes, vectors, j * n + k, real_at(sizes, packed, first + k),
                     sign ? sign * real_at(sizes, packed, first + n + k) : 0);
    }
}

static void general_eigen(void *const *data) {
    const routine_sizes *sizes = data[0];
    void *scratch = data[has_vectors(sizes) ? 5 : 4];
    work w = work_in(sizes, scratch, general_eigen_workspace(sizes));
    int n = (int)sizes->rows, *info = data[3];
    int64_t square = sizes->rows * n;
    const char *job = has_vectors(sizes) ? "V" : "N";
    for (int64_t i = 0; i < sizes->count; i++) {
        void *a = copy_matrix(sizes, scratch, data[1], i),
             *values = real_entry(sizes, data[2], i, 2 * sizes->rows);
        void *vectors = has_vectors(sizes) ? real_entry(sizes, data[4], i, 2 * square) : NULL;
        if (is_complex(sizes)) {
            (sizes->is_f64 ? zgeev_ : cgeev_)("N", job, &n, a, &n, values, NULL, &n, vectors, &n, w.elements,
                                              &w.element_count, w.reals, &info[i], 1, 1);
            continue;
        }
        void *packed = entry(sizes, scratch, 1, square);
        (sizes->is_f64 ? dgeev_ : sgeev_)("N", job, &n, a, &n, w.reals, real_entry(sizes, w.reals, 1, n),
                                          NULL, &n, packed, &n, w.elements, &w.element_count, &info[i], 1, 1);
        unpack_eigenpairs(sizes, w.reals, packed, values, vectors);
    }
}

static workspace svd_workspace(const routine_sizes *sizes) {
    int64_t m = sizes->rows, n = sizes->columns, k = shorter_side(sizes);
    return (workspace){m * n, 10 * k + BLOCK * (m + n) + has_vectors(sizes) * 4 * k * k,
                       is_complex(sizes) * (7 * k + has_vectors(sizes) * (3 * k * k + 2 * m * n)), 8 * k};
}

int64_t svd_scratch(const routine_sizes *sizes) {
    return total_of(sizes, svd_workspace(sizes));
}

/* The transpose of u s vh is v s ut, so what LAPACK gives as its u is our vh, and its vt is our u. */
static void svd(void *const *data) {
    const routine_sizes *sizes = data[0];
    bool full = (sizes->option & VECTORS_MASK) == VECTORS_FULL;
    void *scratch = data[has_vectors(sizes) ? 6 : 4];
    work w = work_in(sizes, scratch, svd_workspace(sizes));
    int m = (int)sizes->rows, n = (int)sizes->columns, k = (int)shorter_side(sizes);
    int u_columns = full ? m : k, vh_rows = full ? n : k, *info = data[3];
    const char *job = full ? "A" : has_vectors(sizes) ? "S" : "N";
    for (int64_t i = 0; i < sizes->count; i++) {
        void *a = copy_matrix(sizes, scratch, data[1], i), *values = real_entry(sizes, data[2], i, k);
        void *u = has_vectors(sizes) ? entry(sizes, data[4], i, sizes->rows * u_columns) : NULL;
        void *vh = has_vectors(sizes) ? entry(sizes, data[5], i, vh_rows * sizes->columns) : NULL;
        if (is_complex(sizes))
            (sizes->is_f64 ? zgesdd_ : cgesdd_)(job, &n, &m, a, &n, values, vh, &n, u, &u_columns, w.elements,
                                                &w.element_count, w.reals, w.integers, &info[i], 1);
        else
            (sizes->is_f64 ? dgesdd_ : sgesdd_)(job, &n, &m, a, &n, values, vh, &n, u, &u_columns, w.elements,
                                                &w.element_count, w.integers, &info[i], 1);
    }
}

/* The routines. */

#define ROUTINES(X)                                                                                          \
    X(cholesky)                                                                                              \
    X(lu) X(lu_with_swaps) X(qr) X(triangular_solve) X(repeated_square) X(eigen) X(general_eigen) X(svd)

#define DEFINE(name)                                                                                         \
    void routine_##name(void *const *data) {                                                                 \
        openblas_enter();                                                                                    \
        name(data);                                                                                          \
        openblas_leave();                                                                                    \
    }
ROUTINES(DEFINE)

bool routine_calls_lapack(void (*run)(void *const *data)) {
#define OR_IS(name) || run == routine_##name
    return run == routine_order_of_swaps ROUTINES(OR_IS); // the first needs this file, and so LAPACK with it
}
