#include "passes/kernels/tuning/packed_layout.h"

int64_t padded_row(int64_t length, fg_dtype dtype, int64_t longest_unpadded) {
    int64_t size = dtype_size(dtype), lines = ceil_div(length * size, CACHE_LINE);
    return (lines * CACHE_LINE > longest_unpadded ? lines | 1 : lines) * CACHE_LINE / size;
}

int64_t packed_layout(const nest *n, const access *a, int first, int innermost, int64_t row, affine *at) {
    int64_t count = row;
    *at = (affine){0};
    at->stride[innermost] = 1;
    for (int l = n->loop_count - 1; l >= first; l--) {
        if (l != innermost && a->at.stride[l]) {
            at->stride[l] = count;
            count *= n->loops[l].extent;
        }
    }
    return count;
}
