/* Chooses what a call keeps for its backward.
 *
 * Saving a value costs a write and a read of memory, so a value is made again instead if it is a view, or a
 * few pointwise ops away from what is saved anyway. An input is kept only if a rule reads it: the caller may
 * change the others before backward, as in PyTorch. What is quantized is kept in its packed form.
 *
 * Checkpoints and a memory budget drop more than that: see passes/memory/passes.h. */
#include "passes/analysis/layouts.h"
#include "passes/analysis/work.h"
#include "passes/autodiff/graph.h"
#include "passes/autodiff/passes.h"
#include "passes/memory/passes.h"
#include "trace/autograd.h"
#include "trace/measure.h"
#include "trace/quantization.h"

/* Costs are in additions. */
enum { FUNCTION_COST = 4, RECOMPUTE_BUDGET = 10, TOO_COSTLY = RECOMPUTE_BUDGET + 1 };

typedef struct plan {
    program *p;
    const trace *source; /* the differentiated trace */
    trace *forward;

    /* By id. */
    bool *needed;
    bool *exact;    /* it is tested for equality, so it must not be rounded differently the second time */
    int *buffer_of; /* plus one */
} plan;

/* Whether `x` is a quantized tensor, or made from one by views, copies and casts. */
static bool is_decoded(const plan *s, const value *x) {
    for (primitive p;
         (p = node_primitive(x->node)) == PRIM_CONVERT || primitive_is_view(p) || node_is_identity(x->node);)
        x = x->node->operands.at[0];
    return x->node ? node_unpacks(x->node)
                   : x->id < s->p->input_count && s->source->parameters.at[x->id].scheme;
}

/* A `clone` of an input is how users protect it from their later writes, so it is no alias. */
static bool is_free(const plan *s, const node *n) {
    primitive p = node_primitive(n);
    if (n->results.count && is_decoded(s, n->results.at[0]))
        return true;
    if (p == PRIM_GRAFT && n->args[GRAFT_HISTORY].tensor == n->args[GRAFT_VALUE].tensor) {
        const value *copied = n->operands.at[0];
        while (primitive_is_view(node_primitive(copied->node)))
            copied = copied->node->operands.at[0];
        return copied->node != NULL;
    }
    return primitive_is_view(p) || node_is_identity(n) || p == PRIM_CONSTANT || p == PRIM_SIZE ||
           p == PRIM_IOTA || p == PRIM_LITERAL;
}

static int own_cost(const plan *s, const node *n) {
    primitive p = node_primitive(n);
    if (is_free(s, n))
        return 0;
    if (node_magnifies_rounding(n))
        return TOO_COSTLY;
    if (primitive_is_pointwise(p))
        return primitive_is_function(p) ? FUNCTION_COST : 1;
    return n->op->flags & OP_POINTWISE ? FUNCTION_COST : TOO_COSTLY;
}

/* By id, or NULL if neither a checkpoint nor a budget asks for any. */
static const bool *find_dropped(const plan *s, const joint *j) {
    bool *is_backward = NEW(bool, j->trace->nodes.count), is_asked = s->source->thrift.dropped_parts;
    EACH (n, j->trace->nodes) {
        is_backward[(*n)->index] = (*n)->index >= s->source->nodes.count;
        is_asked |= (*n)->origin.checkpoint != 0;
    }
    return is_asked ? choose_dropped(j->trace, is_backward, s->source->thrift.dropped_parts) : NULL;
}

static void need_operands_instead(plan *s, const node *n, const bool *is_dropped) {
    EACH (y, n->results) {
        int id = (*y)->id;
        if (!is_dropped[id] || !s->needed[id] || s->exact[id] || s->buffer_of[id])
            continue;
        s->needed[id] = false;
        for (int i = 0; i < n->operands.count; i++)
            s->needed[n->operands.at[i]->id] |= carries_elements(n, i);
    }
}

/* Marks what the backward nodes read; or what that is a view of, or is to be made again from. */
static void find_needs(plan *s, const joint *j) {
    bool *is_forward = NEW(bool, j->trace->value_count);
    for (int id = 0; id < s->source->value_count; id++)
        is_forward[id] = true;
    s->needed = joint_roots(s->p, j);
    s->exact = NEW(bool, j->trace->value_count);
    const bool *live = mark_ancestors(j->trace, s->needed, is_forward, carries_elements);
    const bool *is_dropped = find_dropped(s, j);

    for (int index = j->trace->nodes.count - 1; index >= 0; index--) {
        const node *n = j->trace->nodes.at[index];
        if (live[index] && node_primitive(n) == PRIM_EQ)
            EACH (x, n->operands)
                s->exact[(*x)->id] |= dtype_is_differentiable((*x)->dtype);
        if (is_dropped && !is_free(s, n))
            need_operands_instead(s, n, is_dropped);
        if (!is_free(s, n) || !n->operands.count)
            continue;
        int view = n->results.at[0]->id, viewed = n->operands.at[0]->id;
        s->exact[viewed] |= s->exact[view];
        if (is_forward[view] && s->needed[view] && !s->buffer_of[view]) {
            s->needed[view] = false;
            s->needed[viewed] = true;
        }
    }
}

static int buffer_for(plan *s, value *x) {
    if (!s->buffer_of[x->id]) {
        PUSH(s->forward->results, (result){x, dense_strides(x->shape)});
        s->buffer_of[x->id] = s->forward->results.count;
    }
    return s->buffer_of[x->id] - 1;
}

static bool is_overwritten(const trace *t, const parameter *input) {
    if (input->storage)
        EACH (other, t->parameters)
            if (other->storage == input->storage && other->final)
                return true;
    return input->final;
}

static saved_tensor keep_input(plan *s, int slot) {
    const parameter *input = &s->source->parameters.at[slot];
    return (saved_tensor){slot, is_overwritten(s->source, input) ? buffer_for(s, input->value) : -1};
}

static void choose_saved(plan *s) {
    int *cost = NEW(int, s->source->value_count);
    for (int slot = 0; slot < s->p->input_count; slot++) {
        int id = s->source->parameters.at[slot].value->id;
        cost[id] = s->needed[id] ? 0 : TOO_COSTLY;
        if (s->needed[id]) {
            saved_tensor kept = keep_input(s, slot);
            PUSH(s->p->saved, kept.buffer < 0 ? kept : (saved_tensor){-1, kept.buffer});
        }
    }
    EACH (n, s->source->nodes) {
        int total = own_cost(s, *n);
        for (int i = 0; i < (*n)->operands.count && total < TOO_COSTLY; i++)
            total += carries_elements(*n, i) ? cost[(*n)->operands.at[i]->id] : 0;
        EACH (y, (*n)->results) {
            int id = (*y)->id;
            bool saves =
                s->needed[id] && (total >= TOO_COSTLY || (total > 0 && (s->exact[id] || s->buffer_of[id])));
            cost[id] = saves ? 0 : total;
            if (saves)
                PUSH(s->p->saved, (saved_tensor){-1, buffer_for(s, *y)});
        }
    }
}

/* The inputs whose elements the gradients are made from, and the leaves that they are functions of. */
static void choose_sources(plan *s, const joint *j) {
    bool *read = joint_roots(s->p, j), *involved = joint_roots(s->p, j);
    mark_ancestors(j->trace, read, NULL, carries_elements);
    mark_ancestors(j->trace, involved, NULL, carries_anything);
    for (int slot = 0; slot < s->p->slot_count; slot++) {
        const value *leaf = s->p->ports->leaves.at[slot];
        if (slot < s->p->input_count && read[s->source->parameters.at[slot].value->id])
            PUSH(s->p->sources, keep_input(s, slot));
        else if (leaf && involved[leaf->id])
            PUSH(s->p->sources, (saved_tensor){slot, -1});
    }
}

/* For matrices alone, another order is not worth decomposing the trace once more. */
static bool has_saved_images(const plan *s) {
    for (int i = s->p->ports->buffers.count; i < s->forward->results.count; i++)
        if (s->forward->results.at[i].value->shape.rank > 2)
            return true;
    return false;
}

/* No one else sees what is only saved. So it lies as it is computed: channels last, after a convolution. */
static void lay_out_saved(plan *s) {
    if (!has_saved_images(s) || trace_measures(s->forward))
        return;
    const trace *sized =
        trace_has_names(s->forward) ? trace_with_sizes(s->forward, current_sizes->typical) : s->forward;
    trace *primitives = trace_copy(sized, KEEP_PRIMITIVES);
    int first = s->p->ports->buffers.count;
    for (int i = first; i < primitives->results.count; i++)
        primitives->results.at[i].strides.rank = 0; // so that no order is wanted
    const shape *layouts = choose_layouts(primitives);
    for (int i = first; i < s->forward->results.count; i++) {
        result *kept = &s->forward->results.at[i];
        const value *made = primitives->results.at[i].value;
        if (made->dtype == kept->value->dtype)
            kept->strides = strides_in_order(kept->value->shape, order_of(made->shape, layouts[made->id]));
    }
}

void plan_backward(program *p) {
    plan s = {p, p->stages[STAGE_DIFFERENTIATED], .forward = trace_extend(p->stages[STAGE_DIFFERENTIATED])};
    p->forward = s.forward;
    s.buffer_of = NEW(int, s.source->value_count);
    EACH (buffer, p->ports->buffers) {
        PUSH(s.forward->results, *buffer);
        s.buffer_of[buffer->value->id] = s.forward->results.count;
    }

    for (int slot = 0; slot < p->slot_count; slot++)
        p->has_backward |= p->effects[slot].new_history;
    const bool *present = all_cotangents(p);
    if (!present)
        return;
    joint j = joint_trace(p, (derivative_request){present});
    find_needs(&s, &j);
    choose_saved(&s);
    choose_sources(&s, &j);
    lay_out_saved(&s);
}
