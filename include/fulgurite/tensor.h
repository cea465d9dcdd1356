/* Real tensors: what compiled functions take and give.
 *
 * Tensors are counted references. A function that makes one returns a reference for the caller to release,
 * or NULL with fg_last_error set. Arguments are borrowed, and NULL is an error rather than a crash.
 * Threads may share a tensor while none of them changes it or its gradient. */
#ifndef FULGURITE_TENSOR_H
#define FULGURITE_TENSOR_H

#include "fulgurite/base.h"

typedef struct fg_tensor fg_tensor;

enum { FG_MAX_RANK = 16 };

typedef struct fg_shape {
    int rank;
    int64_t sizes[FG_MAX_RANK];
} fg_shape;

/* FG_SHAPE(2, 3); FG_SHAPE() is the shape of a scalar. */
#ifdef __cplusplus
template <class... Sizes> inline fg_shape FG_SHAPE(Sizes... sizes) {
    return {sizeof...(sizes), {static_cast<int64_t>(sizes)...}};
}
#else
#define FG_COUNT_INTS_(...) ((int)(sizeof((int64_t[]){0, __VA_ARGS__}) / sizeof(int64_t)) - 1)
#define FG_SHAPE(...) (__extension__(fg_shape){FG_COUNT_INTS_(__VA_ARGS__), {__VA_ARGS__}})
#endif

/* Making tensors. `strides` has an entry a dim, counted in elements and not negative; NULL is row-major. */

/* Owns its memory, which starts as a copy of the row-major `elements`, or as zeros if that is NULL. */
FG_API fg_tensor *fg_tensor_new(fg_dtype dtype, fg_shape shape, const void *elements);

/* Owns its memory, which starts as zeros. */
FG_API fg_tensor *fg_tensor_new_strided(fg_dtype dtype, fg_shape shape, const int64_t *strides);

/* Uses the caller's memory, with no copy. Once no tensor uses it, `release(context)` is called, unless
 * `release` is NULL or this function failed. */
FG_API fg_tensor *fg_tensor_wrap(fg_dtype dtype, fg_shape shape, const int64_t *strides, void *data,
                                 void (*release)(void *context), void *context);

/* Has no data. A call on meta tensors runs nothing, and gives meta results with the right types and flags. */
FG_API fg_tensor *fg_tensor_meta(fg_dtype dtype, fg_shape shape, const int64_t *strides);

/* Shares the memory of `base` from `offset` elements past its first, and none of its history. */
FG_API fg_tensor *fg_tensor_as_strided(fg_tensor *base, fg_shape shape, const int64_t *strides,
                                       int64_t offset);

FG_API fg_tensor *fg_tensor_retain(fg_tensor *tensor); /* returns `tensor` */
FG_API void fg_tensor_release(fg_tensor *tensor);      /* accepts NULL */

/* What a tensor is. For NULL these give zeros. Pointers belong to the tensor. */

FG_API fg_dtype fg_tensor_dtype(const fg_tensor *tensor);
FG_API fg_shape fg_tensor_shape(const fg_tensor *tensor);
FG_API const int64_t *fg_tensor_strides(const fg_tensor *tensor);
FG_API int64_t fg_tensor_count(const fg_tensor *tensor); /* of elements */
FG_API void *fg_tensor_data(const fg_tensor *tensor);    /* the first element; NULL if meta or quantized */

/* Grows whenever the library writes to the tensor's memory, through it or through a view. */
FG_API uint64_t fg_tensor_version(const fg_tensor *tensor);

/* Autograd's state, as in PyTorch. */

FG_API bool fg_tensor_requires_grad(const fg_tensor *tensor);
FG_API bool fg_tensor_is_leaf(const fg_tensor *tensor);

/* The name of the function whose call made the tensor; NULL for a leaf. */
FG_API const char *fg_tensor_grad_fn(const fg_tensor *tensor);

/* Only a leaf's flag can be cleared, and only a floating-point tensor's set. */
FG_API fg_status fg_tensor_set_requires_grad(fg_tensor *tensor, bool requires_grad);

/* What fg_backward has accumulated in a leaf, or NULL. It is borrowed: retain it to keep it. */
FG_API fg_tensor *fg_tensor_grad(const fg_tensor *tensor);

/* Replaces the gradient, and retains the new one. NULL clears it. */
FG_API fg_status fg_tensor_set_grad(fg_tensor *tensor, fg_tensor *grad);

/* The small jobs around a step. */

/* The only element of a tensor; nan, with fg_last_error set, if it has more or none. */
FG_API double fg_tensor_item(const fg_tensor *tensor);

/* Copy all the elements to or from row-major memory of the tensor's dtype, which must be `bytes` long.
 * Autograd does not see the write, but refuses a backward that needs the old values. */
FG_API fg_status fg_tensor_read(const fg_tensor *tensor, void *elements, size_t bytes);
FG_API fg_status fg_tensor_write(fg_tensor *tensor, const void *elements, size_t bytes);

/* A new tensor on the same memory, with no history. */
FG_API fg_tensor *fg_tensor_detach(fg_tensor *tensor);

/* A copy in `dtype`, even if that is the tensor's own. Gradients flow through it. */
FG_API fg_tensor *fg_tensor_to(fg_tensor *tensor, fg_dtype dtype);

/* PyTorch's `target.copy_(source)`: it casts and broadcasts, and gradients flow through it. */
FG_API fg_status fg_tensor_copy(fg_tensor *target, fg_tensor *source);

/* The tensor's type and elements as text, with the middle of a large one left out. Like snprintf, it writes
 * at most `size` bytes and returns the length of the whole text. */
FG_API size_t fg_tensor_format(const fg_tensor *tensor, char *buffer, size_t size);

#endif
