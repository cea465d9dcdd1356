/* Destination passing: a walk from the last node to the first, in which each value that has a home offers
 * its parts theirs. */
#include "passes/kernels/placement.h"
#include "trace/collectives.h"

placement new_placement(loop_program *program, const value *x, shape order) {
    buffer *made = buffer_new(program, BUFFER_SHARED, x->dtype, shape_count(x->shape));
    made->holds = x;
    return (placement){made, 0, strides_in_order(x->shape, order)};
}

bool placement_equal(shape sizes, placement a, placement b) {
    bool equal = a.buffer == b.buffer && a.offset == b.offset;
    for (int i = 0; i < sizes.rank; i++)
        equal &= sizes.at[i] == 1 || a.strides.at[i] == b.strides.at[i];
    return equal;
}

placement next_part(const node *concat, const value *part, placement whole, int64_t *start) {
    int dim = (int)concat->args[1].integer;
    whole.offset += *start * whole.strides.at[dim];
    *start += part->shape.at[dim];
    return whole;
}

static bool suits(const lowerer *l, const value *x, placement home) {
    primitive p = node_primitive(x->node);
    if (p == PRIM_NONE || p == PRIM_LITERAL)
        return false;
    if (p == PRIM_ROUTINE)
        return placement_equal(x->shape, home,
                               (placement){home.buffer, home.offset, dense_strides(x->shape)});
    int wanted = innermost_dim(x->shape, l->layouts[x->id]);
    return wanted < 0 || home.strides.at[wanted] == 1 || (primitive_is_pointwise(p) && l->uses[x->id] == 1);
}

/* A `doomed` home will be overwritten, so only a value that has no other reader may take it. */
static void offer(lowerer *l, const value *x, placement home, bool doomed, bool *doomed_homes) {
    for (;; x = x->node->operands.at[0]) {
        if (doomed && l->uses[x->id] > 1)
            return;
        if (l->roots[x->id])
            break;
        if (node_primitive(x->node) == PRIM_PERMUTE)
            home.strides = shape_permuted(home.strides, shape_inverse(arg_shape(x->node->args[1])));
        else if (node_primitive(x->node) != PRIM_RESHAPE ||
                 !reshaped_strides(x->shape, home.strides, x->node->operands.at[0]->shape, &home.strides))
            return;
    }
    if (!l->homes[x->id].buffer && suits(l, x, home)) {
        l->homes[x->id] = home;
        doomed_homes[x->id] = doomed;
    }
}

static void offer_to_operands(lowerer *l, const node *n, bool *doomed) {
    const value *made = n->results.at[0];
    placement home = l->homes[made->id];
    primitive p = node_primitive(n);
    if (p == PRIM_PLACE || primitive_is_put(p))
        offer(l, n->operands.at[0], home, true, doomed);
    if (p == PRIM_ROUTINE && n->op->routine->communicates &&
        shape_equal(n->operands.at[COLLECTIVE_OPERAND]->shape, made->shape))
        offer(l, n->operands.at[COLLECTIVE_OPERAND], home, true, doomed);
    if (p != PRIM_CONCAT)
        return;
    int64_t start = 0;
    EACH (part, n->operands)
        offer(l, *part, next_part(n, *part, home, &start), doomed[made->id], doomed);
}

void choose_homes(lowerer *l, const trace *source) {
    bool *doomed = NEW(bool, source->value_count);
    for (int i = source->nodes.count - 1; i >= 0; i--) {
        const node *n = source->nodes.at[i];
        EACH (each, n->results) {
            const value *made = *each;
            if (l->deliveries[made->id] && shape_count(made->shape) > 0)
                offer(l, made, l->deliveries[made->id]->to, false, doomed);
            if (l->roots[made->id] && !l->homes[made->id].buffer)
                l->homes[made->id] =
                    new_placement(l->program, made, order_of(made->shape, l->layouts[made->id]));
        }
        if (n->results.count)
            offer_to_operands(l, n, doomed);
    }
}
