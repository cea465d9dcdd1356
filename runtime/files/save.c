/* Writing a safetensors file. The header is padded to 8 bytes and wider dtypes come first, so every tensor
 * is aligned for a reader that maps the file. */
#include "runtime/files/replace.h"
#include "runtime/files/safetensors.h"

#include <string.h>

typedef struct saving {
    const fg_safetensors *file;
    json_t *header;
} saving;

static int64_t bytes_of(const fg_tensor *tensor) {
    return tensor->scheme ? tensor->span : fg_tensor_count(tensor) * dtype_size(tensor->dtype);
}

static fg_dtype stored_dtype(const fg_tensor *tensor) {
    return tensor->scheme ? FG_U8 : tensor->dtype;
}

/* The width of an element divides its tensor's size. So where that width is not known, the largest power of
 * two that divides the size serves as well. */
static int64_t alignment_of(const entry *item) {
    if (!item->foreign)
        return dtype_size(stored_dtype(item->tensor));
    int64_t width = sizeof(double);
    while (bytes_of(item->tensor) % width)
        width /= 2;
    return width;
}

static const entry **widest_first(const fg_safetensors *file) {
    const entry **order = NEW(const entry *, file->entries.count), **next = order;
    for (int64_t width = dtype_size(WIDEST_DTYPE); width; width /= 2)
        EACH (item, file->entries)
            if (alignment_of(item) == width)
                *next++ = item;
    return order;
}

/* Takes over `member`, which is NULL if memory ran out. */
static void set(json_t *object, const char *key, json_t *member) {
    REQUIRE(json_object_set_new(object, key, member) == 0, FG_ERROR_MEMORY, "out of memory");
}

static json_t *describe(fg_dtype dtype, shape of) {
    json_t *sizes = json_array();
    for (int i = 0; i < of.rank; i++)
        if (json_array_append_new(sizes, json_integer(of.at[i])) != 0) {
            json_decref(sizes);
            return NULL;
        }
    return json_pack("{s:s, s:o}", "dtype", safetensors_dtype_names[dtype], "shape", sizes);
}

static const char *json_text(const json_t *json, size_t *length) {
    *length = json_dumpb(json, NULL, 0, JSON_COMPACT);
    char *dumped = NEW(char, *length);
    REQUIRE(*length && json_dumpb(json, dumped, *length, JSON_COMPACT) == *length, FG_ERROR_MEMORY,
            "out of memory");
    return dumped;
}

static void add_quantized_type(json_t *metadata, const char *name, const fg_tensor *tensor) {
    const char *key = format(QUANTIZED_KEY "%s", name);
    set(metadata, key, describe(tensor->dtype, tensor->shape));
    set(json_object_get(metadata, key), "scheme", json_string(tensor->scheme->name));
    size_t length = 0;
    const char *type = json_text(json_object_get(metadata, key), &length); // metadata can only be text
    set(metadata, key, json_stringn(type, length));
}

static void build_header(saving *job, const entry **order) {
    set(job->header, METADATA_KEY, json_copy(job->file->metadata));
    json_t *metadata = json_object_get(job->header, METADATA_KEY);
    EACH (item, job->file->entries) {
        const fg_tensor *tensor = item->tensor;
        shape sizes = tensor->scheme ? SHAPE(tensor->span) : tensor->shape;
        set(job->header, item->name,
            item->foreign ? json_copy(item->foreign) : describe(stored_dtype(tensor), sizes));
        if (tensor->scheme)
            add_quantized_type(metadata, item->name, tensor);
    }
    if (!json_object_size(metadata))
        json_object_del(job->header, METADATA_KEY);
    json_int_t begin = 0;
    for (int i = 0; i < job->file->entries.count; i++) {
        json_int_t end = begin + bytes_of(order[i]->tensor);
        set(json_object_get(job->header, order[i]->name), "data_offsets", json_pack("[II]", begin, end));
        begin = end;
    }
}

static void write_header(output *out, const json_t *header) {
    size_t length = 0;
    const char *json = json_text(header, &length);
    uint64_t padded = (uint64_t)round_up((int64_t)length, sizeof padded);
    output_write(out, &padded, sizeof padded);
    output_write(out, json, length);
    output_write(out, "        ", padded - length);
}

static void write_tensor(output *out, const fg_tensor *tensor) {
    arena mark = arena_mark();
    char *elements = tensor->data;
    if (!tensor->scheme && !tensor_is_row_major(tensor)) {
        elements = NEW(char, bytes_of(tensor));
        tensor_gather(tensor, elements);
    }
    output_write(out, elements, (size_t)bytes_of(tensor));
    arena_rewind(mark);
}

static void write_file(output *out, void *context) {
    saving *job = context;
    REQUIRE(job->header, FG_ERROR_MEMORY, "out of memory");
    const entry **order = widest_first(job->file);
    build_header(job, order);
    write_header(out, job->header);
    for (int i = 0; i < job->file->entries.count; i++)
        write_tensor(out, order[i]->tensor);
}

fg_status fg_safetensors_save(const fg_safetensors *file, const char *path) {
    if (!file || !path)
        return report_null(__func__, file ? "path" : "file");
    saving job = {file, json_object()};
    fg_status status = replace_file(path, write_file, &job);
    json_decref(job.header);
    return status;
}
