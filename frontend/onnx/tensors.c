/* The tensors of an ONNX file. Their elements are raw bytes, a list of numbers, or a stretch of another file.
 */
#include "frontend/onnx/model.h"

#include "runtime/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* By ONNX's number. */
static const struct {
    const char *name;
    bool is_held; /* by one of ours */
    fg_dtype dtype;
} types[] = {
    {"undefined"},
    {"float", true, FG_F32},
    {"uint8", true, FG_U8},
    {"int8", true, FG_I8},
    {"uint16"},
    {"int16", true, FG_I16},
    {"int32", true, FG_I32},
    {"int64", true, FG_I64},
    {"string"},
    {"bool", true, FG_BOOL},
    {"float16", true, FG_F16},
    {"double", true, FG_F64},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", true, FG_BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
};

bool has_onnx_dtype(int64_t code) {
    return code >= 0 && code < LENGTH(types) && types[code].is_held;
}

const char *onnx_dtype_name(int64_t code) {
    return code >= 0 && code < LENGTH(types) ? types[code].name : format("number %" PRId64, code);
}

fg_dtype onnx_dtype(int64_t code) {
    REQUIRE(has_onnx_dtype(code), FG_ERROR_UNSUPPORTED, "the type %s is not supported",
            onnx_dtype_name(code));
    return types[code].dtype;
}

/* External data. */

typedef struct stretch {
    const char *path;
    int64_t offset, length;
} stretch;

static const char *external_entry(const tensor_message *tensor, const char *name) {
    EACH_OF (entry, tensor, external_data)
        if (strcmp(or_empty((*entry)->key), name) == 0)
            return (*entry)->value;
    return NULL;
}

static int64_t external_number(const onnx_model *model, const tensor_message *tensor, const char *name,
                               int64_t absent) {
    const char *written = external_entry(tensor, name);
    char *end = NULL;
    int64_t number = written ? strtoll(written, &end, 10) : absent;
    REQUIRE_OF_FILE(model, !written || (*written && !*end && number >= 0),
                    "the %s of the external data of '%s' is not a number of bytes", name,
                    or_empty(tensor->name));
    return number;
}

static const char *real_path(const char *path) {
    char *resolved = NEW(char, PATH_MAX);
    return realpath(path, resolved);
}

static bool is_in_folder_of(const char *path, const char *neighbour) {
    const char *folder = neighbour ? real_path(dirname(format("%s", neighbour))) : NULL;
    const char *start = folder && strcmp(folder, "/") != 0 ? format("%s/", folder) : folder;
    return start && strncmp(path, start, strlen(start)) == 0;
}

/* A model must not be able to read any file that it likes, even through a link. If the model is itself a
 * link, as in Hugging Face's cache, the folder that it leads to counts too. */
static const char *external_path(const onnx_model *model, const tensor_message *tensor) {
    const char *location = or_empty(external_entry(tensor, "location")), *name = or_empty(tensor->name);
    bool leaves = *location == '/' || strstr(format("/%s/", location), "/../");
    const char *path =
        leaves ? NULL : real_path(format("%s/%s", dirname(format("%s", model->path)), location));
    REQUIRE_OF_FILE(model, leaves || path, "cannot read %s, which has the data of '%s': %m", location, name);
    REQUIRE_OF_FILE(
        model, path && (is_in_folder_of(path, model->path) || is_in_folder_of(path, real_path(model->path))),
        "the data of '%s' is in %s, which is outside the model's folder", name, location);
    return path;
}

static stretch external_stretch(const onnx_model *model, const tensor_message *tensor, int64_t needed) {
    arena mark = arena_mark();
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s", external_path(model, tensor));
    arena_rewind(mark);

    stretch found = {format("%s", path), external_number(model, tensor, "offset", 0),
                     external_number(model, tensor, "length", needed)};
    struct stat facts;
    REQUIRE_OF_FILE(model,
                    stat(path, &facts) == 0 && S_ISREG(facts.st_mode) &&
                        found.length <= facts.st_size - found.offset,
                    "%s is too short for the data of '%s'", path, or_empty(tensor->name));
    return found;
}

static void read_stretch(const onnx_model *model, stretch where, void *bytes) {
    FILE *file = fopen(where.path, "rbe");
    bool is_read = file && fseeko(file, where.offset, SEEK_SET) == 0 &&
                   fread(bytes, 1, (size_t)where.length, file) == (size_t)where.length;
    int reason = errno;
    if (file)
        (void)fclose(file);
    errno = reason;
    REQUIRE_OF_FILE(model, is_read, "cannot read %s: %m", where.path);
}

static bool is_external(const tensor_message *tensor) {
    return tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

/* The list that holds the elements, if they are not raw. */
typedef struct number_list {
    const void *data;
    size_t count;
    fg_dtype dtype;
} number_list;

static number_list listed_elements(const tensor_message *tensor, fg_dtype dtype) {
    switch (dtype) {
    case FG_F32: return (number_list){tensor->float_data, tensor->n_float_data, dtype};
    case FG_F64: return (number_list){tensor->double_data, tensor->n_double_data, dtype};
    case FG_I64: return (number_list){tensor->int64_data, tensor->n_int64_data, dtype};
    default: return (number_list){tensor->int32_data, tensor->n_int32_data, FG_I32};
    }
}

constant stored_type(const onnx_model *model, const tensor_message *tensor) {
    const char *name = or_empty(tensor->name);
    REQUIRE(has_onnx_dtype(tensor->data_type), FG_ERROR_UNSUPPORTED,
            "%s: the tensor '%s' has the type %s, which is not supported", model->path, name,
            onnx_dtype_name(tensor->data_type));
    REQUIRE_OF_FILE(model, tensor->n_dims <= MAX_RANK, "the tensor '%s' has more than %d dims", name,
                    MAX_RANK);
    constant type = {onnx_dtype(tensor->data_type), shape_of(tensor->dims, (int)tensor->n_dims)};
    shape strides = dense_strides(type.shape);
    REQUIRE_OF_FILE(model, tensor_check_layout(type.dtype, &type.shape, &strides) == FG_OK,
                    "the tensor '%s': %s", name, fg_last_error());

    int64_t size = dtype_size(type.dtype), needed = shape_count(type.shape) * size;
    int64_t held = is_external(tensor)    ? external_stretch(model, tensor, needed).length
                   : tensor->raw_data.len ? (int64_t)tensor->raw_data.len
                                          : (int64_t)listed_elements(tensor, type.dtype).count * size;
    REQUIRE_OF_FILE(model, held == needed,
                    "the tensor '%s' is %s, which takes %" PRId64 " bytes, but it has %" PRId64, name,
                    describe_type(type.dtype, &type.shape).at, needed, held);
    return type;
}

#define FREE_LIST(tensor, field)                                                                             \
    (memory_free((tensor)->field), (tensor)->field = NULL, (tensor)->n_##field = 0)

void take_elements(const onnx_model *model, tensor_message *tensor, void *elements) {
    fg_dtype dtype = onnx_dtype(tensor->data_type);
    int64_t size = dtype_size(dtype), count = shape_count(shape_of(tensor->dims, (int)tensor->n_dims));
    number_list listed = listed_elements(tensor, dtype);
    if (is_external(tensor))
        read_stretch(model, external_stretch(model, tensor, count * size), elements);
    else if (tensor->raw_data.len)
        memcpy(elements, tensor->raw_data.data, tensor->raw_data.len);
    else // a narrow element is in the low bytes of its number, and those come first
        for (int64_t i = 0; i < count; i++)
            memcpy((char *)elements + i * size, (const char *)listed.data + i * dtype_size(listed.dtype),
                   (size_t)size);
    for (int64_t i = 0; dtype == FG_BOOL && i < count; i++)
        ((uint8_t *)elements)[i] = ((uint8_t *)elements)[i] != 0;

    memory_free(tensor->raw_data.data);
    tensor->raw_data = (ProtobufCBinaryData){0};
    FREE_LIST(tensor, float_data);
    FREE_LIST(tensor, double_data);
    FREE_LIST(tensor, int32_data);
    FREE_LIST(tensor, int64_data);
}
