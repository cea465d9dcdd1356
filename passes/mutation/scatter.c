/* Slices, permutations and reshapes have cheap inverses. Any other view is undone by applying it to a tensor
 * of positions, which says where each element came from. */
#include "passes/mutation/scatter.h"

#include "passes/autodiff/graph.h"
#include "trace/arguments.h"
#include "trace/build.h"

static bool has_inverse(const value *view) {
    primitive p = node_primitive(view->node);
    if (p == PRIM_BROADCAST)
        return shape_equal(view->shape, view->node->operands.at[0]->shape);
    return p != PRIM_DIAGONAL && p != PRIM_WINDOWS;
}

static value *undo_view(const node *view, value *parent, value *x) {
    switch (node_primitive(view)) {
    case PRIM_SLICE: return ir_place(parent, x, get_ints(view, "starts"), get_ints(view, "steps"));
    case PRIM_PERMUTE: return ir_permute(x, shape_inverse(get_ints(view, "order")));
    case PRIM_AS_REAL: return ir_complex_of_pairs(x);
    case PRIM_AS_COMPLEX: return CALL("view_as_real", x);
    case PRIM_CONJUGATE: return ir_conj(x);
    default: return ir_reshape(x, parent->shape);
    }
}

static value *scatter_by_position(value *top, values below, value *source) {
    value *positions = ir_positions(top->shape);
    EACH (view, below)
        if (primitive_is_view(node_primitive((*view)->node)))
            positions = apply((*view)->node->op, args_with_operands((*view)->node, &positions)).at[0];
    return ir_reshape(ir_put(PRIM_PUT, ir_flatten(top), 0, ir_flatten(positions), ir_flatten(source)),
                      top->shape);
}

value *scatter_up(values path, value *const *now, value *source) {
    // Positions cannot pass through a view that changes the elements, so the path is cut there.
    for (int i = path.count - 1; i > 0; i--)
        if (primitive_is_complex_view(node_primitive(path.at[i]->node))) {
            source = scatter_up(values_after(path, i), now, source);
            source = undo_view(path.at[i]->node, now[path.at[i - 1]->id], source);
            path.count = i;
        }

    int last = 0; /* of the entries that inverses lead up from */
    while (last + 1 < path.count && has_inverse(path.at[last + 1]))
        last++;
    if (last + 1 < path.count) {
        values below = {.at = path.at + last + 1, .count = path.count - last - 1};
        source = scatter_by_position(now[path.at[last]->id], below, source);
    }
    for (int i = last; i > 0; i--)
        source = undo_view(path.at[i]->node, now[path.at[i - 1]->id], source);
    return source;
}

static shape outermost_first(const strided *place) {
    shape order = {.rank = place->sizes.rank};
    for (int dim = 0; dim < order.rank; dim++) {
        int slot = dim;
        for (; slot > 0 && stride_below(place->strides.at[order.at[slot - 1]], place->strides.at[dim]);
             slot--)
            order.at[slot] = order.at[slot - 1];
        order.at[slot] = dim;
    }
    return order;
}

value *as_memory(value *x, const strided *place) {
    return ir_flatten(ir_permute(x, outermost_first(place)));
}

value *from_memory(value *memory, const strided *place) {
    shape order = outermost_first(place);
    return ir_permute(ir_reshape(memory, shape_permuted(place->sizes, order)), shape_inverse(order));
}

static value *positions_of(const strided *place) {
    value *positions = ir_broadcast(ir_size(place->offset, FG_I64), place->sizes);
    for (int dim = 0; dim < place->sizes.rank; dim++)
        positions = ir_add(positions, ir_mul(ir_iota(place->sizes, dim, FG_I64), place->strides.at[dim]));
    return ir_flatten(positions);
}

value *gather_strided(value *memory, const strided *place) {
    return ir_reshape(ir_take(memory, 0, positions_of(place)), place->sizes);
}

value *scatter_strided(value *memory, const strided *place, value *source) {
    return ir_put(PRIM_PUT, memory, 0, positions_of(place), ir_flatten(source));
}
