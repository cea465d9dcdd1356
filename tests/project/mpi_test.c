/* Real jobs under mpirun. Each rank is `fulgurite run --data-parallel`, on its own rows of one set of inputs.
 */
#include "support/calls.h"
#include "support/shell.h"

#include <string.h>

#ifdef FULGURITE_MPIRUN
#define RANK "'" FULGURITE_COMMAND "' run --data-parallel --inputs in{rank} --outputs out{rank} "

static const struct {
    int ranks;
    const char *way, *executor;
} JOBS[] = {
    {2, OVER_MEMORY, "jit"}, {3, OVER_TCP, "jit"}, {4, OVER_MEMORY, "jit"}, {2, OVER_TCP, "interpreter"}};

/* Gives each rank all of `whole`, its number as `rank`, and its part of each tensor that is listed. */
static void write_inputs(fg_safetensors *whole, int ranks, const char *const *divided) {
    expect_success(fg_safetensors_save(whole, "whole"));
    for (int64_t rank = 0; rank < ranks; rank++) {
        fg_safetensors *own = keep_file(fg_safetensors_load("whole"));
        for (const char *const *name = divided; *name; name++) {
            fg_tensor *all = fg_safetensors_get(whole, *name);
            fg_shape sizes = fg_tensor_shape(all);
            sizes.sizes[0] /= ranks;
            fg_tensor *part = fg_tensor_as_strided(all, sizes, NULL, rank * fg_tensor_count(all) / ranks);
            expect_success(fg_safetensors_set(own, *name, keep_tensor(part)));
        }
        expect_success(
            fg_safetensors_set(own, "rank", keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(1), &rank))));
        expect_success(fg_safetensors_save(own, format("in%d", (int)rank)));
    }
}

static void run_job(int job, const char *options) {
    outcome run = shell(MPIRUN "%s -n %d " RANK "--executor %s %s", JOBS[job].way, JOBS[job].ranks,
                        JOBS[job].executor, options);
    ck_assert_msg(run.status == 0, "%.2000s", run.errors);
}

/* Each collective of `x`, and what all ranks should get, by rank, from their `x`s stacked in `xs`. */
static const char *const MEANINGS[][2] = {
    {"all_reduce(x)", "expand(sum(xs, 0), n, -1, -1)"},
    {"all_reduce(x * 2, 'mean')", "expand(mean(xs * 2, 0), n, -1, -1)"},
    {"all_reduce(x, 'min')", "expand(amin(xs, 0), n, -1, -1)"},
    {"broadcast_from(x, 1)", "expand(select(xs, 0, 1), n, -1, -1)"},
    {"all_gather(x, -1)", "expand(reshape(transpose(xs, 0, 1), 2, -1), n, -1, -1)"},
    {"reduce_scatter(x, 1)", "transpose(reshape(sum(xs, 0), 2, n, -1), 0, 1)"},
    {"all_reduce(to(to(x * 99, i32), u8)) * x", "to(sum(to(xs * 99, i32), 0), u8) * xs"},
    {"all_reduce(to(round(x * 9), bf16)) * detach(x) * 0.25 - x",
     "sum(round(xs * 9), 0) * detach(xs) * 0.25 - xs"},
};

/* The ranks' losses differ, and the gradient of each is that of their sum. `jacobian` needs a batching rule.
 */
static void check_collectives(void *context) {
    int job = *(int *)context, n = JOBS[job].ranks;
    text program = {0};
    append(&program,
           "def f(own: 'f64[1, 2, 12] requires_grad', xs: 'f64[%d, 2, 12] requires_grad', rank: 'i64[1]'):\n"
           "    n = %d\n    x = squeeze(own, 0)\n",
           n, n);
    for (int i = 0; i < LENGTH(MEANINGS); i++)
        append(&program,
               "    y = %s\n    ys = %s\n"
               "    check(all(lt(abs(y - index_select(ys, 0, rank)), 1e-9)), 'value %d')\n"
               "    dx = jacobian(sum(sin(y), -1) * (rank + 1), own)\n"
               "    dxs, = grad(sum(sin(ys) * reshape(arange(1, n + 1), n, 1, 1)), [xs])\n"
               "    check(all(lt(abs(sum(dx, 0) - index_select(dxs, 0, rank)), 1e-9)), 'gradient %d')\n",
               MEANINGS[i][0], MEANINGS[i][1], i, i);
    append(&program, "    return all_gather(rank), all_reduce(own)\n");
    write_file("f.fg", program.at);

    fg_safetensors *whole = keep_file(fg_safetensors_new());
    fg_tensor *xs = fill_with_wave(sample_tensor(FG_SHAPE(n, 2, 12), false), 0);
    expect_success(fg_safetensors_set(whole, "own", xs));
    expect_success(fg_safetensors_set(whole, "xs", xs));
    expect_success(fg_safetensors_set(whole, "own.tangent", xs));
    write_inputs(whole, n, (const char *[]){"own", "own.tangent", NULL});
    run_job(job, "f.fg --jvp own");
    const fg_safetensors *last = keep_file(fg_safetensors_load(format("out%d", n - 1)));
    ck_assert_double_eq(element_of(last, "out0", n - 1), n - 1);
    ck_assert_double_eq(element_of(last, "out1.tangent", 5), element_of(last, "out1", 5));
}

TEST_LOOP(collectives_and_their_derivatives_are_as_defined, LENGTH(JOBS)) {
    enter_scratch_folder();
    with_test_arena(check_collectives, &_i);
}

enum { BATCH = 24 };

/* Its gradients fill two buckets. */
static const char *step_text(int batch) {
    return format("def step(x: 'f32[%d, 160]', y: 'i64[%d]', a: 'f32[130, 160] requires_grad',\n"
                  "         b: 'f32[130, 130] requires_grad', c: 'f32[130] requires_grad'):\n"
                  "    # a in -0.1 .. 0.1\n    # b in -0.1 .. 0.1\n"
                  "    loss = cross_entropy(linear(tanh(linear(x, a)), b, c), y)\n"
                  "    da, db, dc = grad(loss, [a, b, c])\n"
                  "    with no_grad():\n"
                  "        sub_(a, da)\n        sub_(b, db)\n        sub_(c, dc)\n"
                  "    return all_reduce(detach(loss), 'mean')\n",
                  batch, batch);
}

static fg_safetensors *prepare_training(int ranks) {
    fg_safetensors *whole = sample_inputs(step_text(BATCH), (test_run){0});
    write_inputs(whole, ranks, (const char *[]){"x", "y", NULL});
    write_file("step.fg", step_text(BATCH / ranks));
    return whole;
}

static void check_training(void *context) {
    int job = *(int *)context;
    const fg_safetensors *whole = prepare_training(JOBS[job].ranks);
    run_job(job, "step.fg --repeat 3");
    for (int rank = 1; rank < JOBS[job].ranks; rank++)
        ck_assert_int_eq(shell("cmp out0 out%d", rank).status, 0);
    expect_close(keep_file(fg_safetensors_load("out0")),
                 run_text(step_text(BATCH), (test_run){.repeat = 3, .inputs = whole}));
}

TEST_LOOP(weights_stay_identical_and_match_one_process, LENGTH(JOBS)) {
    enter_scratch_folder();
    with_test_arena(check_training, &_i);
}

static const char *summing_text(int rate) {
    return format("def step(x: 'f64[n, 8]', w: 'f64[8] requires_grad'):\n"
                  "    dw, = grad(sum(tanh(x @ w)), [w])\n"
                  "    with no_grad():\n        sub_(w, %d * dw)\n"
                  "    return\n",
                  rate);
}

/* The ranks' gradients are averaged, so twice that is the gradient of all the rows. */
static void check_uneven_batches(void *context) {
    test_run how = {.repeat = 12, .sizes = {{"n", 7}}};
    how.inputs = sample_inputs(summing_text(1), how);
    for (int64_t rank = 0; rank < 2; rank++) {
        fg_safetensors *own = sample_inputs(summing_text(1), how);
        fg_tensor *part = fg_tensor_as_strided(fg_safetensors_get(how.inputs, "x"), FG_SHAPE(2 + 3 * rank, 8),
                                               NULL, 2 * 8 * rank);
        expect_success(fg_safetensors_set(own, "x", keep_tensor(part)));
        expect_success(fg_safetensors_save(own, format("in%d", (int)rank)));
    }
    write_file("step.fg", summing_text(2));
    run_job(0, "step.fg --at-most n=6 --repeat 12");
    ck_assert_int_eq(shell("cmp out0 out1").status, 0);
    expect_close(keep_file(fg_safetensors_load("out0")), run_text(summing_text(1), how));
}

TEST(ranks_may_differ_in_a_named_size) {
    enter_scratch_folder();
    with_test_arena(check_uneven_batches, NULL);
}

/* Each rank takes as many steps as its rows need. */
static const char *settling_text(int batch) {
    return format(
        "def step(x: 'f64[%d, 8]', y: 'i64[%d]', a: 'f64[8] requires_grad', c: 'f64[8] requires_grad'):\n"
        "    def moves(h):\n        return gt(amax(abs(0.3 * tanh(h * a) + x - h)), 1e-13)\n"
        "    def settle(h):\n        return 0.3 * tanh(h * a) + x\n"
        "    def score(h, label):\n        return cross_entropy(h + c, label)\n"
        "    h, = while_loop(moves, settle, [x], max_steps=999)\n"
        "    losses, = scan(score, [], [h, y])\n"
        "    da, dc = grad(mean(losses), [a, c])\n"
        "    with no_grad():\n        sub_(a, da)\n        sub_(c, dc)\n"
        "    return all_reduce(mean(detach(losses)), 'mean')\n",
        batch, batch);
}

static void check_loops(void *context) {
    int job = *(int *)context;
    fg_safetensors *whole = sample_inputs(settling_text(BATCH), (test_run){0});
    write_inputs(whole, JOBS[job].ranks, (const char *[]){"x", "y", NULL});
    write_file("step.fg", settling_text(BATCH / JOBS[job].ranks));
    run_job(job, "step.fg --repeat 2");
    ck_assert_int_eq(shell("cmp out0 out1").status, 0);
    expect_close(keep_file(fg_safetensors_load("out0")),
                 run_text(settling_text(BATCH), (test_run){.repeat = 2, .inputs = whole}));
}

TEST_LOOP(a_step_with_loops_matches_one_process, 2) {
    enter_scratch_folder();
    with_test_arena(check_loops, &(int){_i ? LENGTH(JOBS) - 1 : 0});
}

static const struct {
    const char *second, *message;
} MISHAPS[] = {
    {"other.fg", "traced different programs|rank 0: step(f32[12, 160], i64[12]|rank 1: step("},
    {"step.fg --repeat 2", "rank 0 left the job early|rank 1 was calling step("},
    {"broken.fg", "broken.fg:5|tahn"},
    {"step.fg", "rank 1 failed: step.fg:5: cross_entropy"},
};

static void check_mishap(void *context) {
    int row = *(int *)context;
    prepare_training(2);
    shell("sed s/tanh/relu/ step.fg >other.fg; sed s/tanh/tahn/ step.fg >broken.fg");
    if (row == LENGTH(MISHAPS) - 1) {
        fg_safetensors *own = keep_file(fg_safetensors_load("in1"));
        *(int64_t *)fg_tensor_data(fg_safetensors_get(own, "y")) = 999;
        expect_success(fg_safetensors_save(own, "in1"));
    }
    // Rank 1 outlives its failure where rank 0 is to tell of it, so that mpirun does not end rank 0 first.
    outcome run = shell(MPIRUN OVER_MEMORY "-n 1 " RANK "step.fg : -n 1 sh -c \"" RANK "%s %s\"",
                        MISHAPS[row].second, row == LENGTH(MISHAPS) - 1 ? "|| sleep 100" : "");
    ck_assert_int_eq(run.status, 1);
    expect_fragments(run.errors, MISHAPS[row].message);
}

TEST_LOOP(a_mishap_on_one_rank_ends_the_job_with_its_message, LENGTH(MISHAPS)) {
    enter_scratch_folder();
    with_test_arena(check_mishap, &_i);
}
#endif
