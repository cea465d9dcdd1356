/* Real tensors. A tensor is a view of a storage, plus autograd's state. Nothing here unwinds: a failure is
 * NULL or a status, with the error reported. */
#pragma once

#include "fulgurite/quantized.h"
#include "runtime/dtype.h"
#include "runtime/quantized.h"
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
    char *data;     /* the first element; NULL for a meta tensor */
    int64_t span;   /* the bytes from there to the end of the last element */
    int64_t offset; /* of the first element in the storage, in bytes */
    storage *storage;
    const scheme *scheme; /* if set, `data` and `span` are the packed bytes, and the strides row-major */
    fg_dtype dtype;
    bool requires_grad;
    history history;

    /* A view that a call returned shares the history of its `base`, which is no view. Each new history that
     * a tensor gets starts an `era`; a view from an earlier era than its base has an outdated history. */
    fg_tensor *base;
    uint64_t era;

    fg_tensor *grad;
    atomic_int references;
    shape shape, strides;
};

typedef enum backing {
    BACKING_OWNED,    /* freed with the last tensor that uses it */
    BACKING_RECYCLED, /* kept for the next call: see recycle.h */
    BACKING_NONE,     /* a meta tensor */
} backing;

/* Refuses an unknown dtype, negative sizes or strides, and a tensor too large to address. */
fg_status tensor_check_layout(fg_dtype dtype, const shape *sizes, const shape *strides);

/* Refuses a quantized tensor that would not be of floats, or not `bytes` long. The sizes must be valid. */
fg_status tensor_check_packing(fg_dtype dtype, const shape *sizes, const scheme *how, int64_t bytes);

/* For a `function` that needs the elements in memory. */
fg_status tensor_refuse_quantized(const char *function, const fg_tensor *tensor);

/* A tensor on new memory, which is not initialized. The layout must be valid. */
fg_tensor *tensor_empty(fg_dtype dtype, const shape *sizes, const shape *strides, backing kind);

/* The same, for a quantized tensor. */
fg_tensor *tensor_empty_packed(fg_dtype dtype, const shape *sizes, const scheme *how, backing kind);

/* A leaf on the memory of `base`, from `offset` elements past its first; all of it, if that is quantized. */
fg_tensor *tensor_view(const fg_tensor *base, const shape *sizes, const shape *strides, int64_t offset);

/* For a tensor that no one else has seen yet. `first_byte` counts from the start of its storage. */
void tensor_set_layout(fg_tensor *tensor, const shape *sizes, const shape *strides, int64_t first_byte);

/* As tensor_view, with the memory read as elements of `dtype`, in which the strides and the offset count. */
fg_tensor *tensor_view_as(const fg_tensor *base, fg_dtype dtype, const shape *sizes, const shape *strides,
                          int64_t offset);

/* The tensor itself, retained, if it is row-major; else a row-major copy with no history. */
fg_tensor *tensor_row_major(fg_tensor *tensor);

/* Copies the elements of a tensor of the same dtype and shape, in other memory. If the target is quantized,
 * the source must be too, in the same scheme. */
void tensor_assign(fg_tensor *target, const fg_tensor *source);

/* The element that lies `index` elements past the first; decoded, if the tensor is quantized. */
element tensor_element(const fg_tensor *tensor, int64_t index);

/* Copy the elements to or from row-major memory. */
void tensor_gather(const fg_tensor *tensor, void *elements);
void tensor_scatter(fg_tensor *tensor, const void *elements);

void tensor_mark_written(fg_tensor *tensor);

/* Retains the node, and starts a new era. */
void tensor_set_history(fg_tensor *tensor, history made_by);

bool tensor_is_row_major(const fg_tensor *tensor); /* a quantized one is not */
bool tensor_has_type(const fg_tensor *tensor, fg_dtype dtype, const shape *sizes);

/* Whether one reference is all that reaches the tensor or its memory. */
bool tensor_is_unshared(const fg_tensor *tensor);

static inline bool tensor_is_meta(const fg_tensor *tensor) {
    return !tensor->data;
}
static inline bool tensor_is_outdated(const fg_tensor *tensor) {
    return tensor->base && tensor->era != tensor->base->era;
}
static inline const fg_tensor *tensor_root(const fg_tensor *tensor) {
    return tensor->base ? tensor->base : tensor;
}

/* An outdated view answers for the history that it is about to get from its base. */
static inline const fg_tensor *tensor_owning_history(const fg_tensor *tensor) {
    return tensor_is_outdated(tensor) ? tensor->base : tensor;
}

/* "f32[2, 3]", for messages where there is no arena. */
typedef struct type_text {
    char at[16 + 22 * MAX_RANK];
} type_text;

type_text describe_type(fg_dtype dtype, const shape *sizes);
#define TYPE_OF(tensor) (describe_type((tensor)->dtype, &(tensor)->shape).at)

fg_shape shape_to_public(shape sizes);
shape shape_from_public(fg_shape sizes); /* unwinds if the rank is not valid */
