/* Reading a safetensors file. The whole header is checked against the file's size before any tensor is
 * allocated, and then each is read straight into its own memory. */
#include "runtime/files/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 100000000 }; /* the format's own limit */

/* One tensor of the header. */
typedef struct region {
    const char *name;
    json_t *description;
    bool foreign;
    fg_dtype dtype;
    shape sizes;
    const scheme *scheme;
    int64_t begin, end;
} region;

typedef struct loading {
    fg_safetensors *file;
    const char *path;
    int descriptor;
    json_t *header, *quantized_type; /* the latter of one tensor at a time */
    int64_t data_start, data_bytes;
} loading;

static void read_exactly(const loading *job, void *into, int64_t bytes, int64_t position) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(job->descriptor, (char *)into + done, (size_t)(bytes - done), position + done);
        REQUIRE(got != 0, FG_ERROR_FILE, "the file shrank while it was being read");
        REQUIRE(got > 0 || errno == EINTR, FG_ERROR_FILE, "cannot read: %m");
        done += max_i64(got, 0);
    }
}

static int64_t open_file(loading *job) {
    struct stat facts;
    job->descriptor = open(job->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    REQUIRE(job->descriptor >= 0 && fstat(job->descriptor, &facts) == 0, FG_ERROR_FILE, "cannot open: %m");
    REQUIRE(S_ISREG(facts.st_mode), FG_ERROR_FILE, "not a regular file");
    return facts.st_size;
}

static void read_header(loading *job, int64_t file_bytes) {
    uint64_t length = 0;
    REQUIRE(file_bytes >= (int64_t)sizeof length, FG_ERROR_FILE,
            "truncated, or not a safetensors file: it has only %" PRId64 " bytes", file_bytes);
    read_exactly(job, &length, sizeof length, 0);
    REQUIRE(
        length <= MAX_HEADER_BYTES || memcmp(&length, "PK\3\4", 4) != 0, FG_ERROR_FILE,
        "not a safetensors file but a zip archive, as torch.save writes; use safetensors.torch.save_file");
    REQUIRE(memcmp(&length, "version ", sizeof length) != 0, FG_ERROR_FILE,
            "not a safetensors file but a Git LFS pointer to one; fetch it with `git lfs pull`");
    REQUIRE(length <= MAX_HEADER_BYTES, FG_ERROR_FILE,
            "not a safetensors file: its header would be %" PRIu64 " bytes long", length);
    job->data_start = (int64_t)(sizeof length + length);
    job->data_bytes = file_bytes - job->data_start;
    REQUIRE(job->data_bytes >= 0, FG_ERROR_FILE,
            "truncated: the header is %" PRIu64 " bytes long, and the whole file only %" PRId64, length,
            file_bytes);

    arena mark = arena_mark();
    char *json = NEW(char, length);
    read_exactly(job, json, (int64_t)length, sizeof length);
    json_error_t error;
    job->header = json_loadb(json, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    arena_rewind(mark);
    REQUIRE(job->header, FG_ERROR_FILE, "the header is not valid JSON: %s, at byte %d", error.text,
            error.position);
    REQUIRE(json_is_object(job->header), FG_ERROR_FILE, "the header is not a JSON object");
}

static void read_metadata(loading *job, json_t *metadata) {
    if (json_is_null(metadata))
        return;
    REQUIRE(json_is_object(metadata), FG_ERROR_FILE, METADATA_KEY " is not a JSON object");
    const char *key = NULL;
    json_t *text = NULL;
    json_object_foreach (metadata, key, text)
        REQUIRE(json_is_string(text), FG_ERROR_FILE, "metadata '%s' is not a string", key);
    REQUIRE(json_object_update(job->file->metadata, metadata) == 0, FG_ERROR_MEMORY, "out of memory");
}

/* Takes the region's type from the header. False if no fg_tensor can have it. */
static bool read_type(region *described, const char *dtype, json_t *sizes) {
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        json_t *size = json_array_get(sizes, i);
        REQUIRE(json_is_integer(size) && json_integer_value(size) >= 0, FG_ERROR_FILE,
                "tensor '%s' has a shape that is not a list of sizes", described->name);
        if (i < MAX_RANK)
            shape_push(&described->sizes, json_integer_value(size));
    }
    for (described->dtype = 0; (int)described->dtype < DTYPE_COUNT; described->dtype++)
        if (strcmp(dtype, safetensors_dtype_names[described->dtype]) == 0)
            return json_array_size(sizes) <= MAX_RANK;
    return false;
}

static void check_size(const region *described) {
    shape strides = dense_strides(described->sizes);
    REQUIRE(tensor_check_layout(described->dtype, &described->sizes, &strides) == FG_OK, FG_ERROR_FILE,
            "tensor '%s': %s", described->name, fg_last_error());
    int64_t needed = shape_count(described->sizes) * dtype_size(described->dtype);
    REQUIRE(needed == described->end - described->begin, FG_ERROR_FILE,
            "tensor '%s' is %s, which takes %" PRId64 " bytes, but its data_offsets span %" PRId64,
            described->name, describe_type(described->dtype, &described->sizes).at, needed,
            described->end - described->begin);
}

/* The bits of an element, for each dtype of the format. 0 for one that is newer than this list. */
static int64_t bits_of_dtype(const char *dtype) {
    static const struct {
        const char *pattern;
        int bits;
    } widths[] = {{"F4", 4},   {"F6_*", 6}, {"F8_*", 8}, {"[UI]8", 8},
                  {"BOOL", 8}, {"*16", 16}, {"*32", 32}, {"*64", 64}};
    for (int i = 0; i < LENGTH(widths); i++)
        if (fnmatch(widths[i].pattern, dtype, 0) == 0)
            return widths[i].bits;
    return 0;
}

/* A tensor that is kept only as bytes must still have the right number of them, since a save passes it on. */
static void check_foreign_size(const region *described, const char *dtype, json_t *sizes) {
    int64_t bits = bits_of_dtype(dtype), bytes = described->end - described->begin;
    if (!bits)
        return;
    for (size_t i = 0; i < json_array_size(sizes); i++)
        if (__builtin_mul_overflow(bits, json_integer_value(json_array_get(sizes, i)), &bits))
            bits = INT64_MAX; // which is no whole number of bytes, though a later size of 0 still makes it 0
    REQUIRE(bits % 8 == 0 && bits / 8 == bytes, FG_ERROR_FILE,
            "tensor '%s' is %s, and its shape does not fill the %" PRId64 " bytes that its data_offsets span",
            described->name, dtype, bytes);
}

static region read_region(const char *name, json_t *description) {
    const char *dtype = NULL;
    json_t *sizes = NULL;
    json_int_t begin = 0, end = 0;
    json_error_t error;
    int failed = json_unpack_ex(description, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape",
                                &sizes, "data_offsets", &begin, &end);
    REQUIRE(!failed, FG_ERROR_FILE, "tensor '%s' needs a dtype, a shape and two data_offsets: %s", name,
            error.text);
    REQUIRE(json_is_array(sizes), FG_ERROR_FILE, "tensor '%s' has a shape that is not a list", name);
    REQUIRE(0 <= begin && begin <= end, FG_ERROR_FILE,
            "tensor '%s' has data_offsets [%lld, %lld], which are no range", name, begin, end);

    region described = {.name = name, .description = description, .begin = begin, .end = end};
    described.foreign = !read_type(&described, dtype, sizes);
    if (described.foreign) {
        check_foreign_size(&described, dtype, sizes);
        described.dtype = FG_U8;
        described.sizes = SHAPE(end - begin);
    }
    check_size(&described);
    return described;
}

/* Gives the region the type that the metadata has for it, if any, and takes that out of the metadata. */
static void read_quantized_type(loading *job, region *described) {
    const char *key = format(QUANTIZED_KEY "%s", described->name), *scheme_name = NULL, *dtype = NULL;
    const char *type = json_string_value(json_object_get(job->file->metadata, key));
    if (!type)
        return;
    json_decref(job->quantized_type);
    job->quantized_type = json_loads(type, 0, NULL);
    json_t *sizes = NULL;
    bool is_bytes = described->dtype == FG_U8 && !described->foreign;
    described->sizes.rank = 0;
    REQUIRE(is_bytes &&
                !json_unpack(job->quantized_type, "{s:s, s:s, s:o}", "scheme", &scheme_name, "dtype", &dtype,
                             "shape", &sizes) &&
                json_is_array(sizes) && read_type(described, dtype, sizes),
            FG_ERROR_FILE,
            "quantized tensor '%s' must be U8, with a scheme, a dtype and a shape in its metadata",
            described->name);
    shape strides = dense_strides(described->sizes);
    described->scheme = scheme_named(scheme_name);
    REQUIRE(described->scheme && !tensor_check_layout(described->dtype, &described->sizes, &strides) &&
                !tensor_check_packing(described->dtype, &described->sizes, described->scheme,
                                      described->end - described->begin),
            FG_ERROR_FILE, "tensor '%s': %s", described->name, fg_last_error());
    json_object_del(job->file->metadata, key);
}

static int by_position(const void *first, const void *second) {
    const region *a = first, *b = second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

/* The format has the tensors cover the data exactly. */
static void check_coverage(const loading *job, const region *sorted, int count) {
    int64_t covered = 0;
    for (const region *next = sorted; next < sorted + count; covered = next++->end) {
        REQUIRE(next->end <= job->data_bytes, FG_ERROR_FILE,
                "truncated: tensor '%s' ends at byte %" PRId64 " of the data, and there are only %" PRId64,
                next->name, next->end, job->data_bytes);
        REQUIRE(next->begin >= covered, FG_ERROR_FILE, "tensors '%s' and '%s' overlap", next[-1].name,
                next->name);
        REQUIRE(next->begin == covered, FG_ERROR_FILE,
                "%" PRId64 " bytes before tensor '%s' belong to no tensor", next->begin - covered,
                next->name);
    }
    REQUIRE(covered == job->data_bytes, FG_ERROR_FILE, "the last %" PRId64 " bytes belong to no tensor",
            job->data_bytes - covered);
}

static void read_tensor(const loading *job, const region *described, entry *into) {
    shape strides = dense_strides(described->sizes);
    fg_tensor *tensor = into->tensor =
        described->scheme
            ? tensor_empty_packed(described->dtype, &described->sizes, described->scheme, BACKING_OWNED)
            : tensor_empty(described->dtype, &described->sizes, &strides, BACKING_OWNED);
    REQUIRE(tensor, FG_ERROR_MEMORY, "tensor '%s': %s", described->name, fg_last_error());
    into->foreign = described->foreign ? json_incref(described->description) : NULL;
    read_exactly(job, tensor->data, tensor->span, job->data_start + described->begin);
    for (int64_t i = 0; tensor->dtype == FG_BOOL && i < tensor->span; i++)
        tensor->data[i] = tensor->data[i] != 0;
}

static void load(void *context) {
    loading *job = context;
    current_origin.op = job->file->path = format("%s", job->path);
    read_header(job, open_file(job));

    region *regions = NEW(region, json_object_size(job->header));
    int count = 0;
    const char *name = NULL;
    json_t *description = NULL;
    json_object_foreach (job->header, name, description) {
        if (strcmp(name, METADATA_KEY) == 0) {
            read_metadata(job, description);
        } else {
            regions[count++] = read_region(name, description);
            safetensors_entry(job->file, name);
        }
    }
    qsort(regions, (size_t)count, sizeof *regions, by_position);
    check_coverage(job, regions, count);
    for (int i = 0; i < count; i++)
        read_quantized_type(job, &regions[i]);
    for (int i = 0; i < count; i++)
        read_tensor(job, &regions[i], safetensors_entry(job->file, regions[i].name));
}

fg_safetensors *safetensors_read(const char *path) {
    loading job = {.file = fg_safetensors_new(), .path = path, .descriptor = -1};
    fg_status status = job.file ? protect(&job.file->memory, load, &job) : FG_ERROR_MEMORY;
    json_decref(job.header);
    json_decref(job.quantized_type);
    if (job.descriptor >= 0)
        close(job.descriptor);
    if (!status)
        return job.file;
    fg_safetensors_free(job.file);
    return NULL;
}
