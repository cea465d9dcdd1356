#include "passes/kernels/lower/placement.h"

#include "trace/arguments.h"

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

bool placement_is_row_major(shape sizes, placement where) {
    return placement_equal(sizes, where, (placement){where.buffer, where.offset, dense_strides(sizes)});
}

placement next_part(const node *concat, const value *part, placement whole, int64_t *start) {
    int dim = (int)get_int(concat, "dim");
    whole.offset += *start * whole.strides.at[dim];
    *start += part->shape.at[dim];
    return whole;
}
