/* Layers, indexed writes and sorts give the same with named sizes as with the numbers that those stand for.
 */
#include "frontend/language/parser.h"
#include "support/program.h"

#include <string.h>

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
};

static const char *const names[] = {"B", "L", "S"};

static const char *program_of(const char *parameters, const char *returned) {
    return format("def f(%s):\n  return %s", parameters, returned);
}

static const char *with_numbers(const char *parameters, const int64_t *numbers) {
    text made = {0};
    for (const char *c = parameters; *c; c++) {
        int which = 0;
        while (which < LENGTH(names) && *names[which] != *c)
            which++;
        append(&made, "%s", which < LENGTH(names) ? size_text(numbers[which]) : format("%c", *c));
    }
    return made.at;
}

static fg_safetensors *run_named(named_case given, const fg_safetensors *samples) {
    size_names sizes = {0};
    for (int i = 0; i < LENGTH(names); i++)
        PUSH(sizes.choices.at_most, (size_setting){names[i], i ? given.bound : 4});
    const char *program = program_of(given.parameters, given.returned);
    run_request request = {parse_program_with(source_of("test.fg", program, strlen(program)), &sizes),
                           FG_EXECUTOR_JIT,
                           .backward = true,
                           .calls = 1,
                           .inputs = fg_safetensors_new(),
                           .inputs_name = "inputs"};
    for (int i = 0; i < fg_safetensors_count(samples); i++) {
        const char *name = fg_safetensors_name(samples, i);
        propagate(fg_safetensors_set(request.inputs, name, fg_safetensors_get(samples, name)));
    }
    return run_program(request).outputs;
}

static void check_case(void *context) {
    int round = *(int *)context;
    named_case given = cases[round / 2];
    int64_t few[] = {1, 3, given.bound}, many[] = {3, given.bound - 1, given.bound / 2};
    const char *plain = program_of(with_numbers(given.parameters, round % 2 ? many : few), given.returned);
    test_run how = {.backward = true};
    const fg_safetensors *expected = run_text(plain, how);
    fg_safetensors *got = run_named(given, sample_inputs(plain, how));
    expect_close(got, expected);
    fg_safetensors_free(got);
}

TEST_LOOP(named_sizes_give_what_plain_ones_do, 2 * LENGTH(cases)) {
    with_test_arena(check_case, &_i);
}
