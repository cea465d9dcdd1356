/* Functionalizes: turns tensors that change into values that do not.
 *
 * Each tensor has a present value. A write computes a new one for the owner of the memory, and so makes every
 * other tensor in that memory stale; a stale tensor is made again from its parent when it is next read.
 *
 * Elements, history and tangent can each come from a different value, and `graft` joins them:
 *
 *     a write under no_grad                     graft(new, old, new)
 *     a write through a detached alias          graft(new, old, old)
 *     detach                                    graft(x, None, None)
 */
#include "passes/mutation/functionalize.h"

#include "passes/autodiff/graph.h"
#include "passes/mutation/regions.h"
#include "passes/mutation/scatter.h"
#include "trace/autograd.h"
#include "trace/build.h"

/* A view of a view of a view, and so on past this depth, is read and written straight through its root. */
enum { DEEPEST_REPLAY = 16 };

value *graft(value *x, value *history, value *tangent) {
    current_trace->no_grad = false;
    return ir_graft(x, history, tangent);
}

void set_value(state *s, const value *x, value *now) {
    if (s->region_depth)
        PUSH(s->replaced, (replacement){x, s->r.map[x->id], s->tensors[x->id].writes_seen});
    if (now->node && !now->name)
        now->name = x->name;
    s->r.map[x->id] = now;
    s->tensors[x->id].writes_seen = s->tensors[x->id].memory->writes;
}

static bool is_stale(const state *s, const value *x) {
    return s->tensors[x->id].writes_seen != s->tensors[x->id].memory->writes;
}

static strided place_in_flat_memory(const state *s, const value *x) {
    strided place = s->aliases[x->id].place;
    place.offset = size_add(place.offset, s->tensors[s->aliases[x->id].root->id].offset);
    return place;
}

/* A view that `requires_grad_` made a leaf has a history of its own, and still its parent's tangent. */
static bool owns_tangent(const state *s, const value *x) {
    return !s->aliases[x->id].parent || autograd_op_of(x->node) == AUTOGRAD_DETACH;
}

static bool is_deep(const state *s, const value *x) {
    const tensor *t = &s->tensors[x->id];
    const alias *a = &s->aliases[x->id];
    return t->depth > DEEPEST_REPLAY && !t->memory->flat && !t->memory->has_flagged_view && !a->frozen_by &&
           !a->is_recast && strided_is_dense(&s->aliases[a->root->id].place);
}

static const value *remade_from(const state *s, const value *x) {
    return is_deep(s, x) ? s->aliases[x->id].root : s->aliases[x->id].parent;
}

/* Makes `x` again from the tensor that remade_from gives, which is up to date. */
static void refresh(state *s, const value *x) {
    const tensor *t = &s->tensors[x->id];
    const value *parent = s->aliases[x->id].parent;
    value *elements;
    if (!parent) {
        strided place = place_in_flat_memory(s, x);
        elements = gather_strided(t->memory->flat, &place);
    } else if (autograd_op_of(x->node) == AUTOGRAD_DETACH) {
        elements = s->r.map[parent->id];
    } else if (is_deep(s, x)) {
        const value *root = s->aliases[x->id].root;
        rewrite_enter(x->node);
        elements = gather_strided(as_memory(s->r.map[root->id], &s->aliases[root->id].place),
                                  &s->aliases[x->id].place);
    } else {
        rewrite_enter(x->node);
        elements = apply(x->node->op, rewrite_args(&s->r, x->node)).at[0];
    }
    value *tangent = owns_tangent(s, x) ? s->r.map[x->id] : elements;
    set_value(s, x, t->is_view ? elements : graft(elements, t->history, tangent));
}

value *read_tensor(state *s, const value *x) {
    VECTOR(const value *) stale = {0};
    for (const value *up = x; up && is_stale(s, up); up = remade_from(s, up))
        PUSH(stale, up);
    while (stale.count)
        refresh(s, stale.at[--stale.count]);
    return s->r.map[x->id];
}

/* The tensors from `top` down to `x`. */
static values path_between(const state *s, const value *top, const value *x) {
    int count = 1;
    for (const value *up = x; up != top; up = s->aliases[up->id].parent)
        count++;
    values path = no_values(count);
    for (const value *up = x; count > 0; up = s->aliases[up->id].parent)
        path.at[--count] = (value *)up;
    return path;
}

/* What a write puts in its target. It must be a value of its own, which no other tensor's gradient reaches,
 * and it must depend on the old one, which thereby gets zeros rather than no gradient at all. */
static value *written_value(const state *s, const node *write) {
    const value *target = write->operands.at[0], *source = write->operands.at[1];
    bool is_temporary = source->node && !s->aliases[source->id].parent && s->tensors[source->id].reads == 1;
    for (int i = 0; is_temporary && i < source->node->operands.count; i++)
        if (source->node->operands.at[i] == target && source->node->index == write->index - 1 &&
            (carries_tangent(source->node, i) || !dtype_is_differentiable(source->dtype)))
            return s->r.map[source->id];
    return CALL("tie", s->r.map[source->id], tuple(&s->r.map[target->id], 1));
}

/* The value of `top`, once `source` is in its view `target`. */
static value *after_write(const state *s, const value *top, const value *target, value *source) {
    if (!is_deep(s, target))
        return scatter_up(path_between(s, top, target), s->r.map, source);
    const strided *whole = &s->aliases[top->id].place;
    return from_memory(
        scatter_strided(as_memory(s->r.map[top->id], whole), &s->aliases[target->id].place, source), whole);
}

/* What the input `other` becomes when `source` is written to `target`, which is a relative of it or a view of
 * one. The elements that the write covers have their history and tangent from `source`. */
static value *overlaid(state *s, const value *other, const value *target, value *source) {
    strided covered = place_in_flat_memory(s, target), seen = place_in_flat_memory(s, other);
    const value *flat = s->tensors[other->id].memory->flat;
    value *marks =
        scatter_strided(ir_full(flat->shape, FG_BOOL, 0), &covered, ir_full(covered.sizes, FG_BOOL, 1));
    value *elements = scatter_strided(ir_like(flat, 0), &covered, source);
    return ir_where(gather_strided(marks, &seen), gather_strided(elements, &seen), s->r.map[other->id]);
}

/* The write leaves them stale, and they are made again with the history and the tangent that this sets. */
static void write_relatives(state *s, const node *write, const value *owner, bool is_history, value *source) {
    values relatives = dtype_is_differentiable(owner->dtype) ? relatives_of(s->v, owner) : (values){0};
    EACH (other, relatives) {
        read_tensor(s, *other);
        rewrite_enter(write);
        value *now = s->r.map[(*other)->id] = overlaid(s, *other, write->operands.at[0], source);
        if (is_history)
            s->tensors[(*other)->id].history = now;
    }
}

/* A write is history as far up as the target's base, a tangent as far as the tangent's owner, and beyond that
 * only elements. The three are mostly one tensor. */
static void write_tensor(state *s, const node *write) {
    const value *target = write->operands.at[0], *root = s->aliases[target->id].root;
    const value *base = is_deep(s, target) ? root : target;
    while (s->tensors[base->id].is_view)
        base = s->aliases[base->id].parent;
    const value *owner = base;
    while (!owns_tangent(s, owner))
        owner = s->aliases[owner->id].parent;
    tensor *t = &s->tensors[base->id];
    REQUIRE(!t->memory->flat || !s->aliases[target->id].is_recast, FG_ERROR_UNSUPPORTED,
            "cannot write through a real, imaginary, complex or conjugate view of an input that overlaps "
            "itself or another; pass a copy");
    if (!is_deep(s, target)) { // a deep view on the way up was made again without those above it
        for (const value *up = target; up; up = s->aliases[up->id].parent)
            read_tensor(s, up);
        rewrite_enter(write);
    }
    value *source = written_value(s, write);
    write_relatives(s, write, owner, owner == base && !write->no_grad, source);

    value *new_base = after_write(s, base, target, source);
    value *new_owner = owner == base ? NULL : after_write(s, owner, target, source), *new_root = NULL;
    if (t->memory->flat) {
        strided place = place_in_flat_memory(s, target);
        t->memory->flat = scatter_strided(t->memory->flat, &place, source);
    } else if (owner != root) {
        new_root = after_write(s, root, target, source);
    }

    if (write->no_grad)
        new_base = graft(new_base, t->history, new_base);
    else
        t->history = new_base;
    set_value(s, base, new_base);
    if (new_owner)
        set_value(s, owner, graft(new_owner, s->tensors[owner->id].history, new_owner));
    if (new_root)
        set_value(s, root, graft(new_root, s->tensors[root->id].history, s->r.map[root->id]));
    t->memory->writes++;
    if (!t->memory->flat)
        set_value(s, root, s->r.map[root->id]);
}

/* A leaf whose flag is cleared and set again is still the same leaf. */
static void change_flag(state *s, const node *n) {
    const value *x = n->operands.at[0];
    bool wanted = flag_at(s->flags, x, n->index + 1)->requires_grad;
    if (wanted == flag_at(s->flags, x, n->index)->requires_grad &&
        base_at(s->flags, x, n->index) == base_at(s->flags, x, n->index + 1))
        return;
    tensor *t = &s->tensors[x->id];
    value *now = s->r.map[x->id];
    if (wanted && !t->leaf)
        now = t->leaf = CALL("new_leaf", now);
    else
        now = graft(now, wanted ? t->leaf : NULL, now);
    t->memory->has_flagged_view |= t->is_view;
    t->is_view = false;
    t->history = wanted ? t->leaf : NULL;
    set_value(s, x, now);
}

/* `grad` goes by a tensor's history, which writes under no_grad do not move. A transform knows no flags. */
static value *sweep_input(const state *s, const node *sweep, const value *x) {
    const tensor *t = &s->tensors[x->id];
    if (node_is_transform(sweep))
        return t->first;
    if (flag_is_borrowed(s->flags, x, sweep->index))
        return distinct_copy(s->r.map[x->id]);
    return t->history ? t->history : s->r.map[x->id];
}

static values apply_sweep(state *s, const node *n) {
    arg *args = rewrite_args(&s->r, n);
    values given = arg_values(&n->args[SWEEP_INPUTS]), inputs = tuple(given.at, given.count);
    EACH (x, inputs)
        *x = sweep_input(s, n, *x);
    args[SWEEP_INPUTS] = args[SWEEP_INPUTS].tensor ? ARG(inputs.at[0]) : ARG(inputs);
    if (autograd_op_of(n) == AUTOGRAD_VMAP && s->tensors[given.at[0]->id].opens_vmap)
        stream_leave_vmap(&s->random, args);
    return apply(n->op, args);
}

/* A nested function goes through the passes by itself, and must turn out to have no effects. */
static const trace *pure_function(const trace *nested) {
    const program *p = program_new(nested);
    REQUIRE(p->generator < 0, FG_ERROR_UNSUPPORTED,
            "a custom function cannot draw random numbers; pass them as an input");
    for (int slot = 0; slot < p->input_count; slot++)
        REQUIRE(!p->effects[slot].written, FG_ERROR_UNSUPPORTED,
                "a custom function cannot write to what it is passed; write to a clone");
    return p->stages[STAGE_DIFFERENTIATED];
}

static values apply_custom(const state *s, const node *n) {
    arg *args = rewrite_args(&s->r, n);
    for (int which = CUSTOM_FORWARD; which < CUSTOM_ARG_COUNT; which++)
        if (args[which].body)
            args[which].body = pure_function(args[which].body);
    return apply(n->op, args);
}

static values apply_pure(state *s, const node *n) {
    if (autograd_op_of(n) == AUTOGRAD_DETACH)
        return one(graft(s->r.map[n->operands.at[0]->id], NULL, NULL));
    if (node_primitive(n) == PRIM_DRAW)
        return one(stream_draw(&s->random));
    if (autograd_op_of(n) == AUTOGRAD_CUSTOM)
        return apply_custom(s, n);
    return node_is_sweep(n) ? apply_sweep(s, n) : apply(n->op, rewrite_args(&s->r, n));
}

void make_tensors(state *s, const node *n, values results) {
    for (int i = 0; i < results.count; i++) {
        const value *x = n->results.at[i], *parent = s->aliases[x->id].parent;
        tensor *t = &s->tensors[x->id];
        t->memory = parent ? s->tensors[parent->id].memory : NEW(memory, 1);
        t->is_view = parent && autograd_op_of(n) != AUTOGRAD_DETACH;
        int above = parent ? s->tensors[parent->id].depth : 0;
        t->depth = !parent ? 0 : t->is_view && above >= 0 ? above + 1 : -1;
        t->history = t->is_view ? NULL : results.at[i];
        t->leaf = autograd_op_of(n) == AUTOGRAD_NEW_LEAF ? results.at[i] : NULL;
        set_value(s, x, t->first = results.at[i]);
        if (t->opens_vmap)
            stream_enter_vmap(&s->random);
    }
}

static void functionalize_node(state *s, const node *n) {
    rewrite_enter(n);
    EACH (x, n->operands)
        read_tensor(s, *x);
    rewrite_enter(n);
    if (node_primitive(n) == PRIM_WRITE)
        write_tensor(s, n);
    else if (autograd_op_of(n) == AUTOGRAD_SET_FLAG)
        change_flag(s, n);
    else if (stream_op_of(n) != STREAM_NONE)
        stream_move(&s->random, n);
    else
        make_tensors(s, n, apply_pure(s, n));
}

void functionalize_nodes(state *s, int first, int end) {
    for (int index = first; index < end; index++) {
        const node *n = s->r.source->nodes.at[index];
        if (node_enters_region(n))
            index = functionalize_region(s, n);
        else
            functionalize_node(s, n);
    }
}

static bool is_written(const state *s, const parameter *p) {
    return s->aliases[p->value->id].writes > 0;
}

/* Puts `written` and all the inputs that it overlaps in one flat memory. */
static void flatten_memory(state *s, const parameter *written) {
    VECTOR(const value *) members = {0};
    int64_t size = 0;
    EACH (p, s->r.source->parameters)
        if (p == written || (written->storage && p->storage == written->storage && p->same_as < 0)) {
            REQUIRE(
                p->value->dtype == written->value->dtype, FG_ERROR_UNSUPPORTED,
                "an input is written that overlaps an input of another dtype; pass a copy of one of them");
            s->tensors[p->value->id].memory = s->tensors[written->value->id].memory;
            s->tensors[p->value->id].offset = written->storage ? p->offset : 0;
            strided place = place_in_flat_memory(s, p->value);
            size = max_i64(size, strided_end(&place));
            PUSH(members, p->value);
        }
    value *flat = ir_full(SHAPE(size), written->value->dtype, 0);
    EACH (x, members) {
        strided place = place_in_flat_memory(s, *x);
        flat = scatter_strided(flat, &place, s->r.map[(*x)->id]);
    }
    s->tensors[written->value->id].memory->flat = flat;
}

static void enter_parameters(state *s) {
    const trace *source = s->r.source;
    EACH (p, source->parameters) {
        tensor *t = &s->tensors[p->value->id];
        t->memory = NEW(memory, 1);
        t->first = t->history = s->r.map[p->value->id];
        t->leaf = p->requires_grad ? t->history : NULL;
    }
    EACH (p, source->parameters) {
        const alias *input = &s->aliases[p->value->id];
        if (is_written(s, p) && !s->tensors[p->value->id].memory->flat &&
            (p->storage || strided_may_overlap(&input->place))) {
            rewrite_enter(source->nodes.at[input->changed_at]);
            flatten_memory(s, p);
        }
    }
}

static void survey_uses(state *s) {
    EACH (n, s->r.source->nodes) {
        EACH (x, (*n)->operands)
            s->tensors[(*x)->id].reads++;
        if (autograd_op_of(*n) == AUTOGRAD_VMAP)
            s->tensors[(*n)->args[SWEEP_INPUTS].tensors[0]->id].opens_vmap = true;
    }
    EACH (returned, s->r.source->results)
        s->tensors[returned->value->id].reads++;
}

trace *functionalize_tensors(const views *v, const flag_table *flags, bool draws, ports *crossing) {
    current_origin = (origin){0};
    state s = {rewrite_begin(v->trace, KEEP_PURE), v, v->aliases, flags,
               .tensors = NEW(tensor, v->trace->value_count)};
    if (draws)
        s.random = stream_of_call();
    survey_uses(&s);
    enter_parameters(&s);
    functionalize_nodes(&s, 0, v->trace->nodes.count);

    EACH (x, crossing->outputs)
        *x = *x ? read_tensor(&s, *x) : NULL;
    EACH (x, crossing->leaves)
        *x = *x ? s.tensors[(*x)->id].leaf : NULL;
    EACH (buffer, crossing->buffers)
        buffer->value = read_tensor(&s, buffer->value);
    return rewrite_end(&s.r);
}

const trace *functionalize(const views *v, const flag_table *flags, bool draws, ports *crossing) {
    trace *functional = functionalize_tensors(v, flags, draws, crossing);
    for (int i = 0; i < v->trace->parameters.count; i++)
        functional->parameters.at[i].final = crossing->outputs.at[i];
    return functional;
}
