/* One step of each optimizer, on numbers that can be followed by hand. */
#include "support/op_cases.h"

#define SGD "w: f32[2] = [1, 2]; g: f32[2] = [4, -2]; b: f32[2] = [10, 20]"
#define ADAM "w: f32[2] = [1, 2]; g: f32[2] = [4, -2]; n: f32[] = [0]; m: f32[2] = [0, 0]; v: f32[2] = [0, 0]"
#define SCALER(found) "; scale: f32[] = [2]; found: f32[1] = [" #found "]"

static const op_case cases[] = {
    {SGD, "sgd_step_(w, g, lr=0.5, weight_decay=2, maximize=True) + 0", "w = [2, -1]"},
    {SGD, "sgd_step_(w, g, b, lr=0.5, momentum=0.1, dampening=0.5) + 0", "b = [3, 1]; w = [-0.5, 1.5]"},
    {SGD, "sgd_step_(w, g, b, lr=0.5, momentum=0.1, nesterov=True) + 0", "b = [5, 0]; w = [-1.25, 3]"},
    {SGD, "sgd_step_(w, g, b, lr=1, momentum=0.1, dampening=0.5, is_first_step=True) + 0",
     "b = [4, -2]; w = [-3, 4]"},
    {SGD SCALER(0), "sgd_step_(w, g, lr=1, grad_scale=scale, found_inf=found) + 0",
     "g = [2, -1]; w = [-1, 3]"},
    {SGD SCALER(1), "sgd_step_(w, g, b, lr=1, momentum=0.5, grad_scale=scale, found_inf=found) + 0",
     "g = [4, -2]; w = [1, 2]; b = [10, 20]"},

    /* A first step of Adam moves each element by the rate, against its gradient's sign. */
    {ADAM, "adam_step_(w, g, n, m, v, lr=0.25) + 0",
     "w = [0.75, 2.25]; n = [1]; m = [0.4, -0.2]; v = [0.016, 0.004]"},
    {ADAM, "adam_step_(w, g, n, m, v, lr=0.25, weight_decay=2) + 0", "w = [0.75, 1.75]; m = [0.6, 0.2]"},
    {ADAM, "adam_step_(w, g, n, m, v, lr=0.25, weight_decay=2, decoupled_weight_decay=True) + 0",
     "w = [0.25, 1.25]; m = [0.4, -0.2]"},
    {ADAM "; top: f32[2] = [0.064, 0]", "adam_step_(w, g, n, m, v, top, lr=0.5) + 0",
     "w = [0.75, 2.5]; top = [0.064, 0.004]; v = [0.016, 0.004]"},
    {ADAM SCALER(1), "adam_step_(w, g, n, m, v, lr=1, grad_scale=scale, found_inf=found) + 0",
     "w = [1, 2]; n = [0]; m = [0, 0]; v = [0, 0]; g = [4, -2]"},

    /* In f16, both eps and the mean of these squares would be 0. */
    {"w: f16[2] = [1, 2]; g: f16[2] = [0.001, 0]; n: f32[] = [0]; m: f16[2] = [0, 0]; v: f16[2] = [0, 0]",
     "adam_step_(w, g, n, m, v, lr=0.25) + 0", "w: f16[2] = [0.75, 2]"},
};

TEST_CASES(steps_change_the_parameter_and_its_state, cases)

static const op_refusal refusals[] = {
    {SGD, "sgd_step_(w, g, lr=g)", FG_ERROR_SHAPE, "lr must have one element"},
    {SGD, "sgd_step_(w, sum(g), lr=1)", FG_ERROR_SHAPE, "grad must have shape [2]"},
    {SGD, "sgd_step_(w, g, b, lr=1)", FG_ERROR_ARGUMENT, "momentum and momentum_buffer"},
    {SGD, "sgd_step_(w, g, lr=1, nesterov=True)", FG_ERROR_ARGUMENT, "nesterov needs a momentum"},
    {ADAM, "adam_step_(w, g, m, m, v, lr=1)", FG_ERROR_SHAPE, "step must have shape []"},
};

TEST_REFUSALS(bad_steps_are_refused, refusals)
