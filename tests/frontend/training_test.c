/* Optimizers and checkpoints: PyTorch's numbers, one result by every route, and exact resumption. */
#include "runtime/memory.h"
#include "support/calls.h"
#include "support/shell.h"

#include <math.h>

/* The algorithms, on one small vector. */

typedef struct problem {
    fg_module *model;
    fg_optimizer *optimizer;
    int traces;
} problem;

BODY(descend) {
    problem *p = context;
    p->traces++;
    fg_tensor_proxy w = fg_module_capture(p->model, "w").proxy, loss = fg_sum(fg_mul(fg_sin(w), w));
    fg_optimizer_step(p->optimizer, loss);
    fg_return(traced, loss);
}

static problem new_problem(fg_algorithm algorithm, fg_dtype dtype) {
    fg_module *model = keep_module(fg_module_new(dtype));
    fg_add_parameter(model, "w", FG_SHAPE(2));
    expect_success(fg_module_set(model, "w", keep_tensor(fg_tensor_to(REALS(1, -2), dtype))));
    return (problem){model, keep_optimizer(fg_optimizer_new(model, algorithm, 0.1))};
}

/* From PyTorch 2.13: five steps, at the rates 0.1, 0.1 / 2, 0.1 / 3, ... */
static const struct {
    fg_algorithm algorithm;
    double weights[2];
    struct {
        fg_setting which;
        double number;
    } settings[4];
} known[] = {
    {FG_SGD, {0.6985321405378723, -1.9782113664962393}},
    {FG_SGD, {0.3975279531272386, -1.8974601504443736}, {{FG_MOMENTUM, 0.9}, {FG_WEIGHT_DECAY, 0.05}}},
    {FG_SGD, {0.327709128440443, -1.9354209331059646}, {{FG_MOMENTUM, 0.8}, {FG_NESTEROV, 1}}},
    {FG_ADAM, {0.7719579686093581, -1.7824326533328694}},
    {FG_ADAM,
     {0.7747197357782333, -1.7681914726705465},
     {{FG_WEIGHT_DECAY, 0.3}, {FG_BETA1, 0.5}, {FG_BETA2, 0.9}, {FG_EPSILON, 0.01}}},
    {FG_ADAMW, {0.7698686200294005, -1.7781765013201336}},
    {FG_ADAMW, {0.774773458341068, -1.72044484487752}, {{FG_WEIGHT_DECAY, 0}, {FG_BETA1, 0}}},
};

TEST_LOOP(a_schedule_gives_pytorchs_weights_from_one_trace, LENGTH(known) + 1) {
    bool half = _i == LENGTH(known); // where 0.999 would round to 1
    int row = half ? 3 : _i;
    problem p = new_problem(known[row].algorithm, half ? FG_BF16 : FG_F64);
    for (int i = 0; i < LENGTH(known[row].settings); i++)
        expect_success(
            fg_optimizer_set(p.optimizer, 0, known[row].settings[i].which, known[row].settings[i].number));
    fg_function *step = JIT(descend, &p);
    for (int i = 0; i < 5; i++) {
        expect_success(fg_optimizer_set(p.optimizer, FG_ALL_GROUPS, FG_LEARNING_RATE, 0.1 / (i + 1)));
        expect_success(status_of(step, NULL, 0));
    }
    const double *w = fg_tensor_data(keep_tensor(fg_tensor_to(fg_module_get(p.model, "w"), FG_F64)));
    for (int i = 0; i < 2; i++)
        ck_assert_double_eq_tol(w[i], known[row].weights[i], half ? 2e-2 : 1e-12);
    ck_assert(p.traces == 1 && !fg_tensor_grad(fg_module_get(p.model, "w")));
}

TEST(a_setting_that_changes_the_form_is_guarded) {
    problem p = new_problem(FG_SGD, FG_F64);
    fg_function *step = JIT(descend, &p);
    expect_success(status_of(step, NULL, 0));
    const double *w = fg_tensor_data(fg_module_get(p.model, "w")), before = *w;
    expect_success(fg_optimizer_set(p.optimizer, 0, FG_WEIGHT_DECAY, 5));
    expect_success(status_of(step, NULL, 0));
    ck_assert_double_eq_tol(*w, before - 0.1 * (before * cos(before) + sin(before) + 5 * before), 1e-12);
}

TEST(wrong_settings_are_refused) {
    problem p = new_problem(FG_ADAM, FG_F64);
    expect_failure(fg_optimizer_set(p.optimizer, 0, FG_MOMENTUM, 1), FG_ERROR_ARGUMENT,
                   "Adam has no momentum");
    expect_failure(fg_optimizer_set(p.optimizer, 0, FG_BETA2, 1), FG_ERROR_ARGUMENT, "beta2 cannot be 1");
    expect_failure(fg_optimizer_set(p.optimizer, 0, FG_LEARNING_RATE, NAN), FG_ERROR_ARGUMENT,
                   "lr cannot be");
    expect_failure(fg_optimizer_add_group(p.optimizer, "w v*"), FG_ERROR_ARGUMENT,
                   "no parameter matches 'v*'");
    expect_failure(fg_optimizer_set(p.optimizer, 1, FG_BETA1, 0), FG_ERROR_ARGUMENT, "no group 1 among 1");
    expect_null(fg_optimizer_new(p.model, FG_SGD, -1), FG_ERROR_ARGUMENT, "cannot be -1");
    expect_success(fg_module_freeze(p.model, true));
    expect_failure(status_of(JIT(descend, &p), NULL, 0), FG_ERROR_AUTOGRAD,
                   "training_test.c:|fg_optimizer_step|nothing that requires grad");
}

TEST(an_optimizer_made_before_the_weights_says_so) {
    problem p = {keep_module(fg_module_new(FG_F32))};
    fg_add_parameter(p.model, "early", FG_SHAPE(2));
    p.optimizer = keep_optimizer(fg_optimizer_new(p.model, FG_SGD, 0.1));
    fg_add_parameter(p.model, "w", FG_SHAPE(2));
    expect_failure(status_of(JIT(descend, &p), NULL, 0), FG_ERROR_AUTOGRAD, "added before it was made");
}

/* A small network, which has a layer that its loss does not use. */

typedef struct network {
    fg_module *model, *first, *second, *spare;
    fg_optimizer *optimizer;
    double dropout, clip;
    fg_tensor *x;
} network;

static network new_network(fg_algorithm algorithm, uint64_t seed) {
    fg_seed(seed);
    network n = {keep_module(fg_module_new(FG_F64)), .clip = INFINITY};
    n.first = fg_add_linear(n.model, "first", 3, 3);
    n.second = fg_add_linear(n.model, "second", 3, 3);
    n.spare = fg_add_linear(n.model, "spare", 3, 3);
    n.optimizer = keep_optimizer(fg_optimizer_new(n.model, algorithm, 0.1));
    n.x = fill_with_wave(keep_tensor(fg_tensor_new(FG_F64, FG_SHAPE(4, 3), NULL)), 0);
    return n;
}

static fg_tensor_proxy output_of(const network *n, fg_tensor_proxy x) {
    fg_tensor_proxy hidden = fg_tanh(fg_linear_layer(n->first, x));
    return fg_linear_layer(n->second, n->dropout > 0 ? fg_dropout(hidden, n->dropout) : hidden);
}

static fg_tensor_proxy loss_of(fg_tensor_proxy y) {
    return fg_sum(fg_square(fg_sub(y, 1)));
}

BODY(fused_step) {
    network *n = context;
    fg_tensor_proxy y = output_of(n, args[0].proxy);
    fg_tensor_proxy loss = fg_add(loss_of(y), fg_mul(fg_sum(fg_detach(fg_linear_layer(n->spare, y))), 0));
    fg_optimizer_step(n->optimizer, loss);
    fg_return(traced, loss);
}

BODY(forward) {
    fg_return(traced, output_of(context, args[0].proxy));
}

BODY(loss_alone) {
    fg_return(traced, loss_of(args[0].proxy));
}

BODY(accumulate) {
    network *n = context;
    fg_module_backward(n->model, loss_of(output_of(n, args[0].proxy)));
}

BODY(clip_and_update) {
    network *n = context;
    fg_return(traced, fg_module_clip_grads(n->model, n->clip));
    fg_optimizer_update(n->optimizer);
}

BODY(clipped_step) {
    accumulate(traced, args, context);
    clip_and_update(traced, args, context);
}

static void train(network *n, int steps) {
    fg_function *step = JIT(fused_step, n);
    for (int i = 0; i < steps; i++)
        expect_success(status_of(step, &n->x, 1));
}

static fg_tensor *half_batch(const network *n, int which) {
    return keep_tensor(fg_tensor_as_strided(n->x, FG_SHAPE(2, 3), NULL, 6 * which));
}

enum { EAGER, ACCUMULATED, HALF_EAGER, ROUTE_COUNT };

TEST_LOOP(separate_calls_train_to_the_weights_of_the_fused_step, 2 * ROUTE_COUNT) {
    network fused = new_network(FG_ADAMW, 1), n = new_network(FG_ADAMW, 1), start = new_network(FG_ADAMW, 1);
    if (_i >= ROUTE_COUNT) {
        expect_success(fg_module_set(fused.second, "weight", fg_module_get(fused.first, "weight")));
        expect_success(fg_module_set(n.second, "weight", fg_module_get(n.first, "weight")));
    }
    train(&fused, 4);

    int route = _i % ROUTE_COUNT;
    fg_function *model = JIT(forward, &n), *loss = JIT(loss_alone, NULL);
    fg_function *add_gradients = JIT(accumulate, &n), *step = JIT(fused_step, &n);
    for (int i = 0; i < 4; i++) {
        if (route == ACCUMULATED) {
            expect_success(fg_call(add_gradients, INPUTS(half_batch(&n, 0)), NULL, 0));
            expect_success(fg_call(add_gradients, INPUTS(half_batch(&n, 1)), NULL, 0));
        } else {
            fg_tensor *y = result_of(model, INPUTS(route == EAGER ? n.x : half_batch(&n, 0)));
            expect_success(fg_backward(result_of(loss, &y, 1)));
        }
        expect_success(route == HALF_EAGER ? status_of(step, INPUTS(half_batch(&n, 1)))
                                           : fg_optimizer_update(n.optimizer));
    }
    ck_assert_double_lt(module_distance(n.model, fused.model), 1e-12);
    ck_assert_double_gt(module_distance(n.first, start.first), 0.1);
    ck_assert_double_eq(module_distance(fused.spare, start.spare), 0); // no gradient, so no decay
}

static double norm_of_change(const fg_module *a, const fg_module *b) {
    double squares = 0;
    for (int i = 0; i < fg_module_count(a); i++) {
        const fg_tensor *x = fg_module_get(a, fg_module_name(a, i)),
                        *y = fg_module_get(b, fg_module_name(a, i));
        for (int64_t j = 0; j < fg_tensor_count(x); j++)
            squares += pow(((double *)fg_tensor_data(x))[j] - ((double *)fg_tensor_data(y))[j], 2);
    }
    return sqrt(squares);
}

TEST_LOOP(clipping_bounds_the_step_fused_or_apart, 4) {
    network n = new_network(FG_SGD, 1), start = new_network(FG_SGD, 1);
    n.clip = _i / 2 ? 0.5 : 1000;
    if (_i % 2)
        expect_success(fg_call(JIT(accumulate, &n), &n.x, 1, NULL, 0));
    double norm =
        fg_tensor_item(result_of(_i % 2 ? JIT(clip_and_update, &n) : JIT(clipped_step, &n), &n.x, 1));
    ck_assert(norm > 1 && norm < 1000);
    ck_assert_double_eq_tol(norm_of_change(n.model, start.model), 0.1 * fmin(norm, n.clip), 1e-7);
}

TEST(frozen_layers_and_groups_take_effect_after_compiling) {
    network n = new_network(FG_ADAM, 1), start = new_network(FG_ADAM, 1);
    fg_function *step = JIT(fused_step, &n);
    expect_success(fg_module_freeze(n.first, true));
    for (int i = 0; i < 3; i++)
        expect_success(status_of(step, &n.x, 1));
    ck_assert_double_eq(module_distance(n.first, start.first), 0);

    expect_success(fg_module_freeze(n.first, false));
    expect_success(fg_compile(step, &n.x, 1, NULL, NULL));
    expect_success(fg_optimizer_add_group(n.optimizer, "fir??.weight first.b*"));
    expect_success(fg_optimizer_set(n.optimizer, 1, FG_LEARNING_RATE, 0.5));
    expect_success(status_of(step, &n.x, 1));
    // Adam's first step for a parameter moves each of its elements by the rate.
    ck_assert_double_eq_tol(norm_of_change(n.first, start.first), 0.5 * sqrt(12), 1e-5);
    ck_assert_double_eq(fg_optimizer_get(n.optimizer, 0, FG_LEARNING_RATE), 0.1);
}

TEST(a_warm_training_step_allocates_nothing) {
    network n = new_network(FG_ADAMW, 1);
    n.dropout = 0.5;
    fg_jit_options options = {sizeof options, .executor = FG_EXECUTOR_JIT};
    fg_function *step = keep_function(fg_jit_with(fused_step, &n, &options));
    expect_success(status_of(step, &n.x, 1));
    int64_t before = memory_allocation_count();
    for (int i = 1; i < 20; i++) {
        expect_success(fg_optimizer_set(n.optimizer, 0, FG_LEARNING_RATE, 0.1 / i));
        expect_success(status_of(step, &n.x, 1));
    }
    ck_assert_int_eq(memory_allocation_count(), before);
}

/* Checkpoints. */

#define PATH "checkpoint.safetensors"

static network new_random_network(fg_algorithm algorithm, uint64_t seed) {
    network n = new_network(algorithm, seed);
    n.dropout = 0.3;
    expect_success(fg_optimizer_add_group(n.optimizer, "*.bias"));
    return n;
}

TEST_LOOP(a_resumed_run_is_bit_identical, 2) {
    enter_scratch_folder();
    network unbroken = new_random_network(_i ? FG_SGD : FG_ADAMW, UINT64_MAX);
    expect_success(fg_optimizer_set(unbroken.optimizer, 1, _i ? FG_MOMENTUM : FG_BETA1, 1.0 / 3));
    train(&unbroken, 3);
    expect_success(fg_checkpoint_save(PATH, unbroken.model, unbroken.optimizer, 3));
    train(&unbroken, 3);

    network resumed = new_random_network(_i ? FG_SGD : FG_ADAMW, 2);
    fg_function *step = JIT(fused_step, &resumed);
    expect_success(status_of(step, &resumed.x, 1)); // what this compiles and leaves must not matter
    int64_t done = 0;
    expect_success(fg_checkpoint_load(PATH, resumed.model, resumed.optimizer, &done));
    ck_assert_double_gt(module_distance(resumed.model, unbroken.model), 0);
    for (; done < 6; done++)
        expect_success(status_of(step, &resumed.x, 1));
    ck_assert_double_eq(module_distance(resumed.model, unbroken.model), 0);

    fg_safetensors *file = keep_file(fg_safetensors_load(PATH));
    ck_assert(fg_safetensors_get(file, "first.weight") &&
              fg_safetensors_get(file, "optimizer.param_groups.1.lr"));
    ck_assert(fg_safetensors_get(file, _i ? "optimizer.state.first.bias.momentum_buffer"
                                          : "optimizer.state.first.bias.exp_avg_sq"));
}

TEST(a_failed_load_changes_nothing) {
    enter_scratch_folder();
    network saved = new_network(FG_ADAM, 1), n = new_network(FG_SGD, 2), start = new_network(FG_SGD, 2);
    expect_success(fg_checkpoint_save(PATH, saved.model, saved.optimizer, 0));
    expect_failure(fg_checkpoint_load(PATH, n.model, n.optimizer, NULL), FG_ERROR_FILE,
                   PATH "|of Adam|is SGD");
    expect_success(fg_checkpoint_save(PATH, saved.model, NULL, 0));
    expect_failure(fg_checkpoint_load(PATH, n.model, n.optimizer, NULL), FG_ERROR_FILE,
                   "no optimizer's state");

    expect_success(fg_module_set(saved.spare, "bias", REALS(1)));
    expect_success(fg_checkpoint_save(PATH, saved.model, NULL, 0));
    expect_failure(fg_checkpoint_load(PATH, n.model, NULL, NULL), FG_ERROR_SHAPE,
                   "'spare.bias' is f64[1]|f64[3]");
    expect_success(fg_module_set(saved.spare, "bias", NULL));
    expect_success(fg_checkpoint_save(PATH, saved.model, NULL, 0));
    expect_failure(fg_checkpoint_load(PATH, n.model, NULL, NULL), FG_ERROR_FILE,
                   "no tensor named 'spare.bias'");
    ck_assert_double_eq(module_distance(n.model, start.model), 0);
}

TEST(loading_casts_and_follows_ties_and_logs_what_it_leaves) {
    enter_scratch_folder();
    fg_safetensors *file = keep_file(fg_safetensors_new());
    expect_success(fg_safetensors_set(file, "b", REALS(0.5, 257)));
    expect_success(fg_safetensors_set(file, "extra", REALS(1)));
    expect_success(fg_safetensors_save(file, PATH));

    fg_module *inner = fg_add_module(keep_module(fg_module_new(FG_BF16)), "inner");
    fg_tensor *tied = fg_add_parameter(inner, "a", FG_SHAPE(2));
    fg_add_parameter(inner, "b", FG_SHAPE(2));
    expect_success(fg_module_set(inner, "b", tied));
    const char *log = collect_log();
    expect_success(fg_checkpoint_load(PATH, inner, NULL, NULL));
    expect_tensor(tied, "bf16[2] requires_grad [0.5, 256]");
    expect_fragments(log, "1 of its tensors|'extra'");
}
