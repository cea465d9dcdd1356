/* How loops are lowered: that each kind takes the path meant for it, and still gives the interpreter's
 * results. */
#include "codegen/executable.h"
#include "codegen/llvm/object.h"
#include "passes/kernels/ir/sections.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/calls.h"
#include "support/program.h"
#include "support/settings.h"
#include "trace/print.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

/* Planned for a machine that is the same wherever the test runs. */
static lowering lowered(const char *program_text) {
    imagine_machine(IMAGINED_WIDE);
    lowering made = lower(program_new(parse_text(program_text))->forward, COPY(target, host_target(), 1));
    imagine_machine(IMAGINED_NONE);
    return made;
}

static int count_functions(const plan *p, function_kind kind) {
    int count = 0;
    EACH (function, p->functions)
        count += function->kind == kind;
    return count;
}

static int count_loops_of_tasks(const plan *p) {
    int count = 0;
    EACH (function, p->functions)
        count += function->kind == FUNCTION_MACHINE_LOOP && function->machine_loop->driver == DRIVER_TASKS;
    return count;
}

static void check_registers(void *context) {
    const char *program_text =
        "def f(x: 'f32[3]', v: 'f32[3]', m: 'f32[3, 3]'):\n"
        "    def advance(x, v):\n        return x + 0.01 * v, v - 0.01 * (m @ sin(x))\n"
        "    return scan(advance, [x, v], length=50)\n";
    int loops = 0;
    const plan *whole = lowered(program_text).plan;
    EACH (function, whole->functions) {
        if (function->kind != FUNCTION_MACHINE_LOOP)
            continue;
        loops++;
        const plan *body = function->machine_loop->body.at[0].piece;
        ck_assert_int_eq(count_functions(body, FUNCTION_UNROLLED), body->functions.count);
        ck_assert(body->program->buffers.at[0]->in_registers && body->program->buffers.at[1]->in_registers);
    }
    ck_assert_int_eq(loops, 1);
    expect_executors_agree(program_text, (test_run){.backward = true});
}

TEST(a_tiny_body_makes_no_call_and_has_its_carries_in_registers) {
    with_test_arena(check_registers, NULL);
}

/* Nests whose vector loop is cut into parts. */

static const char *const steps_in_parts[] = {
    "h = tanh(h @ w)",
    "h = tanh(amax(w * unsqueeze(h, 1), 0))",
    "h = tanh(sum(where(lt(arange(%1$d), 7 * unsqueeze(arange(%1$d), 1)), w, 0) * unsqueeze(h, 1), 0))",
    "h = sigmoid(h @ w) * tanh(h + sigmoid(3 * h - arange(%1$d) / 50)) + sigmoid(flip(h, [0]))",
    "h = sigmoid(h @ w) * tanh(h + sigmoid(index_select(h, 0, remainder(7 * arange(%1$d), %1$d))))",
};
static const int widths_in_parts[] = {24, 40, 48, 80, 96, 120, 192};

static int count_functions_in_parts(const plan *whole) {
    int count = 0;
    EACH (loop, whole->functions)
        if (loop->kind == FUNCTION_MACHINE_LOOP)
            EACH (function, loop->machine_loop->body.at[0].piece->functions)
                count += function->kind == FUNCTION_LOOPS && function->vectors.parts > 1;
    return count;
}

static void check_parts(void *context) {
    int in_parts = 0;
    for (int i = 0; i < LENGTH(widths_in_parts); i++) {
        const char *program_text =
            format("# w in -0.2 .. 0.2\n"
                   "def f(h: 'f32[%1$d]', w: 'f32[%1$d, %1$d]'):\n"
                   "    def cell(h):\n        %2$s\n        return h, h\n"
                   "    return scan(cell, [h], length=4)\n",
                   widths_in_parts[i], format(steps_in_parts[*(int *)context], widths_in_parts[i]));
        in_parts += count_functions_in_parts(lowered(program_text).plan);
        expect_executors_agree(program_text, (test_run){0});
    }
    ck_assert_int_gt(in_parts, 0);
}

TEST_LOOP(parts_that_run_side_by_side_compute_the_whole, LENGTH(steps_in_parts)) {
    int which = _i;
    with_test_arena(check_parts, &which);
}

TEST_LOOP(parts_keep_to_a_named_size, 4) {
    expect_executors_agree("# w in -0.2 .. 0.2\n"
                           "def f(h: 'f32[n]', w: 'f32[n, 96]', back: 'f32[96, n]'):\n"
                           "    def cell(h):\n        return tanh(exp(h) @ w) @ back, h\n"
                           "    return scan(cell, [h], length=3)\n",
                           (test_run){.sizes = {{"n", 1 + 13 * _i, 48}}});
}

/* Rows. */

static const struct {
    const char *statement;
    int split_loops; /* of the forward and the backward */
} bodies[] = {
    {"total = total + mean(h * h)", 2},
    {"h = h + 0.1 * rand_like(h)", 2},
    {"check(lt(h, 5), 'bounded')", 2},
    {"total = 0.9 * total - sum(h) / 64", 2},
    {"h = h - mean(h, 0)", 0},
    {"h = h * cos(total)\n        total = total + mean(h)", 0},
    {"h = flip(h, [0])", 0},
    {"total = total + 1 + mean(h)", 1},
    {"total = total + amax(h)", 0},
};

static void check_rows(void *context) {
    int which = *(int *)context;
    const char *program_text =
        format("# w in -0.2 .. 0.2\n"
               "def f(h: 'f64[%1$d, 16]', xs: 'f64[300, %1$d, 16]', w: 'f64[16, 16] requires_grad', total: "
               "'f64[]'):\n"
               "    def cell(h, total, x):\n        h = tanh(linear(h, w) + x)\n        %2$s\n"
               "        return h, total, total\n"
               "    h, total, totals = scan(cell, [h, total], [xs])\n"
               "    dw, = grad(sum(h * h) + total, [w])\n    return detach(h), detach(totals), dw\n",
               which % 2 ? 37 : 32, bodies[which].statement);
    ck_assert_int_eq(count_loops_of_tasks(lowered(program_text).plan), bodies[which].split_loops);
    const fg_safetensors *shared = expect_executors_agree(program_text, (test_run){0});
    if (which > 0)
        return;
    fg_set_threads(1);
    const fg_safetensors *alone = run_text(program_text, (test_run){FG_EXECUTOR_JIT});
    fg_set_threads(3);
    shared = run_text(program_text, (test_run){FG_EXECUTOR_JIT});
    ck_assert_mem_eq(elements_of(shared, "out2"), elements_of(alone, "out2"), sizeof(double[16][16]));
}

TEST_LOOP(rows_are_split_unless_a_step_mixes_them, LENGTH(bodies)) {
    int which = _i;
    with_test_arena(check_rows, &which);
}

TEST(a_check_that_fails_in_one_block_fails_the_call) {
    expect_refusal("def f(h: 'f32[64, 32]'):\n    def grow(h):\n        check(lt(h, 400), 'too large')\n"
                   "        return h + sigmoid(h)\n"
                   "    return scan(grow, [h + 100 * eq(unsqueeze(arange(64), 1), 63)], length=350)\n",
                   (test_run){FG_EXECUTOR_JIT}, FG_ERROR_CHECK, "test.fg:3:|too large");
}

/* What leaves a loop, and what is kept for its backward. */

static int count_in_bodies(const trace *t, primitive p) {
    int count = 0;
    EACH (n, t->nodes) {
        if (!node_is_loop(*n))
            continue;
        count += count_in_bodies(loop_call_of(*n).body, p);
        EACH (inner, loop_call_of(*n).body->nodes)
            count += node_primitive(*inner) == p;
    }
    return count;
}

static const char *recurrent_layer(int steps) {
    return format(
        "# w in -0.1 .. 0.1\n# u in -0.1 .. 0.1\n"
        "def f(h: 'f32[2, 128]', xs: 'f32[%d, 2, 24] requires_grad', w: 'f32[128, 128] requires_grad',\n"
        "      u: 'f32[128, 24] requires_grad'):\n"
        "    def cell(h, x):\n        return h * 0.5 + sin(linear(h, w) + linear(x, u))\n"
        "    h, = scan(cell, [h], [xs])\n    return grad(sum(h), [xs, w, u])\n",
        steps);
}

static void check_products(void *context) {
    // Of the six products of a step, only the two that the next step waits for are left.
    ck_assert_int_eq(count_in_bodies(lowered(recurrent_layer(12)).simplified, PRIM_CONTRACT), 2);
    expect_executors_agree(recurrent_layer(12), (test_run){0});
}

TEST(only_the_recurrent_products_stay_in_a_layer) {
    with_test_arena(check_products, NULL);
}

static const char *simulation(int steps) {
    return format("def f(x: 'f32[2]', w: 'f32[32, 2] requires_grad', v: 'f32[2, 32] requires_grad'):\n"
                  "    def advance(x):\n        return x + 0.01 * (v @ tanh(sin(w @ x)))\n"
                  "    x, = scan(advance, [x], length=%d)\n    return grad(sum(x), [w, v])\n",
                  steps);
}

static void check_stacks(void *context) {
    lowering brief = lowered(simulation(1000)), lengthy = lowered(simulation(1000000));
    ck_assert_int_eq(count_in_bodies(brief.simplified, PRIM_TANH), 1);
    ck_assert_int_eq(count_in_bodies(lengthy.simplified, PRIM_TANH), 2);
    ck_assert_int_lt(lengthy.plan->schedule.shared_bytes, 9000000);
}

TEST(costly_values_are_kept_for_the_backward_unless_they_are_too_many) {
    with_test_arena(check_stacks, NULL);
}

/* Small systems, for which the interpreter has LAPACK. */

static const struct {
    const char *dtype;
    int size, columns;
} systems[] = {{"f32", 1, 1}, {"f64", 3, 2}, {"f32", 6, 19}, {"f64", 16, 33}};

static void check_solvers(void *context) {
    int which = *(int *)context;
    const char *program_text =
        format("def f(a: '%1$s[2, %2$d, %2$d]', b: '%1$s[2, %2$d, %3$d]'):\n"
               "    shifted = 0.1 * a + 3 * roll(eye(%2$d), 1, 0)\n    steep = 0.1 * a + 2 * eye(%2$d)\n"
               "    factor = linalg_cholesky(a @ transpose(a, 1, 2) + 9 * eye(%2$d))\n"
               "    _, singular = linalg_inv_ex(shifted * ne(arange(%2$d), %2$d - 1))\n"
               "    _, indefinite = linalg_cholesky_ex(eye(%2$d) * (0.5 - arange(%2$d)))\n"
               "    return (linalg_solve(shifted, b), linalg_det(shifted), factor, cholesky_solve(b, "
               "factor), singular,\n"
               "            indefinite, linalg_solve_triangular(steep, b, upper=True),\n"
               "            linalg_solve_triangular(steep, b, upper=False, unitriangular=True))\n",
               systems[which].dtype, systems[which].size, systems[which].columns);
    ck_assert_int_eq(count_functions(lowered(program_text).plan, FUNCTION_ROUTINE), 0);
    expect_executors_agree(program_text, (test_run){0});
}

TEST_LOOP(small_systems_are_solved_by_generated_code, LENGTH(systems)) {
    int which = _i;
    with_test_arena(check_solvers, &which);
}

/* The squares in `huge` would overflow, and the first column given to geqrf needs no reflection. */
static void check_factors(void *context) {
    int which = *(int *)context;
    const char *program_text =
        format("def f(a: '%1$s[2, %2$d, %2$d]', b: '%1$s[2, %2$d, %3$d]'):\n"
               "    b = narrow(b, 2, 0, %4$d)\n    packed, swaps = linalg_lu_factor(0.1 * a + 3 * "
               "roll(eye(%2$d), 1, 0))\n"
               "    wide_q, wide_r = linalg_qr(b)\n    tall_q, tall_r = linalg_qr(transpose(b, 1, 2))\n"
               "    _, huge = linalg_qr(a * 1e30)\n    reflections, tau = geqrf(a * ne(arange(%2$d), 0))\n"
               "    return packed, swaps, linalg_lu_solve(packed, swaps, b), wide_q, wide_r, tall_q, tall_r, "
               "huge * 1e-30, reflections, tau\n",
               systems[which].dtype, systems[which].size, systems[which].columns,
               (int)min_i64(systems[which].columns, 32));
    ck_assert_int_eq(count_functions(lowered(program_text).plan, FUNCTION_ROUTINE), 0);
    expect_executors_agree(program_text, (test_run){0});
}

TEST_LOOP(small_matrices_are_factored_by_generated_code, LENGTH(systems)) {
    int which = _i;
    with_test_arena(check_factors, &which);
}

/* Stopping. */

static void *stop_soon(void *flag) {
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    atomic_store((atomic_bool *)flag, true);
    return NULL;
}

static void is_finite(fg_trace *traced, const fg_tensor_proxy *args, void *sorts) {
    fg_return(traced, fg_lt(fg_sum(args[0]), 1e30));
}

/* A sort keeps it from being a machine loop. */
static void go_round(fg_trace *traced, const fg_tensor_proxy *args, void *sorts) {
    fg_return(traced, fg_sin(*(bool *)sorts ? fg_at(fg_sort(args[0]), 0) : args[0]));
}

static void never_end(fg_trace *traced, const fg_runtime_tensor_proxy *args, void *sorts) {
    fg_tensor_proxy x = args[0].proxy;
    fg_copy_(x, fg_at(fg_while_loop(is_finite, go_round, sorts, fg_add(fg_arange(100), x)), 0));
}

TEST_LOOP(a_loop_that_never_ends_can_be_stopped_and_has_changed_nothing, 3) {
    bool sorts = _i == 1;
    fg_function *function = _i == 2 ? interpreted(never_end, &sorts) : JIT(never_end, &sorts);
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(100), (float[100]){7}));
    atomic_bool flag = true; // the first call compiles, and the second is stopped while it runs
    stop_request = &flag;
    expect_failure(fg_call(function, &x, 1, NULL, 0), FG_ERROR_CHECK, "interrupted");
    flag = false;
    pthread_t stopper;
    ck_assert_int_eq(pthread_create(&stopper, NULL, stop_soon, &flag), 0);
    expect_failure(fg_call(function, &x, 1, NULL, 0), FG_ERROR_CHECK, "interrupted");
    pthread_join(stopper, NULL);
    stop_request = NULL;
    ck_assert_float_eq(*(const float *)fg_tensor_data(x), 7);
}
