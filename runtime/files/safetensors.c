#include "runtime/files/safetensors.h"

#include "runtime/memory.h"

#include <string.h>

const char *const safetensors_dtype_names[DTYPE_COUNT] = {
    [FG_BOOL] = "BOOL", [FG_U8] = "U8",   [FG_I8] = "I8",     [FG_I32] = "I32",
    [FG_I64] = "I64",   [FG_F16] = "F16", [FG_BF16] = "BF16", [FG_F32] = "F32",
    [FG_F64] = "F64",   [FG_I16] = "I16", [FG_C64] = "C64",   [FG_C128] = "C128",
};

fg_safetensors *fg_safetensors_new(void) {
    fg_safetensors *file = memory_allocate(sizeof *file);
    if (!file)
        return NULL;
    file->places = json_object();
    file->metadata = json_object();
    if (file->places && file->metadata)
        return file;
    fg_safetensors_free(file);
    report(FG_ERROR_MEMORY, "out of memory");
    return NULL;
}

void fg_safetensors_free(fg_safetensors *file) {
    if (!file)
        return;
    EACH (item, file->entries) {
        fg_tensor_release(item->tensor);
        json_decref(item->foreign);
    }
    json_decref(file->places);
    json_decref(file->metadata);
    arena_free(&file->memory);
    memory_free(file);
}

entry *safetensors_find(const fg_safetensors *file, const char *name) {
    json_t *place = json_object_get(file->places, name);
    return place ? &file->entries.at[json_integer_value(place)] : NULL;
}

entry *safetensors_entry(fg_safetensors *file, const char *name) {
    if (!safetensors_find(file, name)) {
        const char *copy = format("%s", name);
        PUSH(file->entries, (entry){.name = copy});
        if (json_object_set_new(file->places, name, json_integer(file->entries.count - 1)) != 0) {
            file->entries.count--;
            fail(FG_ERROR_ARGUMENT, "a tensor's name must be valid UTF-8");
        }
    }
    return safetensors_find(file, name);
}

int fg_safetensors_count(const fg_safetensors *file) {
    return file ? file->entries.count : 0;
}

const char *fg_safetensors_name(const fg_safetensors *file, int index) {
    if (index >= 0 && index < fg_safetensors_count(file))
        return file->entries.at[index].name;
    report(FG_ERROR_ARGUMENT, "%s: there is no tensor %d among %d", __func__, index,
           fg_safetensors_count(file));
    return NULL;
}

fg_tensor *fg_safetensors_get(const fg_safetensors *file, const char *name) {
    if (!file || !name) {
        report_null(__func__, file ? "name" : "file");
        return NULL;
    }
    const entry *found = safetensors_find(file, name);
    if (found && !found->foreign)
        return found->tensor;
    const char *path = file->path ? file->path : __func__;
    if (found)
        report(FG_ERROR_UNSUPPORTED,
               "%s: tensor '%s' is %s with %zu dims, which no fulgurite tensor can hold as it is", path, name,
               json_string_value(json_object_get(found->foreign, "dtype")),
               json_array_size(json_object_get(found->foreign, "shape")));
    else
        report(FG_ERROR_FILE, "%s: there is no tensor named '%s'", path, name);
    return NULL;
}

typedef struct addition {
    fg_safetensors *file;
    const char *name;
    fg_tensor *tensor;
} addition;

static void add(void *context) {
    addition *job = context;
    REQUIRE(strcmp(job->name, METADATA_KEY) != 0, FG_ERROR_ARGUMENT,
            "a tensor cannot be named " METADATA_KEY);
    REQUIRE(!tensor_is_meta(job->tensor), FG_ERROR_ARGUMENT, "'%s' is a meta tensor, with no data to save",
            job->name);
    entry *place = safetensors_entry(job->file, job->name);
    entry previous = *place;
    *place = (entry){.name = previous.name, .tensor = fg_tensor_retain(job->tensor)};
    fg_tensor_release(previous.tensor);
    json_decref(previous.foreign);
}

fg_status fg_safetensors_set(fg_safetensors *file, const char *name, fg_tensor *tensor) {
    if (!file || !name || !tensor)
        return report_null(__func__, !file ? "file" : !name ? "name" : "tensor");
    return protect(&file->memory, add, &(addition){file, name, tensor});
}

const char *fg_safetensors_get_metadata(const fg_safetensors *file, const char *key) {
    return file && key ? json_string_value(json_object_get(file->metadata, key)) : NULL;
}

fg_status fg_safetensors_set_metadata(fg_safetensors *file, const char *key, const char *text) {
    if (!file || !key || !text)
        return report_null(__func__, !file ? "file" : !key ? "key" : "text");
    if (strncmp(key, QUANTIZED_KEY, strlen(QUANTIZED_KEY)) == 0)
        return report(FG_ERROR_ARGUMENT, "%s: keys that start with " QUANTIZED_KEY " are reserved", __func__);
    if (json_object_set_new(file->metadata, key, json_string(text)) != 0)
        return report(FG_ERROR_ARGUMENT, "%s: metadata must be valid UTF-8", __func__);
    return FG_OK;
}
