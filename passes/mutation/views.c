/* Derives views: which tensors share memory, and where in it they lie.
 *
 * Opening the ops that may view or write leaves a handful of primitives to understand. One walk then follows
 * strides from the parameters on, and settles each op whose answer depends on them. */
#include <limits.h>
#include <string.h>

#include "passes/mutation/passes.h"
#include "trace/autograd.h"
#include "trace/build.h"
#include "trace/quantization.h"

typedef struct walk {
    rewrite r;
    const bool *one_of_many; /* by id in the opened trace */
    VECTOR(alias) aliases;
} walk;

static bool is_named(const node *n, const char *name) {
    return strcmp(n->op->name, name) == 0;
}

static bool keeps_dim_order(const node *n) {
    primitive p = node_primitive(n);
    autograd_op which = autograd_op_of(n);
    return (n->op->flags & OP_POINTWISE) || primitive_is_pointwise(p) || p == PRIM_GRAFT ||
           which == AUTOGRAD_NEW_LEAF || which == AUTOGRAD_TIE || is_named(n, "clone");
}

static strided place_of_new_tensor(const walk *w, const value *x) {
    const node *n = x->node;
    if (!keeps_dim_order(n))
        return strided_dense(x->shape);
    strided *operands = NEW(strided, n->operands.count);
    int count = 0;
    EACH (operand, n->operands)
        if ((*operand)->shape.rank <= x->shape.rank)
            operands[count++] = w->aliases.at[(*operand)->id].place;
    return strided_like(x->shape, operands, count);
}

static bool has_negative_stride(const strided *x) {
    for (int dim = 0; dim < x->strides.rank; dim++)
        if (x->strides.at[dim] < 0)
            return true;
    return false;
}

static alias owner(const value *x, strided place) {
    return (alias){.place = place, .root = x, .changed_at = INT_MAX, .scheme = node_scheme(x->node)};
}

static alias alias_of(const walk *w, const value *x) {
    const node *n = x->node;
    bool detaches = autograd_op_of(n) == AUTOGRAD_DETACH;
    if (!detaches && !primitive_is_view(node_primitive(n)))
        return owner(x, place_of_new_tensor(w, x));

    const alias *parent = &w->aliases.at[n->operands.at[0]->id];
    alias view = *parent;
    view.parent = n->operands.at[0];
    if (detaches && parent->parent && autograd_op_of(view.parent->node) == AUTOGRAD_DETACH)
        view.parent = parent->parent; // so that a loop that detaches makes no chain
    view.scheme = detaches ? parent->scheme : NULL;
    if (detaches)
        view.frozen_by = NULL;
    else if (n->no_grad)
        view.frozen_by = n;

    if (node_primitive(n) == PRIM_RESHAPE)
        strided_reshape(&parent->place, x->shape, &view.place);
    else if (!detaches)
        view.place = strided_view(&parent->place, n);

    /* PyTorch has no negative strides: its flips copy. */
    return has_negative_stride(&view.place) ? owner(x, strided_dense(x->shape)) : view;
}

static void describe(walk *w, values made) {
    EACH (x, made) {
        REQUIRE((*x)->id == w->aliases.count, FG_ERROR_INTERNAL, "an opened op was not recorded whole");
        alias described = alias_of(w, *x);
        PUSH(w->aliases, described);
    }
}

static value *settle_contiguous(walk *w, value *x) {
    if (strided_is_contiguous(&w->aliases.at[x->id].place))
        return x;
    value *copy = CALL("contiguous", x);
    describe(w, one(copy));
    return copy;
}

static value *settle_reshape(walk *w, value *x, shape sizes, bool may_copy) {
    strided place = w->aliases.at[x->id].place, reshaped;
    if (!strided_reshape(&place, sizes, &reshaped)) {
        REQUIRE(may_copy, FG_ERROR_SHAPE,
                "%s with strides %s has no view of shape %s; use reshape, which copies", value_type_text(x),
                shape_text(place.strides), shape_text(sizes));
        x = settle_contiguous(w, x);
    }
    values view = apply(primitive_op(PRIM_RESHAPE), (arg[]){ARG(x), ARG(sizes)});
    describe(w, view);
    return view.at[0];
}

static void settle(walk *w, const node *n) {
    rewrite_enter(n);
    value *x = n->operands.count ? w->r.map[n->operands.at[0]->id] : NULL;
    bool reshapes = node_primitive(n) == PRIM_RESHAPE;
    if (reshapes || is_named(n, "view"))
        rewrite_bind(&w->r, n, one(settle_reshape(w, x, n->results.at[0]->shape, reshapes)));
    else if (is_named(n, "contiguous"))
        rewrite_bind(&w->r, n, one(settle_contiguous(w, x)));
    else
        describe(w, rewrite_node(&w->r, n));

    EACH (y, n->results) {
        const value *made = w->r.map[(*y)->id];
        alias *view = &w->aliases.at[made->id];
        if (w->one_of_many[(*y)->id] && view->parent && !view->frozen_by)
            view->frozen_by = made->node;
    }
}

static void note_writes(const trace *t, alias *aliases) {
    int *next_write = NEW(int, t->value_count); /* by root, plus one */
    for (int i = t->nodes.count - 1; i >= 0; i--) {
        const node *n = t->nodes.at[i];
        if (node_primitive(n) == PRIM_WRITE)
            next_write[aliases[n->operands.at[0]->id].root->id] = i + 1;
        EACH (x, n->results)
            if (next_write[aliases[(*x)->id].root->id])
                aliases[(*x)->id].changed_at = next_write[aliases[(*x)->id].root->id] - 1;
    }
    EACH (p, t->parameters)
        if (next_write[p->value->id])
            aliases[p->value->id].changed_at = next_write[p->value->id] - 1;
}

/* Opens the ops that view or write, and merges the parameters that are one tensor. */
static const trace *open_ops(const trace *captured, views *v) {
    rewrite r = rewrite_begin(captured, KEEP_PURE);
    EACH (p, captured->parameters)
        if (p->same_as >= 0)
            r.map[p->value->id] = r.map[captured->parameters.at[p->same_as].value->id];
    EACH (n, captured->nodes) {
        rewrite_node(&r, *n);
        EACH (x, (*n)->results)
            v->done_at[(*x)->id] = current_trace->nodes.count;
    }
    v->tensor_of = r.map;
    return rewrite_end(&r);
}

static const bool *find_many_views(const trace *captured, const trace *opened, value *const *map) {
    bool *one_of_many = NEW(bool, opened->value_count);
    EACH (n, captured->nodes)
        if ((*n)->op->flags & OP_MANY_VIEWS)
            EACH (x, (*n)->results)
                one_of_many[map[(*x)->id]->id] = true;
    return one_of_many;
}

views derive_views(const trace *captured) {
    views v = {.done_at = NEW(int, captured->value_count)};
    const trace *opened = open_ops(captured, &v);

    walk w = {rewrite_begin(opened, KEEP_PURE), find_many_views(captured, opened, v.tensor_of), {0}};
    EACH (p, current_trace->parameters) {
        PUSH(w.aliases, owner(p->value, (strided){p->value->shape, p->strides, 0}));
        w.aliases.at[p->value->id].scheme = p->scheme;
    }
    int *new_time = NEW(int, opened->nodes.count + 1);
    EACH (n, opened->nodes) {
        settle(&w, *n);
        new_time[(*n)->index + 1] = current_trace->nodes.count;
    }
    v.trace = rewrite_end(&w.r);
    v.aliases = w.aliases.at;
    note_writes(v.trace, v.aliases);

    for (int id = 0; id < captured->value_count; id++)
        if (v.tensor_of[id]) {
            v.tensor_of[id] = w.r.map[v.tensor_of[id]->id];
            v.done_at[id] = new_time[v.done_at[id]];
        }
    return v;
}
