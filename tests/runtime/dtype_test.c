#include "runtime/dtype.h"
#include "support/test.h"

#include <math.h>

TEST_LOOP(every_half_survives_a_round_trip, 2) {
    fg_dtype dtype = _i ? FG_BF16 : FG_F16;
    int changed = 0;
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t before = (uint16_t)bits, after = 0;
        element item = element_load(dtype, &before, 0);
        element_store(dtype, &after, 0, item);
        changed += isnan(item.real) ? !isnan(element_load(dtype, &after, 0).real) : before != after;
    }
    ck_assert_int_eq(changed, 0);
}

TEST(casts_round_to_even_and_wrap) {
    ck_assert_double_eq(element_convert((element){.real = 2049}, FG_F32, FG_F16).real, 2048);
    ck_assert_double_eq(element_convert((element){.real = 2051}, FG_F32, FG_F16).real, 2052);
    ck_assert_double_eq(element_convert((element){.real = 65520}, FG_F32, FG_F16).real, INFINITY);
    ck_assert_double_eq(element_convert((element){.real = 257}, FG_F32, FG_BF16).real, 256);
    ck_assert_int_eq(element_convert((element){.real = -1.5}, FG_F32, FG_U8).integer, 255);
    ck_assert_int_eq(element_convert((element){.real = 0.25}, FG_F32, FG_BOOL).integer, 1);
}
