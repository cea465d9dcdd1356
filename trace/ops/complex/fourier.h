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

extern const op_group fourier_ops;
