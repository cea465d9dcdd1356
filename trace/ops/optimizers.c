/* One step of an optimizer for one parameter. Each is pointwise arithmetic and writes, which the compiler
 * fuses into the kernel that makes the gradient.
 *
 * A setting is a number or a tensor of one element. With tensors, a schedule changes no compiled code. As in
 * PyTorch's fused optimizers, settings are combined in f64 and elements in at least f32. */
#include "trace/ops/idioms.h"

typedef struct update {
    op_args args;
    value *param;
    fg_dtype dtype; /* of the arithmetic on elements */
    value *skipped; /* bool[], or NULL if the step is always taken */
} update;

/* As an f64 scalar, or NULL for None. */
static value *setting(const update *u, const char *name) {
    arg given = get_arg(u->args, name);
    if (given.kind == ARG_NONE)
        return NULL;
    REQUIRE(!given.tensor || shape_count(given.tensor->shape) == 1, FG_ERROR_SHAPE,
            "%s must have one element, but is %s", name, value_type_text(given.tensor));
    return ir_reshape(ir_operand(given, FG_F64), (shape){0});
}

static update begin_update(op_args args) {
    update u = {args, get_tensor(args, "param")};
    require_floating(u.param, "param");
    u.dtype = promote_dtypes(u.param->dtype, FG_F32);
    value *found_inf = setting(&u, "found_inf");
    u.skipped = found_inf ? ir_ne(found_inf, 0) : NULL;
    return u;
}

/* An argument that has an element for each of the parameter's. */
static value *elements(const update *u, const char *name) {
    value *x = get_tensor(u->args, name);
    require_floating(x, name);
    require_shape(x, name, u->param->shape);
    return ir_convert(x, u->dtype);
}

static value *scaled(value *x, value *factor) {
    return ir_mul(x, ir_convert(factor, x->dtype));
}

/* Writes `x` to an argument unless the step is skipped, and returns `x`. */
static value *stored(const update *u, const char *name, value *x) {
    value *target = get_tensor(u->args, name), *rounded = ir_convert(x, target->dtype);
    ir_write(target, u->skipped ? ir_where(u->skipped, target, rounded) : rounded);
    return x;
}

/* The gradient of what is minimized. Dividing by `grad_scale` also changes the caller's gradient. */
static value *descent_gradient(const update *u) {
    value *gradient = elements(u, "grad"), *scale = setting(u, "grad_scale");
    if (scale)
        gradient = stored(u, "grad", ir_div(gradient, ir_convert(scale, u->dtype)));
    return get_bool(u->args, "maximize") ? ir_neg(gradient) : gradient;
}

static value *with_decay(value *gradient, value *weight, value *decay) {
    return decay ? ir_add(gradient, scaled(weight, decay)) : gradient;
}

/* On the first step the velocity is the gradient itself, undamped, whatever the buffer holds. */
static value *next_velocity(const update *u, value *gradient, value *momentum) {
    value *buffer = elements(u, "momentum_buffer"), *dampening = setting(u, "dampening");
    if (get_bool(u->args, "is_first_step"))
        return gradient;
    return ir_add(scaled(buffer, momentum), dampening ? scaled(gradient, ir_sub(1.0, dampening)) : gradient);
}

static value *sgd_step(op_args args) {
    update u = begin_update(args);
    value *weight = elements(&u, "param"), *momentum = setting(&u, "momentum");
    REQUIRE(is_given(args, "momentum_buffer") == (momentum != NULL), FG_ERROR_ARGUMENT,
            "give both momentum and momentum_buffer, or neither");
    REQUIRE(momentum || !get_bool(args, "nesterov"), FG_ERROR_ARGUMENT, "nesterov needs a momentum");
    value *direction = with_decay(descent_gradient(&u), weight, setting(&u, "weight_decay"));
    if (momentum) {
        value *velocity = stored(&u, "momentum_buffer", next_velocity(&u, direction, momentum));
        direction = get_bool(args, "nesterov") ? ir_add(direction, scaled(velocity, momentum)) : velocity;
    }
    stored(&u, "param", ir_sub(weight, scaled(direction, setting(&u, "lr"))));
    return u.param;
}

static value *moving_average(const update *u, const char *name, value *beta, value *x) {
    value *kept = scaled(elements(u, name), beta);
    return stored(u, name, ir_add(kept, scaled(x, ir_sub(1.0, beta))));
}

/* Counts this step, and gives the count as an f64 scalar. */
static value *count_step(const update *u) {
    value *count = get_tensor(u->args, "step");
    require_shape(count, "step", (shape){0});
    return stored(u, "step", ir_add(ir_convert(count, FG_F64), 1.0));
}

static value *adam_step(op_args args) {
    update u = begin_update(args);
    value *weight = elements(&u, "param"), *gradient = descent_gradient(&u);
    value *rate = setting(&u, "lr"), *decay = setting(&u, "weight_decay");
    if (decay && get_bool(args, "decoupled_weight_decay"))
        weight = scaled(weight, ir_sub(1.0, ir_mul(rate, decay)));
    else
        gradient = with_decay(gradient, weight, decay);

    value *steps = count_step(&u), *beta1 = setting(&u, "beta1"), *beta2 = setting(&u, "beta2");
    value *mean = moving_average(&u, "exp_avg", beta1, gradient);
    value *square_mean = moving_average(&u, "exp_avg_sq", beta2, ir_mul(gradient, gradient));
    if (is_given(args, "max_exp_avg_sq")) // AMSGrad
        square_mean = stored(&u, "max_exp_avg_sq", ir_maximum(elements(&u, "max_exp_avg_sq"), square_mean));

    // Both averages start at zero, so after n steps they have only 1 - beta^n of their true size.
    value *mean_share = ir_sub(1.0, CALL("pow", beta1, steps));
    value *root_factor = ir_div(1.0, ir_sqrt(ir_sub(1.0, CALL("pow", beta2, steps))));

    value *root = scaled(ir_sqrt(square_mean), root_factor);
    value *spread = ir_add(root, ir_convert(setting(&u, "eps"), u.dtype));
    stored(&u, "param", ir_sub(weight, ir_div(scaled(mean, ir_div(rate, mean_share)), spread)));
    return u.param;
}

/* As in PyTorch, the two parts of a complex weight are trained as two real weights. */
static value *step_on_parts(op_args args) {
    schema parameters = op_schema(args.op);
    value *param = get_tensor(args, "param");
    REQUIRE(dtype_is_complex(param->dtype), FG_ERROR_DTYPE, "no argument can be complex unless param is");
    arg *parts = COPY(arg, args.at, parameters.count);
    for (int i = 0; i < parameters.count; i++)
        if (parts[i].tensor && parameters.at[i].type == TYPE_TENSOR)
            parts[i] = ARG(CALL("view_as_real", parts[i].tensor));
    apply(args.op, parts);
    return param;
}

#define SHARED_SETTINGS                                                                                      \
    "weight_decay: Operand? = None, maximize: Bool = False, grad_scale: Data? = None, "                      \
    "found_inf: Data? = None"

static const op rows[] = {
    {"sgd_step_",
     "param: Tensor, grad: Tensor, momentum_buffer: Tensor? = None, *, lr: Operand, "
     "momentum: Operand? = None, dampening: Operand? = None, nesterov: Bool = False, "
     "is_first_step: Bool = False, " SHARED_SETTINGS,
     OP_SEE_THROUGH, .decompose = sgd_step, .of_complex = step_on_parts},
    {"adam_step_",
     "param: Tensor, grad: Tensor, step: Data, exp_avg: Tensor, exp_avg_sq: Tensor, "
     "max_exp_avg_sq: Tensor? = None, *, lr: Operand, beta1: Operand = 0.9, beta2: Operand = 0.999, "
     "eps: Operand = 1e-8, decoupled_weight_decay: Bool = False, " SHARED_SETTINGS,
     OP_SEE_THROUGH, .decompose = adam_step, .of_complex = step_on_parts},
};

const op_group optimizers_ops = {"optimizers", rows, LENGTH(rows), .takes_named_sizes = true};
