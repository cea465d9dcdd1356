/* Real tensors. A tensor is a view of a storage, plus autograd's state. Nothing here unwinds: a failure is
 * NULL or a status, with the error reported. */
#pragma once

#include "fulgurite/tensor.h"
#include "runtime/dtype.h"
#include "runtime/shape.h"

#include <stdatomic.h>

typedef struct storage storage;
typedef struct tape_node tape_node;

/* Where a tensor came from: one output of one recorded call. */
typedef struct history {
    tape_node *node; /* NULL for a leaf */
    int output;
} history;

struct fg_tensor {
    char *data; /* the first element; NULL for a meta tensor */
    fg_dtype dtype;
    bool requires_grad;
    history history;
    shape shape, strides;
    int64_t span; /* the bytes from the first element to the end of the last */
    storage *storage;
    fg_tensor *grad;
    atomic_int references;
};

/* A tensor with memory of its own, which is not initialized. */
fg_tensor *tensor_empty(fg_dtype dtype, const shape *sizes, const shape *strides);

/* Copy the elements to or from row-major memory. */
void tensor_gather(const fg_tensor *tensor, void *elements);
void tensor_scatter(fg_tensor *tensor, const void *elements);

bool tensor_is_row_major(const fg_tensor *tensor);

fg_shape shape_to_public(shape sizes);
