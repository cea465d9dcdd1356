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

/* A stride that steps over all of the dim inside it is taken to go on doing so. Any other is taken as fixed.
 */
static shape named_strides(const fg_tensor *tensor, shape sizes) {
    shape actual = tensor->strides, strides = actual, dense = dense_strides(tensor->shape);
    bool is_row_major = true, is_done[MAX_RANK] = {0};
    for (int dim = 0; dim < sizes.rank; dim++)
        is_row_major &=
            actual.at[dim] == dense.at[dim] || tensor->shape.at[dim] == 1 || !shape_count(tensor->shape);
    if (is_row_major)
        return dense_strides(sizes);
    int64_t run = 1, actual_run = 1;
    for (int count = 0; count < sizes.rank; count++) {
        int next = -1;
        for (int dim = sizes.rank - 1; dim >= 0; dim--)
            if (!is_done[dim] &&
                (next < 0 || actual.at[dim] < actual.at[next] ||
                 (actual.at[dim] == actual.at[next] && tensor->shape.at[dim] < tensor->shape.at[next])))
                next = dim;
        is_done[next] = true;
        strides.at[next] = actual.at[next] == actual_run ? run : actual.at[next];
        if (actual.at[next] && sizes.at[next] != 1) {
            run = size_mul(strides.at[next], sizes.at[next]);
            actual_run = actual.at[next] * tensor->shape.at[next];
        }
    }
    return strides;
}

static shape sizes_for(const signature *made, const char *name, const fg_tensor *tensor, bool may_name) {
    const trace *declared = made->sizes_from.declared;
    int index = made->bound.count;
    for (int i = 0; i < index; i++)
        if (made->bound.at[i] == tensor && !declared)
            return made->trace->parameters.at[i].value->shape;
    if (declared && index < declared->parameters.count &&
        declared->parameters.at[index].value->shape.rank == tensor->shape.rank)
        return declared->parameters.at[index].value->shape;
    may_name &= made->sizes_from.memory && !tensor->scheme;
    return may_name ? naming_choose(made->sizes_from.memory, name, tensor->shape) : tensor->shape;
}

static int add_parameter(signature *made, const char *name, fg_tensor *tensor, bool may_name_sizes) {
    shape sizes = sizes_for(made, name, tensor, may_name_sizes);
    parameter *added = trace_parameter(name, tensor->dtype, sizes);
    added->strides = shape_has_names(sizes) ? named_strides(tensor, sizes) : tensor->strides;
    added->scheme = tensor->scheme;
    added->requires_grad = fg_tensor_requires_grad(tensor);
    added->is_leaf = fg_tensor_is_leaf(tensor);
    for (int i = made->bound.count - 1; i >= 0; i--)
        if (made->bound.at[i] == tensor)
            added->same_as = i;
    PUSH(made->bound, tensor);
    return made->bound.count - 1;
}

void signature_begin(signature *made, const char *name, const request *call, size_origin sizes) {
    *made = (signature){.trace = trace_begin(name, KEEP_ALL),
                        .input_count = call->input_count,
                        .static_count = call->static_count,
                        .statics = COPY(int64_t, call->statics, call->static_count),
                        .grad_enabled = call->grad_enabled,
                        .autocast = fg_autocast(),
                        .rank_count = fg_rank_count(),
                        .sizes_from = sizes};
    current_sizes = made->trace->sizes = sizes.declared ? COPY(size_scope, sizes.declared->sizes, 1)
                                         : sizes.memory ? naming_begin_trace(sizes.memory)
                                                        : NEW(size_scope, 1);
    made->trace->no_grad = !call->grad_enabled;
    for (int i = 0; i < call->input_count; i++)
        add_parameter(made, format("input%d", i), call->inputs[i], true);
}

value *signature_add_input(signature *made, const char *name, fg_tensor *tensor, bool may_name_sizes) {
    made->input_count++;
    int index = add_parameter(made, name, tensor, may_name_sizes);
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
    source.parameter = tensor ? add_parameter(made, name, tensor, true) : -1;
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

static bool has_named_sizes(const signature *known, int index) {
    return known->type_texts && known->type_texts[index];
}

static bool differs_in_stride(mismatch *why, const value *typed, const fg_tensor *tensor, int dim,
                              int64_t due) {
    return differs(why, "`%s` has stride %" PRId64 " in dim %d, not %" PRId64, typed->name,
                   tensor->strides.at[dim], dim, due);
}

/* Named sizes are checked once all the tensors are known, by match_sizes. */
static bool bind(signature *known, int index, fg_tensor *tensor, mismatch *why) {
    const parameter *expected = &known->trace->parameters.at[index];
    const value *typed = expected->value;
    bool is_named = has_named_sizes(known, index);
    if (is_named ? tensor->dtype != typed->dtype || tensor->shape.rank != typed->shape.rank
                 : !tensor_has_type(tensor, typed->dtype, &typed->shape))
        return why &&
               differs(why, "`%s` is %s, not %s", typed->name, TYPE_OF(tensor),
                       is_named ? known->type_texts[index] : describe_type(typed->dtype, &typed->shape).at);
    for (int i = 0; !is_named && i < tensor->shape.rank; i++)
        if (tensor->strides.at[i] != expected->strides.at[i])
            return differs_in_stride(why, typed, tensor, i, expected->strides.at[i]);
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

static bool read_sizes(signature *known, mismatch *why) {
    const size_scope *scope = known->trace->sizes;
    for (int i = 0; i < scope->count; i++) {
        const named_size *named = &scope->at[i];
        size_reading from = known->readings[i];
        int64_t size = known->sizes[i] =
            named->is_measured   ? size_at(named->measured_limit, known->sizes)
            : from.parameter < 0 ? scope->typical[i]
                                 : known->bound.at[from.parameter]->shape.at[from.dim] - from.added;
        if (!named->is_measured && (size < named->least || size > named->most))
            return differs(why, "the size `%s` is %" PRId64 ", and must be at %s %" PRId64,
                           size_formula_of(named->size).name, size, size < named->least ? "least" : "most",
                           size < named->least ? named->least : named->most);
    }
    return true;
}

/* The stride of a dim that has one element, or of a tensor that has none, leads nowhere. */
static bool match_named_layout(const signature *known, int index, mismatch *why) {
    const parameter *expected = &known->trace->parameters.at[index];
    const fg_tensor *tensor = known->bound.at[index];
    shape sizes = shape_at(expected->value->shape, known->sizes);
    if (!shape_equal(sizes, tensor->shape))
        return why && differs(why, "`%s` is %s, where %s comes to %s", expected->value->name, TYPE_OF(tensor),
                              known->type_texts[index], describe_type(tensor->dtype, &sizes).at);
    for (int dim = 0; tensor->span && dim < sizes.rank; dim++) {
        int64_t due = size_at(expected->strides.at[dim], known->sizes);
        if (sizes.at[dim] != 1 && tensor->strides.at[dim] != due)
            return differs_in_stride(why, expected->value, tensor, dim, due);
    }
    return true;
}

static bool match_sizes(signature *known, mismatch *why) {
    const size_scope *scope = known->trace->sizes;
    if (!scope)
        return true;
    if (!read_sizes(known, why))
        return false;
    for (int i = 0; i < known->bound.count; i++)
        if (has_named_sizes(known, i) && !match_named_layout(known, i, why))
            return false;
    const size_guard *failed = known->guard_texts ? failed_guard(scope, known->sizes) : NULL;
    return !failed || differs(why, "%s", known->guard_texts[failed - scope->guards]);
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
    return match_settings(known, call, why) && bind_all(known, call, why) && match_sizes(known, why) &&
           match_aliasing(known, why);
}

static size_reading find_reading(const trace *t, int64_t variable) {
    for (int i = 0; i < t->parameters.count; i++) {
        shape sizes = t->parameters.at[i].value->shape;
        for (int dim = 0; dim < sizes.rank; dim++)
            if (size_is_named(sizes.at[dim]) && !size_is_named(size_sub(sizes.at[dim], variable)))
                return (size_reading){i, dim, size_constant_term(sizes.at[dim])};
    }
    return (size_reading){-1};
}

static void prepare_to_read_sizes(signature *made) {
    const trace *t = made->trace;
    made->sizes = NEW(int64_t, t->sizes->count);
    made->readings = NEW(size_reading, t->sizes->count);
    made->type_texts = NEW(const char *, t->parameters.count);
    for (int i = 0; i < t->sizes->count; i++)
        made->readings[i] = find_reading(t, t->sizes->at[i].size);
    for (int i = 0; i < t->parameters.count; i++)
        if (shape_has_names(t->parameters.at[i].value->shape))
            made->type_texts[i] = value_type_text(t->parameters.at[i].value);
}

void signature_close_sizes(signature *made, const request *call) {
    const size_scope *scope = made->trace->sizes;
    if (!scope)
        return;
    made->guard_texts = NEW(const char *, scope->guard_count + 1);
    for (int i = 0; i < scope->guard_count; i++)
        made->guard_texts[i] = guard_message(&scope->guards[i]);
    mismatch why;
    current_origin = (origin){0};
    REQUIRE(signature_match(made, call, &why), FG_ERROR_SHAPE, "%s", why.at);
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
    if (!trace_has_names(made->trace))
        current_sizes = made->trace->sizes = NULL;
    else
        prepare_to_read_sizes(made);
    REQUIRE(!made->sizes_from.declared || match_sizes(made, &why), FG_ERROR_SHAPE, "%s", why.at);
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
        shape_fixed(made->trace->parameters.at[i].value->shape);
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
