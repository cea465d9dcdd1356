/* Refuses the writes that PyTorch refuses: those that would corrupt a gradient, and those whose result would
 * depend on the order in which elements are visited. A write is refused even if nothing reads it. */
#include <string.h>

#include "passes/autodiff/graph.h"
#include "passes/mutation/passes.h"
#include "trace/autograd.h"

static const char *line_text(origin where) {
    return where.location.file ? format(" on line %d", where.location.line) : "";
}

static const char *leaf_text(const flag *leaf) {
    const char *name = leaf->tensor->name;
    if (leaf->reason == FLAG_INPUT)
        return name ? format("the input `%s`", name) : "an input";
    return format("%s, made so%s", name ? format("`%s`", name) : "a tensor", line_text(leaf->origin));
}

static const char *frozen_text(const node *view) {
    return view->no_grad ? format("a view that was taken under no_grad%s", line_text(view->origin))
                         : format("one of the several views that %s gave%s",
                                  view->origin.op ? view->origin.op : "an op", line_text(view->origin));
}

static void check_history(const views *v, const flag_table *flags, const node *write) {
    const value *target = write->operands.at[0], *base = base_at(flags, target, write->index);
    const flag *base_flag = flag_at(flags, base, write->index);
    if (!base_flag->requires_grad && !flag_at(flags, write->operands.at[1], write->index)->requires_grad)
        return;
    const node *frozen_by = base == target ? NULL : v->aliases[target->id].frozen_by;
    if (base_flag->requires_grad && base_flag->is_leaf)
        fail(FG_ERROR_AUTOGRAD,
             "cannot write in place to %sa leaf that requires grad (%s); write it under no_grad, or write to "
             "a clone",
             base == target ? "" : "a view of ", leaf_text(base_flag));
    values relatives = relatives_of(v, base);
    EACH (other, relatives) {
        const flag *relative = flag_at(flags, *other, write->index);
        REQUIRE(
            !relative->requires_grad || !relative->is_leaf, FG_ERROR_AUTOGRAD,
            "cannot write in place to a view of the same tensor as a leaf that requires grad (%s); write it "
            "under no_grad, or write to a clone",
            leaf_text(relative));
    }
    if (frozen_by)
        fail(FG_ERROR_AUTOGRAD,
             "cannot record an in-place write to %s; write to a clone, or take the view again "
             "with slice or select while grad mode is on",
             frozen_text(frozen_by));
}

static void check_not_quantized(const views *v, const node *write) {
    const alias *target = &v->aliases[write->operands.at[0]->id];
    const scheme *how = v->aliases[target->root->id].scheme;
    REQUIRE(!how, FG_ERROR_UNSUPPORTED,
            "cannot write in place to %sa quantized tensor (%s); write to a "
            "dequantized copy, and quantize that again",
            target->scheme ? "" : "a view of ", how->name);
}

/* Filling an expanded tensor is fine, since the elements that coincide get the same value. */
static void check_distinct_elements(const views *v, const node *write) {
    const strided *target = &v->aliases[write->operands.at[0]->id].place;
    const strided *source = &v->aliases[write->operands.at[1]->id].place;
    if (shape_count(target->sizes) == 0)
        return;
    for (int dim = 0; dim < target->sizes.rank; dim++)
        REQUIRE(target->sizes.at[dim] == 1 || target->strides.at[dim] || !source->strides.at[dim],
                FG_ERROR_SHAPE,
                "cannot write in place to an expanded tensor (shape %s, strides %s), as its elements share "
                "memory; write to a clone",
                shape_text(target->sizes), shape_text(target->strides));
}

/* Windows that overlap hold some elements twice. Only a fill is sure to give both the same value. */
static void check_windows_are_apart(const views *v, const node *write) {
    const strided *source = &v->aliases[write->operands.at[1]->id].place;
    const value *target = write->operands.at[0];
    bool fills = size_sub(strided_end(source), source->offset) <= 1;
    if (fills || !strided_may_overlap(&v->aliases[target->id].place))
        return;
    for (; v->aliases[target->id].parent; target = v->aliases[target->id].parent)
        REQUIRE(node_primitive(target->node) != PRIM_WINDOWS, FG_ERROR_SHAPE,
                "cannot write in place to windows that overlap, as their elements share memory; write to a "
                "clone");
}

/* In units that all the views of one memory share. */
static const strided *place_in_parts(const views *v, const value *x) {
    strided place = v->aliases[x->id].place;
    place = dtype_is_complex(x->dtype) ? strided_parts(&place) : place;
    return COPY(strided, &place, 1);
}

static bool are_apart(const strided *a, const strided *b) {
    const strided *first = stride_below(b->offset, a->offset) ? b : a, *second = first == a ? b : a;
    return shape_count(a->sizes) == 0 || shape_count(b->sizes) == 0 ||
           size_at_most(strided_end(first), second->offset) ||
           size_at_most(strided_end(second), first->offset);
}

static void check_operand_is_apart(const views *v, const value *target, const value *operand) {
    if (v->aliases[target->id].root != v->aliases[operand->id].root)
        return;
    const strided *a = place_in_parts(v, target), *b = place_in_parts(v, operand);
    if (!strided_is_dense(a) || !strided_is_dense(b))
        return;
    bool same = a->offset == b->offset && strided_end(a) == strided_end(b);
    for (int dim = 1; same && dim <= a->sizes.rank && dim <= b->sizes.rank; dim++)
        same = a->sizes.at[a->sizes.rank - dim] == 1 ||
               a->strides.at[a->sizes.rank - dim] == b->strides.at[b->sizes.rank - dim];
    REQUIRE(same || are_apart(a, b), FG_ERROR_SHAPE,
            "an operand partly overlaps the tensor that is written in place; clone that operand first");
}

/* An in-place op was opened into its pure form and a write, which have the same origin. */
static void check_operands_are_apart(const views *v, const node *write) {
    const value *target = write->operands.at[0], *source = write->operands.at[1];
    check_operand_is_apart(v, target, source);
    const node *pure = source->node;
    if (pure && (pure->op->flags & OP_POINTWISE) && pure->origin.op && write->origin.op &&
        pure->origin.location.line == write->origin.location.line &&
        !strcmp(pure->origin.op, write->origin.op))
        EACH (operand, pure->operands)
            check_operand_is_apart(v, target, *operand);
}

static void check_frozen_operands(const views *v, const flag_table *flags, const node *n) {
    for (int i = 0; i < n->operands.count; i++) {
        const value *x = n->operands.at[i];
        const alias *view = &v->aliases[x->id];
        if (view->frozen_by && view->changed_at < n->index &&
            (carries_gradient(n, i) || autograd_op_of(n) == AUTOGRAD_GRAD) &&
            base_at(flags, x, n->index) != x && flag_at(flags, x, n->index)->requires_grad)
            fail(FG_ERROR_AUTOGRAD,
                 "cannot differentiate through %s, as its memory was then written%s; take the "
                 "view after the write",
                 frozen_text(view->frozen_by), line_text(v->trace->nodes.at[view->changed_at]->origin));
    }
}

/* The caller of a transform would never see this write. */
static void check_target_is_real(const views *v, const node *write) {
    REQUIRE(autograd_op_of(v->aliases[write->operands.at[0]->id].root->node) != AUTOGRAD_STAND_IN,
            FG_ERROR_UNSUPPORTED, "a transformed function cannot write to its inputs; write to a clone");
}

static const value *root_of(const views *v, const value *x) {
    return v->aliases[x->id].root;
}

/* Whether `n` assigns the result of `selection` to where it came from, as the end of x[i] += 1 does. */
static bool puts_back(const views *v, const node *n, const node *selection) {
    int count = selection->operands.count;
    if (strcmp(n->op->name, "index_put") != 0 || n->operands.count != count + 1)
        return false;
    bool same = root_of(v, n->operands.at[count]) == selection->results.at[0];
    for (int i = 1; i < count; i++) { // the indices, which may be views that were taken again
        const alias *put = &v->aliases[n->operands.at[i]->id],
                    *taken = &v->aliases[selection->operands.at[i]->id];
        same &= put->root == taken->root && put->place.offset == taken->place.offset;
    }
    return same;
}

/* Whether anything could see that the tensor which `selection` copied from has missed `write`. */
static bool is_write_missed(const views *v, const node *write, const node *selection) {
    const value *whole = root_of(v, selection->operands.at[0]);
    for (int index = write->index + 1; index < v->trace->nodes.count; index++) {
        const node *n = v->trace->nodes.at[index];
        EACH (operand, n->operands)
            if (root_of(v, *operand) == whole && !primitive_is_view(node_primitive(n)))
                return !puts_back(v, n, selection);
    }
    bool outlives_call = whole->node == NULL;
    EACH (returned, v->trace->results)
        outlives_call |= root_of(v, returned->value) == whole;
    return outlives_call;
}

static void check_not_a_copied_view(const views *v, const node *write) {
    const node *maker = root_of(v, write->operands.at[0])->node;
    REQUIRE(!maker || strcmp(maker->op->name, "select_at") != 0 || !is_write_missed(v, write, maker),
            FG_ERROR_UNSUPPORTED,
            "cannot write through x[i] where i is a tensor, since it is compiled as a copy; assign to x[i] "
            "instead");
}

static void check_rows_write_apart(const views *v, const node *vmap) {
    const value *first = vmap->args[SWEEP_INPUTS].tensors[0];
    for (int index = first->node ? first->node->index : 0; index < vmap->index; index++) {
        const node *n = v->trace->nodes.at[index];
        current_origin = n->origin;
        REQUIRE(node_primitive(n) != PRIM_WRITE || v->aliases[n->operands.at[0]->id].root->id > first->id,
                FG_ERROR_UNSUPPORTED,
                "under vmap, every row would write to this one tensor; return the value instead");
    }
}

void check_writes(const views *v, const flag_table *flags) {
    EACH (each, v->trace->nodes) {
        const node *n = *each;
        current_origin = n->origin;
        if (node_primitive(n) == PRIM_WRITE) {
            check_not_quantized(v, n);
            if (!n->no_grad)
                check_history(v, flags, n);
            check_target_is_real(v, n);
            check_not_a_copied_view(v, n);
            check_distinct_elements(v, n);
            check_windows_are_apart(v, n);
            check_operands_are_apart(v, n);
        }
        check_frozen_operands(v, flags, n);
        if (autograd_op_of(n) == AUTOGRAD_VMAP)
            check_rows_write_apart(v, n);
    }
}
