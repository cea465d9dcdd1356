/* Fourier transforms in f32. */
#define FOURIER_BITS 32
#include "fourier_lanes.h"

void fourier_f32(void *const *data) {
    transform_all(data);
}
