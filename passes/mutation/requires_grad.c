/* Derives which tensors require grad, and when.
 *
 * A flag changes with `requires_grad_` and with writes, so each tensor has a timeline. A view has none: its
 * flag is worked out from its base's whenever it is asked for, and so cannot go stale. */
#include "passes/autodiff/graph.h"
#include "passes/mutation/passes.h"
#include "passes/mutation/regions.h"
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
    int region_depth;
    VECTOR(const value *) changed; /* the tensor of each change that was made inside a region */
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
    if (flags->region_depth)
        PUSH(flags->changed, x);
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

/* Regions. What requires grad at the end of a step does so at the start of the next, so the body is gone over
 * until that adds nothing. Each round but the last adds a tensor, and none takes one away, so this ends. */

static int follow_node(flag_table *flags, const node *n);

static flag copy_of_flag(const flag *source, const node *n) {
    return (flag){source->requires_grad,
                  !source->requires_grad,
                  source->requires_grad ? FLAG_INHERITED : FLAG_NO_OPERAND,
                  NULL,
                  n->origin,
                  source};
}

typedef struct step_start {
    const node *enter, *leave;
    const flag **arguments;       /* by result of `enter` */
    VECTOR(const flag *) written; /* of the tensors from outside that come to require grad by a write */
    int first_change;
} step_start;

static void follow_step(flag_table *flags, const step_start *start) {
    const node *enter = start->enter;
    while (flags->changed.count > start->first_change) // undo the last round
        flags->timelines.at[flags->changed.at[--flags->changed.count]->id].changes.count--;
    for (int i = 0; i < enter->results.count; i++)
        set_flag(flags, enter->results.at[i], enter->index, copy_of_flag(start->arguments[i], enter));
    EACH (written, start->written)
        set_flag(flags, (*written)->tensor, enter->index, **written);
    for (int index = enter->index + 1; index < start->leave->index; index++)
        index = follow_node(flags, flags->v->trace->nodes.at[index]);
}

/* Hands the flags at the end of a step on to the next. False if that changes none. */
static bool start_next_step(const flag_table *flags, step_start *start, int carry_count) {
    int written_before = start->written.count, end = start->leave->index;
    bool has_grown = false;
    for (int i = 0; i < carry_count; i++) {
        const flag *updated = flag_at(flags, start->leave->operands.at[i], end);
        if (updated->requires_grad && !start->arguments[i]->requires_grad) {
            start->arguments[i] = updated;
            has_grown = true;
        }
    }
    for (int i = start->first_change; i < flags->changed.count; i++) {
        const value *x = flags->changed.at[i];
        if (is_made_before(x, start->enter) && flag_at(flags, x, end)->reason == FLAG_WRITTEN &&
            !flag_at(flags, x, start->enter->index + 1)->requires_grad)
            PUSH(start->written, flag_at(flags, x, end));
    }
    return has_grown || start->written.count > written_before;
}

/* A result has the flag of what the body returns if the loop may take a step, and that of the first carry if
 * it may take none. */
static void follow_results(flag_table *flags, const node *enter, const node *leave) {
    loop_call call = region_call(enter);
    bool may_step = call.kind != LOOP_FOR || call.length > 0;
    for (int i = 0; i < leave->results.count; i++) {
        flag now = {.is_leaf = true, .reason = FLAG_NO_OPERAND, .origin = leave->origin};
        if (may_step)
            now = copy_of_flag(flag_at(flags, leave->operands.at[i], leave->index), leave);
        const flag *first = i < call.carries.count ? flag_at(flags, call.carries.at[i], enter->index) : NULL;
        if (first && first->requires_grad && !now.requires_grad &&
            (call.kind != LOOP_FOR || size_is(call.length, 0)))
            now = copy_of_flag(first, leave);
        set_flag(flags, leave->results.at[i], leave->index, now);
    }
}

static int follow_region(flag_table *flags, const node *enter) {
    loop_call call = region_call(enter);
    step_start start = {enter, region_end(flags->v->trace, enter), NEW(const flag *, enter->operands.count),
                        .first_change = flags->changed.count};
    for (int i = 0; i < enter->operands.count; i++)
        start.arguments[i] = flag_at(flags, enter->operands.at[i], enter->index);
    flags->region_depth++;
    do
        follow_step(flags, &start);
    while (call.kind != LOOP_IF && start_next_step(flags, &start, call.carries.count));
    flags->region_depth--;
    follow_results(flags, enter, start.leave);
    return start.leave->index;
}

/* Returns the index of the last node that it has dealt with. */
static int follow_node(flag_table *flags, const node *n) {
    if (node_enters_region(n))
        return follow_region(flags, n);
    if (node_primitive(n) == PRIM_WRITE)
        follow_write(flags, n);
    else if (autograd_op_of(n) == AUTOGRAD_SET_FLAG)
        follow_set_flag(flags, n);
    else if (primitive_is_view(node_primitive(n)) && flags->v->aliases[n->results.at[0]->id].parent)
        follow_view(flags, n);
    else
        EACH (x, n->results)
            set_flag(flags, *x, n->index, result_flag(flags, n, *x));
    return n->index;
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
        flags->node_count = follow_node(flags, t->nodes.at[flags->node_count]) + 1;
}

const flag_table *derive_requires_grad(const views *v) {
    flag_table *flags = flags_begin(v);
    flags_advance(flags);
    return flags;
}
