/* A physics-informed network: solves the damped oscillator u'' + 2 d u' + w^2 u = 0, u(0) = 1, u'(0) = 0, on
 * 0 <= t <= 1, by minimizing the equation's residual in f64. Adam gets near, and liblbfgs finishes.
 *
 * All the weights are one flat vector, as solvers like it; the layers are views of that. */
#include "support/example.h"

#include <lbfgs.h>
#include <math.h>
#include <stdio.h>

static const double DAMPING = 1.5, FREQUENCY = 12;

enum { WIDTH = 24, LAYERS = 3, POINTS = 128, TEST_POINTS = 1001 };
enum { WEIGHTS = 2 * WIDTH + (LAYERS - 2) * (WIDTH + 1) * WIDTH + WIDTH + 1 };

static fg_tensor_proxy times(int64_t count) {
    return fg_unsqueeze(fg_linspace(0, 1, count, fg_kw(dtype, FG_F64)), 1); // [count, 1]
}

/* u = 1 + t^2 N(t) meets both initial conditions, whatever the network N is. */
static fg_tensor_proxy solution(fg_tensor_proxy weights, fg_tensor_proxy t) {
    fg_tensor_proxy x = fg_sub(fg_mul(t, 8), 4);
    for (int64_t layer = 1, used = 0; layer <= LAYERS; layer++) {
        int64_t inputs = fg_proxy_size(x, 1), outputs = layer < LAYERS ? WIDTH : 1;
        fg_tensor_proxy matrix = fg_view(fg_narrow(weights, 0, used, outputs * inputs), outputs, inputs);
        x = fg_linear(x, matrix, fg_narrow(weights, 0, used + outputs * inputs, outputs));
        x = layer < LAYERS ? fg_tanh(x) : x;
        used += outputs * (inputs + 1);
    }
    return fg_add(fg_mul(fg_square(t), fg_mul(x, FREQUENCY)), 1);
}

/* Each row of y depends on its own row of t alone, so the gradient of the sum has every row's derivative. */
static fg_tensor_proxy derivative(fg_tensor_proxy y, fg_tensor_proxy t) {
    return fg_at(fg_grad(fg_sum(y), t, fg_kw(create_graph, true)), 0);
}

static fg_tensor_proxy residual_loss(fg_tensor_proxy weights) {
    fg_tensor_proxy t = fg_detach(times(POINTS));
    fg_requires_grad_(t);
    fg_tensor_proxy u = solution(weights, t), du = derivative(u, t), d2u = derivative(du, t);
    fg_tensor_proxy forces = fg_div(fg_add(d2u, fg_mul(du, 2 * DAMPING)), FREQUENCY * FREQUENCY);
    return fg_mean(fg_square(fg_add(forces, u)));
}

static void adam_step(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *adam) {
    fg_tensor_proxy loss = residual_loss(args[0].proxy);
    fg_optimizer_step(adam, loss);
    fg_return(trace, loss);
}

static void value_and_gradient(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy loss = residual_loss(args[0].proxy);
    fg_return(trace, loss);
    fg_return(trace, fg_at(fg_grad(loss, args[0]), 0));
}

static void largest_error(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    double w = sqrt(FREQUENCY * FREQUENCY - DAMPING * DAMPING);
    fg_tensor_proxy t = times(TEST_POINTS), phase = fg_mul(t, w);
    fg_tensor_proxy wave = fg_add(fg_cos(phase), fg_mul(fg_sin(phase), DAMPING / w));
    fg_tensor_proxy exact = fg_mul(fg_exp(fg_mul(t, -DAMPING)), wave);
    fg_return(trace, fg_amax(fg_abs(fg_sub(solution(fg_detach(args[0]), t), exact))));
}

/* The compiled function reads the solver's vector and writes the solver's gradient, with no copy. */
static double evaluate(void *function, const double *x, double *gradient, int count, double step) {
    fg_tensor *weights = checked(fg_tensor_wrap(FG_F64, FG_SHAPE(count), NULL, (double *)x, NULL, NULL));
    fg_tensor *buffers[] = {NULL,
                            checked(fg_tensor_wrap(FG_F64, FG_SHAPE(count), NULL, gradient, NULL, NULL))};
    fg_tensor *results[2];
    check(fg_tensor_set_requires_grad(weights, true));
    check(fg_call_with(function, &weights, 1, results, 2,
                       &(fg_call_options){.size = sizeof(fg_call_options), .buffers = buffers}));
    double loss = fg_tensor_item(results[0]);
    fg_tensor_release(results[0]);
    fg_tensor_release(results[1]);
    fg_tensor_release(buffers[1]);
    fg_tensor_release(weights);
    return loss;
}

static int show_progress(void *function, const double *x, const double *gradient, double loss, double x_norm,
                         double gradient_norm, double step, int count, int iteration, int evaluations) {
    if (iteration % 500 == 0)
        printf("L-BFGS %5d  loss %.3e  %.1f s\n", iteration, loss, seconds());
    return 0;
}

static void finish_with_lbfgs(fg_tensor *weights, int iterations) {
    lbfgs_parameter_t settings;
    lbfgs_parameter_init(&settings);
    settings.m = 50;
    settings.epsilon = 1e-10;
    settings.max_iterations = iterations;

    fg_function *function = checked(fg_jit(value_and_gradient, NULL));
    double loss = 0;
    int outcome =
        lbfgs(WEIGHTS, fg_tensor_data(weights), &loss, evaluate, show_progress, function, &settings);
    if (outcome < 0 && outcome != LBFGSERR_MAXIMUMITERATION)
        printf("L-BFGS stopped early, with liblbfgs's status %d\n", outcome);
    fg_function_free(function);
}

int main(int argc, char **argv) {
    int steps = 2000, iterations = 2000, seed = 0;
    parse_options(argc, argv, "Solves a damped oscillator with a network, and prints its largest error.",
                  (option[]){{"--adam", "steps of Adam", .count = &steps},
                             {"--lbfgs", "iterations of L-BFGS", .count = &iterations},
                             {"--seed", "for the initial weights", .count = &seed},
                             {0}});
    fg_seed(seed);
    fg_module *model = fg_module_new(FG_F64);
    fg_tensor *weights = checked(fg_add_parameter(model, "weights", FG_SHAPE(WEIGHTS)));
    check(fg_init_normal(weights, 0, 0.3));
    fg_optimizer *adam = checked(fg_optimizer_new(model, FG_ADAM, 3e-3));
    fg_function *step = checked(fg_jit(adam_step, adam)), *error = checked(fg_jit(largest_error, NULL));

    for (int i = 1; i <= steps; i++) {
        double loss = call_for_number(step, &weights, 1);
        if (i % 500 == 0)
            printf("Adam   %5d  loss %.3e  %.1f s\n", i, loss, seconds());
    }
    printf("largest error after Adam: %.3e\n", call_for_number(error, &weights, 1));
    if (iterations)
        finish_with_lbfgs(weights, iterations);
    printf("largest error: %.3e\n", call_for_number(error, &weights, 1));

    fg_function_free(step);
    fg_function_free(error);
    fg_optimizer_free(adam);
    fg_module_free(model);
    return 0;
}
