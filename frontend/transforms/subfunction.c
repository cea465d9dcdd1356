#include "frontend/transforms/subfunction.h"

#include "trace/autograd.h"

/* So many Nones follow an array of proxies: reading too far is an error in the trace, and no wild read. */
enum { SPARE_PROXIES = 64 };

values tensors_in(const fg_arg *given, const char *what) {
    arg tensors = arg_of(given);
    if (!arg_is_list(tensors))
        tensors = arg_list(&tensors, 1);
    values list = no_values(tensors.count);
    for (int i = 0; i < list.count; i++) {
        arg item = arg_item(tensors, i);
        REQUIRE(item.tensor || item.kind == ARG_NONE, FG_ERROR_ARGUMENT,
                "`%s` must be a tensor or a list of tensors", what);
        list.at[i] = item.tensor;
    }
    return list;
}

values inputs_in(const fg_arg *given) {
    values inputs = tensors_in(given, "inputs");
    REQUIRE(inputs.count > 0, FG_ERROR_ARGUMENT, "there must be at least one input");
    for (int i = 0; i < inputs.count; i++)
        REQUIRE(inputs.at[i], FG_ERROR_ARGUMENT, "input %d is None", i);
    return inputs;
}

fg_tensor_proxy *proxy_array(values tensors) {
    fg_tensor_proxy *proxies = NEW(fg_tensor_proxy, tensors.count + SPARE_PROXIES);
    for (int i = 0; i < tensors.count; i++)
        proxies[i] = proxy_of(tensors.at[i]);
    table_set(&current_capture()->array_lengths, proxies, COPY(int, &tensors.count, 1));
    return proxies;
}

int fg_proxy_count(const fg_tensor_proxy *array) {
    const int *length = current_capture() ? table_get(&current_capture()->array_lengths, array) : NULL;
    if (!length)
        capture_fail(__func__, FG_ERROR_ARGUMENT, "this is not an array that a function or a rule was given");
    return length ? *length : 0;
}

typedef struct returning {
    int first;
    bool may_be_none;
    values results;
} returning;

static void take_results(void *context) {
    returning *job = context;
    int count = current_trace->results.count - job->first;
    REQUIRE(count > 0 || job->may_be_none, FG_ERROR_ARGUMENT,
            "the function gave no result; it must call fg_return");
    job->results = no_values(count);
    for (int i = 0; i < count; i++)
        job->results.at[i] = current_trace->results.at[job->first + i].value;
    current_trace->results.count = job->first;
}

void fail_if_unfinished(const char *const *name) {
    if (*name)
        capture_fail(*name, FG_ERROR_ARGUMENT, "an exception left its function unfinished");
}

static values run(fg_location where, const char *name, fg_subfunction *function, const fg_tensor_proxy *args,
                  void *context, bool may_give_none) {
    if (!function) {
        capture_fail(name, FG_ERROR_ARGUMENT, "the function is NULL");
        return (values){0};
    }
    fg_trace *state = current_capture();
    returning job = {state->recording->results.count, may_give_none};
    bool grad_enabled = fg_grad_enabled();
    ON_EXIT(fail_if_unfinished) const char *unfinished = name;
    function(state, args, context);
    unfinished = NULL;
    fg_set_grad_enabled(grad_enabled);
    capture_step(where, name, take_results, &job);
    return job.results;
}

values run_subfunction(fg_location where, const char *name, fg_subfunction *function,
                       const fg_tensor_proxy *args, void *context) {
    return run(where, name, function, args, context, false);
}

values run_body(fg_location where, const char *name, fg_subfunction *function, const fg_tensor_proxy *args,
                void *context) {
    return run(where, name, function, args, context, true);
}

int nested_begin(void) {
    current_capture()->nesting++;
    return current_trace->nodes.count;
}

excerpt nested_end(int first, values results) {
    current_capture()->nesting--;
    return excerpt_cut(first, results);
}
