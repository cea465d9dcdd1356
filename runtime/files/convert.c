/* Reading a file's tensor in another dtype, which is the only way to read the dtypes that no fg_tensor has.
 */
#include "runtime/files/safetensors.h"

#include <math.h>
#include <string.h>

static element read_u16(const void *data, int64_t i) {
    return (element){.integer = ((const uint16_t *)data)[i]};
}

static element read_u32(const void *data, int64_t i) {
    return (element){.integer = ((const uint32_t *)data)[i]};
}

static element read_u64(const void *data, int64_t i) {
    return element_load(FG_I64, data, i); // it wraps, as a cast does
}

static element read_e4m3(const void *data, int64_t i) {
    return (element){.real = minifloat_value(&E4M3, ((const uint8_t *)data)[i])};
}

static element read_e5m2(const void *data, int64_t i) {
    return (element){.real = minifloat_value(&MINIFLOATS[FORMAT_E5M2], ((const uint8_t *)data)[i])};
}

/* These two have a bias that is one more, no infinity, and their only nan in the place of -0. */
static element read_unsigned_zero(const minifloat *format, int code) {
    return (element){.real = code == 0x80 ? NAN : minifloat_value(format, code)};
}

static element read_e4m3_fnuz(const void *data, int64_t i) {
    return read_unsigned_zero(&(minifloat){8, 3, -7, 240}, ((const uint8_t *)data)[i]);
}

static element read_e5m2_fnuz(const void *data, int64_t i) {
    return read_unsigned_zero(&(minifloat){8, 2, -15, 57344}, ((const uint8_t *)data)[i]);
}

static element read_e8m0(const void *data, int64_t i) {
    int exponent = ((const uint8_t *)data)[i];
    return (element){.real = exponent == UINT8_MAX ? NAN : ldexp(1, exponent - F32_BIAS)};
}

/* Two share a byte, the earlier in its low half. */
static element read_e2m1(const void *data, int64_t i) {
    return (element){
        .real = minifloat_value(&MINIFLOATS[FORMAT_E2M1], ((const uint8_t *)data)[i / 2] >> i % 2 * 4)};
}

static const struct foreign_dtype {
    const char *name;
    fg_dtype read_as;
    element (*read)(const void *data, int64_t index);
} foreign_dtypes[] = {
    {"U16", FG_I64, read_u16},
    {"U32", FG_I64, read_u32},
    {"U64", FG_I64, read_u64},
    {"F8_E4M3", FG_F64, read_e4m3},
    {"F8_E4M3FNUZ", FG_F64, read_e4m3_fnuz},
    {"F8_E5M2", FG_F64, read_e5m2},
    {"F8_E5M2FNUZ", FG_F64, read_e5m2_fnuz},
    {"F8_E8M0", FG_F64, read_e8m0},
    {"F4", FG_F64, read_e2m1},
};

/* NULL if it cannot be read. */
static const struct foreign_dtype *foreign_type_of(json_t *description, shape *sizes) {
    json_t *listed = json_object_get(description, "shape");
    if (json_array_size(listed) > MAX_RANK)
        return NULL;
    for (size_t i = 0; i < json_array_size(listed); i++)
        sizes->at[sizes->rank++] = json_integer_value(json_array_get(listed, i));
    for (int i = 0; i < LENGTH(foreign_dtypes); i++)
        if (strcmp(foreign_dtypes[i].name, json_string_value(json_object_get(description, "dtype"))) == 0)
            return &foreign_dtypes[i];
    return NULL;
}

static fg_tensor *converted(const char *name, fg_tensor *stored, const struct foreign_dtype *foreign,
                            shape sizes, fg_dtype dtype) {
    fg_dtype from = foreign ? foreign->read_as : stored->dtype;
    if (dtype_is_float(from) != dtype_is_float(dtype) || dtype_is_complex(from) != dtype_is_complex(dtype)) {
        report(FG_ERROR_DTYPE, "'%s' is %s in the file, which is not cast to %s", name,
               foreign ? foreign->name : TYPE_OF(stored), dtype_name(dtype));
        return NULL;
    }
    fg_tensor *source = tensor_row_major(stored);
    fg_tensor *made = source ? fg_tensor_new(dtype, shape_to_public(sizes), NULL) : NULL;
    int64_t count = made ? shape_count(sizes) * (1 + dtype_is_complex(dtype)) : 0;
    from = dtype_of_parts(from), dtype = dtype_of_parts(dtype);
    for (int64_t i = 0; i < count; i++) {
        element item = foreign ? foreign->read(source->data, i) : element_load(from, source->data, i);
        element_store(dtype, made->data, i, element_convert(item, from, dtype));
    }
    fg_tensor_release(source);
    return made;
}

fg_tensor *fg_safetensors_get_as(const fg_safetensors *file, const char *name, fg_dtype dtype) {
    if ((unsigned)dtype >= DTYPE_COUNT) {
        report(FG_ERROR_DTYPE, "%s: %d is not an fg_dtype", __func__, (int)dtype);
        return NULL;
    }
    fg_tensor *stored = fg_safetensors_get(file, name); // which says what is wrong, if this does no better
    if (stored)
        return converted(name, stored, NULL, stored->shape, dtype);
    const entry *found = file && name ? safetensors_find(file, name) : NULL;
    shape sizes = {0};
    const struct foreign_dtype *foreign = found ? foreign_type_of(found->foreign, &sizes) : NULL;
    return foreign ? converted(name, found->tensor, foreign, sizes, dtype) : NULL;
}
