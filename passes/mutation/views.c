/* Derives views: which tensors share memory, and where in it they lie.
 *
 * Opening the ops that may view or write leaves a handful of primitives to understand. One walk then follows
 * strides from the parameters on, and settles each op whose answer depends on them. */
#include <limits.h>
#include <string.h>

#include "passes/mutation/passes.h"
#include "passes/mutation/regions.h"
#include "trace/arguments.h"
#include "trace/autograd.h"
#include "trace/build.h"
#include "trace/quantization.h"

/* The tensors on one memory that no write has changed since they were made form a list, by id plus one. */
typedef struct unchanged {
    int newest; /* of a root */
    int previous;
} unchanged;

typedef struct region_start {
    int time, first_id;
} region_start;

/* A copy that takes the place of an `as_strided` view with named sizes. */
typedef struct false_view {
    const value *copy, *viewed;
    const node *view;
} false_view;

typedef struct walk {
    views found; /* first, so that it leads back to the walk */
    trace *opened, *settled;
    rewrite opening, r; /* from the captured trace to the opened one, and from that to the settled one */
    int captured_ids, opened_ids; /* how many the tables have room for */
    VECTOR(const node *) taken;   /* the captured nodes so far */
    table one_of_many;            /* values of the opened trace */
    VECTOR(region_start) entered; /* the regions in progress */
    VECTOR(const node *) copies;  /* that `contiguous` or `reshape` had to make */
    VECTOR(false_view) false_views;
    VECTOR(alias) aliases;
    VECTOR(unchanged) unchanged; /* by id */
} walk;

static bool is_named(const node *n, const char *name) {
    return strcmp(n->op->name, name) == 0;
}

static strided place_of_new_tensor(const walk *w, const value *x) {
    const node *n = x->node;
    strided *operands = NEW(strided, n->operands.count);
    for (int i = 0; i < n->operands.count; i++)
        operands[i] = w->aliases.at[n->operands.at[i]->id].place;
    return strided_result(n, x->shape, operands);
}

static bool has_negative_stride(const strided *x) {
    for (int dim = 0; dim < x->strides.rank; dim++)
        if (stride_below(x->strides.at[dim], 0))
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
    view.changed_at = INT_MAX;
    if (detaches && parent->parent && autograd_op_of(view.parent->node) == AUTOGRAD_DETACH)
        view.parent = parent->parent; // so that a loop that detaches makes no chain
    view.scheme = detaches ? parent->scheme : NULL;
    if (detaches)
        view.frozen_by = NULL;
    else if (n->no_grad)
        view.frozen_by = n;

    view.is_recast |= primitive_is_complex_view(node_primitive(n));
    view.is_conjugated ^= node_primitive(n) == PRIM_CONJUGATE;
    if (node_primitive(n) == PRIM_RESHAPE)
        strided_reshape(&parent->place, x->shape, &view.place);
    else if (!detaches)
        view.place = strided_view(&parent->place, n);

    /* PyTorch has no negative strides: its flips copy. */
    return has_negative_stride(&view.place) ? owner(x, strided_dense(x->shape)) : view;
}

static void add_alias(walk *w, const value *x, alias described) {
    REQUIRE(x->id == w->aliases.count, FG_ERROR_INTERNAL, "an opened op was not recorded whole");
    PUSH(w->aliases, described);
    PUSH(w->unchanged, (unchanged){0});
    unchanged *root = &w->unchanged.at[described.root->id];
    w->unchanged.at[x->id].previous = root->newest;
    root->newest = x->id + 1;
}

static void describe(walk *w, values made) {
    EACH (x, made)
        add_alias(w, *x, alias_of(w, *x));
}

values relatives_of(const views *v, const value *x) {
    int group = x->node ? 0 : v->aliases[x->id].view_group;
    VECTOR(value *) found = {0};
    if (group)
        EACH (other, v->trace->parameters)
            if (other->view_group == group && other->same_as < 0 && other->value != x)
                PUSH(found, other->value);
    return (values){found.at, found.count};
}

/* A write in a body comes before all of the next step, so to a tensor from outside it counts from where the
 * outermost such body begins. */
static int time_of_change(const walk *w, int id, int time) {
    EACH (region, w->entered)
        if (id < region->first_id)
            return region->time;
    return time;
}

static void note_change(walk *w, const value *root, int time) {
    for (int *newest = &w->unchanged.at[root->id].newest; *newest;
         *newest = w->unchanged.at[*newest - 1].previous)
        w->aliases.at[*newest - 1].changed_at = time_of_change(w, *newest - 1, time);
}

static void note_write(walk *w, const node *write) {
    const value *root = w->aliases.at[write->operands.at[0]->id].root;
    w->aliases.at[root->id].writes++;
    note_change(w, root, write->index);
    w->found.aliases = w->aliases.at;
    values relatives = relatives_of(&w->found, root);
    EACH (other, relatives)
        note_change(w, *other, write->index);
}

/* For an op that gives `x` itself unless it has to copy. */
static value *settle_copy(walk *w, const char *name, value *x, bool copies) {
    if (!copies)
        return x;
    value *copy = CALL(name, x);
    describe(w, one(copy));
    return copy;
}

static value *settle_contiguous(walk *w, value *x) {
    value *dense = settle_copy(w, "contiguous", x, !strided_is_contiguous(&w->aliases.at[x->id].place));
    if (dense != x)
        PUSH(w->copies, dense->node);
    return dense;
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

/* The op's decomposition makes the views, from the tensor's elements in the order of their memory. */
static value *settle_strided(walk *w, const node *n, value *x) {
    strided place = w->aliases.at[x->id].place;
    REQUIRE(strided_is_dense(&place) && (!is_given(n, "storage_offset") || place.offset == 0),
            FG_ERROR_UNSUPPORTED,
            "the input must fill its memory without gaps, and be at its start if a storage_offset is given; "
            "take the view of its base");
    shape order = shape_range(x->shape.rank);
    for (int i = 1; i < order.rank; i++)
        for (int j = i; j > 0 && stride_below(place.strides.at[order.at[j - 1]], place.strides.at[i]); j--)
            order.at[j] = order.at[j - 1], order.at[j - 1] = i;
    int next = current_trace->nodes.count;
    value *flat = apply(primitive_op(PRIM_RESHAPE),
                        (arg[]){ARG(ir_permute(x, order)), ARG(SHAPE(shape_count(x->shape)))})
                      .at[0];
    value *view = n->op->decompose(args_with(node_args(n), "input", ARG(flat)));
    for (; next < current_trace->nodes.count; next++)
        describe(w, current_trace->nodes.at[next]->results);
    alias *made = &w->aliases.at[view->id];
    if (made->root != w->aliases.at[x->id].root) {
        made->place.strides = get_ints(n, "stride");
        made->place.offset = place.offset + get_int(n, "storage_offset");
        PUSH(w->false_views, (false_view){made->root, flat, n});
    }
    return view;
}

static void settle(walk *w, const node *n) {
    rewrite_enter(n);
    if (node_enters_region(n))
        PUSH(w->entered, (region_start){current_trace->nodes.count, current_trace->value_count});
    w->entered.count -= node_leaves_region(n);
    w->found.has_regions |= w->entered.count > 0;
    value *x = n->operands.count ? w->r.map[n->operands.at[0]->id] : NULL;
    bool reshapes = node_primitive(n) == PRIM_RESHAPE;
    if (reshapes || is_named(n, "view"))
        rewrite_bind(&w->r, n, one(settle_reshape(w, x, n->results.at[0]->shape, reshapes)));
    else if (is_named(n, "contiguous"))
        rewrite_bind(&w->r, n, one(settle_contiguous(w, x)));
    else if (is_named(n, "as_strided"))
        rewrite_bind(&w->r, n, one(settle_strided(w, n, x)));
    else if (is_named(n, "resolve_conj"))
        rewrite_bind(&w->r, n, one(settle_copy(w, "clone", x, w->aliases.at[x->id].is_conjugated)));
    else
        describe(w, rewrite_node(&w->r, n));
    if (node_primitive(n) == PRIM_WRITE)
        note_write(w, current_trace->nodes.at[current_trace->nodes.count - 1]);

    EACH (y, n->results) {
        const value *made = w->r.map[(*y)->id];
        alias *view = &w->aliases.at[made->id];
        if (table_get(&w->one_of_many, *y) && view->parent && !view->frozen_by)
            view->frozen_by = made->node;
    }
}

/* A table by id, with room for `wanted` entries in place of `had`. */
static void *enlarged(const void *entries, int had, int wanted, size_t size) {
    void *larger = arena_allocate((size_t)wanted, size);
    return had ? memcpy(larger, entries, (size_t)had * size) : larger;
}

static void make_room_for_captured(walk *w) {
    int had = w->captured_ids, needed = w->opening.source->value_count;
    if (needed <= had)
        return;
    int room = w->captured_ids = (int)max_i64(needed, 2 * (int64_t)had);
    w->opening.map = enlarged(w->opening.map, had, room, sizeof(value *));
    w->found.tensor_of = enlarged(w->found.tensor_of, had, room, sizeof(value *));
    w->found.done_at = enlarged(w->found.done_at, had, room, sizeof(int));
}

static void make_room_for_opened(walk *w) {
    int had = w->opened_ids;
    if (w->opened->value_count <= had)
        return;
    w->opened_ids = 2 * w->opened->value_count;
    w->r.map = enlarged(w->r.map, had, w->opened_ids, sizeof(value *));
}

static value *add_parameter(trace *into, const parameter *model) {
    current_trace = into;
    parameter *added = trace_parameter(model->value->name, model->value->dtype, model->value->shape);
    value *x = added->value;
    *added = *model;
    added->value = x;
    added->final = NULL;
    return x;
}

/* Parameters that are one tensor become one value. */
static void take_parameter(walk *w, const parameter *p) {
    value *opened = add_parameter(w->opened, p), *x = add_parameter(w->settled, p);
    make_room_for_opened(w);
    w->r.map[opened->id] = x;
    alias described = owner(x, (strided){x->shape, p->strides, 0});
    described.scheme = p->scheme;
    described.view_group = p->view_group;
    add_alias(w, x, described);
    if (p->same_as >= 0)
        opened = w->opening.map[w->opening.source->parameters.at[p->same_as].value->id];
    w->opening.map[p->value->id] = opened;
    w->found.tensor_of[p->value->id] = w->r.map[opened->id];
}

/* Opens an op that may view or write, and settles the nodes that this gives. */
static void take_node(walk *w, const node *n) {
    int next = w->opened->nodes.count;
    current_trace = w->opened;
    open_node(&w->opening, n, &w->one_of_many);

    make_room_for_opened(w);
    current_trace = w->settled;
    for (; next < w->opened->nodes.count; next++)
        settle(w, w->opened->nodes.at[next]);
    EACH (x, n->results) {
        w->found.tensor_of[(*x)->id] = w->r.map[w->opening.map[(*x)->id]->id];
        w->found.done_at[(*x)->id] = w->settled->nodes.count;
    }
}

views *views_begin(const trace *captured) {
    walk *w = NEW(walk, 1);
    w->opening.source = captured;
    w->r.source = w->opened = trace_begin(captured->name, KEEP_PURE);
    w->found.trace = w->settled = trace_begin(captured->name, KEEP_PURE);
    w->opened->thrift = w->settled->thrift = captured->thrift;
    return &w->found;
}

void views_advance(views *v) {
    walk *w = (walk *)v;
    const trace *captured = w->opening.source;
    make_room_for_captured(w);
    while (w->settled->parameters.count < captured->parameters.count)
        take_parameter(w, &captured->parameters.at[w->settled->parameters.count]);

    // Nodes may have been cut out since, to become a nested function. What was derived from them stays.
    while (w->taken.count && (w->taken.count > captured->nodes.count ||
                              w->taken.at[w->taken.count - 1] != captured->nodes.at[w->taken.count - 1]))
        w->taken.count--;
    while (w->taken.count < captured->nodes.count) {
        const node *n = captured->nodes.at[w->taken.count];
        take_node(w, n);
        PUSH(w->taken, n);
    }
    v->aliases = w->aliases.at;
}

/* Whether a tensor was copied or viewed shows only if one of the two is written, here or by the caller. Only
 * a program that is traced again for other sizes gives the caller views of its inputs. */
static void guard_copies_that_show(const walk *w) {
    bool *is_returned = NEW(bool, w->settled->value_count);
    EACH (returned, w->settled->results)
        is_returned[w->aliases.at[returned->value->id].root->id] = current_sizes->retraces;
    EACH (entry, w->copies) {
        const alias *source = &w->aliases.at[(*entry)->operands.at[0]->id];
        int copy = (*entry)->results.at[0]->id;
        current_origin = (*entry)->origin;
        if (w->aliases.at[copy].writes || source->changed_at != INT_MAX ||
            (is_returned[copy] && !source->root->node))
            strided_guard_layout(&source->place);
    }
    EACH (each, w->false_views) {
        bool is_seen =
            w->aliases.at[each->copy->id].writes || w->aliases.at[each->viewed->id].changed_at != INT_MAX;
        EACH (returned, w->settled->results)
            is_seen |= w->aliases.at[returned->value->id].root == each->copy;
        current_origin = each->view->origin;
        if (is_seen)
            shape_fixed(each->viewed->shape), shape_fixed(get_ints(each->view, "size")),
                shape_fixed(get_ints(each->view, "stride"));
    }
    current_origin = (origin){0};
}

const views *derive_views(const trace *captured) {
    views *v = views_begin(captured);
    views_advance(v);
    rewrite whole = {captured, v->tensor_of};
    current_trace = ((walk *)v)->settled;
    rewrite_end(&whole);
    if (current_sizes)
        guard_copies_that_show((walk *)v);
    return v;
}
