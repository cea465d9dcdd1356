/* Layers on volumes, adaptive pools, resizing and sampling. */
#include "support/op_cases.h"

#define VOLUME "x: f32[1, 1, 2, 2, 2] = [1, 2, 3, 4, 5, 6, 7, 8]"
#define LINE "x: f32[1, 1, 5] = [3, 1, 4, 4, 2]"
#define IMAGE "x: f32[1, 1, 2, 2] = [1, 2, 3, 4]; g: f32[1, 1, 2, 2] = [0, 0, 2, -1]"

static const op_case cases[] = {
    {VOLUME "; w: f32[1, 1, 2, 1, 2] = [1, 10, 100, 1000]", "conv3d(x, w)",
     "out0: f32[1, 1, 1, 2, 1] = [6521, 8743]; w.grad = [4, 6, 12, 14]"},
    {VOLUME "; w: f32[1, 1, 2, 1, 1] = [1, 10]", "conv_transpose3d(x, w)",
     "out0: f32[1, 1, 3, 2, 2] = [1, 2, 3, 4, 15, 26, 37, 48, 50, 60, 70, 80]"},
    {"x: f32[1, 2] = [1, 2]; w: f32[1, 1, 3] = [1, 10, 100]", "conv_transpose1d(x, w, None, 2, 1, 1)",
     "out0: f32[1, 4] = [10, 102, 20, 200]"},
    {VOLUME, "max_pool3d(x, [2, 1, 2], return_indices=True)", "out0 = [6, 8]; out1 = [5, 7]"},
    {VOLUME, "avg_pool3d(x, [1, 2, 2]), adaptive_avg_pool3d(x, [1, None, 1])",
     "out0 = [2.5, 6.5]; out1 = [3.5, 5.5]"},
    {LINE, "adaptive_max_pool1d(x, 3, True)", "out0 = [3, 4, 4]; out1 = [0, 2, 3]; x.grad = [1, 0, 1, 1, 0]"},
    {LINE, "adaptive_avg_pool1d(x, 3), avg_pool1d(x, 2, ceil_mode=True), interpolate(x, 3, mode=\"area\")",
     "out0 = [2, 3, 3]; out1 = [2, 4, 2]; out2 = [2, 3, 3]"},
    {LINE, "interpolate(x, 2), interpolate(x, 2, mode=\"nearest-exact\")", "out0 = [3, 4]; out1 = [1, 4]"},
    {LINE,
     "interpolate(x, scale_factor=1.15), interpolate(view(x, 1, 1, 1, 5), scale_factor=1.15), "
     "select(interpolate(expand(x, 1, 1, 130, 5), scale_factor=1.15), 2, 0)",
     "out0 = [3, 3, 1, 4, 4]; out1 = [3, 1, 4, 4, 2]; out2 = [3, 3, 1, 4, 4]"},
    {VOLUME, "interpolate(x, 1, mode=\"trilinear\")", "out0 = [4.5]"},
    {"x: f32[1, 1, 1, 2] = [0, 256]", "interpolate(x, [1, 4], mode=\"bicubic\")",
     "out0 = [-27, 58, 198, 283]"},

    /* The second point lies to the right of the image, level with its top. */
    {IMAGE, "grid_sample(x, g, align_corners=True)",
     "out0: f32[1, 1, 1, 2] = [2.5, 1]; x.grad = [0.25, 0.75, 0.25, 0.25]; g.grad = [0.5, 1, -1, 0.5]"},
    {IMAGE, "grid_sample(x, g, padding_mode=\"border\", align_corners=True)",
     "out0 = [2.5, 2]; g.grad = [0.5, 1, 0, 0]"},
    {IMAGE, "grid_sample(x, g, \"bilinear\", \"reflection\", True), grid_sample(x, g + 0.1, \"nearest\")",
     "out0 = [2.5, 1.5]; out1 = [4, 0]"},
    {IMAGE, "grid_sample(x, g * 0, \"bicubic\", \"border\")", "out0 = [2.5, 2.5]"},
    {VOLUME "; g: f32[1, 1, 1, 1, 3] = [1, -1, 0]", "grid_sample(x, g, align_corners=True)", "out0 = [4]"},

    {"x: f32[2, 1, 2] = [1, 3, 10, 14]; m: f32[1] = [0]; v: f32[1] = [0]",
     "instance_norm(x, m, v, momentum=0.5)", "out0 = [-1, 1, -1, 1]; m = [3.5]; v = [2.5]"},
    {VOLUME,
     "pixel_shuffle(view(x, 4, 1, 2), 2), pixel_unshuffle(view(x, 1, 2, 4), 2), channel_shuffle(view(x, 1, "
     "8, 1), 2)",
     "out0: f32[1, 2, 4] = [1, 3, 2, 4, 5, 7, 6, 8]; out1: f32[4, 1, 2] = [1, 3, 2, 4, 5, 7, 6, 8]; "
     "out2 = [1, 5, 2, 6, 3, 7, 4, 8]"},
};

TEST_CASES(image_layers_give_their_values, cases)

static const op_refusal refusals[] = {
    {VOLUME, "conv3d(x, x, stride=[1, 1])", FG_ERROR_ARGUMENT, "a list of 3"},
    {VOLUME, "interpolate(x, 2, mode=\"bicubic\")", FG_ERROR_SHAPE, "must be 4"},
    {IMAGE, "grid_sample(x, narrow(g, 3, 0, 1))", FG_ERROR_SHAPE, "[1, height, width, 2]"},
    {LINE, "instance_norm(view(x, 1, 5, 1))", FG_ERROR_SHAPE, "more than one value"},
};

TEST_REFUSALS(bad_images_are_refused, refusals)

/* 4.5 * 41 / 9 is 20.5, so a window starts exactly at the edge of a pixel, and rounding decides at which. */
TEST(a_backward_uses_the_pixels_that_its_forward_did) {
    const char *in_f32 = "def f(x: 'f32[1, 2, 7, 41] requires_grad'):\n"
                         "  return interpolate(x, [3, 9], mode='bilinear', antialias=True)";
    const char *in_f64 = "def f(x: 'f32[1, 2, 7, 41] requires_grad'):\n"
                         "  return to(interpolate(to(x, f64), [3, 9], mode='bilinear', antialias=True), f32)";
    expect_close(run_text(in_f32, (test_run){.backward = true}),
                 run_text(in_f64, (test_run){.backward = true}));
}
