/* Layout choice: parameters have their strides, a contraction has its equation's order, and everything else
 * follows its operands. */
#include "passes/kernels/placement.h"
#include "passes/mutation/strides.h"

#include <stdlib.h>
#include <string.h>

placement placement_through(const index_map *map, int rank, placement whole) {
    placement part = {whole.buffer, whole.offset, shape_filled(rank, 0)};
    for (int i = 0; i < whole.strides.rank; i++) {
        part.offset += map->start[i] * whole.strides.at[i];
        for (int j = 0; j < rank; j++)
            part.strides.at[j] += map->step[j][i] * whole.strides.at[i];
    }
    return part;
}

bool reshaped_strides(shape sizes, shape strides, shape new_sizes, shape *new_strides) {
    strided reshaped;
    bool possible = strided_reshape(&(strided){sizes, strides, 0}, new_sizes, &reshaped);
    *new_strides = reshaped.strides;
    return possible;
}

bool placement_of_view(const node *view, placement operand, placement *viewed) {
    shape sizes = view->results.at[0]->shape;
    if (node_primitive(view) == PRIM_RESHAPE) {
        *viewed = operand;
        return reshaped_strides(view->operands.at[0]->shape, operand.strides, sizes, &viewed->strides);
    }
    index_map map = index_map_of(view);
    *viewed = placement_through(&map, sizes.rank, operand);
    return true;
}

shape order_of(shape sizes, shape strides) {
    shape order = shape_range(sizes.rank);
    for (int i = 0; i < sizes.rank; i++) {
        for (int j = i + 1; j < sizes.rank; j++) {
            int64_t outer = order.at[i], inner = order.at[j];
            if (sizes.at[outer] > 1 && sizes.at[inner] > 1 && strides.at[outer] != 0 &&
                llabs(strides.at[outer]) < llabs(strides.at[inner])) {
                order.at[i] = inner;
                order.at[j] = outer;
            }
        }
    }
    return order;
}

shape strides_in_order(shape sizes, shape order) {
    return shape_permuted(dense_strides(shape_permuted(sizes, order)), shape_inverse(order));
}

/* The number of distinct elements that a value is made of. */
static int64_t spread_of(shape sizes, shape strides) {
    int64_t count = 1;
    for (int i = 0; i < sizes.rank; i++)
        count *= strides.at[i] ? sizes.at[i] : 1;
    return count;
}

/* The order of the operand with the most elements. */
static shape following_operands(const node *n, const shape *layouts) {
    const value *leader = NULL;
    int64_t most = 0;
    EACH (operand, n->operands) {
        int64_t spread = spread_of((*operand)->shape, layouts[(*operand)->id]);
        if (!leader || spread > most) {
            leader = *operand;
            most = spread;
        }
    }
    return order_of(leader->shape, layouts[leader->id]);
}

/* A product is vectorized along its result's innermost dim, which must not be a batch dim. */
static shape contraction_order(const node *n) {
    equation letters = equation_of(n);
    shape sizes = n->results.at[0]->shape, order = shape_range(sizes.rank);
    for (int dim = sizes.rank - 1; dim >= 0; dim--) {
        char letter = letters.term[2][dim];
        if (sizes.at[dim] > 1 && !(strchr(letters.term[0], letter) && strchr(letters.term[1], letter)))
            return shape_inserted(shape_without(order, dim), sizes.rank - 1, dim);
    }
    return order;
}

static shape reduction_order(const node *n, const shape *layouts) {
    shape strides = layouts[n->operands.at[0]->id], dims = arg_shape(n->args[1]);
    for (int i = dims.rank - 1; i >= 0; i--)
        strides = shape_without(strides, (int)dims.at[i]);
    return order_of(n->results.at[0]->shape, strides);
}

static shape layout_of(const node *n, const value *made, const shape *layouts) {
    primitive p = node_primitive(n);
    shape order = shape_range(made->shape.rank);
    placement viewed;
    if (primitive_is_view(p) &&
        placement_of_view(n, (placement){.strides = layouts[n->operands.at[0]->id]}, &viewed))
        return viewed.strides;
    if (p == PRIM_IOTA) // it is in no memory, so it has no preference
        return SHAPE(0);
    if (primitive_is_pointwise(p) || p == PRIM_CONCAT || p == PRIM_PLACE || p == PRIM_SCAN_SUM ||
        p == PRIM_SCAN_PROD)
        order = following_operands(n, layouts);
    else if (p == PRIM_PUT || p == PRIM_PUT_ADD)
        order = order_of(made->shape, layouts[n->operands.at[0]->id]);
    else if (primitive_is_reduction(p))
        order = reduction_order(n, layouts);
    else if (p == PRIM_CONTRACT)
        order = contraction_order(n);
    shape strides = strides_in_order(made->shape, order);

    bool in_memory = !primitive_is_pointwise(p);
    EACH (operand, n->operands)
        in_memory |= spread_of((*operand)->shape, layouts[(*operand)->id]) > 1;
    return in_memory ? strides : shape_filled(strides.rank, 0);
}

shape *choose_layouts(const trace *source) {
    shape *layouts = NEW(shape, source->value_count);
    EACH (input, source->parameters)
        layouts[input->value->id] = input->strides;
    EACH (n, source->nodes)
        EACH (made, (*n)->results)
            layouts[(*made)->id] = layout_of(*n, *made, layouts);
    return layouts;
}
