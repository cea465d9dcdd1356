/* Records an optimizer's update: for each parameter, one op of the table on its state and settings. */
#include "frontend/jit/capture.h"
#include "frontend/nn/gradients.h"
#include "frontend/nn/optimizer.h"
#include "trace/build.h"

const char *const state_names[STATE_COUNT] = {
    [STATE_STEP] = "step",
    [STATE_MEAN] = "exp_avg",
    [STATE_SQUARE_MEAN] = "exp_avg_sq",
    [STATE_MOMENTUM] = "momentum_buffer",
};

bool state_fits(const fg_tensor *state, state_kind kind, const fg_tensor *trained) {
    return kind == STATE_STEP ? tensor_has_type(state, FG_F64, &(shape){0})
                              : tensor_has_type(state, trained->dtype, &trained->shape);
}

/* The update of one parameter. */
typedef struct update {
    const member *trained;
    trainee *kept;
    value *settings;
    value *weight, *gradient;
} update;

static value *setting(const update *u, fg_setting which) {
    return CALL("select", u->settings, 0, (int64_t)which);
}

/* None for a setting that is zero, so that its arithmetic is left out. */
static value *setting_if(const update *u, bool is_used, fg_setting which) {
    return is_used ? setting(u, which) : NULL;
}

/* Captures state of that kind, which starts as zeros; so does that of a parameter whose type has changed. */
static value *state(const update *u, state_kind kind) {
    const fg_tensor *trained = u->trained->tensor;
    fg_tensor **slot = &u->kept->state[kind];
    if (!*slot || !state_fits(*slot, kind, trained)) {
        fg_tensor_release(*slot);
        *slot = kind == STATE_STEP ? fg_tensor_new(FG_F64, FG_SHAPE(), NULL)
                                   : fg_tensor_new(trained->dtype, fg_tensor_shape(trained), NULL);
        propagate(*slot ? FG_OK : last_status());
    }
    return captured_value(capture_named(slot, format("%s.%s", u->trained->name, state_names[kind])));
}

static void sgd(const update *u) {
    const parameter_group *group = u->kept->group;
    value *buffer = group->form.has_momentum ? state(u, STATE_MOMENTUM) : NULL;
    value *rate = setting(u, FG_LEARNING_RATE);
    value *momentum = setting_if(u, group->form.has_momentum, FG_MOMENTUM);
    value *decay = setting_if(u, group->form.decays, FG_WEIGHT_DECAY);
    CALL_TUPLE("sgd_step_", u->weight, u->gradient, buffer, KEYWORD(lr, rate), KEYWORD(momentum, momentum),
               KEYWORD(nesterov, momentum && group->form.nesterov), KEYWORD(weight_decay, decay));
}

static void adam(const update *u, bool decouples_decay) {
    VECTOR(arg) args = {0};
    PUSH(args, ARG(u->weight));
    PUSH(args, ARG(u->gradient));
    for (state_kind kind = STATE_STEP; kind <= STATE_SQUARE_MEAN; kind++)
        PUSH(args, arg_keyword(state_names[kind], ARG(state(u, kind))));
    PUSH(args, KEYWORD(lr, setting(u, FG_LEARNING_RATE)));
    PUSH(args, KEYWORD(beta1, setting(u, FG_BETA1)));
    PUSH(args, KEYWORD(beta2, setting(u, FG_BETA2)));
    PUSH(args, KEYWORD(eps, setting(u, FG_EPSILON)));
    PUSH(args, KEYWORD(weight_decay, setting_if(u, u->kept->group->form.decays, FG_WEIGHT_DECAY)));
    PUSH(args, KEYWORD(decoupled_weight_decay, decouples_decay));
    apply_named("adam_step_", args.at, args.count);
}

void record_update(fg_optimizer *optimizer) {
    const int *captured = capture_parameters(optimizer->members);
    fg_guard(&optimizer->groups.count, sizeof optimizer->groups.count); // a parameter moves only to a new one
    for (int i = 0; i < optimizer->members.count; i++) {
        value *gradient = captured[i] < 0 ? NULL : captured_grad(captured[i]);
        if (!gradient)
            continue;
        update u = {optimizer->members.at[i], &optimizer->trainees[i]};
        fg_guard(&u.kept->group->form, sizeof u.kept->group->form);
        current_trace->no_grad = true;
        u.weight = captured_value(captured[i]);
        u.gradient = gradient;
        u.settings = captured_value(capture_named(&u.kept->group->settings, "settings"));
        if (optimizer->algorithm == FG_SGD)
            sgd(&u);
        else
            adam(&u, optimizer->algorithm == FG_ADAMW);
        set_captured_grad(captured[i], NULL);
    }
}
