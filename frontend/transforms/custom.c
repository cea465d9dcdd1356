/* Custom functions. The forward and each rule are traced at once, and become nested functions of a `custom`
 * node. Passes inline them, so they fuse with what is around them.
 *
 * What they use of the enclosing function becomes further inputs of the node. The rules give no derivative
 * for those, so one that the forward uses must not need any. */
#include "frontend/options.h"
#include "frontend/transforms/subfunction.h"
#include "trace/autograd.h"
#include "trace/build.h"
#include "trace/refusals.h"

/* One of the three functions. */
typedef struct part {
    bool is_traced;
    values inputs, results, seeds; /* its placeholders */
    excerpt ops;
} part;

typedef struct application {
    fg_location where;
    fg_custom_function custom;
    fg_arg given;
    values inputs, results; /* the latter are the forward's, and serve as types */
    part parts[CUSTOM_ARG_COUNT];
    fg_proxy_list made;

    /* The function that is being traced. */
    int which, first_node;
    fg_tensor_proxy *inputs_seen, *results_seen, *seeds, *derived;
} application;

static values seed_owners(const application *a) {
    return a->which == CUSTOM_BACKWARD ? a->results : a->inputs;
}

static values derived_owners(const application *a) {
    return a->which == CUSTOM_BACKWARD ? a->inputs : a->results;
}

static values named_placeholders(const char *name, values types) {
    values made = placeholders_like(types);
    for (int i = 0; i < made.count; i++)
        made.at[i]->name = format("%s%d", name, i);
    return made;
}

static void begin_nested(void *context) {
    application *a = context;
    part *p = &a->parts[a->which];
    a->first_node = nested_begin();
    a->inputs_seen = proxy_array(p->inputs = named_placeholders("input", a->inputs));
    if (a->which == CUSTOM_FORWARD)
        return;
    p->results = named_placeholders("result", a->results);
    p->seeds = named_placeholders(a->which == CUSTOM_BACKWARD ? "cotangent" : "tangent", seed_owners(a));
    a->results_seen = proxy_array(p->results);
    a->seeds = proxy_array(p->seeds);
    a->derived = proxy_array(no_values(derived_owners(a).count));
}

static void end_nested(void *context) {
    application *a = context;
    values owners = derived_owners(a), results = tuple(owners.at, owners.count);
    for (int i = 0; a->which != CUSTOM_FORWARD && i < owners.count; i++) {
        value *y = value_of(a->derived[i]);
        results.at[i] = y ? y : ir_like(owners.at[i], 0);
    }
    a->parts[a->which].ops = nested_end(a->first_node, results);
    a->parts[a->which].is_traced = true;
}

static void trace_nested(application *a, int which, fg_rule *rule) {
    ON_EXIT(fail_if_unfinished) const char *unfinished = a->custom.name;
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
}

/* Each function takes the captured values after the inputs. The backward gives them zeros, and the jvp takes
 * tangents for them that it does not read. */
static const trace *function_of(const part *p, int which, values captured) {
    static const char *const names[] = {
        [CUSTOM_FORWARD] = "forward", [CUSTOM_BACKWARD] = "backward", [CUSTOM_JVP] = "tangents"};
    values parameters =
        values_joined(values_joined(p->inputs, captured), values_joined(p->results, p->seeds));
    trace *outer = current_trace,
          *function = excerpt_function(
              p->ops, names[which], which == CUSTOM_JVP ? values_joined(parameters, captured) : parameters);
    current_trace = function;
    for (int i = 0; which == CUSTOM_BACKWARD && i < captured.count; i++)
        trace_return(ir_like(captured.at[i], 0));
    current_trace = outer;
    return function;
}

static void record(void *context) {
    application *a = context;
    values captured = {0};
    for (int which = CUSTOM_FORWARD; which < CUSTOM_ARG_COUNT; which++)
        captured = values_united(captured, a->parts[which].ops.captured);
    values operands = values_joined(a->inputs, captured);
    for (int i = 0; i < a->parts[CUSTOM_FORWARD].ops.captured.count; i++)
        operands.at[a->inputs.count + i] = refuse_derivatives(
            captured.at[i],
            format("the rules give no derivative for the %s that the forward takes from outside; "
                   "pass it as an input, or detach it",
                   value_type_text(captured.at[i])));

    arg args[CUSTOM_ARG_COUNT] = {[CUSTOM_INPUTS] = ARG(operands), [CUSTOM_NAME] = ARG(a->custom.name)};
    for (int which = CUSTOM_FORWARD; which < CUSTOM_ARG_COUNT; which++)
        if (a->parts[which].is_traced)
            args[which] = arg_trace(function_of(&a->parts[which], which, captured));
    a->made = proxies_of(apply_named("custom", args, CUSTOM_ARG_COUNT));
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
