/* vjp, jvp and vmap. Each runs the user's function right in the trace, on stand-ins for its inputs, and then
 * records a sweep from those to its results. A pass replaces the sweep with ordinary ops, which is why the
 * transforms compose in any order. */
#include "frontend/transforms/subfunction.h"
#include "trace/autograd.h"
#include "trace/build.h"

typedef struct transform {
    const char *name;
    fg_arg inputs, seeds;
    values given, stand_ins, results;
    const fg_tensor_proxy *args;
    fg_derived made;
} transform;

static void make_stand_ins(transform *t, value *(*stand_in_for)(value *given)) {
    t->given = inputs_in(&t->inputs);
    t->stand_ins = tuple(t->given.at, t->given.count);
    EACH (x, t->stand_ins)
        *x = stand_in_for(*x);
    t->args = proxy_array(t->stand_ins);
}

static void begin_derivative(void *context) {
    make_stand_ins(context, stand_in);
}

static void begin_vmap(void *context) {
    make_stand_ins(context, stand_in_for_row);
}

static values seed_first_result(values results) {
    value *first = results.at[0];
    REQUIRE(shape_count(first->shape) == 1, FG_ERROR_SHAPE,
            "the first result is %s, not a scalar; sum it, or give its cotangent to fg_vjp",
            value_type_text(first));
    values seeds = no_values(results.count);
    seeds.at[0] = ir_like(first, 1);
    return seeds;
}

static void end_vjp(void *context) {
    transform *t = context;
    values seeds =
        t->seeds.kind == FG_ARG_NONE ? seed_first_result(t->results) : tensors_in(&t->seeds, "cotangents");
    t->made.derivatives = proxies_of(CALL_TUPLE("vjp", t->results, t->stand_ins, seeds));

    // The function ran with grad mode on, but its caller may want no history.
    if (current_trace->no_grad)
        EACH (y, t->results)
            *y = CALL("clone", *y);
    t->made.results = proxies_of(t->results);
}

static void end_jvp(void *context) {
    transform *t = context;
    values seeds = tensors_in(&t->seeds, "tangents");
    t->made.derivatives = proxies_of(CALL_TUPLE("jvp", t->results, t->stand_ins, seeds));
    t->made.results = proxies_of(t->results);
}

static void end_vmap(void *context) {
    transform *t = context;
    t->made.results = proxies_of(CALL_TUPLE("vmap", t->results, t->stand_ins, t->given));
}

fg_derived fg_apply_vjp(fg_location where, fg_subfunction *function, void *context, fg_arg inputs,
                        fg_arg cotangents) {
    transform t = {"vjp", inputs, cotangents};
    if (capture_step(where, t.name, begin_derivative, &t)) {
        bool grad_enabled = fg_set_grad_enabled(true);
        t.results = run_subfunction(where, t.name, function, t.args, context);
        fg_set_grad_enabled(grad_enabled);
        capture_step(where, t.name, end_vjp, &t);
    }
    return t.made;
}

fg_derived fg_apply_jvp(fg_location where, fg_subfunction *function, void *context, fg_arg inputs,
                        fg_arg tangents) {
    transform t = {"jvp", inputs, tangents};
    if (capture_step(where, t.name, begin_derivative, &t)) {
        t.results = run_subfunction(where, t.name, function, t.args, context);
        capture_step(where, t.name, end_jvp, &t);
    }
    return t.made;
}

fg_proxy_list fg_apply_vmap(fg_location where, fg_subfunction *function, void *context, fg_arg batches) {
    transform t = {"vmap", batches};
    if (capture_step(where, t.name, begin_vmap, &t)) {
        t.results = run_subfunction(where, t.name, function, t.args, context);
        capture_step(where, t.name, end_vmap, &t);
    }
    return t.made.results;
}
