/* The optimizers' arithmetic, recorded as pointwise ops and writes for the compiler to fuse into the kernel
 * that makes each gradient. Scalars are worked out in f64, as PyTorch's are; elements in at least f32. */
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
    fg_dtype dtype; /* of the arithmetic */
    value *weight, *gradient;
} update;

static value *setting(const update *u, fg_setting which) {
    return CALL("select", u->settings, 0, (int64_t)which);
}

static value *cast(const update *u, value *x) {
    return ir_convert(x, u->dtype);
}

static value *scaled(const update *u, value *x, value *factor) {
    return ir_mul(x, cast(u, factor));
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

static value *stored(value *target, value *x) {
    CALL_TUPLE("copy_", target, x);
    return x;
}

static value *gradient_with_decay(const update *u) {
    if (!u->kept->group->form.decays)
        return u->gradient;
    return ir_add(u->gradient, scaled(u, u->weight, setting(u, FG_WEIGHT_DECAY)));
}

static value *sgd(const update *u) {
    value *direction = gradient_with_decay(u);
    if (u->kept->group->form.has_momentum) {
        value *buffer = state(u, STATE_MOMENTUM), *momentum = setting(u, FG_MOMENTUM);
        value *velocity = stored(buffer, ir_add(scaled(u, cast(u, buffer), momentum), direction));
        direction =
            u->kept->group->form.nesterov ? ir_add(direction, scaled(u, velocity, momentum)) : velocity;
    }
    return ir_sub(u->weight, scaled(u, direction, setting(u, FG_LEARNING_RATE)));
}

static value *moving_average(const update *u, state_kind kind, value *beta, value *x) {
    value *average = state(u, kind), *kept = scaled(u, cast(u, average), beta);
    return stored(average, ir_add(kept, scaled(u, x, ir_sub(1.0, beta))));
}

static value *adam_from(const update *u, value *weight, value *gradient) {
    value *count = state(u, STATE_STEP), *steps = stored(count, ir_add(count, 1.0));
    value *beta1 = setting(u, FG_BETA1), *beta2 = setting(u, FG_BETA2);
    value *mean = moving_average(u, STATE_MEAN, beta1, gradient);
    value *square_mean = moving_average(u, STATE_SQUARE_MEAN, beta2, ir_mul(gradient, gradient));

    // Both averages start at zero; these undo that bias.
    value *mean_share = ir_sub(1.0, CALL("pow", beta1, steps));
    value *root_factor = ir_div(1.0, ir_sqrt(ir_sub(1.0, CALL("pow", beta2, steps))));

    value *root = scaled(u, ir_sqrt(square_mean), root_factor);
    value *spread = ir_add(root, cast(u, setting(u, FG_EPSILON)));
    return ir_sub(weight, ir_div(scaled(u, mean, ir_div(setting(u, FG_LEARNING_RATE), mean_share)), spread));
}

static value *adam(const update *u) {
    return adam_from(u, u->weight, gradient_with_decay(u));
}

static value *adamw(const update *u) {
    if (!u->kept->group->form.decays)
        return adam(u);
    value *rate = setting(u, FG_LEARNING_RATE), *decay = ir_mul(rate, setting(u, FG_WEIGHT_DECAY));
    return adam_from(u, scaled(u, u->weight, ir_sub(1.0, decay)), u->gradient);
}

void record_update(fg_optimizer *optimizer) {
    static value *(*const next_weight[])(const update *) = {
        [FG_SGD] = sgd, [FG_ADAM] = adam, [FG_ADAMW] = adamw};
    const int *captured = capture_parameters(optimizer->members);
    fg_guard(&optimizer->groups.count, sizeof optimizer->groups.count); // a parameter moves only to a new one
    for (int i = 0; i < optimizer->members.count; i++) {
        value *gradient = captured[i] < 0 ? NULL : captured_grad(captured[i]);
        if (!gradient)
            continue;
        update u = {optimizer->members.at[i], &optimizer->trainees[i]};
        fg_guard(&u.kept->group->form, sizeof u.kept->group->form);
        current_trace->no_grad = true;
        value *weight = captured_value(captured[i]);
        u.settings = captured_value(capture_named(&u.kept->group->settings, "settings"));
        u.dtype = promote_dtypes(weight->dtype, FG_F32);
        u.weight = cast(&u, weight);
        u.gradient = cast(&u, gradient);
        stored(weight, next_weight[optimizer->algorithm](&u));
        set_captured_grad(captured[i], NULL);
    }
}
