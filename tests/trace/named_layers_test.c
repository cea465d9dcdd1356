/* Layers, indexed writes and sorts give the same with named sizes as with the numbers that those stand for.
 */
#include "support/program.h"

/* The capital letters B, L and S in the parameters are the sizes. */
typedef struct named_case {
    int64_t bound; /* of L and S */
    const char *parameters, *returned;
} named_case;

#define GRAD " requires_grad'"
#define ATTENDED "q: 'f32[B, 2, L, 4]" GRAD ", k: 'f32[B, 2, S, 4]" GRAD ", v: 'f32[B, 2, S, 3]" GRAD
#define IMAGE "x: 'f32[B, 3, L, S]" GRAD

static const named_case cases[] = {
    {100, ATTENDED, "scaled_dot_product_attention(q, k, v, is_causal=True)"},
    {700, ATTENDED, "scaled_dot_product_attention(q, k, v, is_causal=True)"},
    {100, ATTENDED ", m: 'f32[L, S]" GRAD, "scaled_dot_product_attention(q, k, v, m)"},
    {700, ATTENDED ", m: 'bool[B, 1, L, S]'", "scaled_dot_product_attention(q, k, v, m)"},
    {700, "q: 'f32[B, 4, 1, 4]" GRAD ", k: 'f32[B, 2, S, 4]" GRAD ", m: 'f32[L]'",
     "scaled_dot_product_attention(q, k, k, enable_gqa=True)"},

    {20, "i: 'i64[B, L]', t: 'f32[S, 4]" GRAD, "embedding(i, t), embedding_bag(i, t, mode='max')"},
    {20, "x: 'f32[S, B]" GRAD ", i: 'i64[L]', y: 'f32[L, B]" GRAD,
     "index_add(x, 0, i, y), index_reduce(x, 0, i, y, 'mean'), index_fill(x, 0, i, 2), "
     "scatter_reduce(x, 0, expand_as(unsqueeze(i, 1), y), y, 'amax', include_self=False)"},

    {20, IMAGE, "max_pool2d(x, 3, 2, 1), avg_pool2d(x, 3, 1, 1, count_include_pad=False)"},
    {20, IMAGE, "adaptive_avg_pool2d(x, 1), adaptive_max_pool2d(x, 1)"},
    {20, IMAGE, "interpolate(x, scale_factor=2), interpolate(x, scale_factor=3, mode='bilinear')"},
    {20, "x: 'f32[B, 9, 5, 41]" GRAD ", g: 'f32[B, L, S, 2]" GRAD,
     "grid_sample(x, g), adaptive_avg_pool2d(x, [3, 4]), interpolate(x, [3, 50], mode='bicubic')"},

    {20, "x: 'f32[B, L, 7]" GRAD ", y: 'f32[S, 70]" GRAD, "argsort(x), argsort(y), cdist(x, x, 1.0)"},
    {20, "x: 'f32[B, L]" GRAD ", y: 'f32[S]'",
     "argsort(x), argsort(x, 0, True), median(x), bucketize(x, cumsum(abs(y), 0))"},
    {70, "x: 'f32[B, L]" GRAD ", y: 'f32[S]'", "argsort(x), median(y), histc(y, 5), cov(stack([y, y * y]))"},

    {20, "x: 'f32[L, 4]" GRAD ", w: 'f32[3, 4, 2]" GRAD ", y: 'f32[B, S]'",
     "grouped_mm(x, w, offs=to(stack([full([], L // 3), full([], L // 3), full([], L)]), i32))"},
    {20, "x: 'f32[L, B, 4]" GRAD ", t: 'i64[B, S]'",
     "ctc_loss(log_softmax(x, 2), t + 1, full([B], L), full([B], min(S, L // 2)))"},
    {70, "x: 'f32[B, L, S]" GRAD,
     "quantize(x, 'nvfp4') + 0, quantize(x, 'mxfp8') + 0, quantize(x, 'fp8_blockwise') + 0"},
    {20, "i: 'i64[B, L]', t: 'f32[5, 64] quantized=nvfp4', y: 'f32[S]'", "embedding(i, t)"},
};

static void check_case(void *context) {
    int round = *(int *)context;
    named_case given = cases[round / 2];
    const char *program = format("def f(%s):\n  return %s", given.parameters, given.returned);
    int64_t few[] = {1, 3, given.bound}, many[] = {3, given.bound - 1, given.bound / 2};
    const int64_t *actual = round % 2 ? many : few;
    test_run how = {.backward = true, .sizes = {{"B", actual[0]}, {"L", actual[1]}, {"S", actual[2]}}};
    const fg_safetensors *expected = run_text(program, how);
    for (int i = 0; i < LENGTH(how.sizes); i++)
        how.sizes[i].at_most = i ? given.bound : 4;
    expect_close(run_text(program, how), expected);
}

TEST_LOOP(named_sizes_give_what_plain_ones_do, 2 * LENGTH(cases)) {
    with_test_arena(check_case, &_i);
}
