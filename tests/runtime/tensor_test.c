/* Real tensors: who owns their memory, how they are laid out, and what they refuse. */
#include "runtime/memory.h"
#include "runtime/overlap.h"
#include "runtime/recycle.h"
#include "support/calls.h"

#include <math.h>
#include <string.h>

TEST(an_owned_tensor_is_a_copy_or_zeros) {
    int32_t elements[] = {1, 2, 3, 4, 5, 6};
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_I32, FG_SHAPE(2, 3), elements));
    elements[0] = 9;
    expect_tensor(x, "i32[2, 3] [[1, 2, 3], [4, 5, 6]]");
    ck_assert_int_eq(fg_tensor_strides(x)[0], 3);
    ck_assert_int_eq((uintptr_t)fg_tensor_data(x) % MEMORY_ALIGNMENT, 0);
    expect_tensor(keep_tensor(fg_tensor_new(FG_BOOL, FG_SHAPE(), NULL)), "bool[] false");
    expect_tensor(keep_tensor(fg_tensor_new(FG_F16, FG_SHAPE(2, 0), NULL)), "f16[2, 0] []");
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(wrapped_memory_is_shared_and_given_back_after_its_last_view) {
    float memory[] = {1, 2, 3, 4};
    int releases = 0;
    fg_tensor *x =
        fg_tensor_wrap(FG_F32, FG_SHAPE(2, 2), (int64_t[]){1, 2}, memory, count_release, &releases);
    fg_tensor *tail = fg_tensor_as_strided(x, FG_SHAPE(2), NULL, 2);
    memory[3] = 7;
    expect_tensor(x, "f32[2, 2] [[1, 3], [2, 7]]");
    fg_tensor_release(x);
    expect_success(fg_tensor_write(tail, (float[]){8, 9}, 2 * sizeof(float)));
    ck_assert(memory[2] == 8 && releases == 0);
    fg_tensor_release(tail);
    ck_assert_int_eq(releases, 1);

    expect_null(fg_tensor_wrap(FG_F32, FG_SHAPE(1), NULL, (char *)memory + 1, count_release, &releases),
                FG_ERROR_ARGUMENT, "not aligned");
    expect_null(fg_tensor_wrap(FG_F32, FG_SHAPE(1), NULL, NULL, count_release, &releases), FG_ERROR_ARGUMENT,
                "NULL");
    ck_assert_int_eq(releases, 1);
}

TEST(a_meta_tensor_has_a_type_and_no_data) {
    fg_tensor *x = requiring_grad(keep_tensor(fg_tensor_meta(FG_F32, FG_SHAPE(1 << 20, 1 << 20), NULL)));
    expect_tensor(x, "f32[1048576, 1048576] requires_grad meta");
    ck_assert(fg_tensor_count(x) == INT64_C(1) << 40 && !fg_tensor_data(x));
    float room = 0;
    expect_failure(fg_tensor_read(x, &room, sizeof room), FG_ERROR_ARGUMENT, "meta tensor has no data");
}

TEST(reads_and_writes_are_row_major_whatever_the_strides) {
    fg_tensor *x = keep_tensor(fg_tensor_new_strided(FG_U8, FG_SHAPE(2, 3), (int64_t[]){1, 2}));
    fg_tensor *view = keep_tensor(fg_tensor_detach(x));
    expect_success(fg_tensor_write(x, "abcdef", 6));
    ck_assert_mem_eq(fg_tensor_data(x), "adbecf", 6);
    ck_assert_uint_eq(fg_tensor_version(view), 1);
    char back[6];
    expect_success(fg_tensor_read(view, back, sizeof back));
    ck_assert_mem_eq(back, "abcdef", 6);
    expect_failure(fg_tensor_write(x, "abcde", 5), FG_ERROR_SHAPE, "u8[2, 3] takes 6 bytes, not 5");
}

static const struct {
    int dtype;
    fg_shape sizes;
    int64_t strides[2];
    fg_status status;
    const char *message;
} bad_layouts[] = {
    {99, {1, {2}}, {1}, FG_ERROR_DTYPE, "99 is not a dtype"},
    {FG_F32, {1, {-2}}, {1}, FG_ERROR_SHAPE, "negative size"},
    {FG_F32, {1, {2}}, {-1}, FG_ERROR_SHAPE, "stride of dim 0 is negative"},
    {FG_F32, {17}, {0}, FG_ERROR_LIMIT, "not 17"},
    {FG_F32, {-1}, {0}, FG_ERROR_LIMIT, "not -1"},
    {FG_F32, {2, {INT64_MAX, INT64_MAX}}, {0, 0}, FG_ERROR_LIMIT, "too large"},
    {FG_F32, {2, {2, 2}}, {INT64_MAX, INT64_MAX}, FG_ERROR_LIMIT, "too large"},
};

TEST_LOOP(a_bad_layout_is_refused, LENGTH(bad_layouts)) {
    expect_null(fg_tensor_new_strided(bad_layouts[_i].dtype, bad_layouts[_i].sizes, bad_layouts[_i].strides),
                bad_layouts[_i].status, bad_layouts[_i].message);
}

TEST(a_view_stays_inside_its_memory) {
    fg_tensor *tail = keep_tensor(fg_tensor_as_strided(REALS(1, 2, 3, 4), FG_SHAPE(2), NULL, 2));
    expect_tensor(keep_tensor(fg_tensor_as_strided(tail, FG_SHAPE(2), (int64_t[]){3}, -2)), "f64[2] [1, 4]");
    const int64_t outside[] = {-3, 1, INT64_MAX, INT64_MIN};
    for (int i = 0; i < LENGTH(outside); i++)
        expect_null(fg_tensor_as_strided(tail, FG_SHAPE(2), NULL, outside[i]), FG_ERROR_SHAPE, "outside");
}

TEST(flags_and_gradients_fit_their_tensor) {
    fg_tensor *x = LEAF_OF(1, 2), *labels = keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(2), NULL));
    expect_failure(fg_tensor_set_requires_grad(labels, true), FG_ERROR_DTYPE, "floating-point|i64[2]");
    expect_failure(fg_tensor_set_grad(x, REALS(1)), FG_ERROR_SHAPE, "f64[1]|f64[2]");
    expect_failure(fg_tensor_set_grad(x, labels), FG_ERROR_DTYPE, "i64[2]");
    expect_failure(fg_tensor_set_grad(x, x), FG_ERROR_AUTOGRAD, "its own gradient");
    ck_assert(!fg_tensor_grad(x) && !fg_tensor_requires_grad(keep_tensor(fg_tensor_detach(x))));
    ck_assert(isnan(fg_tensor_item(x)));
    expect_fragments(fg_last_error(), "f64[2] is not a single element");
}

TEST(text_is_abridged_and_bounded) {
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_I8, FG_SHAPE(2000), NULL));
    expect_tensor(x, "i8[2000] [0, 0, 0, ..., 0, 0, 0]");
    char room[4];
    ck_assert_uint_eq(fg_tensor_format(x, room, sizeof room), strlen(tensor_text(x)));
    ck_assert_str_eq(room, "i8[");
}

TEST(overlap_chains_into_groups) {
    fg_tensor *memory = REALS(0, 0, 0, 0, 0, 0, 0, 0), *parts[5];
    const int starts[] = {2, 6, 0, 1};
    for (int i = 0; i < LENGTH(starts); i++)
        parts[i] = keep_tensor(fg_tensor_as_strided(memory, FG_SHAPE(2), NULL, starts[i]));
    parts[4] = parts[1];
    aliasing found[5];
    find_aliasing(parts, 5, (int[]){0, 1, 2, 3, 4}, found);
    const aliasing expected[] = {{-1, 1, 16}, {-1, 0, 0}, {-1, 1, 0}, {-1, 1, 8}, {1, 0, 0}};
    ck_assert_mem_eq(found, expected, sizeof expected);
}

TEST(recycled_memory_is_big_enough_and_used_again) {
    for (size_t bytes = 1; bytes < 1 << 22; bytes += bytes / 7 + 1) {
        char *first = recycle_take_zeroed(bytes);
        ck_assert(first && (uintptr_t)first % MEMORY_ALIGNMENT == 0);
        recycle_give(first);
        int64_t before = memory_allocation_count();
        recycle_give(recycle_take(bytes));
        ck_assert_int_eq(memory_allocation_count(), before);
    }
    expect_null(recycle_take(SIZE_MAX), FG_ERROR_MEMORY, "out of memory");
}
