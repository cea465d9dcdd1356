/* Between f32 and the floats of a few bits, as pointwise primitives. A code is held in an i32. */
#pragma once

#include "runtime/quantized.h"
#include "trace/build.h"

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127 };

#define ir_bit_and(a, b) ir_binary(PRIM_BIT_AND, ARG(a), ARG(b))
#define ir_shift_right(a, b) ir_binary(PRIM_SHIFT_RIGHT, ARG(a), ARG(b))
#define ir_reinterpret(x) ir_unary(PRIM_REINTERPRET, x)

/* Rounds to nearest, ties to even, and saturates. A nan gets the greatest code that has no sign. */
value *minifloat_encode(const minifloat *format, value *x);

/* Only the low bits of each code count. */
value *minifloat_decode(const minifloat *format, value *codes);
