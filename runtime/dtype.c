#include "runtime/dtype.h"

#include <float.h>
#include <math.h>

/* The lattice of promotion. Each dtype reaches itself, and all that the dtypes next above it reach.
 *
 *            u8                         f16           f64
 *     bool <    > i16 -- i32 -- i64 <        > f32 <       > c128
 *            i8                         bf16          c64                                           */
enum {
    FROM_C128 = 1 << FG_C128,
    FROM_C64 = 1 << FG_C64 | FROM_C128,
    FROM_F64 = 1 << FG_F64 | FROM_C128,
    FROM_F32 = 1 << FG_F32 | FROM_F64 | FROM_C64,
    FROM_F16 = 1 << FG_F16 | FROM_F32,
    FROM_BF16 = 1 << FG_BF16 | FROM_F32,
    FROM_I64 = 1 << FG_I64 | FROM_F16 | FROM_BF16,
    FROM_I32 = 1 << FG_I32 | FROM_I64,
    FROM_I16 = 1 << FG_I16 | FROM_I32,
    FROM_I8 = 1 << FG_I8 | FROM_I16,
    FROM_U8 = 1 << FG_U8 | FROM_I16,
    FROM_BOOL = 1 << FG_BOOL | FROM_U8 | FROM_I8,
};

#define SIGNED_INTEGER CATEGORY_INTEGER, .is_signed = true
#define REAL_FLOAT CATEGORY_FLOAT, .is_signed = true, .is_differentiable = true
#define COMPLEX_FLOAT CATEGORY_COMPLEX, .is_signed = true, .is_differentiable = true

const dtype_properties DTYPES[DTYPE_COUNT] = {
    [FG_BOOL] = {"bool", 1, CATEGORY_BOOL, .promotes_to = FROM_BOOL, .highest = 1},
    [FG_U8] = {"u8", 1, CATEGORY_INTEGER, .promotes_to = FROM_U8, .highest = UINT8_MAX},
    [FG_I8] = {"i8", 1, SIGNED_INTEGER, .promotes_to = FROM_I8, .lowest = INT8_MIN, .highest = INT8_MAX},
    [FG_I16] = {"i16", 2, SIGNED_INTEGER, .promotes_to = FROM_I16, .lowest = INT16_MIN, .highest = INT16_MAX},
    [FG_I32] = {"i32", 4, SIGNED_INTEGER, .promotes_to = FROM_I32, .lowest = INT32_MIN, .highest = INT32_MAX},
    [FG_I64] = {"i64", 8, SIGNED_INTEGER, .promotes_to = FROM_I64, .lowest = INT64_MIN, .highest = INT64_MAX},
    [FG_F16] = {"f16", 2, REAL_FLOAT, .promotes_to = FROM_F16, .largest = 0x1.ffcp15, .precision = 11},
    [FG_BF16] = {"bf16", 2, REAL_FLOAT, .promotes_to = FROM_BF16, .largest = 0x1.fep127, .precision = 8},
    [FG_F32] = {"f32", 4, REAL_FLOAT, .promotes_to = FROM_F32, .largest = FLT_MAX, .precision = 24},
    [FG_F64] = {"f64", 8, REAL_FLOAT, .promotes_to = FROM_F64, .largest = DBL_MAX, .precision = 53},
    [FG_C64] = {"c64", 8, COMPLEX_FLOAT, .promotes_to = FROM_C64, .largest = FLT_MAX, .precision = 24},
    [FG_C128] = {"c128", 16, COMPLEX_FLOAT, .promotes_to = FROM_C128, .largest = DBL_MAX, .precision = 53},
};

/* Of the dtypes that both reach, the least is the one that reaches all of them. A lattice always has one. */
fg_dtype promote_dtypes(fg_dtype a, fg_dtype b) {
    unsigned common = DTYPES[a].promotes_to & DTYPES[b].promotes_to;
    fg_dtype least = 0;
    while (DTYPES[least].promotes_to != common)
        least++;
    return least;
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
    case FG_I16: return (element){.integer = ((const int16_t *)data)[index]};
    case FG_I32: return (element){.integer = ((const int32_t *)data)[index]};
    case FG_I64: return (element){.integer = ((const int64_t *)data)[index]};
    case FG_F16: return (element){.real = f16_value(((const uint16_t *)data)[index])};
    case FG_BF16:
        return (element){.real = (single){.bits = (uint32_t)((const uint16_t *)data)[index] << 16}.real};
    case FG_F32: return (element){.real = ((const float *)data)[index]};
    case FG_C64:
    case FG_C128: return element_load(dtype_of_parts(dtype), data, 2 * index);
    case FG_F64: break;
    }
    return (element){.real = ((const double *)data)[index]};
}

void element_store(fg_dtype dtype, void *data, int64_t index, element item) {
    switch (dtype) {
    case FG_BOOL: ((uint8_t *)data)[index] = item.integer != 0; break;
    case FG_U8:
    case FG_I8: ((uint8_t *)data)[index] = (uint8_t)item.integer; break;
    case FG_I16: ((uint16_t *)data)[index] = (uint16_t)item.integer; break;
    case FG_I32: ((uint32_t *)data)[index] = (uint32_t)item.integer; break;
    case FG_I64: ((int64_t *)data)[index] = item.integer; break;
    case FG_F16: ((uint16_t *)data)[index] = f16_from((float)item.real); break;
    case FG_BF16: ((uint16_t *)data)[index] = bf16_from((float)item.real); break;
    case FG_F32: ((float *)data)[index] = (float)item.real; break;
    case FG_F64: ((double *)data)[index] = item.real; break;
    case FG_C64:
    case FG_C128:
        element_store(dtype_of_parts(dtype), data, 2 * index, item);
        element_store(dtype_of_parts(dtype), data, 2 * index + 1, (element){.real = 0});
        break;
    }
}

element element_convert(element item, fg_dtype from, fg_dtype to) {
    from = dtype_of_parts(from), to = dtype_of_parts(to);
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
