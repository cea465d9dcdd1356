#include "frontend/jit/capture.h"

#include "frontend/jit/settings.h"
#include "trace/nesting.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SPARE_ARGS = 64 };

const int64_t no_strides[MAX_RANK];

static _Thread_local fg_trace *active;
static _Atomic uint32_t last_serial;

fg_trace *current_capture(void) {
    return active;
}

typedef struct building {
    trace_builder *build;
    void *context;
} building;

static void run_builder(void *context) {
    building *job = context;
    job->build(active->recording, job->context);
}

static void stick(fg_status status) {
    if (status && !active->status) {
        active->status = status;
        (void)snprintf(active->message, sizeof active->message, "%s", fg_last_error());
    }
}

static uint32_t new_serial(void) {
    uint32_t serial = 0;
    while (!serial) // 0 is for None and poison
        serial = ++last_serial;
    return serial;
}

static void end_capture(fg_trace *const *outer) {
    fg_set_grad_enabled(active->signature->grad_enabled);
    fg_set_autocast(active->signature->autocast);
    inquiry_end(&active->inquiry);
    active = *outer;
}

static void run_capture(fg_trace *state, building job) {
    ON_EXIT(end_capture) fg_trace *outer = active;
    active = state;
    stick(protect(state->memory, run_builder, &job));
}

grad_updates capture(signature *made, trace_builder *build, void *context) {
    fg_trace state = {new_serial(), arena_current(), made, made->trace};
    run_capture(&state, (building){build, context});
    current_trace = made->trace;
    if (state.status)
        propagate(report(state.status, "%s", state.message));
    return state.grad_updates;
}

/* Stands past the end of `args`, so that a call with too few inputs is an error and no wild read. */
static fg_runtime_tensor_proxy missing_input(int index) {
    return (fg_runtime_tensor_proxy){.proxy = {active->serial, ~index}, .strides = no_strides};
}

void capture_body(fg_body *body, void *context) {
    int count = active->signature->input_count;
    fg_runtime_tensor_proxy *args = NEW(fg_runtime_tensor_proxy, count + SPARE_ARGS);
    for (int i = 0; i < count + SPARE_ARGS; i++)
        args[i] = i < count ? runtime_proxy_of(i) : missing_input(i);
    body(active, args, context);
}

typedef struct stepping {
    origin origin;
    void (*step)(void *context);
    void *context;
} stepping;

static void run_step(void *context) {
    stepping *job = context;
    const char *file = job->origin.location.file, *name = job->origin.op; // an FFI's strings do not last
    if (file && (!active->last_file || strcmp(file, active->last_file) != 0))
        active->last_file = format("%s", file);
    current_origin = (origin){{file ? active->last_file : NULL, job->origin.location.line},
                              name ? format("%s", name) : NULL};
    current_trace = active->recording;
    current_trace->no_grad = !fg_grad_enabled();
    current_trace->autocast = fg_autocast();
    job->step(job->context);
}

bool capture_step(fg_location where, const char *name, void (*step)(void *context), void *context) {
    if (!active) {
        report(FG_ERROR_ARGUMENT, "%s works only inside a function that fg_jit is tracing",
               name ? name : "an op");
        return false;
    }
    if (!active->status)
        stick(protect(active->memory, run_step, &(stepping){{where, name}, step, context}));
    return !active->status;
}

void capture_fail(const char *name, fg_status status, const char *pattern, ...) {
    char text[sizeof active->message];
    va_list arguments;
    va_start(arguments, pattern);
    (void)vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    report(status, "%s: %s", name, text);
    if (active)
        stick(status);
}

fg_tensor_proxy proxy_of(value *x) {
    if (!x)
        return (fg_tensor_proxy){0};
    PUSH(active->proxies, x);
    return (fg_tensor_proxy){active->serial, active->proxies.count - 1};
}

fg_proxy_list proxies_of(values list) {
    fg_proxy_list made = {active->serial, active->proxies.count, list.count};
    EACH (item, list)
        PUSH(active->proxies, *item);
    return made;
}

fg_runtime_tensor_proxy runtime_proxy_of(int parameter_index) {
    if (parameter_index < 0)
        return (fg_runtime_tensor_proxy){0};
    const parameter *input = &active->signature->trace->parameters.at[parameter_index];
    shape strides = active->signature->bound.at[parameter_index]->strides;
    if (active->signature->sizes_from.probe)
        strides = strides_at(input->strides, active->signature->sizes_from.probe);
    return (fg_runtime_tensor_proxy){proxy_of(input->value), input->requires_grad, input->is_leaf,
                                     COPY(int64_t, strides.at, strides.rank)};
}

static void require_own(uint32_t serial, int64_t first, int64_t count, int known) {
    REQUIRE(serial == active->serial && first >= 0 && count >= 0 && first + count <= known, FG_ERROR_ARGUMENT,
            "this proxy or list is not of the trace in progress: it is from another trace or a finished one");
}

static value *still_visible(value *x) {
    REQUIRE(!x || value_is_in_trace(x, active->recording), FG_ERROR_ARGUMENT,
            "this proxy was made inside a nested function that has ended; return it from there");
    return x;
}

value *value_of(fg_tensor_proxy proxy) {
    if (fg_proxy_is_none(proxy))
        return NULL;
    REQUIRE(proxy.trace_serial != active->serial || proxy.index >= 0, FG_ERROR_ARGUMENT,
            "the function uses args[%d], but the call has %d input%s", ~proxy.index,
            active->signature->input_count, active->signature->input_count == 1 ? "" : "s");
    require_own(proxy.trace_serial, proxy.index, 1, active->proxies.count);
    return still_visible(active->proxies.at[proxy.index]);
}

static arg positional_arg_of(const fg_arg *given) {
    switch (given->kind) {
    case FG_ARG_NONE: return arg_none();
    case FG_ARG_BOOL: return arg_bool(given->as.integer != 0);
    case FG_ARG_SIZE:
    case FG_ARG_INT: return arg_int(given->as.integer);
    case FG_ARG_FLOAT: return arg_float(given->as.real);
    case FG_ARG_DTYPE:
        REQUIRE((uint64_t)given->as.integer < DTYPE_COUNT, FG_ERROR_DTYPE, "that number is not a dtype");
        return arg_dtype((fg_dtype)given->as.integer);
    case FG_ARG_STRING: return arg_string(given->as.string);
    case FG_ARG_PROXY: return arg_tensor(value_of(given->as.proxy));
    case FG_ARG_PROXIES: {
        fg_proxy_list list = given->as.proxies;
        require_own(list.trace_serial, list.first, list.count, active->proxies.count);
        return arg_tensors(
            (values){.at = list.count ? active->proxies.at + list.first : NULL, .count = list.count});
    }
    case FG_ARG_SLOT:
        REQUIRE(given->as.slot, FG_ERROR_ARGUMENT, "the address of a slot is NULL");
        return arg_tensor(
            value_of(runtime_proxy_of(signature_fetch_slot(active->signature, given->as.slot)).proxy));
    case FG_ARG_LIST:
        require_own(given->as.list.trace_serial, given->as.list.index, 1, active->lists.count);
        return active->lists.at[given->as.list.index];
    }
    fail(FG_ERROR_ARGUMENT, "%d is not a kind of argument", (int)given->kind);
}

arg arg_of(const fg_arg *given) {
    arg found = positional_arg_of(given);
    for (int i = 0; found.kind == ARG_TENSORS && i < found.count; i++)
        still_visible(found.tensors[i]);
    return arg_keyword(given->keyword ? format("%s", given->keyword) : NULL, found);
}

arg *args_of(const fg_arg *given, int count) {
    REQUIRE(count >= 0 && (given || !count), FG_ERROR_ARGUMENT,
            "the arguments are NULL, or their count negative");
    arg *args = NEW(arg, count);
    for (int i = 0; i < count; i++)
        args[i] = arg_of(&given[i]);
    return args;
}

/* Parameters and their gradients. */

value *captured_value(int parameter_index) {
    return parameter_index < 0 ? NULL : active->signature->trace->parameters.at[parameter_index].value;
}

static grad_update *update_of(int owner) {
    EACH (update, active->grad_updates)
        if (update->owner == owner)
            return update;
    return NULL;
}

value *captured_grad(int owner) {
    const grad_update *update = update_of(owner);
    return update ? update->grad : captured_value(signature_fetch_grad(active->signature, owner));
}

void set_captured_grad(int owner, value *grad) {
    REQUIRE(!active->nesting, FG_ERROR_ARGUMENT, "a nested function cannot set a tensor's `grad`");
    grad_update *update = update_of(owner);
    if (!grad && signature_fetch_grad(active->signature, owner) < 0) { // there is nothing to clear
        if (update)
            *update = active->grad_updates.at[--active->grad_updates.count];
    } else if (update) {
        update->grad = grad;
    } else {
        PUSH(active->grad_updates, (grad_update){owner, grad});
    }
}

fg_status fg_set_autocast(fg_dtype dtype) {
    if (dtype == FG_F32 || dtype == FG_F16 || dtype == FG_BF16) {
        autocast_set(dtype);
        return FG_OK;
    }
    capture_fail(__func__, FG_ERROR_DTYPE, "the dtype must be FG_BF16 or FG_F16, or FG_F32 for none");
    return FG_ERROR_DTYPE;
}
