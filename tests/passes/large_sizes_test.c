/* Programs that are large enough, or small enough, to be given another algorithm than the other tests see. */
#include "support/program.h"

#include <string.h>

static const char *const lowered_otherwise[] = {
    /* Thin borders around more than a cache holds, of which some sides have none. */
    "def f(x: 'f32[2, 3, 700, 600]'):\n  return pad(x, [1, 2, 0, 3], value=7)",
    "def f(x: 'f32[300, 200, 40]'):\n  return pad(permute(x, [2, 0, 1]), [2, 0, 1, 1], value=-1) * 2",

    /* Columns of a huge table. */
    "def f(x: 'f32[2056, 2048]'):\n  return sum(x, 0)",

    /* Rows that are gathered from columns. */
    "def f(x: 'f32[9, 20] requires_grad', i: 'i64[50]'):\n  # i in 0 .. 20\n  return embedding(i, t(x))",
    "def f(x: 'f32[2, 9, 5, 6] requires_grad', g: 'f32[2, 7, 8, 2] requires_grad'):\n"
    "  return grid_sample(x, g)",

    /* Images that are gathered from channels-last, and one whose width is doubled. */
    "def f(x: 'f32[2, 5, 6, 9] requires_grad'):\n"
    "  return interpolate(permute(x, [0, 3, 1, 2]), [7, 4], mode='bilinear')",
    "def f(x: 'f32[2, 3, 5, 37]'):\n  return interpolate(x, scale_factor=2)",

    /* Many tiny products. */
    "def f(a: 'f32[40, 3, 2] requires_grad', b: 'f32[40, 2, 4] requires_grad'):\n  return a @ b",
};

TEST_LOOP(another_lowering_gives_the_interpreters_results, LENGTH(lowered_otherwise)) {
    expect_executors_agree(lowered_otherwise[_i],
                           (test_run){.backward = strstr(lowered_otherwise[_i], "grad")});
}

/* Each is two programs that must agree, where the second takes the plain way. */
static const char *const decomposed_otherwise[][2] = {
    {"def f(x: 'f32[3, 103] requires_grad'):\n  return adaptive_avg_pool1d(x, 10)",
     "def f(x: 'f32[3, 103] requires_grad'):\n"
     "  return t(squeeze(adaptive_avg_pool2d(unsqueeze(t(x), 0), [10, 3]), 0))"},
    {"def f(x: 'f32[1, 2, 11, 5] requires_grad'):\n  return interpolate(x, [4, 9], mode='bilinear')",
     "def f(x: 'f32[1, 2, 11, 5] requires_grad'):\n"
     "  return interpolate(interpolate(x, [11, 9], mode='bilinear'), [4, 9], mode='bilinear')"},
    {"def f(x: 'f32[1, 9, 5, 6] requires_grad', g: 'f32[1, 8, 2, 2] requires_grad'):\n"
     "  return grid_sample(x, g)",
     "def f(x: 'f32[1, 9, 5, 6] requires_grad', g: 'f32[1, 8, 2, 2] requires_grad'):\n"
     "  return cat([grid_sample(narrow(x, 1, 0, 4), g), grid_sample(narrow(x, 1, 4, 5), g)], 1)"},
    {"def f(x: 'f32[5000]'):\n  # x in -8 .. 8\n  return erfinv(tanh(x))",
     "def f(x: 'f32[5000]'):\n  # x in -8 .. 8\n  return to(erfinv(to(tanh(x), f64)), f32)"},
};

TEST_LOOP(another_decomposition_gives_the_same_results, LENGTH(decomposed_otherwise)) {
    test_run how = {.backward = strstr(decomposed_otherwise[_i][0], "grad")};
    expect_close(run_text(decomposed_otherwise[_i][0], how), run_text(decomposed_otherwise[_i][1], how));
}
