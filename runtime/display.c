/* A real tensor as text, with the middle of a large one left out. */
#include "runtime/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { MOST_SHOWN_WHOLE = 1000, SHOWN_AT_EACH_END = 3 };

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

static double with_unsigned_nan(element item) {
    return isnan(item.real) ? NAN : item.real;
}

static void put_element(bounded_text *out, const fg_tensor *tensor, int64_t index) {
    element item = tensor_element(tensor, index);
    if (dtype_is_complex(tensor->dtype))
        put(out, "%g%+gj", with_unsigned_nan(item),
            with_unsigned_nan(element_load(dtype_of_parts(tensor->dtype), tensor->data, 2 * index + 1)));
    else if (dtype_is_float(tensor->dtype))
        put(out, "%g", with_unsigned_nan(item));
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
        if (i && dim + 1 == tensor->shape.rank)
            put(out, ", ");
        else if (i)
            put(out, ",\n%*s", dim + 1, "");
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
