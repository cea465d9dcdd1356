/* One call of a compiled function. All that can fail for want of memory comes first, then the code runs, and
 * only then are the effects applied to real tensors. So a failed call has changed nothing. */
#include "frontend/jit/history.h"
#include "frontend/jit/record.h"
#include "frontend/jit/settings.h"
#include "frontend/jit/views.h"
#include "frontend/options.h"
#include "runtime/recycle.h"
#include "runtime/tape.h"
#include "runtime/threads.h"

typedef struct call {
    fg_call_options options;
    binding binding;
    const program *program;
    const variant *variant;
    bool meta;
    int input_count;   /* the caller's */
    int outer_threads; /* to put back, if the options have `threads` */

    /* The variant's parameters and results: inputs, tangents, buffers, tangents. All but the inputs are
     * owned. */
    fg_tensor **arguments;
    int argument_count;
    fg_tensor **buffers;
    tape_node *node;
    fg_tensor **rebased; /* by output of the node, if any is an input that is a view: see view_plan_rebase */
} call;

/* Choosing the code. */

/* The tangent given for an input slot, at any place where that tensor was passed. */
static fg_tensor *tangent_given(const call *c, int slot) {
    for (int i = slot; i < c->input_count; i++)
        if (first_slot(c->program, i) == slot && c->options.tangents[i])
            return c->options.tangents[i];
    return NULL;
}

static fg_status check_tangent(call *c, int input) {
    const fg_tensor *tangent = c->options.tangents[input], *primal = c->binding.slots[input];
    if (!tangent)
        return FG_OK;
    c->meta |= tensor_is_meta(tangent);
    if (!dtype_is_differentiable(primal->dtype))
        return report(FG_ERROR_DTYPE, "input %d is a %s, which cannot have a tangent", input,
                      TYPE_OF(primal));
    if (!tensor_has_type(tangent, primal->dtype, &primal->shape))
        return report(tangent->dtype == primal->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
                      "input %d is a %s, but its tangent is a %s", input, TYPE_OF(primal), TYPE_OF(tangent));
    return FG_OK;
}

static fg_status choose_jvp(call *c) {
    bool *present = recycle_take_zeroed((size_t)c->program->slot_count);
    fg_status status = present ? FG_OK : FG_ERROR_MEMORY;
    for (int i = 0; !status && i < c->input_count; i++) {
        status = check_tangent(c, i);
        present[first_slot(c->program, i)] |= c->options.tangents[i] != NULL;
    }
    if (!status)
        status = specialization_variant(c->binding.specialization, VARIANT_JVP, c->meta,
                                        (derivative_request){present}, c->binding.sizes, &c->variant);
    recycle_give(present);
    return status;
}

static fg_status choose_code(call *c, const char *caller, fg_function *function, fg_tensor *const *inputs,
                             const fg_call_options *options) {
    fg_status status = function ? read_options(caller, options, &c->options, sizeof c->options)
                                : report_null(caller, "function");
    if (c->options.threads < 0)
        return report(FG_ERROR_ARGUMENT, "%s: `threads` is negative", caller);
    if (c->options.threads)
        c->outer_threads = threads_override(c->options.threads);
    request given = {inputs,
                     c->input_count,
                     c->options.statics,
                     c->options.static_count,
                     fg_grad_enabled(),
                     .naming = NAME_WHAT_CHANGES};
    if (status || (status = request_check(caller, &given)) ||
        (status = function_bind(function, &given, &c->binding)))
        return status;
    specialization *called = c->binding.specialization;
    c->program = called->program;
    if (c->binding.sizes)
        steadiness_note_call(&called->calls, sizes_of(called), c->binding.sizes);
    for (int i = 0; i < called->signature.bound.count; i++)
        c->meta |= tensor_is_meta(c->binding.slots[i]);
    return c->options.tangents
               ? choose_jvp(c)
               : specialization_variant(called, VARIANT_FORWARD, c->meta, (derivative_request){0},
                                        c->binding.sizes, &c->variant);
}

/* Checks that depend on the tensors of this very call. */

static fg_status check_meta_effects(const call *c) {
    const specialization *called = c->binding.specialization;
    bool changes_real = false;
    EACH (slot, called->changed)
        changes_real |= !tensor_is_meta(c->binding.slots[*slot]);
    EACH (update, called->grad_updates)
        changes_real |= !tensor_is_meta(c->binding.slots[update->owner]);
    return changes_real
               ? report(FG_ERROR_ARGUMENT,
                        "`%s` changes a real tensor, so it cannot be called with meta tensors", called->name)
               : FG_OK;
}

static bool buffer_overlaps(const call *c, int index) {
    const fg_tensor *buffer = c->options.buffers[index];
    bool overlaps = false;
    for (int i = 0; i < c->binding.specialization->signature.bound.count; i++)
        overlaps |= tensors_overlap(buffer, c->binding.slots[i]);
    for (int i = 0; i < index; i++)
        overlaps |= c->options.buffers[i] && tensors_overlap(buffer, c->options.buffers[i]);
    for (int i = 0; c->options.tangents && i < c->input_count; i++)
        overlaps |= c->options.tangents[i] && tensors_overlap(buffer, c->options.tangents[i]);
    return overlaps;
}

static fg_status check_buffer(const call *c, int index) {
    const fg_tensor *buffer = c->options.buffers[index];
    const effect *e = &c->program->effects[c->program->input_count + index];
    shape sizes = shape_at(e->sizes, c->binding.sizes);
    if (c->variant->rooms && shape_has_names(e->sizes))
        return report(FG_ERROR_ARGUMENT, "the size of result %d may depend on data, so it takes no buffer",
                      index);
    if (!tensor_has_type(buffer, e->dtype, &sizes))
        return report(buffer->dtype == e->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
                      "result %d is a %s, but its buffer is a %s", index, describe_type(e->dtype, &sizes).at,
                      TYPE_OF(buffer));
    const char *fault = c->meta || tensor_is_meta(buffer) ? "cannot be used with meta tensors"
                        : fg_tensor_requires_grad(buffer) ? "requires grad"
                        : buffer->scheme                  ? "is quantized"
                        : buffer_overlaps(c, index)       ? "overlaps an input or another buffer"
                                                          : NULL;
    return fault ? report(FG_ERROR_ARGUMENT, "the buffer for result %d %s", index, fault) : FG_OK;
}

static fg_status check_call(const call *c, fg_tensor **results, int result_count) {
    const specialization *called = c->binding.specialization;
    if (result_count != called->result_count)
        return report(FG_ERROR_ARGUMENT, "`%s` returns %d result%s, but the call has room for %d%s",
                      called->name, called->result_count, called->result_count == 1 ? "" : "s", result_count,
                      called->result_count < result_count ? "; a body adds each with fg_return" : "");
    if (result_count && (!results || (c->options.tangents && !c->options.result_tangents)))
        return report_null("fg_call", results ? "result_tangents" : "results");
    fg_status status = c->meta ? check_meta_effects(c) : FG_OK;
    for (int i = 0; !status && c->options.buffers && i < result_count; i++)
        status = c->options.buffers[i] ? check_buffer(c, i) : FG_OK;
    return status ? status : views_check_writes(&c->binding);
}

/* Making the tensors. */

static fg_tensor *generator_for_call(const uint64_t *seed) {
    fg_tensor *state = tensor_empty(FG_I64, &SHAPE(2), &SHAPE(1), BACKING_RECYCLED);
    if (state)
        *(generator *)state->data = seed ? (generator){*seed} : generator_advance();
    return state;
}

static fg_status gather_parameters(call *c) {
    fg_tensor **slots = c->binding.slots, **next = c->arguments;
    if (c->program->generator >= 0 && !(slots[c->program->generator] = generator_for_call(c->options.seed)))
        return FG_ERROR_MEMORY;
    for (int i = 0; i < c->program->input_count; i++) {
        fg_status status = slots[i]->base ? view_refresh(slots[i]) : FG_OK;
        if (status)
            return status;
        *next++ = slots[i];
    }
    for (int i = 0; c->options.tangents && i < c->input_count; i++)
        if (c->variant->wanted.present[i] && !(*next++ = tensor_row_major(tangent_given(c, i))))
            return FG_ERROR_MEMORY;
    return FG_OK;
}

/* Whether the code can write result `index` straight into the caller's buffer; otherwise it is copied there.
 */
static bool writes_to_buffer(const call *c, int index) {
    int slot = c->program->input_count + index;
    return c->binding.specialization->is_whole_buffer[slot] &&
           !c->program->forward->results.at[c->program->effects[slot].buffer].scheme &&
           shape_equal(c->options.buffers[index]->strides,
                       strides_at(c->program->effects[slot].strides, c->binding.sizes));
}

static fg_status make_buffers(call *c) {
    for (int i = 0; c->options.buffers && i < c->binding.specialization->result_count; i++) {
        int buffer = c->program->effects[c->program->input_count + i].buffer;
        if (c->options.buffers[i] && writes_to_buffer(c, i) &&
            !(c->buffers[buffer] = fg_tensor_detach(c->options.buffers[i])))
            return FG_ERROR_MEMORY;
    }
    return variant_allocate(c->variant, c->arguments, c->binding.sizes);
}

static fg_tensor *view_at_sizes(const fg_tensor *memory, const effect *e, const int64_t *numbers) {
    if (!numbers)
        return tensor_view_as(memory, e->dtype, &e->sizes, &e->strides, e->offset);
    shape sizes = shape_at(e->sizes, numbers), strides = strides_at(e->strides, numbers);
    return tensor_view_as(memory, e->dtype, &sizes, &strides,
                          shape_count(sizes) ? size_at(e->offset, numbers) : 0);
}

static fg_tensor *make_result(const call *c, int slot) {
    const effect *e = &c->program->effects[slot];
    if (e->same_as >= 0)
        return fg_tensor_retain(c->binding.slots[e->same_as]);
    fg_tensor *memory = e->buffer < 0 ? c->binding.slots[e->input] : c->buffers[e->buffer];
    fg_tensor *made = c->binding.specialization->is_whole_buffer[slot]
                          ? fg_tensor_retain(memory)
                          : view_at_sizes(memory, e, c->binding.sizes);
    if (made)
        made->requires_grad = e->requires_grad;
    return made;
}

/* Such a base has every write of the call in the history that the call itself gives it. */
static bool gets_new_history(const call *c, const fg_tensor *base) {
    EACH (slot, c->binding.specialization->outputs)
        if (c->binding.slots[*slot] == base)
            return true;
    return false;
}

static fg_status plan_rebases(call *c) {
    slot_list outputs = c->binding.specialization->outputs;
    fg_tensor **slots = c->binding.slots;
    fg_status status = FG_OK;
    for (int i = 0; !status && i < outputs.count && outputs.at[i] < c->program->input_count; i++) {
        fg_tensor *view = slots[outputs.at[i]], *before = view->base;
        if (!before || gets_new_history(c, before))
            continue;
        if (!c->rebased && !(c->rebased = recycle_take_zeroed((size_t)outputs.count * sizeof *c->rebased)))
            return FG_ERROR_MEMORY;
        for (int earlier = 0; earlier < i; earlier++)
            before = slots[outputs.at[earlier]]->base == view->base ? c->rebased[earlier] : before;
        status =
            view_plan_rebase(view, c->node ? (history){c->node, i} : view->history, before, &c->rebased[i]);
    }
    return status;
}

static fg_status prepare(call *c) {
    const trace *derived = c->variant->derived.trace;
    int count = derived->parameters.count + derived->results.count;
    if (!(c->arguments = recycle_take_zeroed((size_t)count * sizeof *c->arguments)))
        return FG_ERROR_MEMORY;
    c->argument_count = count;
    c->buffers = c->arguments + derived->parameters.count;

    fg_status status = gather_parameters(c);
    if (status || (status = make_buffers(c)))
        return status;
    for (int slot = c->program->input_count; slot < c->program->slot_count; slot++)
        if (!(c->binding.slots[slot] = make_result(c, slot)))
            return FG_ERROR_MEMORY;
    if (c->program->has_backward &&
        !(c->node = record_begin(c->binding.specialization, c->binding.slots, c->buffers, c->meta)))
        return FG_ERROR_MEMORY;
    return plan_rebases(c);
}

/* Applying the effects. */

/* The results were made before the code had measured its sizes. */
static void reshape_views(const call *c) {
    for (int slot = c->program->input_count; slot < c->program->slot_count; slot++) {
        const effect *e = &c->program->effects[slot];
        if (e->same_as >= 0 || c->binding.specialization->is_whole_buffer[slot])
            continue;
        const fg_tensor *memory = e->buffer < 0 ? c->binding.slots[e->input] : c->buffers[e->buffer];
        shape sizes = shape_at(e->sizes, c->binding.sizes),
              strides = strides_at(e->strides, c->binding.sizes);
        int64_t offset = shape_count(sizes) ? size_at(e->offset, c->binding.sizes) : 0;
        if (!memory->scheme)
            tensor_set_layout(c->binding.slots[slot], &sizes, &strides,
                              memory->offset + offset * dtype_size(e->dtype));
    }
}

static void fill_buffers(const call *c) {
    for (int i = 0; i < c->binding.specialization->result_count; i++) {
        fg_tensor *buffer = c->options.buffers[i];
        if (buffer && writes_to_buffer(c, i))
            tensor_mark_written(buffer);
        else if (buffer)
            tensor_assign(buffer, c->binding.slots[c->program->input_count + i]);
    }
}

static void update_inputs(const call *c) {
    EACH (slot, c->binding.specialization->changed) {
        const effect *e = &c->program->effects[*slot];
        fg_tensor *input = c->binding.slots[*slot];
        if (e->written)
            tensor_mark_written(input);
        if (input->requires_grad != e->requires_grad)
            input->requires_grad = e->requires_grad;
    }
}

static void update_views(const call *c) {
    fg_tensor **slots = c->binding.slots;
    slot_list outputs = c->binding.specialization->outputs;
    for (int i = 0; c->rebased && i < outputs.count; i++)
        if (c->rebased[i])
            view_rebase(slots[outputs.at[i]], c->rebased[i]);
    for (int slot = c->program->input_count; slot < c->program->slot_count; slot++) {
        const effect *e = &c->program->effects[slot];
        if (e->same_as < 0 && e->base >= 0 && dtype_is_differentiable(e->dtype))
            view_link(slots[slot], slots[e->base]);
    }
}

static fg_status update_grads(const call *c) {
    const specialization *called = c->binding.specialization;
    fg_tensor **slots = c->binding.slots, **next = slots + c->program->input_count + called->result_count;
    fg_status status = FG_OK;
    EACH (update, called->grad_updates) // one owner may be the `grad` of another, and be dropped by it
        fg_tensor_retain(slots[update->owner]);
    EACH (update, called->grad_updates)
        if (!status)
            status = fg_tensor_set_grad(slots[update->owner], update->grad ? *next++ : NULL);
    EACH (update, called->grad_updates)
        fg_tensor_release(slots[update->owner]);
    return status;
}

static fg_status commit(const call *c) {
    if (c->variant->rooms)
        reshape_views(c);
    if (c->options.buffers)
        fill_buffers(c);
    update_inputs(c);
    if (c->node)
        record_end(c->node, c->binding.slots, c->buffers, c->binding.sizes);
    update_views(c);
    return update_grads(c);
}

static fg_tensor *tangent_of(const call *c, int slot) {
    const bool *reached = c->variant->derived.reached;
    if (!reached[slot])
        return slot < c->input_count && !c->program->effects[slot].written ? tangent_given(c, slot) : NULL;
    fg_tensor **tangent = c->buffers + c->program->forward->results.count;
    for (int earlier = 0; earlier < slot; earlier++)
        tangent += reached[earlier];
    return *tangent;
}

static void hand_over(const call *c, fg_tensor **results) {
    for (int i = 0; i < c->binding.specialization->result_count; i++) {
        int slot = c->program->input_count + i;
        results[i] = c->binding.slots[slot];
        c->binding.slots[slot] = NULL;
        if (c->options.tangents)
            c->options.result_tangents[i] = fg_tensor_retain(tangent_of(c, first_slot(c->program, slot)));
    }
}

static void end_call(call *c) {
    if (!c->program)
        return;
    for (int i = c->program->input_count; i < c->argument_count; i++)
        fg_tensor_release(c->arguments[i]);
    for (int slot = c->binding.specialization->signature.bound.count; slot < c->program->slot_count; slot++)
        fg_tensor_release(c->binding.slots[slot]);
    for (int i = 0; c->rebased && i < c->binding.specialization->outputs.count; i++)
        fg_tensor_release(c->rebased[i]);
    recycle_give(c->rebased);
    tape_release(c->node);
    recycle_give(c->arguments);
    binding_end(&c->binding);
}

/* It runs even if a C++ exception leaves the traced function. */
static void restore_threads(const call *c) {
    if (c->options.threads > 0)
        threads_override(c->outer_threads);
}

static void clear(fg_tensor **tensors, int count) {
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = NULL;
}

fg_status fg_call_with(fg_function *function, fg_tensor *const *inputs, int input_count, fg_tensor **results,
                       int result_count, const fg_call_options *options) {
    ON_EXIT(restore_threads) call c = {.input_count = input_count};
    fg_status status = choose_code(&c, "fg_call", function, inputs, options);
    status = status ? status : check_call(&c, results, result_count);
    status = status ? status : prepare(&c);
    status = status ? status : variant_run(c.variant, c.arguments, c.binding.sizes);
    status = status ? status : commit(&c);
    if (!status && c.node)
        watch_history(c.node, function, &c.binding, c.buffers);
    if (status || !c.options.tangents)
        clear(c.options.result_tangents, result_count);
    if (status)
        clear(results, result_count);
    else
        hand_over(&c, results);
    end_call(&c);
    return status;
}

fg_status fg_call(fg_function *function, fg_tensor *const *inputs, int input_count, fg_tensor **results,
                  int result_count) {
    return fg_call_with(function, inputs, input_count, results, result_count, NULL);
}

fg_status fg_compile(fg_function *function, fg_tensor *const *inputs, int input_count,
                     const fg_call_options *options, int *result_count) {
    ON_EXIT(restore_threads) call c = {.input_count = input_count};
    fg_status status = choose_code(&c, __func__, function, inputs, options);
    if (!status && result_count)
        *result_count = c.binding.specialization->result_count;
    end_call(&c);
    return status;
}
