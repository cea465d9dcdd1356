/* Convolutions in fewer multiplications. The interpreter does the plain sum. */
#include "support/program.h"
#include "support/settings.h"

#include "runtime/arena.h"

#include <string.h>

#define SMALL_WEIGHTS "  # w in -0.1 .. 0.1\n"

static const struct {
    const char *program;
    bool is_shortened;
} cases[] = {
    {"def f(x: 'f32[4, 40, 14, 12]', w: 'f32[48, 40, 3, 3]', b: 'f32[48]'):\n" SMALL_WEIGHTS
     "  return relu(conv2d(x, w, b, padding=1))",
     true},
    {"def f(x: 'f64[48, 33, 37]', w: 'f64[50, 48, 3, 3]'):\n  return conv2d(x, w)", true},
    {"def f(x: 'f32[3, 96, 21, 19]', w: 'f32[96, 48, 3, 3]'):\n" SMALL_WEIGHTS
     "  return conv2d(x, w, padding=[2, 1], groups=2)",
     true},
    {"def f(x: 'f32[2, 48, 23, 23]', w: 'f32[48, 48, 3, 3]'):\n" SMALL_WEIGHTS
     "  return conv2d(pad(x, [2, 0, 0, 2], value=3.0), w)",
     true},
    {"def f(x: 'f64[2, 48, 21, 20] requires_grad', w: 'f64[48, 48, 3, 3] requires_grad'):\n" SMALL_WEIGHTS
     "  return grad(sum(sin(conv2d(tanh(conv2d(x, w, padding=1)), w, padding=1))), [x, w])",
     true},

    {"def f(x: 'f64[2, 96, 21, 23] requires_grad', w: 'f64[100, 48, 3, 3]'):\n" SMALL_WEIGHTS
     "  return grad(sum(sin(conv2d(x, w, padding=[0, 3], groups=2))), [x])",
     true},
    {"def f(x: 'f64[2, 48, 21, 22]', w: 'f64[48, 50, 3, 3]'):\n  return conv_transpose2d(x, w, padding=[1, "
     "2])",
     true},
    {"def f(x: 'f64[1, 64, 41, 42]', w: 'f64[64, 66, 3, 3]'):\n  return conv_transpose2d(x, w)", true},

    // The gradient by the weights alone, whose sum is over the positions.
    {"def f(x: 'f64[2, 48, 21, 19]', w: 'f64[50, 48, 3, 3] requires_grad', g: 'f64[2, 50, 21, 19]'):\n"
     "  return grad(sum(mul(conv2d(x, w, padding=1), g)), [w])",
     true},
    {"def f(x: 'f64[3, 96, 24, 19]', w: 'f64[100, 48, 3, 3] requires_grad', g: 'f64[3, 100, 22, 21]'):\n"
     "  return grad(sum(mul(conv2d(x, w, padding=[0, 2], groups=2), g)), [w])",
     true},

    // The fold is of 4 x 4, but the plain sum is for only 2 x 2 positions.
    {"def f(x: 'f32[17, 128, 2, 2] requires_grad', w: 'f32[128, 128, 3, 3]', g: 'f32[17, 128, 2, "
     "2]'):\n" SMALL_WEIGHTS "  return grad(sum(mul(conv2d(x, w, padding=1), g)), [x])",
     false},

    // Too few channels, too few tiles for the weights, and other windows.
    {"def f(x: 'f32[2, 3, 30, 30]', w: 'f32[32, 3, 3, 3]'):\n  return conv2d(x, w)", false},
    {"def f(x: 'f32[1, 64, 5, 5]', w: 'f32[64, 64, 3, 3]'):\n" SMALL_WEIGHTS "  return conv2d(x, w)", false},
    {"def f(x: 'f64[2, 48, 24, 24]', w: 'f64[48, 48, 3, 3]'):\n  return conv2d(x, w, stride=[1, 2])", false},
    {"def f(x: 'f64[2, 48, 16, 16]', w: 'f64[48, 48, 3, 3]'):\n  return conv2d(x, w, dilation=2)", false},
};

TEST_LOOP(a_convolution_is_shortened_where_that_pays, LENGTH(cases)) {
    imagine_machine(IMAGINED_WIDE);
    const char *simplified = stage_text(cases[_i].program, "simplified");
    ck_assert_int_eq(strstr(simplified, "[16, ") != NULL, cases[_i].is_shortened);
    imagine_machine(IMAGINED_NONE);
}

/* Gradients by an image that has few channels to sum over, which need no fold. */
#define BY_IMAGE(image, weights, call)                                                                       \
    "def f(x: 'f64[" image "] requires_grad', w: 'f64[" weights "]'):\n  return grad(sum(sin(" call ")), "   \
    "[x])"

static const struct {
    const char *program;
    bool folds;
} gradients[] = {
    {BY_IMAGE("2, 6, 9, 11", "6, 1, 5, 3", "conv2d(x, w, padding=[2, 0], groups=6)"), false},
    {BY_IMAGE("2, 20, 12, 11", "3, 20, 2, 3", "conv2d(x, w, padding=[3, 1], dilation=[2, 3])"), false},
    {BY_IMAGE("3, 4, 40", "8, 2, 7", "conv1d(x, w, groups=2)"), false},
    {BY_IMAGE("2, 5, 6, 7", "4, 2, 3, 2, 3", "conv3d(x, w, padding=1)"), false},
    {BY_IMAGE("2, 6, 9, 11", "6, 1, 3, 3", "conv2d(x, w, stride=2, groups=6)"), true},
    {BY_IMAGE("2, 3, 9, 11", "40, 3, 2, 2", "conv2d(x, w)"), true},
    {BY_IMAGE("2, 3, 6, 6", "4, 3, 5, 5", "conv2d(x, w)"), true}, // the convolution would be mostly border
};

TEST_LOOP(a_gradient_by_an_image_may_be_a_convolution, LENGTH(gradients)) {
    ck_assert_int_eq(strstr(stage_text(gradients[_i].program, "simplified"), "fold_windows") != NULL,
                     gradients[_i].folds);
    expect_executors_agree(gradients[_i].program, (test_run){0});
}

static void check_results(void *context) {
    int round = *(int *)context;
    imagine_machine(round % 2 ? round / 2 % IMAGINED_COUNT : IMAGINED_NONE);
    expect_executors_agree(cases[round / 2].program, (test_run){0});
    imagine_machine(IMAGINED_NONE);
}

TEST_LOOP(it_gives_the_plain_sum, 2 * LENGTH(cases)) {
    with_test_arena(check_results, &_i);
}

static void check_nans(void *context) {
    expect_executors_agree("def f(x: 'f32[2, 48, 21, 20]', w: 'f32[48, 48, 3, 3]'):\n  # x in -1 .. 1\n"
                           "  return isnan(conv2d(where(gt(x, 0.997), nan, x), w, padding=1))",
                           (test_run){0});
}

TEST(a_nan_reaches_only_the_windows_that_hold_it) {
    with_test_arena(check_nans, NULL);
}
