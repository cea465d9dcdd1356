#include "frontend/jit/signature.h"

#include "fulgurite/distributed.h"
#include "fulgurite/function.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

fg_status request_check(const char *function, const request *given) {
    if (given->input_count < 0 || given->static_count < 0)
        return report(FG_ERROR_ARGUMENT, "%s: a count is negative", function);
    if ((given->input_count && !given->inputs) || (given->static_count && !given->statics))
        return report_null(function, given->static_count && !given->statics ? "statics" : "inputs");
    for (int i = 0; i < given->input_count; i++)
        if (!given->inputs[i])
            return report(FG_ERROR_ARGUMENT, "%s: input %d is NULL", function, i);
    return FG_OK;
}

static int add_parameter(signature *made, const char *name, fg_tensor *tensor) {
    parameter *added = trace_parameter(name, tensor->dtype, tensor->shape);
    added->strides = tensor->strides;
    added->scheme = tensor->scheme;
    added->requires_grad = fg_tensor_requires_grad(tensor);
    added->is_leaf = fg_tensor_is_leaf(tensor);
    for (int i = made->bound.count - 1; i >= 0; i--)
        if (made->bound.at[i] == tensor)
            added->same_as = i;
    PUSH(made->bound, tensor);
    return made->bound.count - 1;
}

void signature_begin(signature *made, const char *name, const request *call) {
    *made = (signature){.trace = trace_begin(name, KEEP_ALL),
                        .input_count = call->input_count,
                        .static_count = call->static_count,
                        .statics = COPY(int64_t, call->statics, call->static_count),
                        .grad_enabled = call->grad_enabled,
                        .autocast = fg_autocast(),
                        .rank_count = fg_rank_count()};
    made->trace->no_grad = !call->grad_enabled;
    for (int i = 0; i < call->input_count; i++)
        add_parameter(made, format("input%d", i), call->inputs[i]);
}

value *signature_add_input(signature *made, const char *name, fg_tensor *tensor) {
    made->input_count++;
    int index = add_parameter(made, name, tensor);
    return made->trace->parameters.at[index].value;
}

static fg_tensor *fetched(const signature *known, const fetch *source) {
    return source->slot ? *source->slot : known->bound.at[source->owner]->grad;
}

static const char *name_of(const signature *known, int index) {
    return known->trace->parameters.at[index].value->name;
}

static int fetch_once(signature *made, fetch source) {
    EACH (earlier, made->fetches)
        if (earlier->slot == source.slot && earlier->owner == source.owner)
            return earlier->parameter;
    const char *name = source.slot ? format("captured%d", made->bound.count - made->input_count)
                                   : format("%s_grad", name_of(made, source.owner));
    fg_tensor *tensor = fetched(made, &source);
    trace *outer = current_trace; // the op that asks may be inside a nested function
    current_trace = made->trace;
    source.parameter = tensor ? add_parameter(made, name, tensor) : -1;
    current_trace = outer;
    PUSH(made->fetches, source);
    return source.parameter;
}

int signature_fetch_slot(signature *made, fg_tensor *const *slot) {
    return fetch_once(made, (fetch){.slot = slot});
}

int signature_fetch_grad(signature *made, int owner) {
    return fetch_once(made, (fetch){.owner = owner});
}

void signature_watch(signature *made, const void *address, size_t bytes) {
    EACH (earlier, made->watches)
        if (earlier->address == address && earlier->bytes == bytes)
            return;
    const void *copy = arena_copy(address, 1, bytes);
    PUSH(made->watches, (watch){address, copy, bytes});
}

/* Matching. */

__attribute__((format(printf, 2, 3))) static bool differs(mismatch *why, const char *pattern, ...) {
    if (why) {
        va_list arguments;
        va_start(arguments, pattern);
        (void)vsnprintf(why->at, sizeof why->at, pattern, arguments);
        va_end(arguments);
    }
    return false;
}

static bool match_settings(const signature *known, const request *call, mismatch *why) {
    if (call->input_count != known->input_count)
        return differs(why, "it has %d inputs, not %d", call->input_count, known->input_count);
    if (call->grad_enabled != known->grad_enabled)
        return differs(why, "grad mode is now %s", call->grad_enabled ? "on" : "off");
    if (fg_autocast() != known->autocast)
        return differs(why, "autocast is now %s",
                       fg_autocast() == FG_F32 ? "off" : dtype_name(fg_autocast()));
    if (fg_rank_count() != known->rank_count)
        return differs(why, "there are %d ranks, not %d", fg_rank_count(), known->rank_count);
    if (call->static_count != known->static_count)
        return differs(why, "it has %d static arguments, not %d", call->static_count, known->static_count);
    for (int i = 0; i < call->static_count; i++)
        if (call->statics[i] != known->statics[i])
            return differs(why, "static argument %d is %" PRId64 ", not %" PRId64, i, call->statics[i],
                           known->statics[i]);
    EACH (state, known->watches)
        if (memcmp(state->address, state->copy, state->bytes) != 0)
            return differs(why, "guarded state has changed, such as a train or eval mode");
    return true;
}

static bool bind(signature *known, int index, fg_tensor *tensor, mismatch *why) {
    const parameter *expected = &known->trace->parameters.at[index];
    const value *typed = expected->value;
    if (!tensor_has_type(tensor, typed->dtype, &typed->shape))
        return why && differs(why, "`%s` is %s, not %s", typed->name, TYPE_OF(tensor),
                              describe_type(typed->dtype, &typed->shape).at);
    for (int i = 0; i < tensor->shape.rank; i++)
        if (tensor->strides.at[i] != expected->strides.at[i])
            return differs(why, "`%s` has stride %" PRId64 " in dim %d, not %" PRId64, typed->name,
                           tensor->strides.at[i], i, expected->strides.at[i]);
    if (tensor->scheme != expected->scheme)
        return differs(why, "`%s` is now %s", typed->name,
                       tensor->scheme ? tensor->scheme->name : "not quantized");
    const fg_tensor *flagged = tensor_owning_history(tensor);
    if (flagged->requires_grad != expected->requires_grad)
        return differs(why, "`%s` %s requires grad", typed->name,
                       expected->requires_grad ? "no longer" : "now");
    if (!flagged->history.node != expected->is_leaf)
        return differs(why, "`%s` is %s a leaf", typed->name, expected->is_leaf ? "no longer" : "now");
    known->bound.at[index] = tensor;
    return true;
}

static bool bind_all(signature *known, const request *call, mismatch *why) {
    for (int i = 0; i < call->input_count; i++)
        if (!bind(known, i, call->inputs[i], why))
            return false;
    EACH (source, known->fetches) {
        fg_tensor *tensor = fetched(known, source);
        if (!source->slot && !tensor != (source->parameter < 0))
            return differs(why, "`%s` now has %s grad", name_of(known, source->owner), tensor ? "a" : "no");
        if (!tensor != (source->parameter < 0))
            return differs(why, "a captured slot is %s NULL", tensor ? "no longer" : "now");
        if (tensor && !bind(known, source->parameter, tensor, why))
            return false;
    }
    return true;
}

/* Finds the aliasing of the bound tensors, less the groups in which nothing is written. */
static void find_guarded_aliasing(signature *known) {
    int count = known->bound.count;
    find_aliasing(known->bound.at, count, known->order, known->aliasing);
    memset(known->group_written, 0, (size_t)count + 1);
    for (int i = 0; i < count; i++)
        known->group_written[known->aliasing[i].group] |= known->written[i];
    for (aliasing *found = known->aliasing; found < known->aliasing + count; found++)
        if (!known->group_written[found->group])
            *found = (aliasing){.same_as = found->same_as};
}

static const void *base_of(const signature *known, int index) {
    return known->bases && index < known->input_count ? known->bases[index]
                                                      : tensor_root(known->bound.at[index]);
}

/* One more than the first parameter that has the same memory and the same base; or 0 if it overlaps none. */
static int view_group_of(const signature *known, int index) {
    int group = known->aliasing[index].group, first = group - 1;
    while (group && (known->aliasing[first].group != group || base_of(known, first) != base_of(known, index)))
        first++;
    return first + 1;
}

static bool match_aliasing(signature *known, mismatch *why) {
    find_guarded_aliasing(known);
    for (int i = 0; i < known->bound.count; i++) {
        const parameter *expected = &known->trace->parameters.at[i];
        aliasing found = known->aliasing[i];
        if (found.same_as != expected->same_as)
            return differs(why, "`%s` is %s the same tensor as `%s`", name_of(known, i),
                           found.same_as < 0 ? "no longer" : "now",
                           name_of(known, found.same_as < 0 ? expected->same_as : found.same_as));
        if (found.group != expected->storage ||
            (found.group && found.offset != expected->offset * dtype_size(expected->value->dtype)))
            return differs(why, "`%s` overlaps the other tensors differently", name_of(known, i));
        if (view_group_of(known, i) != expected->view_group)
            return differs(why, "`%s` shares its history with other tensors than it did", name_of(known, i));
    }
    return true;
}

bool signature_match(signature *known, const request *call, mismatch *why) {
    known->bases = call->bases;
    return match_settings(known, call, why) && bind_all(known, call, why) && match_aliasing(known, why);
}

void signature_end(signature *made, const request *call) {
    int count = made->bound.count;
    made->written = NEW(bool, count);
    made->group_written = NEW(bool, count + 1);
    made->aliasing = NEW(aliasing, count);
    made->order = NEW(int, count);
    for (int i = 0; i < count; i++)
        made->order[i] = i;
    mismatch why;
    REQUIRE(signature_match(made, call, &why), FG_ERROR_ARGUMENT,
            "the function changed, while it was traced, something that it had captured or guarded: %s",
            why.at);
}

bool signature_mark_overlaps(signature *made) {
    find_guarded_aliasing(made);
    for (int i = 0; i < made->bound.count; i++) {
        aliasing found = made->aliasing[i];
        if (!found.group)
            continue;
        fg_dtype dtype = made->bound.at[i]->dtype;
        REQUIRE(dtype == made->bound.at[found.group - 1]->dtype, FG_ERROR_UNSUPPORTED,
                "`%s` and `%s` share memory that the function writes to, but their dtypes differ",
                name_of(made, found.group - 1), name_of(made, i));
        REQUIRE(found.offset % dtype_size(dtype) == 0, FG_ERROR_UNSUPPORTED,
                "`%s` and `%s` share memory that the function writes to, but their elements do not line up",
                name_of(made, found.group - 1), name_of(made, i));
        made->trace->parameters.at[i].storage = found.group;
        made->trace->parameters.at[i].offset = found.offset / dtype_size(dtype);
        made->trace->parameters.at[i].view_group = view_group_of(made, i);
        made->has_overlaps = true;
    }
    return made->has_overlaps;
}
