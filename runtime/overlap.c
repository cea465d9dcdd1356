#include "runtime/overlap.h"

/* Real tensors are all in one space. A meta storage is a space of its own, and so is an empty tensor. */
typedef struct extent {
    uintptr_t space, start, end;
} extent;

static extent extent_of(const fg_tensor *tensor) {
    if (!tensor->span)
        return (extent){(uintptr_t)tensor, 0, 1};
    uintptr_t start = tensor->data ? (uintptr_t)tensor->data : (uintptr_t)tensor->offset;
    return (extent){tensor->data ? 0 : (uintptr_t)tensor->storage, start, start + (uintptr_t)tensor->span};
}

bool tensors_overlap(const fg_tensor *a, const fg_tensor *b) {
    extent first = extent_of(a), second = extent_of(b);
    return first.space == second.space && first.start < second.end && second.start < first.end;
}

/* Entries of one tensor sort next to each other, the earliest first. */
static bool precedes(fg_tensor *const *tensors, int a, int b) {
    extent first = extent_of(tensors[a]), second = extent_of(tensors[b]);
    if (first.space != second.space)
        return first.space < second.space;
    if (first.start != second.start)
        return first.start < second.start;
    return tensors[a] != tensors[b] ? (uintptr_t)tensors[a] < (uintptr_t)tensors[b] : a < b;
}

static void sort_by_insertion(fg_tensor *const *tensors, int count, int *order) {
    for (int i = 1; i < count; i++) {
        int entry = order[i], place = i;
        for (; place > 0 && precedes(tensors, entry, order[place - 1]); place--)
            order[place] = order[place - 1];
        order[place] = entry;
    }
}

/* The length of the run of `sorted` whose spans chain together. */
static int run_length(fg_tensor *const *tensors, const int *sorted, int count) {
    extent run = extent_of(tensors[sorted[0]]);
    int length = 1;
    for (; length < count; length++) {
        extent next = extent_of(tensors[sorted[length]]);
        if (next.space != run.space || next.start >= run.end)
            break;
        run.end = next.end > run.end ? next.end : run.end;
    }
    return length;
}

static void describe_run(fg_tensor *const *tensors, const int *run, int length, aliasing *found) {
    int group = 0;
    if (tensors[run[0]] != tensors[run[length - 1]])
        for (int i = 0; i < length; i++)
            group = !group || run[i] + 1 < group ? run[i] + 1 : group;

    uintptr_t start = extent_of(tensors[run[0]]).start;
    for (int i = 0, first = run[0]; i < length; i++) {
        first = tensors[run[i]] == tensors[first] ? first : run[i];
        int64_t offset = (int64_t)(extent_of(tensors[run[i]]).start - start);
        found[run[i]] = (aliasing){first == run[i] ? -1 : first, group, offset};
    }
}

void find_aliasing(fg_tensor *const *tensors, int count, int *order, aliasing *found) {
    sort_by_insertion(tensors, count, order);
    for (int i = 0, length = 0; i < count; i += length) {
        length = run_length(tensors, order + i, count - i);
        describe_run(tensors, order + i, length, found);
    }
}
