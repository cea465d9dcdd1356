#include "runtime/quantized.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const minifloat MINIFLOATS[FORMAT_COUNT] = {
    [FORMAT_E4M3] = {8, 3, -6, 448, false},
    [FORMAT_E5M2] = {8, 2, -14, 57344, true},
    [FORMAT_E2M1] = {4, 1, 0, 6, false},
};

const scheme SCHEMES[SCHEME_COUNT] = {
    {"fp8_e4m3", &E4M3, 0, SCALING_EXACT},
    {"fp8_e5m2", &MINIFLOATS[FORMAT_E5M2], 0, SCALING_EXACT},
    {"fp8_blockwise", &E4M3, 128, SCALING_POWER_OF_TWO},
    {"mxfp8", &E4M3, 32, SCALING_EXPONENT},
    {"nvfp4", &MINIFLOATS[FORMAT_E2M1], 16, SCALING_TWO_LEVELS},
};

const scheme *scheme_named(const char *name) {
    char names[SCHEME_COUNT * 24], *end = names;
    for (const scheme *row = SCHEMES; row < SCHEMES + SCHEME_COUNT; row++) {
        if (name && strcmp(name, row->name) == 0)
            return row;
        end += sprintf(end, "%s%s", row == SCHEMES ? "" : ", ", row->name);
    }
    report(FG_ERROR_ARGUMENT, "there is no scheme \"%s\"; the schemes are %s", name ? name : "", names);
    return NULL;
}

packing packing_of(const scheme *how, const shape *sizes) {
    int64_t count = shape_count(*sizes), f32_bytes = dtype_size(FG_F32);
    if (count == 0)
        return (packing){0};
    packing p = {.columns = how->block && sizes->rank ? sizes->at[sizes->rank - 1] : count};
    p.rows = count / p.columns;
    p.block = how->block ? min_i64(how->block, p.columns) : count;
    p.blocks_per_row = ceil_div(p.columns, p.block);
    p.row_bytes = ceil_div(p.columns * how->codes->bits, 8);
    p.scale_bytes = how->scaling == SCALING_EXACT || how->scaling == SCALING_POWER_OF_TWO ? f32_bytes : 1;
    p.scales_at = p.rows * p.row_bytes;
    p.tensor_scale_at = p.scales_at + p.rows * p.blocks_per_row * p.scale_bytes;
    p.bytes = p.tensor_scale_at + (how->scaling == SCALING_TWO_LEVELS ? f32_bytes : 0);
    return p;
}

float minifloat_value(const minifloat *format, int code) {
    int sign = 1 << (format->bits - 1), unit = 1 << format->fraction_bits;
    int exponent = (code & (sign - 1)) / unit, fraction = code % unit;
    int scale = format->least_exponent - format->fraction_bits;
    float magnitude =
        exponent ? ldexpf((float)(unit + fraction), scale + exponent - 1) : ldexpf((float)fraction, scale);
    if (magnitude > format->largest)
        magnitude = format->has_infinity && fraction == 0 ? INFINITY : NAN;
    return code & sign ? -magnitude : magnitude;
}

static float f32_at(const uint8_t *bytes) {
    float number = 0;
    memcpy(&number, bytes, sizeof number);
    return number;
}

static float block_scale(const scheme *how, const packing *layout, const uint8_t *bytes, int64_t block) {
    const uint8_t *stored = bytes + layout->scales_at + block * layout->scale_bytes;
    switch (how->scaling) {
    case SCALING_EXACT:
    case SCALING_POWER_OF_TWO: break;
    case SCALING_EXPONENT: return *stored == UINT8_MAX ? NAN : ldexpf(1, *stored - 127);
    case SCALING_TWO_LEVELS:
        return minifloat_value(&E4M3, *stored) * f32_at(bytes + layout->tensor_scale_at) *
               (float)(1 / (E4M3.largest * how->codes->largest));
    }
    return f32_at(stored);
}

float packed_element(const scheme *how, const packing *layout, const void *bytes, int64_t index) {
    int64_t row = index / layout->columns, column = index % layout->columns, bit = column * how->codes->bits;
    int code = ((const uint8_t *)bytes)[row * layout->row_bytes + bit / 8] >> bit % 8;
    return minifloat_value(how->codes, code) *
           block_scale(how, layout, bytes, row * layout->blocks_per_row + column / layout->block);
}
