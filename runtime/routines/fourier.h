/* Fourier transforms, as two routines: one makes tables, and the other uses them. They need only libc.
 *
 * Each lane of a vector takes a different line through the same butterflies, so any length fills its vectors.
 * One long line of `height * width` is made into many short ones instead, by Bailey's four-step method: it is
 * read as a matrix, whose columns are transformed, turned by roots of unity, transposed, and transformed
 * again.
 *
 * A real line of 2n numbers is read as n complex ones. Their transform is then untangled into the n + 1
 * numbers that decide the real line's. */
#pragma once

#include <stdint.h>

enum {
    FOURIER_VECTOR_BYTES = 32,
    FOURIER_LARGEST_RADIX = 61, /* no length may have a larger prime factor */
};

typedef struct fourier_plan {
    int64_t is_f64;
    int64_t height, width; /* their product is the complex length. The width is 1 unless a line is a matrix */
    int64_t is_real;       /* it takes real lines; or, if it is inverse, gives them */
    int64_t is_inverse;    /* the exponent is positive */
} fourier_plan;

/* plan -> tables, scratch. */
void routine_fourier_tables(void *const *data);

typedef struct fourier_sizes {
    fourier_plan plan;
    int64_t count;   /* of lines, or of blocks of them */
    int64_t columns; /* above 1, a block is a matrix of that many complex lines, side by side */
    double scale;    /* by which the result is multiplied */
} fourier_sizes;

/* sizes, tables, lines -> transforms, scratch. */
void routine_fourier(void *const *data);

/* In units of 8 bytes. */
int64_t fourier_tables_size(const fourier_plan *plan);
int64_t fourier_tables_scratch(const fourier_plan *plan);
int64_t fourier_scratch(const fourier_plan *plan);

/* The rest is shared by the files that implement those. */

static inline int64_t fourier_lanes(const fourier_plan *plan) {
    return FOURIER_VECTOR_BYTES / (plan->is_f64 ? 8 : 4);
}

/* The radix of the next round of butterflies, when transforms of `span` numbers are left. Eights come last,
 * since the last round multiplies by no roots. */
static inline int fourier_radix(int64_t span) {
    int twos = __builtin_ctzll((uint64_t)span), radix = 3;
    if (span >> twos == 1)
        return twos % 3 == 0 ? 8 : twos == 1 ? 2 : 4;
    while (span % radix)
        radix += 2;
    return radix;
}

/* Where each table starts, in bytes. Its complex numbers are pairs. */
typedef struct fourier_layout {
    /* For transforms of the height, and of the width: the roots of unity of that order, and for each
     * frequency the u32 place at which the butterflies leave it. */
    int64_t roots[2], places[2];

    /* Frequency k of column c + l, where c starts a vector and l is a lane, is turned by the root number
     * (c + l) k. That is the product of an entry [k][l] of the first, and [c / lanes][k] of the second. */
    int64_t lane_turns, column_turns;

    int64_t untangling; /* see `untangle` in fourier_lanes.h */
    int64_t end;
} fourier_layout;

fourier_layout fourier_layout_of(const fourier_plan *plan);

void fourier_f32(void *const *data);
void fourier_f64(void *const *data);
