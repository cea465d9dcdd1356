#include "runtime/routines/extern.h"

void routine_extern(void *const *data) {
    const extern_call *call = data[0];
    int64_t count = call->input_count + call->result_count;
    fg_array *arrays = data[count + 2];
    const int64_t *next = call->words;
    for (int64_t i = 0; i < count; i++) {
        fg_array *each = &arrays[i];
        *each = (fg_array){data[1 + i], 1, next + 3, (int)next[2], (fg_dtype)next[0]};
        for (int dim = 0; dim < each->rank; dim++)
            each->count *= each->sizes[dim];
        if (i >= call->input_count && each->count)
            __builtin_memset(each->data, 0, (size_t)(each->count * next[1]));
        next += 3 + each->rank;
    }
    *(int32_t *)data[count + 1] = call_extern_named((const char *)next, arrays, arrays + call->input_count);
}
