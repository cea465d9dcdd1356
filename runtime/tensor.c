#include "runtime/tensor.h"

#include "runtime/memory.h"
#include "runtime/recycle.h"
#include "runtime/tape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(+FG_MAX_RANK == +MAX_RANK, "the public limit on ranks is the internal one");

static const int64_t MAX_BYTES = INT64_C(1) << 56;

struct storage {
    char *data;
    int64_t bytes;
    _Atomic uint64_t version;
    atomic_int references;
    void (*release)(void *context);
    void *context;
    _Alignas(MEMORY_ALIGNMENT) char inline_data[];
};

type_text describe_type(fg_dtype dtype, const shape *sizes) {
    type_text text;
    char *end = text.at + sprintf(text.at, "%s[", dtype_name(dtype));
    for (int i = 0; i < sizes->rank; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", sizes->at[i]);
    memcpy(end, "]", 2);
    return text;
}

fg_shape shape_to_public(shape sizes) {
    fg_shape result = {.rank = sizes.rank};
    memcpy(result.sizes, sizes.at, (size_t)sizes.rank * sizeof *sizes.at);
    return result;
}

shape shape_from_public(fg_shape sizes) {
    REQUIRE(sizes.rank >= 0 && sizes.rank <= MAX_RANK, FG_ERROR_LIMIT, "a shape cannot have %d dims",
            sizes.rank);
    return shape_of(sizes.sizes, sizes.rank);
}

/* Layouts. */

static int64_t span_of(fg_dtype dtype, const shape *sizes, const shape *strides) {
    int64_t last = 0;
    for (int i = 0; i < sizes->rank; i++) {
        if (sizes->at[i] == 0)
            return 0;
        last += (sizes->at[i] - 1) * strides->at[i];
    }
    return (last + 1) * dtype_size(dtype);
}

fg_status tensor_check_layout(fg_dtype dtype, const shape *sizes, const shape *strides) {
    if ((unsigned)dtype >= DTYPE_COUNT)
        return report(FG_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
    double count = 1, last = 0;
    for (int i = 0; i < sizes->rank; i++) {
        if (sizes->at[i] < 0)
            return report(FG_ERROR_SHAPE, "%s has a negative size", describe_type(dtype, sizes).at);
        count *= (double)max_i64(sizes->at[i], 1);
        last += (double)max_i64(sizes->at[i] - 1, 0) * (double)strides->at[i];
    }
    if ((count > last ? count : last) * (double)dtype_size(dtype) > (double)MAX_BYTES)
        return report(FG_ERROR_LIMIT, "%s is too large: a tensor may span at most 2^56 bytes",
                      describe_type(dtype, sizes).at);
    for (int i = 0; i < sizes->rank; i++)
        if (strides->at[i] < 0)
            return report(FG_ERROR_SHAPE, "the stride of dim %d is negative: %" PRId64, i, strides->at[i]);
    return FG_OK;
}

fg_status tensor_check_packing(fg_dtype dtype, const shape *sizes, const scheme *how, int64_t bytes) {
    if (!dtype_is_float(dtype))
        return report(FG_ERROR_DTYPE, "only a floating-point tensor can be quantized, not a %s",
                      describe_type(dtype, sizes).at);
    int64_t needed = packing_of(how, sizes).bytes;
    if (bytes != needed)
        return report(FG_ERROR_SHAPE, "a %s takes %" PRId64 " bytes in %s, not %" PRId64,
                      describe_type(dtype, sizes).at, needed, how->name, bytes);
    return FG_OK;
}

fg_status tensor_refuse_quantized(const char *function, const fg_tensor *tensor) {
    return !tensor->scheme ? FG_OK
                           : report(FG_ERROR_UNSUPPORTED,
                                    "%s: the tensor is quantized (%s); fg_tensor_to gives an ordinary copy",
                                    function, tensor->scheme->name);
}

typedef struct layout {
    shape sizes, strides;
} layout;

static bool read_layout(fg_dtype dtype, const fg_shape *sizes, const int64_t *strides, layout *read) {
    if (sizes->rank < 0 || sizes->rank > MAX_RANK) {
        report(FG_ERROR_LIMIT, "a tensor has from 0 to %d dims, not %d", MAX_RANK, sizes->rank);
        return false;
    }
    read->sizes = shape_of(sizes->sizes, sizes->rank);
    read->strides = strides ? shape_of(strides, sizes->rank) : dense_strides(read->sizes);
    return tensor_check_layout(dtype, &read->sizes, &read->strides) == FG_OK;
}

bool tensor_is_row_major(const fg_tensor *tensor) {
    int64_t expected = 1;
    for (int i = tensor->shape.rank - 1; i >= 0 && tensor->span; i--) {
        if (tensor->shape.at[i] != 1 && tensor->strides.at[i] != expected)
            return false;
        expected *= tensor->shape.at[i];
    }
    return !tensor->scheme;
}

bool tensor_has_type(const fg_tensor *tensor, fg_dtype dtype, const shape *sizes) {
    bool equal = tensor->dtype == dtype && tensor->shape.rank == sizes->rank;
    for (int i = 0; equal && i < sizes->rank; i++)
        equal = tensor->shape.at[i] == sizes->at[i];
    return equal;
}

/* Storages. */

static storage *storage_new(int64_t bytes, backing kind) {
    storage *made = recycle_take(sizeof *made + (kind == BACKING_RECYCLED ? (size_t)bytes : 0));
    if (!made)
        return NULL;
    *made = (storage){.data = kind == BACKING_RECYCLED ? made->inline_data : NULL, .bytes = bytes};
    if (kind == BACKING_OWNED) {
        made->context = made->data = memory_allocate_data((size_t)bytes);
        made->release = memory_free;
        if (!made->data) {
            recycle_give(made);
            return NULL;
        }
    }
    return made;
}

static void storage_free(storage *unused) {
    if (unused->release)
        unused->release(unused->context);
    recycle_give(unused);
}

/* Making and freeing tensors. */

static fg_tensor *tensor_on(storage *memory, int64_t offset, fg_dtype dtype, const shape *sizes,
                            const shape *strides) {
    fg_tensor *made = recycle_take(sizeof *made);
    if (!made)
        return NULL;
    atomic_fetch_add_explicit(&memory->references, 1, memory_order_relaxed);
    memset(made, 0, offsetof(fg_tensor, shape));
    made->data = memory->data ? memory->data + offset : NULL;
    made->span = span_of(dtype, sizes, strides);
    made->offset = offset;
    made->storage = memory;
    made->dtype = dtype;
    atomic_init(&made->references, 1);
    made->shape = *sizes;
    made->strides = *strides;
    return made;
}

fg_tensor *tensor_empty(fg_dtype dtype, const shape *sizes, const shape *strides, backing kind) {
    storage *memory = storage_new(span_of(dtype, sizes, strides), kind);
    fg_tensor *made = memory ? tensor_on(memory, 0, dtype, sizes, strides) : NULL;
    if (memory && !made)
        storage_free(memory);
    return made;
}

fg_tensor *tensor_empty_packed(fg_dtype dtype, const shape *sizes, const scheme *how, backing kind) {
    fg_tensor *made = tensor_empty(FG_U8, &SHAPE(packing_of(how, sizes).bytes), &SHAPE(1), kind);
    if (made) {
        made->scheme = how;
        made->dtype = dtype;
        made->shape = *sizes;
        made->strides = dense_strides(*sizes);
    }
    return made;
}

fg_tensor *tensor_view_as(const fg_tensor *base, fg_dtype dtype, const shape *sizes, const shape *strides,
                          int64_t offset) {
    int64_t start = min_i64(base->offset + offset * dtype_size(dtype), base->storage->bytes);
    fg_tensor *view = tensor_on(base->storage, start, dtype, sizes, strides);
    if (view && base->scheme) {
        view->scheme = base->scheme;
        view->span = base->span;
    }
    return view;
}

void tensor_set_layout(fg_tensor *tensor, const shape *sizes, const shape *strides, int64_t first_byte) {
    tensor->shape = *sizes;
    tensor->strides = *strides;
    tensor->span = span_of(tensor->dtype, sizes, strides);
    tensor->offset = min_i64(first_byte, tensor->storage->bytes);
    tensor->data = tensor->storage->data ? tensor->storage->data + tensor->offset : NULL;
}

fg_tensor *tensor_view(const fg_tensor *base, const shape *sizes, const shape *strides, int64_t offset) {
    return tensor_view_as(base, base->dtype, sizes, strides, offset);
}

static fg_tensor *checked_empty(fg_dtype dtype, const fg_shape *sizes, const int64_t *strides, backing kind) {
    layout read;
    return read_layout(dtype, sizes, strides, &read) ? tensor_empty(dtype, &read.sizes, &read.strides, kind)
                                                     : NULL;
}

fg_tensor *fg_tensor_new_strided(fg_dtype dtype, fg_shape sizes, const int64_t *strides) {
    fg_tensor *made = checked_empty(dtype, &sizes, strides, BACKING_OWNED);
    if (made)
        memset(made->data, 0, (size_t)made->span);
    return made;
}

fg_tensor *fg_tensor_new(fg_dtype dtype, fg_shape sizes, const void *elements) {
    if (!elements)
        return fg_tensor_new_strided(dtype, sizes, NULL);
    fg_tensor *made = checked_empty(dtype, &sizes, NULL, BACKING_OWNED);
    if (made)
        memcpy(made->data, elements, (size_t)made->span);
    return made;
}

fg_tensor *fg_tensor_meta(fg_dtype dtype, fg_shape sizes, const int64_t *strides) {
    return checked_empty(dtype, &sizes, strides, BACKING_NONE);
}

fg_tensor *fg_tensor_wrap(fg_dtype dtype, fg_shape sizes, const int64_t *strides, void *data,
                          void (*release)(void *context), void *context) {
    fg_tensor *made = fg_tensor_meta(dtype, sizes, strides);
    if (!made)
        return NULL;
    if (data ? (uintptr_t)data % (uintptr_t)dtype_size(dtype_of_parts(dtype)) != 0 : made->span != 0) {
        report(FG_ERROR_ARGUMENT, "fg_tensor_wrap: the data of a %s is %s", TYPE_OF(made),
               data ? "not aligned to its elements" : "NULL");
        fg_tensor_release(made);
        return NULL;
    }
    made->data = made->storage->data = data ? data : made->storage->inline_data;
    made->storage->release = release;
    made->storage->context = context;
    return made;
}

fg_tensor *fg_tensor_new_quantized(fg_dtype dtype, fg_shape sizes, const char *scheme_name,
                                   const void *packed, size_t bytes) {
    layout read;
    const scheme *how = scheme_named(scheme_name);
    if (!how || !read_layout(dtype, &sizes, NULL, &read) ||
        tensor_check_packing(dtype, &read.sizes, how, (int64_t)bytes))
        return NULL;
    if (bytes && !packed) {
        report_null(__func__, "packed");
        return NULL;
    }
    fg_tensor *made = tensor_empty_packed(dtype, &read.sizes, how, BACKING_OWNED);
    if (made && bytes)
        memcpy(made->data, packed, bytes);
    return made;
}

fg_tensor *fg_tensor_as_strided(fg_tensor *base, fg_shape sizes, const int64_t *strides, int64_t offset) {
    if (!base) {
        report_null(__func__, "base");
        return NULL;
    }
    layout read;
    if (tensor_refuse_quantized(__func__, base) || !read_layout(base->dtype, &sizes, strides, &read))
        return NULL;
    int64_t size = dtype_size(base->dtype), span = span_of(base->dtype, &read.sizes, &read.strides);
    if (offset < -base->offset / size || offset > (base->storage->bytes - base->offset - span) / size) {
        report(FG_ERROR_SHAPE, "%s: a %s at offset %" PRId64 " reaches outside the memory of its base, a %s",
               __func__, describe_type(base->dtype, &read.sizes).at, offset, TYPE_OF(base));
        return NULL;
    }
    return tensor_view(base, &read.sizes, &read.strides, offset);
}

fg_tensor *fg_tensor_detach(fg_tensor *tensor) {
    if (!tensor) {
        report_null(__func__, "tensor");
        return NULL;
    }
    return tensor_view(tensor, &tensor->shape, &tensor->strides, 0);
}

fg_tensor *fg_tensor_retain(fg_tensor *tensor) {
    if (tensor)
        atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
    return tensor;
}

void fg_tensor_release(fg_tensor *tensor) {
    while (tensor && atomic_fetch_sub_explicit(&tensor->references, 1, memory_order_acq_rel) == 1) {
        fg_tensor *grad = tensor->grad;
        tape_release(tensor->history.node);
        fg_tensor_release(tensor->base);
        if (atomic_fetch_sub_explicit(&tensor->storage->references, 1, memory_order_acq_rel) == 1)
            storage_free(tensor->storage);
        recycle_give(tensor);
        tensor = grad;
    }
}

bool tensor_is_unshared(const fg_tensor *tensor) {
    return tensor->references == 1 && tensor->storage->references == 1;
}

/* Accessors. */

fg_dtype fg_tensor_dtype(const fg_tensor *tensor) {
    return tensor ? tensor->dtype : FG_BOOL;
}

fg_shape fg_tensor_shape(const fg_tensor *tensor) {
    return tensor ? shape_to_public(tensor->shape) : (fg_shape){0};
}

const int64_t *fg_tensor_strides(const fg_tensor *tensor) {
    return tensor ? tensor->strides.at : NULL;
}

int64_t fg_tensor_count(const fg_tensor *tensor) {
    return tensor ? shape_count(tensor->shape) : 0;
}

void *fg_tensor_data(const fg_tensor *tensor) {
    return tensor && !tensor->scheme ? tensor->data : NULL;
}

const char *fg_tensor_scheme(const fg_tensor *tensor) {
    return tensor && tensor->scheme ? tensor->scheme->name : NULL;
}

const void *fg_tensor_packed(const fg_tensor *tensor, size_t *bytes) {
    if (bytes)
        *bytes = fg_tensor_scheme(tensor) ? (size_t)tensor->span : 0;
    return fg_tensor_scheme(tensor) ? tensor->data : NULL;
}

uint64_t fg_tensor_version(const fg_tensor *tensor) {
    return tensor ? atomic_load_explicit(&tensor->storage->version, memory_order_relaxed) : 0;
}

/* No locked instruction: of two threads that write separate parts at once, it is enough that one counts. */
void tensor_mark_written(fg_tensor *tensor) {
    atomic_store_explicit(&tensor->storage->version, fg_tensor_version(tensor) + 1, memory_order_relaxed);
}

/* Autograd's state. */

bool fg_tensor_requires_grad(const fg_tensor *tensor) {
    return tensor && tensor_owning_history(tensor)->requires_grad;
}

bool fg_tensor_is_leaf(const fg_tensor *tensor) {
    return tensor && !tensor_owning_history(tensor)->history.node;
}

const char *fg_tensor_grad_fn(const fg_tensor *tensor) {
    return !tensor || fg_tensor_is_leaf(tensor) ? NULL : tensor_owning_history(tensor)->history.node->name;
}

void tensor_set_history(fg_tensor *tensor, history made_by) {
    tape_node *previous = tensor->history.node;
    tensor->history = (history){tape_retain(made_by.node), made_by.output};
    tensor->requires_grad = made_by.node != NULL;
    tensor->era = tensor->base ? tensor->base->era : tensor->era + 1;
    tape_release(previous);
}

fg_status fg_tensor_set_requires_grad(fg_tensor *tensor, bool requires_grad) {
    if (!tensor)
        return report_null(__func__, "tensor");
    if (requires_grad && !dtype_is_differentiable(tensor->dtype))
        return report(FG_ERROR_DTYPE, "only a floating-point tensor can require grad, not a %s",
                      TYPE_OF(tensor));
    if (fg_tensor_is_leaf(tensor))
        tensor->requires_grad = requires_grad;
    else if (!requires_grad)
        return report(
            FG_ERROR_AUTOGRAD,
            "only a leaf can stop requiring grad, and this tensor was made by `%s`; use fg_tensor_detach",
            fg_tensor_grad_fn(tensor));
    return FG_OK;
}

fg_tensor *fg_tensor_grad(const fg_tensor *tensor) {
    return tensor ? tensor->grad : NULL;
}

fg_status fg_tensor_set_grad(fg_tensor *tensor, fg_tensor *grad) {
    if (!tensor)
        return report_null(__func__, "tensor");
    if (grad == tensor)
        return report(FG_ERROR_AUTOGRAD, "a tensor cannot be its own gradient");
    if (grad && !tensor_has_type(grad, tensor->dtype, &tensor->shape))
        return report(grad->dtype == tensor->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
                      "a %s cannot be the gradient of a %s", TYPE_OF(grad), TYPE_OF(tensor));
    fg_tensor *previous = tensor->grad;
    tensor->grad = fg_tensor_retain(grad);
    fg_tensor_release(previous);
    return FG_OK;
}
