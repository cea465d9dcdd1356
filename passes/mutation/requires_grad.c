/* Derives which tensors require grad, and when.
 *
 * A flag changes with `requires_grad_` and with writes, so each tensor has a timeline. A view has none: its
 * flag is worked out from its base's whenever it is asked for, and so cannot go stale. */
#include "passes/autodiff/graph.h"
#include "passes/mutation/passes.h"
#include "trace/arguments.h"
#include "trace/autograd.h"

typedef struct change {
    int after; /* the node that made it, or -1 */
    const flag *flag;
} change;

typedef struct timeline {
    VECTOR(change) changes; /* a view has none, until `requires_grad_` makes it a leaf */
    const value *base;      /* of a view */
    const flag *at_first;   /* of a view */
} timeline;

struct flag_table {
    const views *v;
    VECTOR(timeline) timelines;      /* by id */
    int parameter_count, node_count; /* how far it has come */
};

static const flag *new_flag(flag made) {
    return COPY(flag, &made, 1);
}

static const flag *own_flag_at(const flag_table *flags, const value *x, int time) {
    const timeline *line = &flags->timelines.at[x->id];
    int low = 0, high = line->changes.count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (line->changes.at[middle].after < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? line->changes.at[low - 1].flag : NULL;
}

const value *base_at(const flag_table *flags, const value *x, int time) {
    return own_flag_at(flags, x, time) ? x : flags->timelines.at[x->id].base;
}

static const flag *view_flag(const value *view, const flag *source, bool has_history) {
    return new_flag((flag){source->requires_grad, !source->requires_grad || !has_history,
                           source->requires_grad ? FLAG_INHERITED : FLAG_NO_OPERAND, view, view->node->origin,
                           source});
}

/* A view gets its history when it is made, and again after each write to its memory. */
const flag *flag_at(const flag_table *flags, const value *x, int time) {
    const flag *own = own_flag_at(flags, x, time);
    if (own)
        return own;
    const timeline *line = &flags->timelines.at[x->id];
    const flag *base = own_flag_at(flags, line->base, time), *first = line->at_first;
    if (!first->is_leaf || (!first->requires_grad && !base->requires_grad))
        return first;
    return view_flag(x, base, flags->v->aliases[x->id].changed_at < time && !x->node->no_grad);
}

bool flag_is_borrowed(const flag_table *flags, const value *x, int time) {
    const flag *now = flag_at(flags, x, time);
    return now->requires_grad && now->is_leaf && base_at(flags, x, time) != x;
}

static void set_flag(flag_table *flags, const value *x, int after, flag now) {
    now.tensor = x;
    now.made_at = after;
    PUSH(flags->timelines.at[x->id].changes, (change){after, new_flag(now)});
}

/* A result of a `jvp` or a `vmap` has nothing to do with the outputs but its own. */
static bool may_depend(const node *n, const value *x, int operand) {
    autograd_op which = autograd_op_of(n);
    if (which != AUTOGRAD_JVP && which != AUTOGRAD_VMAP)
        return true;
    return operand < n->results.count ? n->results.at[operand] == x : which == AUTOGRAD_JVP;
}

static flag result_flag(const flag_table *flags, const node *n, const value *x) {
    flag made = {.is_leaf = true, .reason = FLAG_NO_OPERAND, .origin = n->origin};
    if (autograd_op_of(n) == AUTOGRAD_NEW_LEAF)
        return (flag){true, true, FLAG_SET, .origin = n->origin};
    for (int i = 0; i < n->operands.count && !made.requires_grad; i++) {
        if (!may_depend(n, x, i))
            continue;
        const flag *operand = flag_at(flags, n->operands.at[i], n->index);
        if (!operand->requires_grad) {
            if (!made.from || (made.reason == FLAG_NO_OPERAND && made.from->reason == FLAG_INPUT))
                made.from = operand;
            continue;
        }
        if (made.reason == FLAG_NO_GRAD) // the better explanation
            break;
        made.from = operand;
        made.reason = !dtype_is_differentiable(x->dtype) ? FLAG_NOT_FLOAT
                      : !passes_history(n, i)            ? FLAG_DETACHED
                      : !records_history(n)              ? FLAG_NO_GRAD
                                                         : FLAG_INHERITED;
        made.requires_grad = made.reason == FLAG_INHERITED;
    }
    made.is_leaf = !made.requires_grad;
    return made;
}

static void follow_view(flag_table *flags, const node *n) {
    const value *view = n->results.at[0], *parent = n->operands.at[0];
    timeline *line = &flags->timelines.at[view->id];
    line->base = base_at(flags, parent, n->index);
    line->at_first = view_flag(view, flag_at(flags, parent, n->index), !n->no_grad);
}

static void follow_write(flag_table *flags, const node *n) {
    const value *base = base_at(flags, n->operands.at[0], n->index);
    const flag *old = flag_at(flags, base, n->index), *source = flag_at(flags, n->operands.at[1], n->index);
    if (n->no_grad || !(old->requires_grad || source->requires_grad))
        return;
    flag written = {true, false, FLAG_WRITTEN, NULL, n->origin, source->requires_grad ? source : old};
    set_flag(flags, base, n->index, written);
    values relatives = relatives_of(flags->v, base);
    EACH (other, relatives)
        set_flag(flags, *other, n->index, written);
}

static void follow_set_flag(flag_table *flags, const node *n) {
    const value *x = n->operands.at[0];
    const flag *old = flag_at(flags, x, n->index);
    bool wanted = get_bool(n, "requires_grad");
    if (flag_is_borrowed(flags, x, n->index) ? wanted : old->is_leaf && old->requires_grad != wanted)
        set_flag(flags, x, n->index, (flag){wanted, true, FLAG_SET, .origin = n->origin});
}

static void follow_node(flag_table *flags, const node *n) {
    if (node_primitive(n) == PRIM_WRITE)
        follow_write(flags, n);
    else if (autograd_op_of(n) == AUTOGRAD_SET_FLAG)
        follow_set_flag(flags, n);
    else if (primitive_is_view(node_primitive(n)) && flags->v->aliases[n->results.at[0]->id].parent)
        follow_view(flags, n);
    else
        EACH (x, n->results)
            set_flag(flags, *x, n->index, result_flag(flags, n, *x));
}

flag_table *flags_begin(const views *v) {
    return COPY(flag_table, &(flag_table){v}, 1);
}

void flags_advance(flag_table *flags) {
    const trace *t = flags->v->trace;
    while (flags->timelines.count < t->value_count)
        PUSH(flags->timelines, (timeline){0});
    while (flags->parameter_count < t->parameters.count) {
        const parameter *p = &t->parameters.at[flags->parameter_count++];
        set_flag(flags, p->value, -1, (flag){p->requires_grad, p->is_leaf, .reason = FLAG_INPUT});
    }
    while (flags->node_count < t->nodes.count)
        follow_node(flags, t->nodes.at[flags->node_count++]);
}

const flag_table *derive_requires_grad(const views *v) {
    flag_table *flags = flags_begin(v);
    flags_advance(flags);
    return flags;
}
