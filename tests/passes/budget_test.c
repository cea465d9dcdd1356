/* Memory on a budget: the same results in less memory, or the least that would do. */
#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/memory/passes.h"
#include "support/program.h"
#include "support/shell.h"

#include <stdlib.h>
#include <string.h>

typedef enum gradient_place { GRAD_INSIDE, LATER_BACKWARD } gradient_place;

static const char *ending(gradient_place place) {
    return place == GRAD_INSIDE ? "    return grad(loss, [h, w])\n" : "    return loss\n";
}

/* Each layer draws a mask, and finds a maximum that its backward must find again. */
static const char *deep_network(const char *call, gradient_place place) {
    text out = {0};
    append(&out, "def f(h: 'f64[512, 16] requires_grad', w: 'f64[128, 16] requires_grad'):\n"
                 "    def layer(x):\n"
                 "        wide = dropout(tanh(linear(layer_norm(x, [16]), w)), 0.1)\n"
                 "        narrow = wide @ w / 64\n"
                 "        return [x + narrow - amax(narrow, 0)]\n"
                 "    x = h\n");
    for (int i = 0; i < 12; i++)
        append(&out, "    x, = %s\n", call);
    append(&out, "    loss = mean(x * x)\n%s", ending(place));
    return out.at;
}

static const char *long_loop(int steps, bool reverse, gradient_place place) {
    return format("def f(h: 'f64[64] requires_grad', w: 'f64[%d] requires_grad'):\n"
                  "    def step(x, u):\n"
                  "        x = x + 0.01 * sin(x * u)\n"
                  "        return x, sum(x) * u\n"
                  "    x, ys = scan(step, [h], [w], reverse=%s)\n"
                  "    loss = sum(x) + mean(ys * arange(%d))\n%s",
                  steps, reverse ? "True" : "False", steps, ending(place));
}

static int64_t workspace_of(const trace *functional) {
    return (int64_t)schedule_workspace_bytes(&lower(functional, host_target()).plan->schedule,
                                             host_target()->cores);
}

/* The result is one number, or else the gradients, so all else that the forward gives out is saved. */
static int64_t bytes_used(const char *program_text, int64_t budget) {
    trace *captured = trace_copy(parse_text(program_text), KEEP_ALL);
    captured->memory_budget = budget;
    const program *p = program_within_budget(program_new(captured), host_target());
    int64_t saved = 0, workspace = workspace_of(p->forward);
    for (int i = captured->results.count; i < p->forward->results.count; i++)
        saved += shape_count(p->forward->results.at[i].value->shape) *
                 dtype_size(p->forward->results.at[i].value->dtype);
    if (p->has_backward)
        workspace = max_i64(workspace,
                            workspace_of(program_backward(p, (derivative_request){all_cotangents(p)}).trace));
    return saved + workspace;
}

static int64_t least_bytes(const char *program_text) {
    const char *message =
        expect_refusal(program_text, (test_run){.memory_budget = 1}, FG_ERROR_LIMIT, "`f`|budget of 1 bytes");
    return strtoll(strstr(message, "run in is ") + strlen("run in is "), NULL, 10);
}

static const fg_safetensors *run_seeded(const char *program_text, test_run how) {
    fg_seed(1);
    return run_text(program_text, how);
}

static void expect_fit(const char *program_text, gradient_place place, int times_less) {
    int64_t usual = bytes_used(program_text, 0), least = least_bytes(program_text);
    ck_assert_int_lt(least * times_less, usual);
    ck_assert_int_eq(bytes_used(program_text, usual), usual);
    ck_assert_int_le(bytes_used(program_text, (least + usual) / 2), (least + usual) / 2);

    test_run how = {.backward = place == LATER_BACKWARD}, thrifty = how;
    thrifty.memory_budget = least;
    expect_close(run_seeded(program_text, thrifty), run_seeded(program_text, how));
}

static void fit_layers(void *context) {
    for (gradient_place place = GRAD_INSIDE; place <= LATER_BACKWARD; place++)
        expect_fit(deep_network("layer(x)", place), place, 2);
}

TEST(a_deep_network_fits_a_budget) {
    with_test_arena(fit_layers, NULL);
}

/* 1009 is a prime, so some steps are left over. */
static void fit_loops(void *context) {
    expect_fit(long_loop(1009, true, GRAD_INSIDE), GRAD_INSIDE, 3);
    expect_fit(long_loop(1009, false, LATER_BACKWARD), LATER_BACKWARD, 3);
}

TEST(a_long_loop_fits_a_budget) {
    with_test_arena(fit_loops, NULL);
}

static const char *scan_over_layers(const char *call) {
    return format("def f(h: 'f64[512, 32]', w: 'f64[12, 128, 32] requires_grad'):\n"
                  "    def step(x, w):\n"
                  "        def layer(x):\n"
                  "            return [x + gelu(linear(x, w)) @ w / 1024]\n"
                  "        return %s\n"
                  "    x, = scan(step, [h], [w])\n"
                  "    return grad(sum(x), [w])\n",
                  call);
}

static void fit_body(void *context) {
    const char *plain = scan_over_layers("layer(x)");
    expect_fit(plain, GRAD_INSIDE, 2);
    ck_assert_int_lt(2 * bytes_used(scan_over_layers("checkpoint(layer, [x])"), 0), bytes_used(plain, 0));
}

TEST(a_budget_or_a_checkpoint_keeps_a_loop_from_stacking_its_body) {
    with_test_arena(fit_body, NULL);
}

static void fit_recurrent_layer(void *context) {
    expect_fit("def f(h: 'f64[400, 2, 40]', w: 'f64[160, 40] requires_grad'):\n    # w in -0.1 .. 0.1\n"
               "    zero = zeros([1, 2, 40], dtype=f64)\n"
               "    y, last, c = lstm(h, [zero, zero], [w, w], False, 1, 0, False, False, False)\n"
               "    return sum(last)\n",
               LATER_BACKWARD, 4);
}

TEST(a_recurrent_layer_fits_a_budget) {
    with_test_arena(fit_recurrent_layer, NULL);
}

static void compare_checkpoints(void *context) {
    for (gradient_place place = GRAD_INSIDE; place <= LATER_BACKWARD; place++) {
        const char *plain = deep_network("layer(x)", place),
                   *marked = deep_network("checkpoint(layer, [x])", place);
        ck_assert_int_lt(2 * bytes_used(marked, 0), bytes_used(plain, 0));
        test_run how = {.backward = place == LATER_BACKWARD};
        expect_close(run_seeded(marked, how), run_seeded(plain, how));
    }
}

TEST(checkpoints_save_memory_and_change_no_result) {
    with_test_arena(compare_checkpoints, NULL);
}

static void give_budgets_to_the_command(void *context) {
    prepare_files("f.fg", long_loop(4096, false, GRAD_INSIDE), (test_run){0});
    const char *const commands[] = {"trace f.fg --stage fused",
                                    "run f.fg --inputs in.safetensors --outputs out",
                                    "compile f.fg -o libf.so"};
    for (int i = 0; i < LENGTH(commands); i++) {
        outcome refused = fulgurite("%s --memory-budget 1.5KiB", commands[i]);
        ck_assert_int_eq(refused.status, 1);
        expect_fragments(refused.errors, "budget of 1536 bytes|the least");
    }
    ck_assert_int_eq(fulgurite("%s --memory-budget 1MB", commands[2]).status, 0);
    ck_assert_int_eq(fulgurite("%s --memory-budget plenty", commands[0]).status, 2);
}

TEST(the_command_takes_a_budget) {
    with_test_arena(give_budgets_to_the_command, NULL);
}
