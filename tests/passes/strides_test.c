/* The strides of fresh results. The expected ones are those of PyTorch on a CPU. */
#include <string.h>

#include "passes/mutation/passes.h"
#include "support/program.h"

/* `image` is channels-last, `heads` has its two middle dims swapped, and `m` is transposed. */
static const char PARAMETERS[] =
    "plain: 'f32[2, 3, 5, 4]', image: 'f32[2, 3, 5, 4] strides=[60, 1, 12, 3]', "
    "heads: 'f32[2, 3, 5, 4] strides=[60, 4, 12, 1]', m: 'f32[6, 4] strides=[1, 6]'";

static const struct {
    const char *expression, *strides;
} CASES[] = {
    {"flip(m, [0])", "[1, 6]"},
    {"glu(m)", "[1, 6]"},
    {"normalize(m)", "[1, 6]"},
    {"rms_norm(m, [4])", "[4, 1]"},
    {"layer_norm(m, [4])", "[4, 1]"},
    {"softmax(m, 1)", "[4, 1]"},
    {"div(m, 2, rounding_mode='floor')", "[1, 6]"},
    {"mse_loss(m, m, reduction='none')", "[1, 6]"},
    {"group_norm(image, 1)", "[60, 1, 12, 3]"},
    {"group_norm(plain, 1)", "[60, 20, 4, 1]"},
    {"batch_norm(image, None, None, training=True)", "[60, 1, 12, 3]"},
    {"batch_norm(heads, None, None, training=True)", "[60, 20, 4, 1]"},
    {"conv2d(image, ones(2, 3, 2, 2))", "[24, 1, 6, 2]"},
    {"conv2d(plain, narrow(image, 2, 0, 2))", "[8, 1, 2, 2]"},
    {"avg_pool2d(image, 2)", "[12, 1, 6, 3]"},
    {"avg_pool1d(select(image, 2, 0), 2)", "[6, 1, 3]"},
    {"cat([image, image], 1)", "[120, 1, 24, 6]"},
    {"cat([image, plain], 1)", "[120, 20, 4, 1]"},
    {"pad(image, [1, 1])", "[90, 1, 18, 3]"},
    {"pad(image, [1, 1, 0, 0], 'circular')", "[90, 30, 6, 1]"},
    {"roll(image, 1, 2)", "[60, 1, 12, 3]"},
    {"roll(image, 1)", "[60, 20, 4, 1]"},
    {"group_norm(relu(narrow(image, 2, 0, 1)), 1)", "[12, 1, 12, 3]"},
    {"scaled_dot_product_attention(heads, plain, plain)", "[60, 4, 12, 1]"},
    {"scaled_dot_product_attention(heads, image, plain)", "[60, 20, 4, 1]"},
    {"scaled_dot_product_attention(heads, plain, plain, dropout_p=0.5)", "[60, 20, 4, 1]"},
};

static void check_case(void *context) {
    int row = *(int *)context;
    const views *found =
        derive_views(parse_text(format("def f(%s):\n    return %s\n", PARAMETERS, CASES[row].expression)));
    const char *strides = shape_text(found->aliases[found->trace->results.at[0].value->id].place.strides);
    ck_assert_msg(strcmp(strides, CASES[row].strides) == 0, "%s has the strides %s", CASES[row].expression,
                  strides);
}

TEST_LOOP(a_result_lies_in_memory_as_in_pytorch, LENGTH(CASES)) {
    with_test_arena(check_case, &_i);
}
