/* Fourier transforms in f64. */
#define FOURIER_BITS 64
#include "fourier_lanes.h"

void fourier_f64(void *const *data) {
    transform_all(data);
}
