/* What the back half of the pipeline makes of the usual layers, and that each such shape of kernel computes
 * what the interpreter does. */
#include "codegen/generate.h"
#include "codegen/llvm/object.h"
#include "passes/kernels/verify/verify.h"
#include "passes/program.h"
#include "support/program.h"
#include "support/settings.h"

#include <stdio.h>
#include <string.h>

static const char *const one_kernel[] = {
    "def f(x: 'f32[64, 96]', w: 'f32[80, 96]', b: 'f32[80]'):\n  return relu(linear(x, w, b))",
    "def f(x: 'f32[700, 300]', w: 'f32[500, 300]', b: 'f32[500]'):\n  return gelu(linear(x, w, b))",
    "def f(x: 'f32[4, 6]', w: 'f32[3, 6]', b: 'f32[3]'):\n  return tanh(linear(x, w, b))",
    "def f(x: 'f32[64, 100]'):\n  e = exp(x - amax(x, -1, True))\n  return e / sum(e, -1, True)",
    "def f(x: 'f64[3000, 1000]'):\n  e = exp(x - amax(x, -1, True))\n  return e / sum(e, -1, True)",
    "def f(x: 'f32[512, 256]', w: 'f32[256]', b: 'f32[256]'):\n  return layer_norm(x, [256], w, b)",
};

TEST_LOOP(a_layer_prints_as_one_kernel, LENGTH(one_kernel)) {
    const char *fused = stage_text(one_kernel[_i], "fused");
    ck_assert_msg(count_occurrences(fused, "# kernel ") == 1, "%s", fused);
}

#define UPDATE "  dw, = grad(loss, [w])\n  with no_grad():\n    sub_(w, 0.01 * dw)\n  return detach(loss)"
#define CELL "  h = tanh(linear(h, w))\n"

enum { DENSE, EMBEDDING, TIED, RECURRENT, DEEP, CONVOLUTION, ATTENTION, WIDE_ROWS, AUTOCAST };

static const char *const steps[] = {
    [DENSE] = "def f(x: 'f32[48, 1024]', w: 'f32[1024, 1024] requires_grad'):\n"
              "  loss = mean(tanh(linear(x, w) / 32))\n" UPDATE,
    [EMBEDDING] = "def f(i: 'i64[50]', w: 'f32[9001, 128] requires_grad'):\n  # i in 0 .. 9001\n"
                  "  loss = sum(sin(embedding(cat([i, i]), w)))\n  dw, = grad(loss, [w])\n"
                  "  with no_grad():\n    sub_(w, tanh(dw))\n  return detach(loss)",
    [TIED] = "def f(i: 'i64[12]', w: 'f32[4099, 256] requires_grad'):\n  # i in 0 .. 4099\n"
             "  loss = cross_entropy(linear(embedding(i, w), w) / 256, flip(i, [0]))\n" UPDATE,
    [RECURRENT] =
        "def f(h: 'f32[16, 128]', w: 'f32[128, 128] requires_grad'):\n  # w in -0.1 .. 0.1\n" CELL CELL CELL
            CELL CELL CELL "  loss = sum(h)\n" UPDATE,
    [DEEP] =
        "def f(h: 'f32[1024, 48]', w: 'f32[48, 48] requires_grad'):\n  # w in -0.2 .. 0.2\n" CELL CELL CELL
        "  loss = mean(h)\n" UPDATE,
    [CONVOLUTION] = "def f(x: 'f32[5, 6, 13, 10] requires_grad', w: 'f32[20, 6, 3, 3] requires_grad', v: "
                    "'f32[40, 600]'):\n"
                    "  y = max_pool2d(conv2d(tanh(x), w, padding=1), 2)\n"
                    "  loss = mean(square(linear(flatten(y, 1), v)))\n  return grad(loss, [x, w])",
    [ATTENTION] = "def f(w: 'f32[4, 4, 200, 8] requires_grad'):\n"
                  "  loss = sum(sin(scaled_dot_product_attention(w, cos(w), w, is_causal=True)))\n" UPDATE,
    [WIDE_ROWS] = "def f(x: 'f32[256, 256]', w: 'f32[256, 256] requires_grad'):\n  # w in -0.1 .. 0.1\n"
                  "  loss = mean(square(linear(gelu(linear(sin(x), w)), w)))\n" UPDATE,
    [AUTOCAST] = "def f(x: 'f32[3, 38, 66]', w: 'f32[50, 66] requires_grad', v: 'bf16[50, 34]'):\n"
                 "  with autocast(bf16):\n    y = tanh(linear(x, w) / 8) @ v\n"
                 "  dw, = grad(sum(to(y, f32)), [w])\n  return y, to(dw, bf16)",
};

static void check_results(void *context) {
    int round = *(int *)context;
    imagine_machine(round % (IMAGINED_COUNT + 1) - 1);
    expect_executors_agree(steps[round / (IMAGINED_COUNT + 1)], (test_run){0});
    imagine_machine(IMAGINED_NONE);
}

TEST_LOOP(a_step_gives_the_interpreters_results_on_every_machine, LENGTH(steps) * (IMAGINED_COUNT + 1)) {
    with_test_arena(check_results, &_i);
}

static const plan *plan_of(int step, const target *machine) {
    return lower(program_new(parse_text(steps[step]))->forward, machine).plan;
}

static void verify_after(void *context, const char *pass, plan *so_far) {
    verify_plan(so_far, pass);
}

static void check_many_cores(void *context) {
    const trace *step = program_new(parse_text(steps[*(int *)context]))->forward;
    for (int wide = 0; wide < 2; wide++) {
        target machine = *library_target("x86_64-linux-gnu", wide ? "x86-64-v4" : "x86-64-v3");
        for (machine.cores = 16; machine.cores <= 64; machine.cores *= 2) {
            int64_t most_tasks = 0;
            const plan *p = lower_watched(step, &machine, (pass_watcher){verify_after}).plan;
            EACH (k, p->kernels)
                most_tasks = max_i64(most_tasks, kernel_tasks(k));
            ck_assert(most_tasks > 1 || p->program->one_thread);
        }
    }
}

TEST_LOOP(a_steps_tasks_do_not_race_on_many_cores, LENGTH(steps)) {
    with_test_arena(check_many_cores, &_i);
}

static const plan *usual_plan(int step) {
    return plan_of(step, library_target("x86_64-linux-gnu", "x86-64-v3"));
}

static int count_nests(const plan *p, const char *kind) {
    int count = 0;
    EACH (k, p->kernels)
        EACH (n, k->untiled)
            count += strcmp(nest_kind(*n), kind) == 0;
    return count;
}

static void check_gradient_is_not_stored(void *context) {
    ck_assert_int_lt(schedule_workspace_bytes(&usual_plan(*(int *)context)->schedule, 1),
                     2 << 20); // w has 4 MB
}

TEST_LOOP(a_weights_gradient_is_never_stored_whole, 3) {
    with_test_arena(check_gradient_is_not_stored, &_i);
}

static void check_updates_are_contiguous(void *context) {
    const plan *p = usual_plan(DENSE);
    EACH (k, p->kernels)
        EACH (n, k->untiled)
            for (int i = 0; nest_writes_parameter(*n) && i < (*n)->accesses.count; i++)
                ck_assert_int_eq(contiguous_loop(*n, &(*n)->accesses.at[i]), (*n)->loop_count - 1);
}

TEST(a_gradient_has_the_layout_of_its_weight) {
    with_test_arena(check_updates_are_contiguous, NULL);
}

static void check_shared_weight(void *context) {
    ck_assert_int_eq(count_nests(usual_plan(RECURRENT), "product"), 6 + 5 + 1);
    ck_assert_int_eq(count_nests(usual_plan(DEEP), "product"), 3 + 2 + 1);
}

TEST(a_shared_weights_gradient_is_one_product) {
    with_test_arena(check_shared_weight, NULL);
}

static void check_attention(void *context) {
    ck_assert_int_lt(usual_plan(ATTENTION)->schedule.shared_bytes, sizeof(float[4][4][200][200]) / 4);
}

static void check_shared_copy(void *context) {
    text layers = {0};
    append(&layers,
           "def f(h: 'f32[128, 128]', mask: 'f32[128, 128] strides=[1, 128]', w: 'f32[128, 128]'):\n");
    for (int i = 0; i < 6; i++)
        append(&layers, "  h = softmax(h @ w + mask, -1)\n");
    append(&layers, "  return h");
    const target *machine = library_target("x86_64-linux-gnu", "x86-64-v3");
    const plan *p = lower(program_new(parse_text(layers.at))->forward, machine).plan;
    ck_assert_int_eq(count_nests(p, "transposition"), 1);
    expect_executors_agree(layers.at, (test_run){0});
}

TEST(layers_share_one_transposed_copy_of_a_mask) {
    with_test_arena(check_shared_copy, NULL);
}

TEST(attention_keeps_its_scores_out_of_shared_memory) {
    with_test_arena(check_attention, NULL);
}

static void check_pairs(void *context) {
    target machine = *library_target("x86_64-linux-gnu", "x86-64-v4");
    ck_assert_ptr_null(strstr(generate_text(plan_of(AUTOCAST, &machine), true), "vdpbf16ps"));
    machine.has_bf16_dot = true;
    (void)snprintf(machine.features, sizeof machine.features, "%s",
                   "+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512bf16");
    const char *code = generate_text(plan_of(AUTOCAST, &machine), true);
    ck_assert_int_gt(count_occurrences(code, "vdpbf16ps"), 24);
}

TEST(products_of_bf16_use_the_dot_instruction_where_there_is_one) {
    with_test_arena(check_pairs, NULL);
}

static const char *const unusual_products[] = {
    "def f(x: 'f32[20, 30]', w: 'f32[30, 5] requires_grad', v: 'f32[30, 70] requires_grad'):\n"
    "  return grad(sum(x @ w) + sum(x @ v), [w, v])",
    "def f(x: 'f32[20, 30]', v: 'f32[30, 1]'):\n"
    "  return x @ expand(v, [30, 70]), x @ expand(v, [30, 5]), x @ expand(v, [30, 48])",
    "def f(x: 'f32[6, 1, 30]', w: 'f32[30, 20]', v: 'f32[6, 20, 1]'):\n"
    "  each = expand(w, [6, 30, 20])\n"
    "  return bmm(x, each), bmm(each, v), bmm(transpose(v, 1, 2), transpose(each, 1, 2)), "
    "bmm(expand(select(x, 0, 0), [6, 1, 30]), each)",
    "def f(a: 'i64[2, 2, 2, 2, 3, 2, 2, 2, 2, 2, 2, 2]', b: 'i64[2, 2, 2, 2, 2, 2, 2, 2, 1, 2, 2, 5]'):\n"
    "  return einsum('abcdefghijkl,glihkjmnopar->rbcdefmnopa', [a, b])",
    "def f(a: 'f32[2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2]'):\n"
    "  return einsum('ahbicjdkelfmgn,ntmslrkqjpiohu->aobpcqdresftgu', [a, sin(a)])",
};

TEST_LOOP(products_of_broadcasts_and_of_many_dims_give_the_interpreters_results, LENGTH(unusual_products)) {
    expect_executors_agree(unusual_products[_i], (test_run){0});
}

static void check_widest_body(void *context) {
    enum { TERMS = 95 }; // so that each sum is just small enough to be computed where it is read
    text parameters = {0}, sums = {0};
    for (int i = 0; i < 3 * TERMS; i++) {
        append(&parameters, "%sx%d: 'f32[8]'", i ? ", " : "", i);
        append(&sums, "%sx%d", i % TERMS ? " + " : format("\n  s%d = ", i / TERMS), i);
    }
    expect_executors_agree(
        format("def f(%s):%s\n  return where(to(s0, bool), s1, s2)", parameters.at, sums.at), (test_run){0});
}

TEST(one_nest_may_read_hundreds_of_tensors) {
    with_test_arena(check_widest_body, NULL);
}
