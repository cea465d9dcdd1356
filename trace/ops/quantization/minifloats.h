/* Between f32 and the floats of a few bits, as pointwise primitives. */
#pragma once

#include "runtime/quantized.h"
#include "trace/build.h"

#define ir_bit_and(a, b) ir_binary(PRIM_BIT_AND, ARG(a), ARG(b))
#define ir_shift_right(a, b) ir_binary(PRIM_SHIFT_RIGHT, ARG(a), ARG(b))
#define ir_reinterpret(x) ir_unary(PRIM_REINTERPRET, x)

/* Gives i32s. Rounds to nearest, ties to even, and saturates; a nan gets the greatest code that has no sign.
 */
value *minifloat_encode(const minifloat *format, value *x);

/* The codes' values times `scale`. Only the low bits of each code count. */
value *minifloat_decode(const minifloat *format, value *codes, arg scale);
