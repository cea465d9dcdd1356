/* The discrete Fourier transform along one dim, which the `fft_` ops and the spectrograms are written with.
 */
#pragma once

#include "trace/op.h"

typedef enum fourier_form {
    FOURIER_FORWARD,
    FOURIER_INVERSE,   /* the exponent is positive */
    FOURIER_FROM_REAL, /* forward; it gives only the frequencies from 0 to length / 2 */
    FOURIER_TO_REAL,   /* inverse, from those. It ignores the imaginary parts that would have to be 0 */
} fourier_form;

/* `scale` times the plain sums, for a signal of `length`. `x` is real for FOURIER_FROM_REAL and else complex,
 * and already has the size along `dim` that the form takes. */
value *ir_fourier(value *x, int dim, int64_t length, fourier_form form, double scale);

/* All the arguments of one. */
typedef struct fourier_call {
    value *x;
    int dim;
    int64_t length;
    fourier_form form;
    double scale;

    /* Half a spectrum stands for a whole one, in which all frequencies but those at its edges appear twice.
     * So a derivative multiplies those by a further factor. */
    double inner_scale;
} fourier_call;

bool node_is_fourier(const node *n); /* which may be NULL */
fourier_call fourier_of(const node *n);
value *apply_fourier(fourier_call t);

/* The same by a product with a matrix, for only some numbers of each line. `inputs` lists the indices of
 * those that `x` has, the others being zero, and `outputs` those of the results. Both are i64 vectors. */
value *fourier_by_matrix(fourier_call t, value *inputs, value *outputs);

/* Which of these frequencies are at the edges of half a spectrum, and so are real. */
value *is_edge_frequency(value *frequency, int64_t length);

extern const op_group fourier_ops;
