/* The quantization schemes, and how a quantized tensor lies in memory. docs/quantization.md defines both.
 *
 * Such a tensor is one run of bytes: the codes row by row, a scale for each block, and perhaps one for the
 * whole. So it crosses a call as one address, and inside a trace it is a u8 tensor like any other. */
#pragma once

#include "runtime/dtype.h"
#include "runtime/shape.h"

/* A float of at most 8 bits: a sign, then an exponent, then a fraction. */
typedef struct minifloat {
    int bits, fraction_bits;
    int least_exponent; /* of a normal number */
    double largest;
    bool has_infinity; /* as the code after the largest; any others beyond it are nan */
} minifloat;

enum { FORMAT_E4M3, FORMAT_E5M2, FORMAT_E2M1, FORMAT_COUNT };
extern const minifloat MINIFLOATS[FORMAT_COUNT];
#define E4M3 (MINIFLOATS[FORMAT_E4M3])

float minifloat_value(const minifloat *format, int code);

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127 };

/* How many more bits of fraction an f32 has. */
static inline int minifloat_dropped_bits(const minifloat *format) {
    return F32_FRACTION_BITS - format->fraction_bits;
}

/* How much larger the exponent field of an f32 is, for the same number. */
static inline int minifloat_extra_bias(const minifloat *format) {
    return F32_BIAS - 1 + format->least_exponent;
}

/* How a block's scale is chosen and stored. */
typedef enum scaling {
    SCALING_EXACT,        /* an f32 that takes the largest magnitude to the largest code */
    SCALING_POWER_OF_TWO, /* the same, rounded to a power of two */
    SCALING_EXPONENT,     /* a power of two, as a byte with its exponent plus 127 */
    SCALING_TWO_LEVELS,   /* an E4M3 byte, relative to the tensor's largest magnitude, which is an f32 */
} scaling;

typedef struct scheme {
    const char *name;
    const minifloat *codes;
    int64_t block; /* elements along the last dim that share a scale; 0 for the whole tensor */
    scaling scaling;
} scheme;

enum { SCHEME_COUNT = 5 };
extern const scheme SCHEMES[SCHEME_COUNT];

/* NULL, with the error reported, if there is none of that name. */
const scheme *scheme_named(const char *name);

/* A tensor as a matrix of blocks. Sizes and offsets are in bytes. */
typedef struct packing {
    int64_t rows, columns, block, blocks_per_row;
    int64_t row_bytes, scale_bytes; /* of one row's codes, and of one block's scale */
    int64_t scales_at, tensor_scale_at, bytes;
} packing;

packing packing_of(const scheme *how, const shape *sizes);

/* Element number `index`, in row-major order, as an f32. Compiled code decodes in trace/ops/quantization. */
float packed_element(const scheme *how, const packing *layout, const void *bytes, int64_t index);
