/* Loops and branches: what they mean, what they refuse, and how they compose with the transforms. */
#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/calls.h"
#include "support/cases.h"
#include "support/shell.h"

typedef fg_tensor_proxy proxy;

#define X "x: 'f32[3] requires_grad'"
#define X_W "x: 'f32[3] requires_grad', w: 'f32[] requires_grad'"
#define COUNT "zeros([], dtype=i64)"

static const program_case meanings[] = {
    {X_W, "def f(h, x):\n  return h * w + x, h\nh, hs = scan(f, [zeros([])], [x])\nreturn h, detach(hs)",
     "out0 = [123]; out1 = [0, 1, 12]; x.grad = [100, 10, 1]; w.grad = [22]"},
    {X_W, "def f(h, x):\n  return h * w + x, h\nreturn scan(f, [zeros([])], [x], reverse=True)",
     "out0 = [321]; out1 = [32, 3, 0]; out0.tangent = [62]", "w"},
    {X, "def f(a, b):\n  return b, a + b\nreturn scan(f, [x, x], length=3)",
     "out0 = [3, 6, 9]; out1 = [5, 10, 15]; x.grad = [8, 8, 8]"},
    {X, "def f(h):\n  return h * 2\nh, = scan(f, [x], length=0)\nadd_(h, 1)\nreturn h, x * 1",
     "out0 = [2, 3, 4]; out1 = [1, 2, 3]"},
    {X, "def f(h):\n  return detach(h)\nreturn scan(f, [x], length=2)", "out0.requires_grad is false"},
    {X, "def f(a, b, c):\n  return a + x, a, b\nz = zeros([3])\nreturn scan(f, [z, z, z], length=3)",
     "out2 = [1, 2, 3]; out2.requires_grad is true; x.grad = [6, 6, 6]"},

    {X_W, "def f(a, b):\n  return a * x, b * w\na, b = scan(f, [x, x], length=1)\nreturn a",
     "x.grad = [2, 4, 6]; w.grad is absent"},
    {X_W, "def f(a, b):\n  return a * x, b * w\nreturn scan(f, [x, x], length=1)",
     "out0.tangent is absent; out1.tangent = [1, 2, 3]", "w"},
    {X_W,
     "def f(a, b):\n  return a * x, b * w\ndef g(a):\n  a, b = scan(f, [a, a], length=1)\n  return a\n"
     "return scan(g, [x], length=2)",
     "x.grad = [3, 12, 27]; w.grad is absent"},

    /* A write in one step is history for a read that comes before it in the next. */
    {X,
     "m = ones([3])\nv = select(m, 0, 1)\ndef f():\n  y = v * 1\n  mul_(m, x)\n  return y\nreturn scan(f, "
     "[], length=3)",
     "out0 = [1, 2, 4]; x.grad = [0, 5, 0]"},
    {X,
     "def f():\n  g, = grad(sum(x * x), [x])\n  with no_grad():\n    sub_(x, 0.25 * g)\nscan(f, [], "
     "length=2)",
     "x = [0.25, 0.5, 0.75]"},
    {X,
     "def f(q):\n  with enable_grad():\n    q = requires_grad_(detach(q))\n    g, = grad(sum(q * q), [q])\n  "
     "return g\n"
     "with no_grad():\n  return scan(f, [x], length=2)",
     "out0 = [4, 8, 12]; out0.requires_grad is false"},
    {X,
     "s = x * x\ndef f(t):\n  g, = grad(sum(s), [x], create_graph=True)\n  return t + g\n"
     "return scan(f, [zeros([3])], length=2)",
     "out0 = [4, 8, 12]; x.grad = [4, 4, 4]"},

    /* Far more steps than the backward has checkpoints. */
    {"x: 'f64[1] requires_grad'",
     "def c(n, h):\n  return lt(n, 1000)\ndef f(n, h):\n  return n + 1, sqrt(h * h + 1)\n"
     "n, h = while_loop(c, f, [" COUNT ", x], max_steps=1000)\nreturn h * h, n",
     "out0 = [1001]; out1 = [1000]; x.grad = [2]"},
    {X,
     "def t():\n  return log(-x)\ndef e():\n  check(gt(sum(x), 0), 'no')\n  return x * x\nreturn "
     "cond(lt(sum(x), 0), t, e)",
     "out0 = [1, 4, 9]; x.grad = [2, 4, 6]"},
    {"x: 'f32[1]'", "def t():\n  zero_(x)\ndef e():\n  add_(x, 5)\ncond(x, t, e)", "x = [0]"},
    {X, "def f(a, scale):\n  return a * scale, 2\ny, n = f(x, scale=3)\nreturn y + n", "out0 = [5, 8, 11]"},

    /* Each step draws its own numbers, and a backward that runs it again gets the same ones. */
    {X,
     "def f():\n  return rand([])\nr, = scan(f, [], length=2)\nreturn eq(select(r, 0, 0), select(r, 0, 1))",
     "out0 = [False]"},
    {X,
     "def f(h):\n  return h * rand_like(h)\ndef g(h):\n  return scan(f, [h], length=3)\ny, = checkpoint(g, "
     "[x])\n"
     "d, = grad(sum(y), [x])\nreturn all(lt(abs(d * x - y), 1e-6))",
     "out0 = [True]"},
};

TEST_LOOP(loops_mean_what_they_would_in_python, LENGTH(meanings)) {
    expect_case(meanings[_i]);
}

TEST_LOOP(each_stage_of_a_loop_parses_back, LENGTH(meanings) - 2) {
    const char *program_text = case_text(meanings[_i]);
    test_run how = {FG_EXECUTOR_INTERPRETER};
    how.inputs = sample_inputs(program_text, how);
    const fg_safetensors *expected = run_text(program_text, how);
    for (int stage = 0; fg_stage_name(stage); stage++) {
        const fg_safetensors *got = run_text(stage_text(program_text, fg_stage_name(stage)), how);
        const char *name = fg_safetensors_name(expected, 0);
        ck_assert_double_eq_tol(element_of(got, name, 0), element_of(expected, name, 0), 1e-4);
    }
}

static const struct {
    fg_status status;
    program_case program;
} refusals[] = {
    {FG_ERROR_SHAPE,
     {X, "def f(h):\n  return sum(h)\nscan(f, [x], length=2)", ":4:|scan|carry 0|f32[3]|f32[]"}},
    {FG_ERROR_ARGUMENT, {X, "def f(h):\n  return h\nscan(f, [x])", ":4:|needs a `length`"}},
    {FG_ERROR_SHAPE, {X, "def f(a):\n  return a\nscan(f, [], [x], 2)", ":4:|one length"}},
    {FG_ERROR_ARGUMENT, {X, "def f(a, b):\n  return a\nscan(f, [x], length=2)", ":4:|f has 2 parameters"}},
    {FG_ERROR_SHAPE, {X, "def f():\n  return x\ncond(x, f, f)", ":4:|predicate is f32[3]"}},
    {FG_ERROR_SHAPE,
     {X, "def f():\n  return x\ndef g():\n  return sum(x)\ncond(sum(x), f, g)", ":6:|in the other"}},
    {FG_ERROR_LIMIT, {X, "def f():\n  f()\nf()", "nest at most"}},
    {FG_ERROR_AUTOGRAD, {X, "def f():\n  add_(x, 1)\nscan(f, [], length=2)", ":3:|add_|leaf"}},
    {FG_ERROR_UNSUPPORTED,
     {X, "def f(h):\n  return add_(h, 1)\nscan(f, [x], length=2)", ":3:|own parameters"}},
    {FG_ERROR_UNSUPPORTED, {"x: 'f32[3]'", "def f(a):\n  add_(x, a)\nscan(f, [], [x])", ":3:|one of the xs"}},
    {FG_ERROR_UNSUPPORTED,
     {"x: 'f32[3]'", "def f(h):\n  add_(x, 1)\n  return h\nscan(f, [x], length=2)", ":3:|a carry"}},
    {FG_ERROR_UNSUPPORTED,
     {"x: 'f32[3]'", "def f():\n  requires_grad_(x)\nscan(f, [], length=2)", ":3:|from outside"}},
    {FG_ERROR_UNSUPPORTED,
     {X, "def f(h):\n  g, = grad(sum(h * x), [x])\n  return h * x, g\nscan(f, [ones([3])], length=2)",
      ":3:|grad|earlier steps"}},
    {FG_ERROR_UNSUPPORTED,
     {X,
      "def f(h):\n  def g():\n    return grad(sum(h * x), [x])\n  d, = checkpoint(g, [])\n  return h * x, d\n"
      "scan(f, [ones([3])], length=2)",
      ":4:|grad|earlier steps"}},
    {FG_ERROR_UNSUPPORTED,
     {X, "def f(a):\n  return grad(a * sum(x), [x])\nscan(f, [], [x])", ":3:|into the xs"}},
    {FG_ERROR_UNSUPPORTED,
     {X, "def f(h):\n  return grad(sum(h * x), [h])\nscan(f, [x], length=2)", ":3:|grad|another way"}},
    {FG_ERROR_UNSUPPORTED,
     {X, "k = x * 2\ndef f(h):\n  return grad(sum(h * k), [h])\nscan(f, [x], length=2)", ":4:|another way"}},
    {FG_ERROR_UNSUPPORTED,
     {X, "def f(p, q):\n  g, = grad(sum(p * q), [p])\n  return p, g\nscan(f, [x, sin(x)], length=2)",
      ":3:|another way"}},
    {FG_ERROR_CHECK,
     {X, "def c(h):\n  return ones([])\ndef f(h):\n  return h\nwhile_loop(c, f, [x], 5)", ":6:|max_steps=5"}},
};

TEST_LOOP(what_a_loop_cannot_do_is_refused_at_its_line, LENGTH(refusals)) {
    expect_case_refused(refusals[_i].program, refusals[_i].status);
}

static schedule planned(const char *program_text) {
    return lower(program_new(parse_text(program_text))->forward, host_target()).plan->schedule;
}

static const char *recurrent_step(int steps) {
    return format("def f(h: 'f32[2, 16]', xs: 'f32[%d, 2, 16]', w: 'f32[16, 16] requires_grad'):\n"
                  "    def cell(h, x):\n        return tanh(linear(h, 0.1 * w) + x)\n"
                  "    h, = scan(cell, [h], [xs])\n    return grad(sum(h), [w])\n",
                  steps);
}

static void compare_lengths(void *context) {
    schedule few = planned(recurrent_step(20)), many = planned(recurrent_step(20000));
    ck_assert_int_eq(few.command_count, many.command_count);
    ck_assert_int_le(many.function_count, few.function_count + 4);
    expect_executors_agree(recurrent_step(20), (test_run){0});
    expect_fragments(stage_text(recurrent_step(20), "simplified"), "\n    t1 = mul(|= contract(");
}

TEST(more_steps_take_no_more_code) {
    with_test_arena(compare_lengths, NULL);
}

TEST(why_follows_a_flag_through_a_loop) {
    enter_scratch_folder();
    write_file("f.fg", case_text((program_case){X, "def f(a, b):\n  return a + x, a\nz = zeros([3])\n"
                                                   "first, second = scan(f, [z, z], length=2)"}));
    expect_fragments(fulgurite("trace f.fg --why second").output,
                     "second gets it from t0, through scan|t0 gets it from x");
}

/* From C. */

static void add_if_positive(fg_trace *traced, const proxy *args, void *total) {
    fg_add_(*(proxy *)total, args[0]);
    fg_check(fg_gt(args[0], 0), "positive");
}

BODY(add_all) {
    proxy total = args[0].proxy;
    fg_scan(add_if_positive, &total, fg_none, args[1]);
}

TEST(a_check_that_fails_in_a_late_step_has_changed_nothing) {
    fg_function *functions[] = {JIT(add_all, NULL), interpreted(add_all, NULL)};
    for (int i = 0; i < LENGTH(functions); i++) {
        fg_tensor *total = REALS(0);
        expect_success(fg_call(functions[i], INPUTS(total, REALS(1, 2, 3)), NULL, 0));
        expect_failure(fg_call(functions[i], INPUTS(total, REALS(1, 2, -3)), NULL, 0), FG_ERROR_CHECK,
                       "loops_test.c:|positive");
        ck_assert_double_eq(fg_tensor_item(total), 6);
    }
}

static void is_small(fg_trace *traced, const proxy *args, void *weight) {
    fg_return(traced, fg_lt(fg_sum(args[0]), 4));
}

static void grow(fg_trace *traced, const proxy *args, void *weight) {
    fg_return(traced, fg_add(fg_mul(args[0], 1.25), fg_square(fg_sin(fg_mul(args[0], *(proxy *)weight)))));
}

/* It would fail its check, and make nans, in the rows that do not take it. */
static void take_root(fg_trace *traced, const proxy *args, void *weight) {
    proxy excess = fg_sub(fg_sum(args[0]), 1.4);
    fg_check(fg_gt(excess, 0), "the branch is not taken");
    fg_return(traced, fg_mul(args[0], fg_sqrt(excess)));
}

static void mix(fg_trace *traced, const proxy *args, void *weight) {
    ck_assert_int_eq(fg_proxy_count(args), 3);
    fg_return(traced, fg_tanh(fg_add(fg_mul(args[0], args[1]), args[2])));
    fg_return(traced, fg_cos(args[1]));
    fg_return(traced, fg_mul(args[0], *(proxy *)weight));
}

static void use_each_op(fg_trace *traced, const proxy *row, void *weight) {
    proxy x = fg_at(fg_cond(take_root, grow, weight, fg_gt(fg_sum(row[0]), 1.4), row[0]), 0);
    x = fg_at(fg_while_loop(is_small, grow, weight, x, fg_kw(max_steps, 100)), 0);
    x = fg_at(fg_checkpoint(grow, weight, x), 0);
    fg_proxy_list scanned =
        fg_scan(mix, weight, fg_tensors(fg_ones_like(x), *(proxy *)weight), x, fg_kw(reverse, true));
    fg_return(traced, fg_add(fg_at(scanned, 0), fg_sum(fg_at(scanned, 2), 0)));
}

BODY(map_each_op) {
    proxy weight = args[1].proxy;
    fg_return(traced, fg_at(fg_vmap(use_each_op, &weight, args[0]), 0));
}

BODY(map_and_repeat) {
    proxy weight = args[1].proxy;
    proxy mapped = fg_at(fg_vmap(use_each_op, &weight, args[0]), 0);
    for (int i = 0; i < fg_proxy_size(mapped, 0); i++) {
        fg_return(traced, fg_select(mapped, 0, i));
        use_each_op(traced, (proxy[]){fg_select(args[0], 0, i)}, &weight);
    }
}

static fg_tensor *rows_that_differ(void) {
    return requiring_grad(
        keep_tensor(fg_tensor_new(FG_F64, FG_SHAPE(3, 2), (double[]){0.3, 0.4, 1.1, 0.9, 2.5, 3.5})));
}

TEST(under_vmap_each_row_takes_its_own_steps_and_branch) {
    expect_equal_pairs(map_and_repeat, NULL, INPUTS(rows_that_differ(), LEAF_OF(0.3, 0.2)));
}

TEST(derivatives_of_loops_agree_with_finite_differences) {
    fg_function *function = interpreted(map_each_op, NULL);
    fg_gradcheck_options fast = {sizeof fast, .fast = true};
    expect_success(fg_gradcheck(function, INPUTS(rows_that_differ(), LEAF_OF(0.3, 0.2)), NULL));
    expect_success(fg_gradgradcheck(function, INPUTS(rows_that_differ(), LEAF_OF(0.3, 0.2)), &fast));
}
