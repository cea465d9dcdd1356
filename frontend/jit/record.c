#include "frontend/jit/record.h"

#include "runtime/recycle.h"
#include "runtime/tape.h"

#include <string.h>

/* Holds a tensor's memory and none of its history, which would lead back to the node. */
typedef struct kept_tensor {
    fg_tensor *elements; /* NULL once it is freed */
    uint64_t version;
} kept_tensor;

typedef struct record {
    specialization *called;
    bool meta;
    int64_t *sizes;     /* the call's named sizes, which lie after `kept`; or NULL */
    kept_tensor kept[]; /* the program's `saved`, then its `sources` */
} record;

static int kept_count(const program *p) {
    return p->saved.count + p->sources.count;
}

static saved_tensor kept_at(const program *p, int index) {
    return index < p->saved.count ? p->saved.at[index] : p->sources.at[index - p->saved.count];
}

static void forget(tape_node *node) {
    record *call = node->state;
    for (int i = 0; i < kept_count(call->called->program); i++) {
        fg_tensor_release(call->kept[i].elements);
        call->kept[i].elements = NULL;
    }
}

static void destroy(tape_node *node) {
    forget(node);
    specialization_release(((record *)node->state)->called);
}

/* A leaf's edge as a history: a node that hands its cotangent on. */

static fg_status hand_on(tape_node *node, bool create_graph) {
    (void)create_graph;
    node->edges[0].gradient = fg_tensor_retain(node->cotangents[0]);
    return FG_OK;
}

static void keeps_nothing(tape_node *node) {
    (void)node;
}

static fg_status continue_along(fg_tensor *tensor, const edge *along) {
    static const tape_methods methods = {hand_on, keeps_nothing, keeps_nothing};
    if (!along->leaf) {
        tensor_set_history(tensor, along->history);
        return FG_OK;
    }
    tape_node *node = tape_node_new(&methods, 1, 1, 0);
    if (!node)
        return FG_ERROR_MEMORY;
    node->name = "alias";
    node->edges[0].leaf = fg_tensor_retain(along->leaf);
    tensor_set_history(tensor, (history){node, 0});
    tape_release(node);
    return FG_OK;
}

/* Backward. */

static fg_status check_kept(const record *call, int index) {
    const specialization *called = call->called;
    const kept_tensor *kept = &call->kept[index];
    if (!kept->elements)
        return report(
            FG_ERROR_AUTOGRAD,
            "backward through a call of `%s` a second time, but what it saved was freed by the first; set "
            "retain_graph there, or call it again",
            called->name);
    if (fg_tensor_version(kept->elements) == kept->version)
        return FG_OK;
    saved_tensor which = kept_at(called->program, index);
    bool is_input = which.buffer < 0 && which.slot < called->signature.bound.count;
    return report(
        FG_ERROR_AUTOGRAD,
        "backward through `%s` needs %s, a %s, which has been written to since that call; write after "
        "backward, or to a copy",
        called->name, is_input ? called->signature.trace->parameters.at[which.slot].value->name : "a result",
        TYPE_OF(kept->elements));
}

/* A source as it was before the call, history included. */
static fg_status restore_source(const tape_node *node, int index, fg_tensor **restored) {
    const record *call = node->state;
    if (!(*restored = fg_tensor_detach(call->kept[index].elements)))
        return FG_ERROR_MEMORY;
    int slot = kept_at(call->called->program, index).slot;
    for (int i = 0; i < node->edge_count; i++)
        if (call->called->edges.at[i] == slot)
            return continue_along(*restored, &node->edges[i]);
    return FG_OK;
}

/* Zeros of the parameter's type, for a source that was freed and is not read. */
static fg_status stand_in(const parameter *unread, fg_tensor **made) {
    const value *typed = unread->value;
    *made = fg_tensor_new_strided(typed->dtype, shape_to_public(typed->shape), (int64_t[MAX_RANK]){0});
    return *made ? FG_OK : FG_ERROR_MEMORY;
}

static fg_status gather_kept(const tape_node *node, const variant *chosen, int parameter_index,
                             fg_tensor **into) {
    const record *call = node->state;
    bool recomputing = chosen->kind == VARIANT_RECOMPUTING_BACKWARD;
    int index = parameter_index + (recomputing ? call->called->program->saved.count : 0);
    fg_status status = chosen->reads[parameter_index] ? check_kept(call, index) : FG_OK;
    if (status)
        return status;
    if (!recomputing) {
        *into = fg_tensor_retain(call->kept[index].elements);
        return FG_OK;
    }
    return call->kept[index].elements
               ? restore_source(node, index, into)
               : stand_in(&chosen->derived.trace->parameters.at[parameter_index], into);
}

static fg_status gather_parameters(const tape_node *node, const variant *chosen, fg_tensor **tensors) {
    const program *p = ((const record *)node->state)->called->program;
    bool recomputing = chosen->kind == VARIANT_RECOMPUTING_BACKWARD;
    int count = recomputing ? p->sources.count : p->saved.count;
    fg_status status = FG_OK;
    for (int i = 0; !status && i < count; i++)
        status = gather_kept(node, chosen, i, &tensors[i]);
    for (int i = 0; !status && i < node->output_count; i++) {
        fg_tensor *cotangent = node->cotangents[i];
        if (cotangent &&
            !(tensors[count++] = recomputing ? fg_tensor_retain(cotangent) : tensor_row_major(cotangent)))
            status = FG_ERROR_MEMORY;
    }
    return status;
}

static fg_status compute_gradients(const variant *chosen, fg_tensor **tensors, int64_t *sizes) {
    int parameter_count = chosen->derived.trace->parameters.count;
    if (chosen->function)
        return fg_call(chosen->function, tensors, parameter_count, tensors + parameter_count,
                       chosen->derived.trace->results.count);
    fg_status status = variant_allocate(chosen, tensors, sizes);
    return status ? status : variant_run(chosen, tensors, sizes);
}

static fg_status run_variant(tape_node *node, const variant *chosen) {
    const specialization *called = ((const record *)node->state)->called;
    int parameter_count = chosen->derived.trace->parameters.count;
    int count = parameter_count + chosen->derived.trace->results.count;
    fg_tensor **tensors = recycle_take_zeroed((size_t)count * sizeof *tensors);
    if (!tensors)
        return FG_ERROR_MEMORY;
    fg_status status = gather_parameters(node, chosen, tensors);
    if (!status)
        status = compute_gradients(chosen, tensors, ((const record *)node->state)->sizes);
    for (int i = 0, next = parameter_count; !status && i < node->edge_count; i++)
        if (chosen->derived.reached[called->edges.at[i]])
            node->edges[i].gradient = fg_tensor_retain(tensors[next++]);
    for (int i = 0; i < count; i++)
        fg_tensor_release(tensors[i]);
    recycle_give(tensors);
    return status;
}

static fg_status backward(tape_node *node, bool create_graph) {
    const record *call = node->state;
    bool *present = recycle_take_zeroed((size_t)call->called->program->slot_count);
    if (!present)
        return FG_ERROR_MEMORY;
    bool meta = call->meta;
    for (int i = 0; i < node->output_count; i++) {
        present[call->called->outputs.at[i]] = node->cotangents[i] != NULL;
        meta |= node->cotangents[i] && tensor_is_meta(node->cotangents[i]);
    }
    const variant *chosen = NULL;
    variant_kind kind = create_graph ? VARIANT_RECOMPUTING_BACKWARD : VARIANT_BACKWARD;
    fg_status status =
        specialization_variant(call->called, kind, meta, (derivative_request){present}, call->sizes, &chosen);
    recycle_give(present);
    return status ? status : run_variant(node, chosen);
}

/* Recording. */

static size_t size_bytes(const specialization *called) {
    return sizes_of(called) ? (size_t)sizes_of(called)->count * sizeof(int64_t) : 0;
}

tape_node *record_begin(specialization *called, fg_tensor *const *slots, fg_tensor *const *buffers,
                        bool meta) {
    static const tape_methods methods = {backward, forget, destroy};
    const program *p = called->program;
    tape_node *node =
        tape_node_new(&methods, called->edges.count, called->outputs.count,
                      sizeof(record) + (size_t)kept_count(p) * sizeof(kept_tensor) + size_bytes(called));
    if (!node)
        return NULL;
    node->name = called->name;
    record *call = node->state;
    call->called = specialization_retain(called);
    call->meta = meta;
    call->sizes = size_bytes(called) ? (int64_t *)&call->kept[kept_count(p)] : NULL;
    for (int i = 0; i < called->edges.count; i++)
        node->edges[i] = edge_to(slots[called->edges.at[i]]);
    for (int i = 0; i < kept_count(p); i++) {
        saved_tensor which = kept_at(p, i);
        call->kept[i].elements =
            fg_tensor_detach(which.buffer < 0 ? slots[which.slot] : buffers[which.buffer]);
        if (!call->kept[i].elements) {
            tape_release(node);
            return NULL;
        }
    }
    return node;
}

void record_end(tape_node *node, fg_tensor *const *slots, fg_tensor *const *buffers, const int64_t *sizes) {
    record *call = node->state;
    if (call->sizes)
        memcpy(call->sizes, sizes, size_bytes(call->called));
    for (int i = 0; i < kept_count(call->called->program); i++) {
        saved_tensor which = kept_at(call->called->program, i);
        const fg_tensor *now = which.buffer < 0 ? slots[which.slot] : buffers[which.buffer];
        if (call->sizes && !now->scheme) // the call may have measured its shape
            tensor_set_layout(call->kept[i].elements, &now->shape, &now->strides, now->offset);
        call->kept[i].version = fg_tensor_version(now);
    }

    for (int i = 0; i < node->output_count; i++)
        tensor_set_history(slots[call->called->outputs.at[i]], (history){node, i});
}
