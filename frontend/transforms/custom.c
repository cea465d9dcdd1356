/* Custom functions. The forward and each rule are traced at once, each into a nested trace of its own, which
 * the `custom` node holds. Passes inline them, so they fuse with what is around them. */
#include "frontend/options.h"
#include "frontend/transforms/subfunction.h"
#include "trace/autograd.h"
#include "trace/build.h"

typedef struct application {
    fg_location where;
    fg_custom_function custom;
    fg_arg given;
    values inputs, results; /* the latter are of the forward's trace, and serve as types */
    arg args[CUSTOM_ARG_COUNT];
    fg_proxy_list made;

    /* The function that is being traced. */
    int which;
    fg_tensor_proxy *inputs_seen, *results_seen, *seeds, *derived;
} application;

static values seed_owners(const application *a) {
    return a->which == CUSTOM_BACKWARD ? a->results : a->inputs;
}

static values derived_owners(const application *a) {
    return a->which == CUSTOM_BACKWARD ? a->inputs : a->results;
}

static fg_tensor_proxy *add_parameters(const char *name, values types) {
    values added = tuple(types.at, types.count);
    for (int i = 0; i < types.count; i++)
        added.at[i] = trace_parameter(format("%s%d", name, i), types.at[i]->dtype, types.at[i]->shape)->value;
    return proxy_array(added);
}

static void begin_nested(void *context) {
    static const char *const names[] = {
        [CUSTOM_FORWARD] = "forward", [CUSTOM_BACKWARD] = "backward", [CUSTOM_JVP] = "tangents"};
    application *a = context;
    capture_nest(trace_begin(names[a->which], KEEP_ALL));
    a->inputs_seen = add_parameters("input", a->inputs);
    if (a->which == CUSTOM_FORWARD)
        return;
    a->results_seen = add_parameters("result", a->results);
    a->seeds = add_parameters(a->which == CUSTOM_BACKWARD ? "cotangent" : "tangent", seed_owners(a));
    int count = derived_owners(a).count;
    a->derived = proxy_array(no_values(count));
}

static void end_nested(void *context) {
    application *a = context;
    values owners = derived_owners(a);
    for (int i = 0; i < owners.count; i++) {
        value *y = a->which == CUSTOM_FORWARD ? owners.at[i] : value_of(a->derived[i]);
        trace_return(y ? y : ir_like(owners.at[i], 0));
    }
    a->args[a->which] = arg_trace(current_trace);
}

static void trace_nested(application *a, int which, fg_rule *rule) {
    ON_EXIT(fail_if_unfinished) const char *unfinished = a->custom.name;
    nesting outer = capture_nesting();
    bool grad_enabled = fg_set_grad_enabled(true);
    a->which = which;
    if (capture_step(a->where, a->custom.name, begin_nested, a)) {
        if (rule)
            rule(a->inputs_seen, a->results_seen, a->seeds, a->derived, a->custom.context);
        else
            a->results = run_subfunction(a->where, a->custom.name, a->custom.forward, a->inputs_seen,
                                         a->custom.context);
        capture_step(a->where, a->custom.name, end_nested, a);
    }
    fg_set_grad_enabled(grad_enabled);
    capture_unnest(outer);
    unfinished = NULL;
}

typedef struct reading {
    application *into;
    const fg_custom_function *custom;
} reading;

static void read_arguments(void *context) {
    reading *job = context;
    application *a = job->into;
    REQUIRE(job->custom, FG_ERROR_ARGUMENT, "`custom` is NULL");
    propagate(read_options("fg_custom", job->custom, &a->custom, sizeof a->custom));
    a->custom.name = a->custom.name ? a->custom.name : "custom";
    a->inputs = inputs_in(&a->given);
    a->args[CUSTOM_INPUTS] = arg_tensors(a->inputs);
    a->args[CUSTOM_NAME] = arg_string(a->custom.name);
}

static void record(void *context) {
    application *a = context;
    a->made = proxies_of(apply_named("custom", a->args, CUSTOM_ARG_COUNT));
}

fg_proxy_list fg_apply_custom(fg_location where, const fg_custom_function *custom, fg_arg inputs) {
    application a = {.where = where, .given = inputs};
    if (!capture_step(where, "fg_custom", read_arguments, &(reading){&a, custom}))
        return a.made;
    trace_nested(&a, CUSTOM_FORWARD, NULL);
    if (a.custom.backward)
        trace_nested(&a, CUSTOM_BACKWARD, a.custom.backward);
    if (a.custom.jvp)
        trace_nested(&a, CUSTOM_JVP, a.custom.jvp);
    capture_step(where, a.custom.name, record, &a);
    return a.made;
}
