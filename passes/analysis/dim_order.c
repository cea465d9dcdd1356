#include "passes/analysis/dim_order.h"

#include "passes/mutation/strides.h"

#include <stdlib.h>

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

bool reshaped_strides(shape sizes, shape strides, shape new_sizes, shape *new_strides) {
    strided reshaped;
    bool possible = strided_reshape(&(strided){sizes, strides, 0}, new_sizes, &reshaped);
    *new_strides = reshaped.strides;
    return possible;
}

void follow_index_map(const index_map *map, int rank, shape *strides, int64_t *offset) {
    shape whole = *strides;
    *strides = shape_filled(rank, 0);
    for (int i = 0; i < whole.rank; i++) {
        *offset += map->start[i] * whole.at[i];
        for (int j = 0; j < rank; j++)
            strides->at[j] += map->step[j][i] * whole.at[i];
    }
}

bool follow_view(const node *view, shape *strides, int64_t *offset) {
    shape sizes = view->results.at[0]->shape;
    if (node_primitive(view) == PRIM_RESHAPE)
        return reshaped_strides(view->operands.at[0]->shape, *strides, sizes, strides);
    index_map map = index_map_of(view);
    follow_index_map(&map, sizes.rank, strides, offset);
    return true;
}
