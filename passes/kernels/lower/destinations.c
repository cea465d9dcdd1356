/* Chooses where each stored value goes. Where it can, that is the place where the value is needed next, which
 * saves a copy: a result of the call, its part of a concatenation, or the tensor that will update it in
 * place.
 *
 * The walk goes from the last node to the first. Each value that has a destination offers its operands their
 * parts of it, and a value that gets no offer gets a buffer of its own. */
#include "passes/kernels/lower/lowerer.h"
#include "trace/arguments.h"
#include "trace/collectives.h"

typedef struct chooser {
    lowerer *l;
    bool *is_overwritten; /* by id: a later node writes over the value's destination */
} chooser;

/* Whether `x` can be stored there without slowing the nest that makes it, or its other readers. */
static bool suits(const lowerer *l, const value *x, placement offered) {
    primitive p = node_primitive(x->node);
    if (p == PRIM_NONE || p == PRIM_LITERAL) // parameters and literals are where they are
        return false;
    if (p == PRIM_ROUTINE)
        return placement_is_row_major(x->shape, offered);
    int wanted = innermost_dim(x->shape, l->layouts[x->id]);
    return wanted < 0 || offered.strides.at[wanted] == 1 ||
           (primitive_is_pointwise(p) && l->uses[x->id] == 1);
}

/* Turns a place for the result of `n` into one for its operand. False unless it only rearranges that. */
static bool undo_view(const node *n, placement *place) {
    if (node_primitive(n) == PRIM_PERMUTE) {
        place->strides = shape_permuted(place->strides, shape_inverse(get_ints(n, "order")));
        return true;
    }
    return node_primitive(n) == PRIM_RESHAPE && reshaped_strides(n->results.at[0]->shape, place->strides,
                                                                 n->operands.at[0]->shape, &place->strides);
}

/* Offers a place to `x`, or to the stored value that it is a view of. If the place will be overwritten, only
 * a value that has no other reader may take it. */
static void offer(chooser *c, const value *x, placement place, bool is_overwritten) {
    lowerer *l = c->l;
    for (;; x = x->node->operands.at[0]) {
        if (is_overwritten && l->uses[x->id] > 1)
            return;
        if (l->is_stored[x->id])
            break;
        if (!undo_view(x->node, &place))
            return;
    }
    if (!l->destinations[x->id].buffer && suits(l, x, place)) {
        l->destinations[x->id] = place;
        c->is_overwritten[x->id] = is_overwritten;
    }
}

static void offer_to_operands(chooser *c, const node *n) {
    const value *made = n->results.at[0];
    placement place = c->l->destinations[made->id];
    primitive p = node_primitive(n);
    if (p == PRIM_PLACE || primitive_is_put(p))
        offer(c, n->operands.at[0], place, true);
    if (p == PRIM_ROUTINE && n->op->routine->communicates &&
        shape_equal(n->operands.at[COLLECTIVE_OPERAND]->shape, made->shape))
        offer(c, n->operands.at[COLLECTIVE_OPERAND], place, true);
    if (p != PRIM_CONCAT)
        return;
    int64_t start = 0;
    EACH (part, n->operands)
        offer(c, *part, next_part(n, *part, place, &start), c->is_overwritten[made->id]);
}

void choose_destinations(lowerer *l, const trace *source) {
    chooser c = {l, NEW(bool, source->value_count)};
    for (int i = source->nodes.count - 1; i >= 0; i--) {
        const node *n = source->nodes.at[i];
        EACH (each, n->results) {
            const value *made = *each;
            if (l->required[made->id] && shape_count(made->shape) > 0)
                offer(&c, made, l->required[made->id]->where, false);
            if (l->is_stored[made->id] && !l->destinations[made->id].buffer)
                l->destinations[made->id] =
                    new_placement(l->program, made, order_of(made->shape, l->layouts[made->id]));
        }
        if (n->results.count)
            offer_to_operands(&c, n);
    }
}
