/* Reads off the side tables what a call does to its caller's tensors: their flags and history afterwards, and
 * whose memory each result lives in. */
#include "passes/mutation/passes.h"
#include "trace/op.h"

typedef struct survey {
    const views *v;
    const flag_table *flags;
    effect *effects;
    ports *tensors;

    /* By id. Slots and buffers are stored plus one, so that zero is none. */
    int *first_slot, *buffer_of;
    int *sharers; /* of a root: the distinct tensors among the slots that live in it */
} survey;

static effect plain_effect(fg_dtype dtype, shape sizes) {
    return (effect){.dtype = dtype,
                    .sizes = sizes,
                    .same_as = -1,
                    .is_leaf = true,
                    .input = -1,
                    .buffer = -1,
                    .base = -1};
}

static const flag *last_flag(const survey *s, const value *x) {
    return flag_at(s->flags, x, s->v->trace->nodes.count);
}

static void enter_slot(survey *s, int slot, const value *x) {
    effect *e = &s->effects[slot];
    const flag *last = last_flag(s, x);
    *e = plain_effect(x->dtype, x->shape);
    e->requires_grad = last->requires_grad;
    e->is_leaf = last->is_leaf;
    e->same_as = s->first_slot[x->id] - 1;
    if (e->same_as < 0) {
        s->first_slot[x->id] = slot + 1;
        s->sharers[s->v->aliases[x->id].root->id]++;
    }
}

static void describe_input(survey *s, int slot, const parameter *p) {
    effect *e = &s->effects[slot];
    e->written = s->v->aliases[p->value->id].writes > 0;
    e->new_history = last_flag(s, p->value)->reason == FLAG_WRITTEN;
    if (e->new_history && !e->written) { // it is the caller's tape that takes a relative's history to it
        e->new_history = false;
        e->requires_grad = p->requires_grad;
        e->is_leaf = p->is_leaf;
    }
    e->takes_gradient = e->requires_grad && (p->requires_grad || e->is_leaf);
    s->tensors->outputs.at[slot] = e->written ? p->value : NULL;
    s->tensors->leaves.at[slot] = e->takes_gradient ? p->value : NULL;
}

static int add_buffer(survey *s, const value *x, shape strides) {
    if (s->v->aliases[x->id].scheme) // its bytes have no place for a size
        shape_fixed(x->shape);
    if (!s->buffer_of[x->id]) {
        PUSH(s->tensors->buffers, (result){(value *)x, strides, s->v->aliases[x->id].scheme});
        s->buffer_of[x->id] = s->tensors->buffers.count;
    }
    return s->buffer_of[x->id] - 1;
}

/* A view that shares its memory with no other slot is as good as a copy, and may be far smaller. So is a view
 * of a quantized tensor, since neither can be written. No real tensor has its conjugate as a flag, so such a
 * view has to be a copy. */
static void place_result(survey *s, effect *e, const value *x) {
    const alias *view = &s->v->aliases[x->id];
    const value *root = view->root;
    strided place = view->place;
    bool shares = view->scheme == s->v->aliases[root->id].scheme && !view->is_conjugated;
    if (shares && !root->node) {
        e->input = s->first_slot[root->id] - 1;
    } else if (shares && s->sharers[root->id] > 1) {
        e->buffer = add_buffer(s, root, s->v->aliases[root->id].place.strides);
    } else {
        if (x != root || !x->node) // a fresh tensor is dense already, and keeps even the strides of its 1s
            place = strided_like(x->shape, &view->place, 1);
        e->buffer = add_buffer(s, x, place.strides);
    }
    e->strides = place.strides;
    e->offset = shape_count(x->shape) ? place.offset : 0;
}

static void describe_result(survey *s, int slot, value *x) {
    effect *e = &s->effects[slot];
    const value *base = base_at(s->flags, x, s->v->trace->nodes.count);
    place_result(s, e, x);
    const alias *of_base = &s->v->aliases[base->id];
    bool is_copy = of_base->scheme || of_base->is_conjugated || s->v->aliases[x->id].is_conjugated;
    e->base = base == x || is_copy ? -1 : s->first_slot[base->id] - 1;
    e->new_history = !e->is_leaf;
    e->takes_gradient = e->requires_grad && e->is_leaf && base == x;
    s->tensors->outputs.at[slot] = x;
    s->tensors->leaves.at[slot] = e->takes_gradient ? x : NULL;
}

static void note_writes_in_grad_mode(survey *s) {
    EACH (n, s->v->trace->nodes)
        if (node_primitive(*n) == PRIM_WRITE && !(*n)->no_grad) {
            const value *base = base_at(s->flags, (*n)->operands.at[0], (*n)->index);
            origin *first = base->node ? NULL : &s->effects[s->first_slot[base->id] - 1].write_in_grad_mode;
            if (first && !first->op)
                *first = (origin){(*n)->origin.location, (*n)->origin.op ? (*n)->origin.op : (*n)->op->name};
        }
}

effect *derive_effects(const views *v, const flag_table *flags, bool draws, ports *tensors) {
    const trace *t = v->trace;
    int inputs = t->parameters.count + draws, slots = inputs + t->results.count, ids = t->value_count;
    survey s = {v, flags, NEW(effect, slots), tensors, NEW(int, ids), NEW(int, ids), NEW(int, ids)};
    tensors->outputs = no_values(slots);
    tensors->leaves = no_values(slots);

    for (int i = 0; i < t->parameters.count; i++) {
        const parameter *p = &t->parameters.at[i];
        enter_slot(&s, i, p->same_as < 0 ? p->value : t->parameters.at[p->same_as].value);
        if (p->same_as < 0)
            describe_input(&s, i, p);
    }
    if (draws) {
        s.effects[inputs - 1] = plain_effect(FG_I64, SHAPE(2));
        s.effects[inputs - 1].written = true;
    }
    for (int i = 0; i < t->results.count; i++)
        enter_slot(&s, inputs + i, t->results.at[i].value);
    for (int i = 0; i < t->results.count; i++)
        if (s.effects[inputs + i].same_as < 0)
            describe_result(&s, inputs + i, t->results.at[i].value);
    note_writes_in_grad_mode(&s);
    return s.effects;
}
