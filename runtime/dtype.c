#include "runtime/dtype.h"

#include <float.h>
#include <math.h>

static const struct {
    const char *name;
    int64_t size;
} dtypes[DTYPE_COUNT] = {
    [FG_BOOL] = {"bool", 1}, [FG_U8] = {"u8", 1},   [FG_I8] = {"i8", 1},
    [FG_I32] = {"i32", 4},   [FG_I64] = {"i64", 8}, [FG_F16] = {"f16", 2},
    [FG_BF16] = {"bf16", 2}, [FG_F32] = {"f32", 4}, [FG_F64] = {"f64", 8},
};

const char *dtype_name(fg_dtype dtype) {
    return dtypes[dtype].name;
}

int64_t dtype_size(fg_dtype dtype) {
    return dtypes[dtype].size;
}

double dtype_largest(fg_dtype dtype) {
    static const double largest[DTYPE_COUNT] = {
        [FG_F16] = 0x1.ffcp15, [FG_BF16] = 0x1.fep127, [FG_F32] = FLT_MAX, [FG_F64] = DBL_MAX};
    return largest[dtype];
}

typedef union single {
    float real;
    uint32_t bits;
} single;

static uint16_t bf16_from(float real) {
    uint32_t bits = (single){.real = real}.bits;
    return isnan(real) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static double f16_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = ldexp(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t f16_from(float real) {
    int sign = signbit(real) ? 0x8000 : 0;
    float magnitude = fabsf(real);
    if (!(magnitude < 65520.0F))
        return (uint16_t)(sign | (isnan(real) ? 0x7e00 : 0x7c00));
    int exponent = magnitude < 0x1p-14F ? -14 : ilogbf(magnitude);
    // A carry out of the fraction lands in the exponent, where it belongs.
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)nearbyintf(ldexpf(magnitude, 10 - exponent))));
}

element element_load(fg_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case FG_BOOL: return (element){.integer = ((const uint8_t *)data)[index] != 0};
    case FG_U8: return (element){.integer = ((const uint8_t *)data)[index]};
    case FG_I8: return (element){.integer = ((const int8_t *)data)[index]};
    case FG_I32: return (element){.integer = ((const int32_t *)data)[index]};
    case FG_I64: return (element){.integer = ((const int64_t *)data)[index]};
    case FG_F16: return (element){.real = f16_value(((const uint16_t *)data)[index])};
    case FG_BF16:
        return (element){.real = (single){.bits = (uint32_t)((const uint16_t *)data)[index] << 16}.real};
    case FG_F32: return (element){.real = ((const float *)data)[index]};
    case FG_F64: break;
    }
    return (element){.real = ((const double *)data)[index]};
}

void element_store(fg_dtype dtype, void *data, int64_t index, element item) {
    switch (dtype) {
    case FG_BOOL: ((uint8_t *)data)[index] = item.integer != 0; break;
    case FG_U8:
    case FG_I8: ((uint8_t *)data)[index] = (uint8_t)item.integer; break;
    case FG_I32: ((uint32_t *)data)[index] = (uint32_t)item.integer; break;
    case FG_I64: ((int64_t *)data)[index] = item.integer; break;
    case FG_F16: ((uint16_t *)data)[index] = f16_from((float)item.real); break;
    case FG_BF16: ((uint16_t *)data)[index] = bf16_from((float)item.real); break;
    case FG_F32: ((float *)data)[index] = (float)item.real; break;
    case FG_F64: ((double *)data)[index] = item.real; break;
    }
}

element element_convert(element item, fg_dtype from, fg_dtype to) {
    if (dtype_is_float(from) && to == FG_BOOL)
        item.integer = item.real != 0;
    else if (dtype_is_float(from) && !dtype_is_float(to))
        item.integer = fabs(item.real) < 0x1p63 ? (int64_t)item.real : INT64_MIN;
    else if (!dtype_is_float(from) && dtype_is_float(to))
        item.real = to == FG_F64 ? (double)item.integer : (double)(float)item.integer;

    union {
        uint16_t half;
        int32_t integer;
        float single;
        element widest;
    } stored;
    element_store(to, &stored, 0, item);
    return element_load(to, &stored, 0);
}
