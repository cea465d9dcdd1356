/* The nine dtypes: their properties, and single elements read and written by dtype. */
#pragma once

#include "fulgurite/base.h"

enum { DTYPE_COUNT = FG_F64 + 1 };

const char *dtype_name(fg_dtype dtype); /* as the trace language writes it */
int64_t dtype_size(fg_dtype dtype);
double dtype_largest(fg_dtype dtype); /* finite number, of a floating-point dtype */

static inline bool dtype_is_float(fg_dtype dtype) {
    return dtype >= FG_F16;
}
static inline bool dtype_is_signed(fg_dtype dtype) {
    return dtype >= FG_I8;
}
static inline bool dtype_is_half(fg_dtype dtype) {
    return dtype == FG_F16 || dtype == FG_BF16;
}

/* One element: `real` for the floating-point dtypes, `integer` for the others. */
typedef union element {
    double real;
    int64_t integer;
} element;

element element_load(fg_dtype dtype, const void *data, int64_t index);
void element_store(fg_dtype dtype, void *data, int64_t index, element item); /* rounds or wraps */

/* The meaning of a cast. Floats round to nearest even, and reach f16 and bf16 by way of f32. A float
 * becomes an integer by truncating to i64 (the least i64 if it is nan or too large), and integers wrap.
 * Whatever is not zero is true. */
element element_convert(element item, fg_dtype from, fg_dtype to);
