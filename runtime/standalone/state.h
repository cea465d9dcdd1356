/* What loading and saving a compiled library's state have in common. */
#pragma once

#include "runtime/standalone/standalone.h"

#define SCHEME_KEY "fulgurite.quantized." /* and then a tensor's key: see runtime/files/safetensors.h */

static inline int64_t count_of(const standalone_tensor *tensor) {
    int64_t count = 1;
    for (int d = 0; d < tensor->rank; d++)
        count *= tensor->sizes[d];
    return count;
}

static inline int64_t bytes_of(const standalone_tensor *tensor) {
    return count_of(tensor) * tensor->element_bytes;
}

/* The most bytes that lie side by side both in the state and in a file. */
static inline int64_t run_bytes(const standalone_tensor *tensor) {
    int64_t count = 1;
    for (int d = tensor->rank - 1; d >= 0 && tensor->strides[d] == count; d--)
        count *= tensor->sizes[d];
    return count * tensor->element_bytes;
}

/* Where in the state the element is that starts at `position` among the tensor's bytes in a file. */
static inline int64_t offset_of(const standalone_tensor *tensor, int64_t position) {
    int64_t index = position / tensor->element_bytes, offset = 0;
    for (int d = tensor->rank - 1; d >= 0; index /= tensor->sizes[d--])
        offset += index % tensor->sizes[d] * tensor->strides[d];
    return tensor->offset + offset * tensor->element_bytes;
}

static inline int check_arguments(const standalone_library *library, standalone_workspace *workspace,
                                  const void *state, const char *path) {
    if (!standalone_owns(library, workspace))
        return FG_ERROR_ARGUMENT;
    return state && path
               ? FG_OK
               : STANDALONE_FAIL(workspace, FG_ERROR_ARGUMENT, state ? "the path" : "the state", " is NULL");
}
