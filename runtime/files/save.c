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
    return fg_tensor_count(tensor) * dtype_size(tensor->dtype);
}

static const entry **widest_first(const fg_safetensors *file) {
    const entry **order = NEW(const entry *, file->entries.count), **next = order;
    for (int64_t width = sizeof(double); width; width /= 2)
        EACH (item, file->entries)
            if (dtype_size(item->tensor->dtype) == width)
                *next++ = item;
    return order;
}

/* Takes over `member`, which is NULL if memory ran out. */
static void set(json_t *object, const char *key, json_t *member) {
    REQUIRE(json_object_set_new(object, key, member) == 0, FG_ERROR_MEMORY, "out of memory");
}

static json_t *describe(const fg_tensor *tensor) {
    json_t *sizes = json_array();
    for (int i = 0; i < tensor->shape.rank; i++)
        if (json_array_append_new(sizes, json_integer(tensor->shape.at[i])) != 0) {
            json_decref(sizes);
            return NULL;
        }
    return json_pack("{s:s, s:o}", "dtype", safetensors_dtype_names[tensor->dtype], "shape", sizes);
}

static void build_header(saving *job, const entry **order) {
    if (json_object_size(job->file->metadata))
        set(job->header, METADATA_KEY, json_incref(job->file->metadata));
    EACH (item, job->file->entries)
        set(job->header, item->name, item->foreign ? json_copy(item->foreign) : describe(item->tensor));
    json_int_t begin = 0;
    for (int i = 0; i < job->file->entries.count; i++) {
        json_int_t end = begin + bytes_of(order[i]->tensor);
        set(json_object_get(job->header, order[i]->name), "data_offsets", json_pack("[II]", begin, end));
        begin = end;
    }
}

static void write_header(output *out, const json_t *header) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t padded = (uint64_t)round_up((int64_t)length, sizeof padded);
    char *json = memset(NEW(char, padded), ' ', padded);
    REQUIRE(length && json_dumpb(header, json, length, JSON_COMPACT) == length, FG_ERROR_MEMORY,
            "out of memory");
    output_write(out, &padded, sizeof padded);
    output_write(out, json, padded);
}

static void write_tensor(output *out, const fg_tensor *tensor) {
    arena mark = arena_mark();
    char *elements = tensor->data;
    if (!tensor_is_row_major(tensor)) {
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
