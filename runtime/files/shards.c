/* A model as it is published: a folder, in which the weights are one file or several. The index of several is
 * JSON, whose "weight_map" gives the file of each tensor. */
#include "runtime/files/safetensors.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WEIGHTS "model.safetensors"
#define INDEX_SUFFIX ".index.json"

typedef struct gathering {
    const char *path;
    fg_safetensors *whole, *shard;
    json_t *index;
} gathering;

static const char *weights_in(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return path;
    const char *single = format("%s/" WEIGHTS, path), *index = format("%s" INDEX_SUFFIX, single);
    bool is_single = access(single, F_OK) == 0;
    REQUIRE(is_single || access(index, F_OK) == 0, FG_ERROR_FILE,
            "%s: not a regular file, nor a folder with " WEIGHTS " or its index", path);
    return is_single ? single : index;
}

static bool is_index(const char *path) {
    size_t length = strlen(path);
    return length >= strlen(INDEX_SUFFIX) && strcmp(path + length - strlen(INDEX_SUFFIX), INDEX_SUFFIX) == 0;
}

/* Takes from the shard the tensors that the index says it has. */
static void add_shard(gathering *job, json_t *map, const char *shard_name) {
    fg_safetensors_free(job->shard);
    job->shard =
        safetensors_read(format("%.*s%s", (int)(basename(job->path) - job->path), job->path, shard_name));
    propagate(job->shard ? FG_OK : last_status());
    REQUIRE(json_object_update_missing(job->whole->metadata, job->shard->metadata) == 0, FG_ERROR_MEMORY,
            "out of memory");
    const char *name = NULL;
    json_t *listed_in = NULL;
    json_object_foreach (map, name, listed_in) {
        if (strcmp(json_string_value(listed_in), shard_name) != 0)
            continue;
        const entry *found = safetensors_find(job->shard, name);
        REQUIRE(found, FG_ERROR_FILE, "it puts '%s' in %s, which does not have it", name, shard_name);
        entry *into = safetensors_find(job->whole, name);
        into->tensor = fg_tensor_retain(found->tensor);
        into->foreign = json_incref(found->foreign);
    }
}

static void add_shards(void *context) {
    gathering *job = context;
    current_origin.op = job->whole->path = format("%s", job->path);
    json_error_t error;
    job->index = json_load_file(job->path, JSON_REJECT_DUPLICATES, &error);
    REQUIRE(job->index, FG_ERROR_FILE, "cannot read the index: %s", error.text);
    json_t *map = json_object_get(job->index, "weight_map"), *listed_in = NULL;
    REQUIRE(json_is_object(map), FG_ERROR_FILE, "the index has no weight_map");
    const char *name = NULL;
    json_object_foreach (map, name, listed_in) {
        REQUIRE(json_is_string(listed_in) && !strchr(json_string_value(listed_in), '/') &&
                    strcmp(name, METADATA_KEY) != 0,
                FG_ERROR_FILE, "the shard of '%s' must be a file in the folder of the index", name);
        safetensors_entry(job->whole, name);
    }
    json_object_foreach (map, name, listed_in)
        if (!safetensors_find(job->whole, name)->tensor)
            add_shard(job, map, json_string_value(listed_in));
}

static void gather(void *context) {
    gathering *job = context;
    job->path = weights_in(job->path);
    job->whole = is_index(job->path) ? fg_safetensors_new() : safetensors_read(job->path);
    propagate(job->whole ? FG_OK : last_status());
    if (is_index(job->path))
        propagate(protect(&job->whole->memory, add_shards, job));
}

fg_safetensors *fg_safetensors_load(const char *path) {
    gathering job = {path};
    arena scratch = {0};
    fg_status status = path ? protect(&scratch, gather, &job) : report_null(__func__, "path");
    arena_free(&scratch);
    json_decref(job.index);
    fg_safetensors_free(job.shard);
    if (!status)
        return job.whole;
    fg_safetensors_free(job.whole);
    return NULL;
}
