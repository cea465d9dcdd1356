/* Vectors of complex numbers, for fourier_lanes.h: their arithmetic, and their ways to and from memory, where
 * the two parts of a number lie side by side. Define FOURIER_BITS as 32 or 64 first. */
#pragma once

#include "fourier.h"

#include <string.h>

/* Everything is inlined into one function, which is compiled once for each kind of CPU. No vector is ever
 * passed in a call, so it does not matter that the kinds would pass one differently. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

#if FOURIER_BITS == 64
typedef double real;
typedef int64_t lane_number;
#else
typedef float real;
typedef int32_t lane_number;
#endif

enum { LANES = FOURIER_VECTOR_BYTES / sizeof(real) };

typedef real vector __attribute__((vector_size(FOURIER_VECTOR_BYTES)));
typedef lane_number lane_numbers __attribute__((vector_size(FOURIER_VECTOR_BYTES)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (lane_numbers){__VA_ARGS__})
#endif

/* Shuffles of two vectors that are one instruction each. The first four stay within each half. */
#if FOURIER_BITS == 64
#define EVEN_LANES 0, 4, 2, 6
#define ODD_LANES 1, 5, 3, 7
#define ZIPPED_LOW EVEN_LANES
#define ZIPPED_HIGH ODD_LANES
#define FIRST_HALVES 0, 1, 4, 5
#define SECOND_HALVES 2, 3, 6, 7
#define REVERSED_LANES 3, 2, 1, 0
#else
#define EVEN_LANES 0, 2, 8, 10, 4, 6, 12, 14
#define ODD_LANES 1, 3, 9, 11, 5, 7, 13, 15
#define ZIPPED_LOW 0, 8, 1, 9, 4, 12, 5, 13
#define ZIPPED_HIGH 2, 10, 3, 11, 6, 14, 7, 15
#define FIRST_HALVES 0, 1, 2, 3, 8, 9, 10, 11
#define SECOND_HALVES 4, 5, 6, 7, 12, 13, 14, 15
#define REVERSED_LANES 7, 6, 5, 4, 3, 2, 1, 0
#endif

/* A complex number in each lane. */
typedef struct numbers {
    vector re, im;
} numbers;

INLINE numbers plus(numbers a, numbers b) {
    return (numbers){a.re + b.re, a.im + b.im};
}

INLINE numbers minus(numbers a, numbers b) {
    return (numbers){a.re - b.re, a.im - b.im};
}

INLINE numbers times(numbers a, numbers b) {
    return (numbers){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

INLINE numbers times_real(numbers a, real factor) {
    return (numbers){a.re * factor, a.im * factor};
}

INLINE numbers times_pair(numbers a, const real *pair) {
    return (numbers){a.re * pair[0] - a.im * pair[1], a.re * pair[1] + a.im * pair[0]};
}

INLINE numbers over_i(numbers a) {
    return (numbers){a.im, -a.re};
}

/* The conjugates, in the opposite order of lanes. */
INLINE numbers mirrored(numbers a) {
    return (numbers){SHUFFLE(a.re, a.re, REVERSED_LANES), -SHUFFLE(a.im, a.im, REVERSED_LANES)};
}

INLINE vector load(const real *from) {
    vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(real *to, vector v) {
    memcpy(to, &v, sizeof v);
}

/* LANES numbers that follow each other. */
INLINE numbers load_run(const real *from) {
    vector a = load(from), b = load(from + LANES);
    vector first = SHUFFLE(a, b, FIRST_HALVES), second = SHUFFLE(a, b, SECOND_HALVES);
    return (numbers){SHUFFLE(first, second, EVEN_LANES), SHUFFLE(first, second, ODD_LANES)};
}

INLINE void store_run(real *to, numbers z) {
    vector low = SHUFFLE(z.re, z.im, ZIPPED_LOW), high = SHUFFLE(z.re, z.im, ZIPPED_HIGH);
    store(to, SHUFFLE(low, high, FIRST_HALVES));
    store(to + LANES, SHUFFLE(low, high, SECOND_HALVES));
}

/* Transposes LANES vectors. Each round zips those that are a quarter of them apart, which rotates the bits of
 * a lane's number and a vector's; the last step exchanges the highest bits of the two. */
INLINE void transpose(vector *rows) {
    enum { HALF = LANES / 2 };
    vector zipped[LANES];
    UNROLLED for (int round = 1; round < HALF; round *= 2) {
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            int first = i / HALF * HALF + i % HALF / 2, second = first + HALF / 2;
            zipped[i] = SHUFFLE(rows[first], rows[second], ZIPPED_LOW);
            zipped[i + 1] = SHUFFLE(rows[first], rows[second], ZIPPED_HIGH);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
    UNROLLED for (int i = 0; i < HALF; i++) {
        rows[i] = SHUFFLE(zipped[i], zipped[i + HALF], FIRST_HALVES);
        rows[i + HALF] = SHUFFLE(zipped[i], zipped[i + HALF], SECOND_HALVES);
    }
}
