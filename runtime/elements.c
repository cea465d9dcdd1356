/* The elements of real tensors, copied in and out without compiling anything. */
#include "runtime/tensor.h"

#include <math.h>
#include <string.h>

typedef struct strided {
    char *data;
    const int64_t *strides;
} strided;

static void copy_from_dim(int dim, const shape *sizes, int64_t size, strided to, strided from) {
    bool dense_row = dim == sizes->rank - 1 && to.strides[dim] == 1 && from.strides[dim] == 1;
    if (dim == sizes->rank || dense_row) {
        memmove(to.data, from.data, (size_t)(dense_row ? sizes->at[dim] * size : size));
        return;
    }
    for (int64_t i = 0; i < sizes->at[dim]; i++)
        copy_from_dim(dim + 1, sizes, size, (strided){to.data + i * to.strides[dim] * size, to.strides},
                      (strided){from.data + i * from.strides[dim] * size, from.strides});
}

static void copy_elements(const fg_tensor *typed, strided to, strided from) {
    if (!typed->span)
        return;
    size_t stride_bytes = (size_t)typed->shape.rank * sizeof *to.strides;
    if (tensor_is_row_major(typed) && memcmp(to.strides, from.strides, stride_bytes) == 0)
        memmove(to.data, from.data, (size_t)typed->span);
    else
        copy_from_dim(0, &typed->shape, dtype_size(typed->dtype), to, from);
}

static strided elements_of(const fg_tensor *tensor) {
    return (strided){tensor->data, tensor->strides.at};
}

element tensor_element(const fg_tensor *tensor, int64_t index) {
    if (!tensor->scheme)
        return element_load(tensor->dtype, tensor->data, index);
    packing layout = packing_of(tensor->scheme, &tensor->shape);
    element decoded = {.real = packed_element(tensor->scheme, &layout, tensor->data, index)};
    return element_convert(decoded, FG_F32, tensor->dtype);
}

static void decode_elements(const fg_tensor *quantized, strided to) {
    packing layout = packing_of(quantized->scheme, &quantized->shape);
    for (int64_t i = 0; i < layout.rows * layout.columns; i++) {
        int64_t offset = 0;
        for (int64_t dim = quantized->shape.rank - 1, rest = i; dim >= 0; rest /= quantized->shape.at[dim--])
            offset += rest % quantized->shape.at[dim] * to.strides[dim];
        element decoded = {.real = packed_element(quantized->scheme, &layout, quantized->data, i)};
        element_store(quantized->dtype, to.data, offset, decoded);
    }
}

static void read_elements(const fg_tensor *source, strided to) {
    if (source->scheme)
        decode_elements(source, to);
    else
        copy_elements(source, to, elements_of(source));
}

void tensor_gather(const fg_tensor *tensor, void *elements) {
    shape dense = dense_strides(tensor->shape);
    read_elements(tensor, (strided){elements, dense.at});
}

void tensor_scatter(fg_tensor *tensor, const void *elements) {
    shape dense = dense_strides(tensor->shape);
    copy_elements(tensor, elements_of(tensor), (strided){(char *)elements, dense.at});
    tensor_mark_written(tensor);
}

void tensor_assign(fg_tensor *target, const fg_tensor *source) {
    if (target->scheme)
        memcpy(target->data, source->data, (size_t)target->span);
    else
        read_elements(source, elements_of(target));
    tensor_mark_written(target);
}

fg_tensor *tensor_row_major(fg_tensor *tensor) {
    if (tensor_is_row_major(tensor) || tensor_is_meta(tensor))
        return fg_tensor_retain(tensor);
    shape dense = dense_strides(tensor->shape);
    fg_tensor *copy = tensor_empty(tensor->dtype, &tensor->shape, &dense, BACKING_RECYCLED);
    if (copy)
        tensor_gather(tensor, copy->data);
    return copy;
}

static fg_status check_has_data(const char *function, const fg_tensor *tensor) {
    if (!tensor)
        return report_null(function, "tensor");
    return tensor_is_meta(tensor) ? report(FG_ERROR_ARGUMENT, "%s: a meta tensor has no data", function)
                                  : FG_OK;
}

static fg_status check_transfer(const char *function, const fg_tensor *tensor, const void *elements,
                                size_t bytes) {
    fg_status status = check_has_data(function, tensor);
    if (status)
        return status;
    size_t needed = (size_t)(fg_tensor_count(tensor) * dtype_size(tensor->dtype));
    if (bytes != needed)
        return report(FG_ERROR_SHAPE, "%s: a %s takes %zu bytes, not %zu", function, TYPE_OF(tensor), needed,
                      bytes);
    return elements || !bytes ? FG_OK : report_null(function, "elements");
}

fg_status fg_tensor_read(const fg_tensor *tensor, void *elements, size_t bytes) {
    fg_status status = check_transfer(__func__, tensor, elements, bytes);
    if (!status)
        tensor_gather(tensor, elements);
    return status;
}

fg_status fg_tensor_write(fg_tensor *tensor, const void *elements, size_t bytes) {
    fg_status status = check_transfer(__func__, tensor, elements, bytes);
    if (!status && !(status = tensor_refuse_quantized(__func__, tensor)))
        tensor_scatter(tensor, elements);
    return status;
}

double fg_tensor_item(const fg_tensor *tensor) {
    if (check_has_data(__func__, tensor))
        return NAN;
    if (fg_tensor_count(tensor) != 1) {
        report(FG_ERROR_SHAPE, "%s: a %s is not a single element", __func__, TYPE_OF(tensor));
        return NAN;
    }
    if (dtype_is_complex(tensor->dtype)) {
        report(FG_ERROR_DTYPE, "%s: a %s is not one real number; use fg_tensor_read", __func__,
               TYPE_OF(tensor));
        return NAN;
    }
    element item = tensor_element(tensor, 0);
    return dtype_is_float(tensor->dtype) ? item.real : (double)item.integer;
}
