/* Layout choice. Parameters have their strides, and most values follow their operands. A contraction can give
 * its result in any order, so it looks the other way: at the parameter or result that it will end up in. */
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

int innermost_dim(shape sizes, shape strides) {
    shape order = order_of(sizes, strides);
    for (int i = sizes.rank - 1; i >= 0; i--)
        if (sizes.at[order.at[i]] > 1)
            return (int)order.at[i];
    return -1;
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

static bool is_batch_dim(const equation *letters, int dim) {
    char letter = letters->term[2][dim];
    return strchr(letters->term[0], letter) && strchr(letters->term[1], letter);
}

/* Whether the operand that has the result's `dim` is contiguous along it. */
static bool is_read_in_order(const node *n, const equation *letters, int dim, const shape *layouts) {
    int which = strchr(letters->term[1], letters->term[2][dim]) != NULL;
    const char *term = letters->term[which];
    return layouts[n->operands.at[which]->id].at[strchr(term, letters->term[2][dim]) - term] == 1;
}

/* A product is vectorized along its result's innermost dim, which must not be a batch dim. The order that is
 * wanted later is taken if its vectors are as full, and as easy to load, as those of the equation's. */
static shape contraction_order(const node *n, const shape *layouts, shape wanted) {
    enum { LONG_ENOUGH = 32 };
    equation letters = equation_of(n);
    shape sizes = n->results.at[0]->shape, order = shape_range(sizes.rank);
    int usual = sizes.rank - 1, other = wanted.rank ? innermost_dim(sizes, wanted) : -1;
    while (usual >= 0 && (sizes.at[usual] == 1 || is_batch_dim(&letters, usual)))
        usual--;
    if (usual < 0)
        return order;
    if (other >= 0 && other != usual && !is_batch_dim(&letters, other) &&
        sizes.at[other] >= min_i64(sizes.at[usual], LONG_ENOUGH) &&
        is_read_in_order(n, &letters, other, layouts) >= is_read_in_order(n, &letters, usual, layouts))
        return order_of(sizes, wanted);
    return shape_inserted(shape_without(order, usual), sizes.rank - 1, usual);
}

static shape reduction_order(const node *n, const shape *layouts) {
    shape strides = layouts[n->operands.at[0]->id], dims = arg_shape(n->args[1]);
    for (int i = dims.rank - 1; i >= 0; i--)
        strides = shape_without(strides, (int)dims.at[i]);
    return order_of(n->results.at[0]->shape, strides);
}

static shape layout_of(const node *n, const value *made, const shape *layouts, shape wanted) {
    primitive p = node_primitive(n);
    shape order = shape_range(made->shape.rank);
    placement viewed;
    if (primitive_is_view(p) &&
        placement_of_view(n, (placement){.strides = layouts[n->operands.at[0]->id]}, &viewed))
        return viewed.strides;
    if (p == PRIM_IOTA) // it is in no memory, so it has no preference
        return SHAPE(0);
    if (primitive_is_pointwise(p) || p == PRIM_CONCAT || p == PRIM_PLACE || primitive_is_scan(p))
        order = following_operands(n, layouts);
    else if (primitive_is_put(p))
        order = order_of(made->shape, layouts[n->operands.at[0]->id]);
    else if (primitive_is_reduction(p))
        order = reduction_order(n, layouts);
    else if (p == PRIM_CONTRACT)
        order = contraction_order(n, layouts, wanted);
    shape strides = strides_in_order(made->shape, order);

    bool in_memory = !primitive_is_pointwise(p);
    EACH (operand, n->operands)
        in_memory |= spread_of((*operand)->shape, layouts[(*operand)->id]) > 1;
    return in_memory ? strides : shape_filled(strides.rank, 0);
}

/* The strides of an operand that would let `n` make its result with `strides`; of rank 0 if any will do. */
static shape wanted_of_operand(const node *n, int operand, shape strides) {
    primitive p = node_primitive(n);
    shape sizes = n->results.at[0]->shape, reshaped;
    if (primitive_is_pointwise(p) || p == PRIM_CONCAT || (p == PRIM_PUT_ADD && operand == 0))
        return strides;
    if (p == PRIM_PERMUTE)
        return shape_permuted(strides, shape_inverse(arg_shape(n->args[1])));
    if (p == PRIM_RESHAPE && reshaped_strides(sizes, strides, n->operands.at[0]->shape, &reshaped))
        return reshaped;
    if (p == PRIM_REDUCE_SUM && shape_equal(arg_shape(n->args[1]), SHAPE(0))) // of a product's pieces
        return shape_inserted(strides, 0, shape_count(sizes));
    return (shape){0};
}

static shape *find_wanted_strides(const trace *source) {
    shape *wanted = NEW(shape, source->value_count);
    EACH (returned, source->results)
        wanted[returned->value->id] = returned->strides;
    EACH (input, source->parameters)
        if (input->final)
            wanted[input->final->id] = input->strides;
    for (int i = source->nodes.count - 1; i >= 0; i--) {
        const node *n = source->nodes.at[i];
        shape strides = n->results.count ? wanted[n->results.at[0]->id] : (shape){0};
        for (int j = 0; j < n->operands.count && strides.rank; j++)
            if (!wanted[n->operands.at[j]->id].rank)
                wanted[n->operands.at[j]->id] = wanted_of_operand(n, j, strides);
    }
    return wanted;
}

shape *choose_layouts(const trace *source) {
    shape *layouts = find_wanted_strides(source); // each is replaced by the choice
    EACH (input, source->parameters)
        layouts[input->value->id] = input->strides;
    EACH (n, source->nodes)
        EACH (made, (*n)->results)
            layouts[(*made)->id] = layout_of(*n, *made, layouts, layouts[(*made)->id]);
    return layouts;
}
