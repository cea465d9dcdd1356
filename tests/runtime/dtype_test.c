/* The table of dtypes. */
#include "runtime/arena.h"
#include "runtime/dtype.h"
#include "support/test.h"

#include <math.h>

static const struct {
    fg_dtype a, b, promoted;
} promotions[] = {
    {FG_BOOL, FG_U8, FG_U8},   {FG_BOOL, FG_I8, FG_I8},   {FG_U8, FG_I8, FG_I16},
    {FG_I8, FG_I64, FG_I64},   {FG_I64, FG_F16, FG_F16},  {FG_I64, FG_BF16, FG_BF16},
    {FG_F16, FG_BF16, FG_F32}, {FG_BF16, FG_F64, FG_F64}, {FG_I32, FG_F32, FG_F32},
    {FG_F64, FG_C64, FG_C128}, {FG_BF16, FG_C64, FG_C64},
};

TEST_LOOP(two_dtypes_promote_to_the_least_above_both, LENGTH(promotions)) {
    ck_assert_int_eq(promote_dtypes(promotions[_i].a, promotions[_i].b), promotions[_i].promoted);
}

TEST_LOOP(promotion_does_not_depend_on_the_order_of_operands, DTYPE_COUNT) {
    fg_dtype a = (fg_dtype)_i;
    ck_assert_int_eq(promote_dtypes(a, a), a);
    for (fg_dtype b = 0; (int)b < DTYPE_COUNT; b++) {
        ck_assert_int_eq(promote_dtypes(a, b), promote_dtypes(b, a));
        for (fg_dtype c = 0; (int)c < DTYPE_COUNT; c++)
            ck_assert_int_eq(promote_dtypes(promote_dtypes(a, b), c),
                             promote_dtypes(a, promote_dtypes(b, c)));
    }
}

static double rounded(double real, fg_dtype dtype) {
    return element_convert((element){.real = real}, FG_F64, dtype).real;
}

TEST_LOOP(the_limits_are_those_of_the_stored_elements, DTYPE_COUNT) {
    fg_dtype dtype = (fg_dtype)_i;
    const dtype_properties *p = &DTYPES[dtype];
    if (dtype_is_differentiable(dtype)) {
        ck_assert_double_eq(rounded(p->largest, dtype), p->largest);
        ck_assert(isinf(rounded(p->largest * (1 + ldexp(1, 1 - p->precision)), dtype)));
        ck_assert_double_gt(rounded(1 + ldexp(1, 1 - p->precision), dtype), 1);
        ck_assert_double_eq(rounded(1 + ldexp(1, -p->precision), dtype), 1);
    } else if (dtype != FG_BOOL) {
        element past_highest = {.integer = (int64_t)((uint64_t)p->highest + 1)};
        ck_assert_int_eq(element_convert(past_highest, FG_I64, dtype).integer, p->lowest);
    }
}
