/* The dtypes: their properties and promotion, and single elements read and written by dtype. */
#pragma once

#include "fulgurite/base.h"

enum { DTYPE_COUNT = FG_C128 + 1 };
static const fg_dtype WIDEST_DTYPE = FG_C128;

/* In ascending order. A number or a 0-dim tensor changes the dtype of a result only if it is of a higher
 * category than the other operands, and an in-place op never casts its result to a lower one. */
typedef enum dtype_category {
    CATEGORY_BOOL,
    CATEGORY_INTEGER,
    CATEGORY_FLOAT,
    CATEGORY_COMPLEX
} dtype_category;

typedef struct dtype_properties {
    const char *name; /* as the trace language writes it */
    int64_t size;     /* in bytes */
    dtype_category category;
    bool is_signed, is_differentiable;
    unsigned promotes_to; /* the dtypes that it may be promoted to, itself included: bit i is fg_dtype i */

    int64_t lowest, highest; /* of bool and the integers */
    double largest;          /* the largest finite float */
    int precision;           /* the significant bits of a float, with the leading one */
} dtype_properties;

/* No code depends on the order of fg_dtype, so a new dtype can go at its end. */
extern const dtype_properties DTYPES[DTYPE_COUNT];

static inline const char *dtype_name(fg_dtype dtype) {
    return DTYPES[dtype].name;
}
static inline int64_t dtype_size(fg_dtype dtype) {
    return DTYPES[dtype].size;
}
static inline double dtype_largest(fg_dtype dtype) {
    return DTYPES[dtype].largest;
}
static inline bool dtype_is_signed(fg_dtype dtype) {
    return DTYPES[dtype].is_signed;
}

/* Whether it is a real floating-point dtype. To ask whether it has derivatives, use the next. */
static inline bool dtype_is_float(fg_dtype dtype) {
    return DTYPES[dtype].category == CATEGORY_FLOAT;
}
static inline bool dtype_is_complex(fg_dtype dtype) {
    return DTYPES[dtype].category == CATEGORY_COMPLEX;
}
static inline bool dtype_is_differentiable(fg_dtype dtype) {
    return DTYPES[dtype].is_differentiable;
}
static inline bool dtype_is_half(fg_dtype dtype) {
    return dtype == FG_F16 || dtype == FG_BF16;
}

/* The dtype of a complex number's parts. Any other dtype is its own. */
static inline fg_dtype dtype_of_parts(fg_dtype dtype) {
    return dtype == FG_C64 ? FG_F32 : dtype == FG_C128 ? FG_F64 : dtype;
}

/* The least dtype that both may be promoted to. It is PyTorch's. */
fg_dtype promote_dtypes(fg_dtype a, fg_dtype b);

/* One element: `real` for the floating-point dtypes, `integer` for bool and the integers. Of a complex dtype
 * it holds only a real part: a load drops the imaginary one, and a store makes it zero. */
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
