/* The elements of real tensors, without compiling anything: copied in and out, and shown as text. */
#include "runtime/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_SHOWN_WHOLE = 1000, SHOWN_AT_EACH_END = 3 };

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

/* `index` counts elements from the first. */
static element element_at(const fg_tensor *tensor, int64_t index) {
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
    element item = element_at(tensor, 0);
    return dtype_is_float(tensor->dtype) ? item.real : (double)item.integer;
}

/* Text in the caller's buffer. `length` goes on counting once the buffer is full. */
typedef struct bounded_text {
    char *at;
    size_t size, length;
} bounded_text;

__attribute__((format(printf, 2, 3))) static void put(bounded_text *out, const char *pattern, ...) {
    size_t room = out->length < out->size ? out->size - out->length : 0;
    va_list arguments;
    va_start(arguments, pattern);
    out->length += (size_t)vsnprintf(room ? out->at + out->length : NULL, room, pattern, arguments);
    va_end(arguments);
}

static void put_element(bounded_text *out, const fg_tensor *tensor, int64_t index) {
    element item = element_at(tensor, index);
    if (dtype_is_float(tensor->dtype))
        put(out, "%g", isnan(item.real) ? NAN : item.real);
    else if (tensor->dtype == FG_BOOL)
        put(out, "%s", item.integer ? "true" : "false");
    else
        put(out, "%" PRId64, item.integer);
}

static void put_from_dim(bounded_text *out, const fg_tensor *tensor, int dim, int64_t index) {
    if (dim == tensor->shape.rank) {
        put_element(out, tensor, index);
        return;
    }
    int64_t size = tensor->shape.at[dim];
    bool abridged = fg_tensor_count(tensor) > MOST_SHOWN_WHOLE && size > 2 * SHOWN_AT_EACH_END;
    put(out, "[");
    for (int64_t i = 0; i < size && tensor->span; i++) {
        if (i)
            dim + 1 == tensor->shape.rank ? put(out, ", ") : put(out, ",\n%*s", dim + 1, "");
        if (abridged && i == SHOWN_AT_EACH_END) {
            put(out, "...");
            i = size - SHOWN_AT_EACH_END - 1;
        } else {
            put_from_dim(out, tensor, dim + 1, index + i * tensor->strides.at[dim]);
        }
    }
    put(out, "]");
}

size_t fg_tensor_format(const fg_tensor *tensor, char *buffer, size_t size) {
    bounded_text out = {.at = buffer, .size = buffer ? size : 0};
    if (!tensor) {
        put(&out, "NULL");
        return out.length;
    }
    put(&out, "%s%s", TYPE_OF(tensor), fg_tensor_requires_grad(tensor) ? " requires_grad" : "");
    if (tensor->scheme)
        put(&out, " quantized=%s", tensor->scheme->name);
    if (tensor_is_meta(tensor)) {
        put(&out, " meta");
    } else {
        put(&out, "%s", tensor->shape.rank > 1 ? "\n" : " ");
        put_from_dim(&out, tensor, 0, 0);
    }
    return out.length;
}
