/* Every stage prints as a program that runs to the same results. */
#include "support/random/trial.h"

#include <string.h>

/* Lowering drops derivative rules and `detach`, so from there on only the results are the program's. */
static void expect_stages_agree(const char *program_text, test_run how) {
    how.inputs = sample_inputs(program_text, how);
    const fg_safetensors *expected = run_text(program_text, how);
    for (int i = 0; fg_stage_name(i) && !(how.backward && strcmp(fg_stage_name(i), "decomposed") == 0); i++)
        expect_close(run_text(stage_text(program_text, fg_stage_name(i)), how), expected);
}

static const char *const programs[] = {
    "def step(x: 'f32[8, 4]', y: 'i64[8]', w: 'f32[3, 4] requires_grad'):\n"
    "  loss = cross_entropy(tanh(linear(x, w)), y)\n  dw, = grad(loss, [w])\n"
    "  with no_grad():\n    sub_(w, 0.1 * dw)\n  return detach(loss)",

    "def saves(x: 'f32[4, 4] requires_grad'):\n  return softmax(x @ x, 1) * detach(x), argmax(x, 0)",

    "def views(x: 'f32[2, 3] strides=[1, 2]', b: 'f32[2, 3] alias=x', w: 'f32[3] requires_grad'):\n"
    "  old = clone(x)\n  add_(select(b, 0, 1), 1)\n  y = exp(old) * w\n  return t(x), y, narrow(t(y), 0, 1, "
    "2), y, w",

    "def constants(x: 'bf16[3]'):\n  return full([2], -inf), ones([2], dtype=bool), x * nan, zeros([0, 2]), "
    "x * -0.0",

    "def leaf(x: 'f64[2]'):\n  y = x + 1\n  requires_grad_(y)\n  return y",

    "def routines(a: 'f64[3, 3] requires_grad'):\n  values, order = sort(a)\n  return linalg_solve(a, "
    "values), order",

    "def loops(x: 'f64[40, 1, 2] requires_grad', w: 'f64[2, 2] requires_grad', n: 'f64[]'):\n"
    "  def grow(h):\n    add_(n, 1)\n    return h * 2 + 1\n  def is_small(h):\n    return lt(sum(h), 99)\n"
    "  def keep(h):\n    return sin(h)\n"
    "  def step(h, u):\n    h, = cond(gt(sum(u), 0), grow, keep, [tanh(h @ w + u)])\n    return h, sum(h)\n"
    "  ys, _ = rnn_tanh(x, zeros([1, 1, 2], dtype=f64), [w, w], False, 1, 0, False, False, False)\n"
    "  h, totals = scan(step, [select(x, 0, 0)], [ys], reverse=True)\n"
    "  h, = while_loop(is_small, grow, checkpoint(keep, [sigmoid(h)]))\n"
    "  return grad(sum(h) + sum(totals), [x, w])",

    "def nothing(): pass",
};

TEST_LOOP(each_stage_gives_the_same_results, LENGTH(programs)) {
    expect_stages_agree(programs[_i], (test_run){FG_EXECUTOR_INTERPRETER});
}

TEST_LOOP(each_stage_before_lowering_gives_the_same_gradients, 2) {
    expect_stages_agree(programs[_i + 1], (test_run){FG_EXECUTOR_INTERPRETER, .backward = true});
}

static void check_random_stages(const trial *t) {
    expect_stages_agree(t->program.text, (test_run){FG_EXECUTOR_INTERPRETER, .seed = t->wanted.seed});
}

TEST_LOOP(so_do_the_stages_of_random_programs, 8 * effort()) {
    try_seed(check_random_stages, (recipe){seed_of(_i), FG_F64, ROOM_SMALL, .may_train = true});
}
