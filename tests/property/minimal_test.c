/* The smallest forms of random programs on which the JIT once went wrong. */
#include "support/program.h"

static const char *const PROGRAMS[] = {
    // A constant as an operand of a product.
    "def f(x: \"f32[5, 4] requires_grad\"):\n"
    "    return full([3, 5], 0.3) @ x, x @ ones([4, 20]), ones([2, 3]) @ ones([3, 2])\n",
};

TEST_LOOP(the_jit_agrees_with_the_interpreter, LENGTH(PROGRAMS)) {
    expect_executors_agree(PROGRAMS[_i], (test_run){.backward = true});
}
