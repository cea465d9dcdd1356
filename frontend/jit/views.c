/* Both directions are ordinary differentiable calls, on an index of where each element of the view lies in
 * the base. Only the history of their result is kept: the memory already holds the right values. */
#include "frontend/jit/views.h"

#include "frontend/jit/eager.h"

void view_link(fg_tensor *view, fg_tensor *viewed) {
    bool is_own_leaf = viewed->requires_grad && !viewed->history.node;
    view->base = fg_tensor_retain(viewed->base && !is_own_leaf ? viewed->base : viewed);
    view->era = view->base->era;
}

/* For each element of the view, its row-major position in the base. */
static fg_tensor *positions_in_base(const fg_tensor *view) {
    const fg_tensor *base = view->base;
    int64_t size = dtype_size(base->dtype);
    fg_tensor *numbers = fg_tensor_new(FG_I64, shape_to_public(base->shape), NULL);
    fg_tensor *memory = fg_tensor_new_strided(FG_I64, shape_to_public(base->shape), base->strides.at);
    fg_tensor *positions = NULL;
    if (numbers && memory) {
        for (int64_t i = 0, count = fg_tensor_count(numbers); i < count; i++)
            ((int64_t *)numbers->data)[i] = i;
        tensor_assign(memory, numbers);
        positions = tensor_view(memory, &view->shape, &view->strides, (view->offset - base->offset) / size);
    }
    fg_tensor_release(numbers);
    fg_tensor_release(memory);
    return positions;
}

/* Reads the view out of `base`; or, if `written` is not NULL, puts that in its place. */
static fg_status trace_through(const fg_tensor *view, fg_tensor *base, fg_tensor *written,
                               fg_tensor **result) {
    if (view->dtype != base->dtype)
        return report(FG_ERROR_UNSUPPORTED,
                      "a %s that a call returned is a view of a %s, and history cannot follow a later write "
                      "from one to the other; take the view inside the call that writes",
                      TYPE_OF(view), TYPE_OF(base));
    fg_tensor *positions = positions_in_base(view);
    if (!positions)
        return FG_ERROR_MEMORY;
    fg_tensor *inputs[] = {base, positions, written};
    bool grad_enabled = fg_set_grad_enabled(true);
    fg_status status =
        eager_run(written ? EAGER_WRITE_VIEW : EAGER_READ_VIEW, inputs, written ? 3 : 2, result);
    fg_set_grad_enabled(grad_enabled);
    fg_tensor_release(positions);
    return status;
}

fg_status view_refresh(fg_tensor *tensor) {
    fg_tensor *fresh = NULL;
    fg_status status = tensor_is_outdated(tensor) ? trace_through(tensor, tensor->base, NULL, &fresh) : FG_OK;
    if (fresh)
        tensor_set_history(tensor, fresh->history);
    fg_tensor_release(fresh);
    return status;
}

fg_status view_plan_rebase(fg_tensor *view, history written, fg_tensor *before, fg_tensor **planned) {
    fg_tensor *stand_in = fg_tensor_detach(view);
    if (!stand_in)
        return FG_ERROR_MEMORY;
    tensor_set_history(stand_in, written);
    fg_status status = trace_through(view, before, stand_in, planned);
    fg_tensor_release(stand_in);
    return status;
}

void view_rebase(fg_tensor *view, const fg_tensor *planned) {
    tensor_set_history(view->base, planned->history);
    view->era = view->base->era;
}

static fg_status refuse(fg_status status, origin write, const char *name, const char *reason) {
    report(status, "%s: cannot write in place to `%s`, %s", write.op, name, reason);
    return write.location.file
               ? report(status, "%s:%d: %s", write.location.file, write.location.line, fg_last_error())
               : status;
}

fg_status views_check_writes(const binding *call) {
    const specialization *called = call->specialization;
    EACH (slot, called->changed) {
        const effect *e = &called->program->effects[*slot];
        if (!e->write_in_grad_mode.op)
            continue;
        const fg_tensor *base = call->slots[*slot]->base;
        const char *name = called->signature.trace->parameters.at[*slot].value->name;
        if (base && base->requires_grad && !base->history.node)
            return refuse(FG_ERROR_AUTOGRAD, e->write_in_grad_mode, name,
                          "a view of a leaf that requires grad; write it under no_grad, or write to a clone");
    }
    return FG_OK;
}
