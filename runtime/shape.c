#include "runtime/shape.h"

/* Plain numbers wrap, since the other sizes of an empty shape may be huge. */
static int64_t times(int64_t a, int64_t b) {
    return size_is_named(a) || size_is_named(b) ? size_mul(a, b) : size_compute(SIZE_MUL, a, b);
}

int64_t shape_count(shape sizes) {
    int64_t count = 1;
    for (int i = 0; i < sizes.rank; i++)
        count = times(count, sizes.at[i]);
    return count;
}

bool shape_has_names(shape sizes) {
    bool found = false;
    for (int i = 0; i < sizes.rank; i++)
        found |= size_is_named(sizes.at[i]);
    return found;
}

shape shape_at(shape sizes, const int64_t *numbers) {
    for (int i = 0; i < sizes.rank; i++)
        sizes.at[i] = size_at(sizes.at[i], numbers);
    return sizes;
}

shape strides_at(shape strides, const int64_t *numbers) {
    for (int i = 0; i < strides.rank; i++)
        if (size_is_named(strides.at[i]))
            strides.at[i] = max_i64(size_at(strides.at[i], numbers), 1);
    return strides;
}

bool shape_equal(shape a, shape b) {
    bool equal = a.rank == b.rank;
    for (int i = 0; equal && i < a.rank; i++)
        equal = a.at[i] == b.at[i];
    return equal;
}

shape shape_filled(int rank, int64_t entry) {
    shape list = {.rank = rank};
    for (int i = 0; i < rank; i++)
        list.at[i] = entry;
    return list;
}

shape shape_range(int rank) {
    shape list = {.rank = rank};
    for (int i = 0; i < rank; i++)
        list.at[i] = i;
    return list;
}

shape shape_with(shape list, int position, int64_t entry) {
    list.at[position] = entry;
    return list;
}

shape shape_without(shape list, int position) {
    for (int i = position; i + 1 < list.rank; i++)
        list.at[i] = list.at[i + 1];
    list.at[--list.rank] = 0;
    return list;
}

shape shape_part(shape list, int start, int end) {
    shape part = {0};
    for (int i = start; i < end; i++)
        part.at[part.rank++] = list.at[i];
    return part;
}

shape shape_permuted(shape list, shape order) {
    shape permuted = {.rank = order.rank};
    for (int i = 0; i < order.rank; i++)
        permuted.at[i] = list.at[order.at[i]];
    return permuted;
}

shape shape_inverse(shape order) {
    shape inverse = {.rank = order.rank};
    for (int i = 0; i < order.rank; i++)
        inverse.at[order.at[i]] = i;
    return inverse;
}

shape dense_strides(shape sizes) {
    shape strides = {.rank = sizes.rank};
    int64_t stride = 1;
    for (int i = sizes.rank - 1; i >= 0; i--) {
        strides.at[i] = stride;
        stride = i ? times(stride, max_i64(sizes.at[i], 1)) : stride;
    }
    return strides;
}

void shape_push(shape *list, int64_t entry) {
    REQUIRE(list->rank < MAX_RANK, FG_ERROR_LIMIT, "a tensor may have at most %d dims", MAX_RANK);
    list->at[list->rank++] = entry;
}

shape shape_of(const int64_t *entries, int rank) {
    shape list = {0};
    for (int i = 0; i < rank; i++)
        shape_push(&list, entries[i]);
    return list;
}

shape shape_joined(shape a, shape b) {
    for (int i = 0; i < b.rank; i++)
        shape_push(&a, b.at[i]);
    return a;
}

shape shape_inserted(shape list, int position, int64_t entry) {
    shape head = shape_part(list, 0, position);
    shape_push(&head, entry);
    return shape_joined(head, shape_part(list, position, list.rank));
}

const char *shape_text(shape list) {
    text out = {0};
    append(&out, "[");
    for (int i = 0; i < list.rank; i++)
        append(&out, "%s%s", i ? ", " : "", size_text(list.at[i]));
    append(&out, "]");
    return out.at;
}
