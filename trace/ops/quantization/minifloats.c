#include "trace/ops/quantization/minifloats.h"

#include <math.h>

static int sign_bit(const minifloat *format) {
    return 1 << (format->bits - 1);
}

static value *encode_normal(const minifloat *format, value *magnitude) {
    int dropped = minifloat_dropped_bits(format);
    value *bits = ir_reinterpret(magnitude), *odd = ir_bit_and(ir_shift_right(bits, dropped), 1);
    int just_under_half = (1 << (dropped - 1)) - 1, rebias = minifloat_extra_bias(format)
                                                             << F32_FRACTION_BITS;
    return ir_shift_right(ir_add(ir_add(bits, just_under_half - rebias), odd), dropped);
}

/* From `base` up, f32 are as far apart as the subnormal codes, so adding it rounds to one of them. */
static value *encode_subnormal(const minifloat *format, value *magnitude) {
    int exponent = format->least_exponent + minifloat_dropped_bits(format);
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

value *minifloat_decode(const minifloat *format, value *codes, arg scale) {
    primitive p = (primitive)(PRIM_DECODE_E4M3 + (format - MINIFLOATS));
    return ir_binary(p, ARG(ir_convert(codes, FG_U8)), ARG(ir_operand(scale, FG_F32)));
}
