#include "trace/ops/quantization/minifloats.h"

#include <math.h>

static int sign_bit(const minifloat *format) {
    return 1 << (format->bits - 1);
}

/* How many more bits of fraction an f32 has. */
static int dropped_bits(const minifloat *format) {
    return F32_FRACTION_BITS - format->fraction_bits;
}

/* How much larger the exponent field of an f32 is, for the same number. */
static int extra_bias(const minifloat *format) {
    return F32_BIAS - 1 + format->least_exponent;
}

static value *encode_normal(const minifloat *format, value *magnitude) {
    int dropped = dropped_bits(format);
    value *bits = ir_reinterpret(magnitude), *odd = ir_bit_and(ir_shift_right(bits, dropped), 1);
    int just_under_half = (1 << (dropped - 1)) - 1, rebias = extra_bias(format) << F32_FRACTION_BITS;
    return ir_shift_right(ir_add(ir_add(bits, just_under_half - rebias), odd), dropped);
}

/* From `base` up, f32 are as far apart as the subnormal codes, so adding it rounds to one of them. */
static value *encode_subnormal(const minifloat *format, value *magnitude) {
    int exponent = format->least_exponent + dropped_bits(format);
    value *bits = ir_reinterpret(ir_add(magnitude, ldexp(1, exponent)));
    return ir_sub(bits, (exponent + F32_BIAS) << F32_FRACTION_BITS);
}

value *minifloat_encode(const minifloat *format, value *x) {
    value *magnitude = ir_minimum(ir_abs(x), format->largest);
    value *is_subnormal = ir_lt(magnitude, ldexp(1, format->least_exponent));
    value *subnormal = encode_subnormal(format, magnitude), *normal = encode_normal(format, magnitude);
    value *code = ir_where(is_subnormal, subnormal, normal);
    code = ir_add(code, ir_bit_and(ir_shift_right(ir_reinterpret(x), 31), sign_bit(format)));
    return ir_where(ir_isnan(x), sign_bit(format) - 1, code);
}

/* The f32 with the code's sign, exponent field and fraction: its value, but for the bias. */
static value *fields_in_f32(const minifloat *format, value *codes) {
    int spare = 32 - format->bits;
    value *spread = ir_shift_right(ir_mul(codes, 1 << spare), spare - dropped_bits(format));
    return ir_bit_and(spread, INT32_MIN + ((sign_bit(format) - 1) << dropped_bits(format)));
}

/* Some CPUs are slow to multiply a subnormal f32. That is rare in a byte, but an eighth of all nibbles, which
 * are therefore read as if normal and then corrected: 1.f becomes 0.f where that is nearer to zero. */
static value *decode_nibble(const minifloat *format, value *codes) {
    value *fields = fields_in_f32(format, codes);
    value *normal = ir_abs(ir_reinterpret(ir_add(fields, extra_bias(format) << F32_FRACTION_BITS)));
    value *subnormal = ir_sub(ir_add(normal, normal), ldexp(1, format->least_exponent));
    value *magnitude = ir_reinterpret(ir_where(ir_lt(subnormal, normal), subnormal, normal));
    return ir_reinterpret(ir_add(magnitude, ir_bit_and(fields, INT32_MIN)));
}

static value *decode_byte(const minifloat *format, value *codes) {
    value *x = ir_mul(ir_reinterpret(fields_in_f32(format, codes)), ldexp(1, extra_bias(format)));
    value *magnitude = ir_abs(x), *beyond = ir_like(x, NAN);
    if (format->has_infinity)
        beyond = ir_where(ir_eq(magnitude, ldexp(2, ilogb(format->largest))), ir_mul(x, INFINITY), beyond);
    return ir_where(ir_le(magnitude, format->largest), x, beyond);
}

value *minifloat_decode(const minifloat *format, value *codes) {
    return format->bits == 4 ? decode_nibble(format, codes) : decode_byte(format, codes);
}
