#include "frontend/nn/gradients.h"

#include "frontend/jit/capture.h"
#include "passes/program.h"
#include "trace/build.h"
#include "trace/refusals.h"

int *capture_parameters(members listed) {
    REQUIRE(!current_capture()->nesting, FG_ERROR_ARGUMENT,
            "a nested function cannot use a model's gradients");
    int *captured = NEW(int, listed.count);
    for (int i = 0; i < listed.count; i++) {
        const member *item = listed.at[i];
        captured[i] = item->is_parameter ? capture_named(&item->tensor, item->name) : -1;
    }
    bool *seen = NEW(bool, current_trace->parameters.count);
    for (int *index = captured; index < captured + listed.count; index++)
        if (*index >= 0 && seen[*index])
            *index = -1;
        else if (*index >= 0)
            seen[*index] = true;
    return captured;
}

/* The parameters among `captured` that the gradient of `loss` reaches. As in PyTorch, one that it does not
 * reach gets no gradient rather than zeros, and so no weight decay and no momentum. */
static slot_list parameters_reached(value *loss, const int *captured, int count) {
    slot_list candidates = {0}, found = {0};
    VECTOR(value *) targets = {0};
    for (int i = 0; i < count; i++)
        if (captured[i] >= 0) {
            PUSH(candidates, captured[i]);
            PUSH(targets, captured_value(captured[i]));
        }
    const bool *reached = inquire_reached(&current_capture()->inquiry, current_trace, one(loss),
                                          tuple(targets.at, targets.count));
    for (int i = 0; i < candidates.count; i++)
        if (reached[i])
            PUSH(found, candidates.at[i]);
    return found;
}

/* Tracing goes on, so that `why` can explain where the gradient was lost. */
static void refuse_loss(const value *loss) {
    if (inquire_state(&current_capture()->inquiry, current_trace, loss).requires_grad)
        refuse_later(
            "the loss depends on none of the module's trainable parameters; an optimizer has only those "
            "that were added before it was made");
    else
        refuse_later(
            format("the loss, a %s, depends on nothing that requires grad; is grad mode off, or the model "
                   "frozen?",
                   value_type_text(loss)));
}

void accumulate_gradients(members listed, value *loss) {
    REQUIRE(loss, FG_ERROR_ARGUMENT, "the loss is None");
    REQUIRE(shape_count(loss->shape) == 1, FG_ERROR_SHAPE, "the loss is a %s; take its sum or its mean",
            value_type_text(loss));
    slot_list owners = parameters_reached(loss, capture_parameters(listed), listed.count);
    if (!owners.count) {
        refuse_loss(loss);
        return;
    }
    values inputs = no_values(owners.count);
    for (int i = 0; i < inputs.count; i++)
        inputs.at[i] = captured_value(owners.at[i]);

    values gradients = CALL_TUPLE("grad", loss, inputs, KEYWORD(allow_unused, true));
    current_trace->no_grad = true;
    for (int i = 0; i < inputs.count; i++) {
        gradients.at[i]->name = format("%s.grad", inputs.at[i]->name);
        value *total = captured_grad(owners.at[i]);
        if (total)
            CALL_TUPLE("add_", total, gradients.at[i]);
        else
            set_captured_grad(owners.at[i], gradients.at[i]);
    }
}

typedef struct job {
    const fg_module *module;
    fg_tensor_proxy proxy; /* the loss, or the norm */
    double limit;
} job;

/* A parameter that is added later makes the function trace again. */
static members guarded_members(const fg_module *module) {
    module_require(module);
    fg_guard(&module->members.count, sizeof module->members.count);
    return module->members;
}

static void backward_step(void *context) {
    job *given = context;
    accumulate_gradients(guarded_members(given->module), value_of(given->proxy));
}

void fg_module_backward_at(fg_location where, const fg_module *module, fg_tensor_proxy loss) {
    capture_step(where, "fg_module_backward", backward_step, &(job){module, loss});
}

static void clip_step(void *context) {
    job *given = context;
    REQUIRE(given->limit >= 0, FG_ERROR_ARGUMENT, "the limit cannot be %g", given->limit);
    members listed = guarded_members(given->module);
    const int *captured = capture_parameters(listed);
    current_trace->no_grad = true;

    VECTOR(value *) gradients = {0};
    value *squares = NULL;
    for (int i = 0; i < listed.count; i++) {
        value *gradient = captured[i] < 0 ? NULL : captured_grad(captured[i]);
        if (!gradient)
            continue;
        PUSH(gradients, gradient);
        value *wide = ir_convert(gradient, promote_dtypes(gradient->dtype, FG_F32));
        squares = ir_accumulate(squares, CALL("sum", ir_mul(wide, wide)));
    }
    value *norm = squares ? ir_sqrt(squares) : CALL("zeros", (shape){0});
    value *scale = ir_minimum(ir_div(given->limit, ir_add(norm, 1e-6)), 1.0);
    EACH (gradient, gradients)
        CALL_TUPLE("mul_", *gradient, scale);
    given->proxy = proxy_of(norm);
}

fg_tensor_proxy fg_module_clip_grads_at(fg_location where, const fg_module *module, double limit) {
    job given = {module, POISON, limit};
    capture_step(where, "fg_module_clip_grads", clip_step, &given);
    return given.proxy;
}
