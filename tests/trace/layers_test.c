/* Layers and losses, on inputs small enough to follow. The values are PyTorch's. */
#include "support/op_cases.h"

#define IMAGE "x: f32[1, 1, 2, 3] = [1, 5, 5, 2, 0, -3]; w: f32[1, 1, 2, 2] = [1, 2, 3, 4]"
#define ROWS "x: f32[2, 2] = [1, 2, 6, 3]; w: f32[2] = [2, -1]"
#define LABELLED "x: f32[2, 2] = [1, 2, 6, 3]; y: i64[2] = [0, 1]; w: f32[2] = [1, 3]"
#define PAIRED "x: f32[3] = [0, 0.25, 1]; y: f32[3] = [0, 1, 0.5]"

static const op_case cases[] = {
    {ROWS, "linear(x, x, w), linear(x, w)",
     "out0 = [7, 11, 14, 44]; out1: f32[2] = [0, 9]; x.grad = [16, 9, 16, 9]; w.grad = [9, 7]"},
    {IMAGE, "conv2d(x, w)",
     "out0: f32[1, 1, 1, 2] = [17, 3]; x.grad = [1, 3, 2, 3, 7, 4]; w.grad = [6, 10, 2, -3]; "
     "out0.tangent = [10, 10]"},
    {IMAGE, "conv2d(x, w, padding=\"same\"), conv2d(x, w, stride=2, padding=1, dilation=[1, 2])",
     "out0 = [17, 3, -4, 2, -6, -3]; out1: f32[1, 1, 2, 2] = [20, 15, 0, 0]"},
    {"x: f32[2, 3] = [1, 5, 5, 2, 0, -3]; w: f32[2, 1, 2] = [1, 2, 3, 4]; b: f32[2] = [1, 2]",
     "conv1d(x, w, b, groups=2)",
     "out0: f32[2, 2] = [12, 16, 8, -10]; w.grad = [6, 10, 2, -3]; b.grad = [2, 2]"},
    {IMAGE, "conv_transpose2d(x, w, stride=2, padding=1, output_padding=[0, 1])",
     "out0: f32[1, 1, 2, 5] = [4, 15, 20, 15, 20, 4, 0, 0, -3, -6]; x.grad = [4, 7, 7, 2, 3, 3]; "
     "w.grad = [-3, -1, 10, 11]"},
    {IMAGE, "max_pool2d(x, 2, 1, return_indices=True)",
     "out0: f32[1, 1, 1, 2] = [5, 5]; out1: i64[1, 1, 1, 2] = [1, 1]; x.grad = [0, 2, 0, 0, 0, 0]"},
    {IMAGE, "max_pool1d(select(x, 0, 0), 2, ceil_mode=True)",
     "out0: f32[1, 2, 2] = [5, 5, 2, -3]; x.grad = [0, 1, 1, 1, 0, 1]"},
    {IMAGE, "avg_pool2d(x, 2, padding=1), avg_pool2d(x, 2, padding=1, count_include_pad=False)",
     "out0: f32[1, 1, 2, 2] = [0.25, 2.5, 0.5, -0.75]; out1: f32[1, 1, 2, 2] = [1, 5, 2, -1.5]"},
    {IMAGE, "adaptive_avg_pool2d(x, [1, 2])",
     "out0: f32[1, 1, 1, 2] = [2, 1.75]; x.grad = [0.25, 0.5, 0.25, 0.25, 0.5, 0.25]"},
    {IMAGE, "interpolate(x, [1, 4]), interpolate(x, [1, 4], mode=\"bilinear\")",
     "out0: f32[1, 1, 1, 4] = [1, 1, 5, 5]; out1: f32[1, 1, 1, 4] = [1.5, 2.125, 1.9375, 1]; "
     "x.grad = [2.6875, 1.625, 1.6875, 0.6875, 0.625, 0.6875]"},
    {IMAGE, "interpolate(select(x, 0, 0), scale_factor=1.5, mode=\"linear\", align_corners=True)",
     "out0: f32[1, 2, 4] = [1, 3.6667, 5, 5, 2, 0.66667, -1, -3]"},
    {ROWS, "layer_norm(x, [2], w, w, 1.0)",
     "out0 = [1.1056, -1.4472, 3.6641, -0.16795]; x.grad = [1.0733, -1.0733, 0.25602, -0.25602]; "
     "w.grad = [2.3848, 1.6152]"},
    {ROWS, "rms_norm(x, [2], w)",
     "out0 = [1.2649, -1.2649, 2.5298, -0.63246]; x.grad = [1.2649, -0.63246, 0.16865, -0.33731]; "
     "w.grad = [1.8974, 1.8974]"},
    {ROWS, "group_norm(x, 1, w, eps=1.0)",
     "out0 = [-0.89443, -0.44721, 1.6641, 0.83205]; x.grad = [1.0733, -1.0733, 0.25602, -0.25602]"},
    {ROWS, "batch_norm(x, w, abs(w)), batch_norm(x, None, None, w, training=True)",
     "out0 = [-0.7071, 3, 2.8284, 4]; out1 = [-2, 0.99998, 2, -0.99998]"},
    {"x: f32[0]", "batch_norm(x, x, x)", "out0: f32[0]"},
    {"x: f32[2, 2] = [3, 4, 0, 0]", "normalize(x), cosine_similarity(x, x)",
     "out0 = [0.6, 0.8, 0, 0]; out1: f32[2] = [1, 0]"},
    {"x: f32[] = [54321.987]", "amax(abs(layer_norm(expand(x, [2, 777]), [777])))", "out0 = [0]"},
    {"x: f32[] = [54321.987]", "amax(abs(group_norm(expand(x, [1, 3, 259]), 1)))", "out0 = [0]"},
    {"x: f64[] = [1.1e15]", "amax(abs(layer_norm(expand(x / 7, [777]), [777])))", "out0 = [0]"},
    {"x: f32[3, 1] = [1, 2, 6]; m: f32[3, 3] = [-1e30, -1e30, -1e30, -1e9, -1e9, -1e9, 0, -1e30, -inf]",
     "scaled_dot_product_attention(zeros(3, 1), zeros(3, 1), x, m)",
     "out0 = [3, 3, 1]; x.grad = [1.66667, 0.66667, 0.66667]"},
    {"x: f32[3] = [100001, 100002, 100003]", "layer_norm(x, [3])", "out0 = [-1.2247, 0, 1.2247]"},

    /* Losses. */
    {PAIRED, "mse_loss(x, y), l1_loss(x, y, reduction=\"sum\")",
     "out0: f32[] = [0.27083]; out1: f32[] = [1.25]; x.grad = [0, -1.5, 1.3333]; "
     "y.grad = [0, 1.5, -1.3333]"},
    {PAIRED, "smooth_l1_loss(x, y, beta=0.6), huber_loss(x, y, \"none\", 0.6)",
     "out0: f32[] = [0.21944]; out1 = [0, 0.27, 0.125]; x.grad = [0, -0.93333, 0.77778]"},
    {PAIRED, "kl_div(x, y, reduction=\"batchmean\"), kl_div(x, y, reduction=\"sum\", log_target=True)",
     "out0: f32[] = [-0.36552]; out1: f32[] = [1.2144]; x.grad = [-1, -3.0516, -1.8154]"},
    {"x: f32[3] = [0, 0, 0.25]; y: f32[3] = [0, 1, 1]", "binary_cross_entropy(x, y, reduction=\"none\")",
     "out0 = [0, 100, 1.3863]"},
    {"x: f32[3] = [-200, 0, 200]; y: f32[3] = [1, 0.5, 1]",
     "binary_cross_entropy_with_logits(x, y, pos_weight=y + 1)",
     "out0: f32[] = [133.62]; x.grad = [-0.66667, -0.041667, 0]; out0.tangent = [-0.70833]"},
    {LABELLED, "cross_entropy(x, y)",
     "out0: f32[] = [2.1809]; x.grad = [-0.36553, 0.36553, 0.47629, -0.47629]; out0.tangent = [0]"},
    {LABELLED, "cross_entropy(x, y, w, label_smoothing=0.2)",
     "out0: f32[] = [2.378]; x.grad = [-0.14432, 0.14432, 0.6418, -0.6418]"},
    {LABELLED, "cross_entropy(x, y, ignore_index=0), nll_loss(x, y, w)",
     "out0: f32[] = [3.0486]; out1: f32[] = [-2.5]; x.grad = [-0.25, 0, 0.95257, -1.7026]"},
    {LABELLED, "cross_entropy(x, y * 0, ignore_index=0)", "out0: f32[] = [nan]; x.grad = [0, 0, 0, 0]"},
    {LABELLED, "cross_entropy(x, eye(2), reduction=\"none\")",
     "out0: f32[2] = [1.3133, 3.0486]; x.grad = [-0.73106, 0.73106, 0.95257, -0.95257]"},
    {"x: f32[3] = [-inf, 1000, 1001]; y: i64[] = [1]", "cross_entropy(x, y)",
     "out0: f32[] = [1.3133]; x.grad = [0, -0.73106, 0.73106]"},

    /* A rival that is exactly at the margin has no gradient. */
    {"x: f32[1, 4] = [2, 1, 3, -5]; i: i64[1] = [0]", "multi_margin_loss(x, i)",
     "out0: f32[] = [0.5]; x.grad = [-0.25, 0, 0.25, 0]"},
    {"x: f32[4] = [2, 1, 3, 5]; i: i64[4] = [3, 0, -1, 2]",
     "multilabel_margin_loss(x, i, reduction=\"none\")", "out0: f32[] = [0.5]; x.grad = [-0.25, 0, 0.25, 0]"},
};

TEST_CASES(results_are_pytorchs, cases)

static const op_refusal refusals[] = {
    {"x: f32[2, 3]; w: f32[3, 2]", "linear(x, w)", FG_ERROR_SHAPE, "same last size"},
    {IMAGE, "conv2d(w, x)", FG_ERROR_SHAPE, "does not fit"},
    {IMAGE, "conv2d(x, w, groups=2)", FG_ERROR_SHAPE, "groups"},
    {IMAGE, "conv2d(x, w, stride=2, padding=\"same\")", FG_ERROR_ARGUMENT, "stride of 1"},
    {IMAGE, "conv_transpose2d(x, w, output_padding=1)", FG_ERROR_ARGUMENT, "output_padding"},
    {IMAGE, "max_pool2d(x, 2, padding=2)", FG_ERROR_ARGUMENT, "half"},
    {IMAGE, "avg_pool2d(x, 2, stride=0)", FG_ERROR_ARGUMENT, "stride"},
    {IMAGE, "interpolate(x)", FG_ERROR_ARGUMENT, "size or scale_factor"},
    {IMAGE, "layer_norm(x, [2])", FG_ERROR_SHAPE, "normalized_shape"},
    {ROWS, "group_norm(x, 3)", FG_ERROR_SHAPE, "num_groups"},
    {ROWS, "batch_norm(x, w, None)", FG_ERROR_ARGUMENT, "both"},
    {PAIRED, "mse_loss(x, y, reduction=\"max\")", FG_ERROR_ARGUMENT, "none, sum, mean"},
    {PAIRED, "huber_loss(x, y, delta=0)", FG_ERROR_ARGUMENT, "delta"},
    {LABELLED, "cross_entropy(x, w)", FG_ERROR_DTYPE, "labels"},
    {LABELLED, "nll_loss(x, unsqueeze(y, 0))", FG_ERROR_SHAPE, "target"},
    {PAIRED, "binary_cross_entropy(x + 1, y)", FG_ERROR_CHECK, "between 0 and 1"},
};

TEST_REFUSALS(bad_arguments_are_refused, refusals)
