/* A compiled library's state, from a safetensors file. It goes over the file twice, first only to check it,
 * so that a bad file changes nothing. */
#include "runtime/standalone/excerpt.h"
#include "runtime/standalone/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct listed {
    excerpt key, description;
} listed;

typedef struct loading {
    standalone_workspace *workspace;
    const char *path;
    excerpt metadata, data;
    listed *listing; /* the header's members */
    size_t listed_count;
    char *state; /* NULL while it only checks */
} loading;

#define REFUSE(job, ...) STANDALONE_FAIL((job)->workspace, FG_ERROR_FILE, (job)->path, ": ", __VA_ARGS__)

static excerpt described_as(const loading *job, const char *key) {
    for (size_t i = 0; i < job->listed_count; i++)
        if (excerpt_says(job->listing[i].key, key, ""))
            return job->listing[i].description;
    return (excerpt){0};
}

/* Casting. Published weights are often in 16 bits, whatever a model computes in. */

static double read_f64(const char *bytes) {
    double number = 0;
    memcpy(&number, bytes, sizeof number);
    return number;
}

static double read_f32(const char *bytes) {
    float number = 0;
    memcpy(&number, bytes, sizeof number);
    return number;
}

static double read_bf16(const char *bytes) {
    return read_f32((char[]){0, 0, bytes[0], bytes[1]});
}

static double read_f16(const char *bytes) {
    uint16_t bits = 0;
    memcpy(&bits, bytes, sizeof bits);
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31 ? (fraction ? __builtin_nan("") : __builtin_inf())
                       : exponent     ? (1024 + fraction) * 0x1p-25 * (1 << exponent)
                                      : fraction * 0x1p-24;
    return bits >> 15 ? -magnitude : magnitude;
}

static const struct float_type {
    const char *dtype;
    int64_t bytes;
    double (*read)(const char *bytes);
} float_types[] = {
    {"F64", 8, read_f64}, {"F32", 4, read_f32}, {"BF16", 2, read_bf16}, {"F16", 2, read_f16}, {0}};

/* One tensor. */

typedef struct source {
    const char *key;
    excerpt bytes;
    const struct float_type *cast_from; /* NULL if the dtype is the state's */
} source;

static bool read_type(excerpt described, const standalone_tensor *tensor, source *found) {
    excerpt sizes = excerpt_inside(excerpt_member(described, "shape", ""), "[]");
    for (int d = 0; d < tensor->rank; d++)
        if (excerpt_take_size(&sizes) != tensor->sizes[d])
            return false;
    excerpt dtype = excerpt_member(described, "dtype", "");
    bool is_same = excerpt_says(dtype, tensor->dtype, "");
    for (const struct float_type *type = float_types; tensor->casts && !is_same && type->dtype; type++)
        found->cast_from = excerpt_says(dtype, type->dtype, "") ? type : found->cast_from;
    return excerpt_take_size(&sizes) < 0 && (is_same || found->cast_from);
}

static int read_source(const loading *job, const standalone_tensor *tensor, excerpt described,
                       source *found) {
    if (!read_type(described, tensor, found))
        return REFUSE(job, found->key, " has another dtype or shape than in the state");

    // Two schemes may take the same number of bytes. Bytes that come with no scheme are taken on trust.
    excerpt scheme = tensor->scheme ? excerpt_member(job->metadata, SCHEME_KEY, found->key) : (excerpt){0};
    if (!excerpt_is_empty(scheme) && !excerpt_says(scheme, tensor->scheme, ""))
        return REFUSE(job, found->key, " is quantized otherwise than in the state");

    excerpt offsets = excerpt_inside(excerpt_member(described, "data_offsets", ""), "[]");
    int64_t begin = excerpt_take_size(&offsets), end = excerpt_take_size(&offsets);
    int64_t bytes = found->cast_from ? count_of(tensor) * found->cast_from->bytes : bytes_of(tensor);
    if (begin < 0 || end < begin || end > job->data.end - job->data.at || end - begin != bytes)
        return REFUSE(job, found->key, " is damaged or cut short");
    found->bytes = (excerpt){job->data.at + begin, job->data.at + end};
    return FG_OK;
}

static bool are_equal(const source *a, const source *b) {
    return a->cast_from == b->cast_from &&
           memcmp(a->bytes.at, b->bytes.at, (size_t)(a->bytes.end - a->bytes.at)) == 0;
}

/* The first of the tensor's keys that the file has. The keys that a save writes name tied weights, so those
 * that the file has must agree. */
static int find_source(const loading *job, const standalone_tensor *tensor, source *found) {
    for (int i = 0; tensor->keys[i] && (!found->key || (i < tensor->saved_keys && !job->state)); i++) {
        excerpt described = described_as(job, tensor->keys[i]);
        if (excerpt_is_empty(described))
            continue;
        source next = {tensor->keys[i]};
        int status = read_source(job, tensor, described, &next);
        if (status)
            return status;
        if (found->key && !are_equal(found, &next))
            return REFUSE(job, found->key, " and ", next.key,
                          " differ, but they are one tensor in the state");
        *found = found->key ? *found : next;
    }
    return FG_OK;
}

static void copy_in(const standalone_tensor *tensor, const source *found, char *state) {
    const char *next = found->bytes.at;
    for (int64_t done = 0, run = run_bytes(tensor), all = bytes_of(tensor); done < all; done += run) {
        char *into = state + offset_of(tensor, done), *end = into + run;
        if (!found->cast_from)
            memcpy(into, next + done, (size_t)run);
        for (; found->cast_from && into < end;
             into += tensor->element_bytes, next += found->cast_from->bytes) {
            double number = found->cast_from->read(next);
            memcpy(into, tensor->element_bytes == sizeof number ? (void *)&number : &(float){(float)number},
                   (size_t)tensor->element_bytes);
        }
    }
}

/* A checkpoint has the generator's two numbers as text. */
static void load_generator(const loading *job, const standalone_tensor *tensor) {
    static const char *const parts[] = {"seed", "calls"};
    for (int i = 0; i < 2; i++) {
        excerpt digits = excerpt_inside(excerpt_member(job->metadata, "generator.", parts[i]), "\"\"");
        if (!excerpt_is_empty(digits)) // the closing quote ends the number
            memcpy(job->state + tensor->offset + i * sizeof(int64_t),
                   &(int64_t){strtoll(digits.at, NULL, 10)}, sizeof(int64_t));
    }
}

static void do_without(const loading *job, const standalone_tensor *tensor) {
    if (tensor->is_generator)
        load_generator(job, tensor);
    if (tensor->if_absent == ABSENCE_RESETS && tensor->initial)
        memcpy(job->state + tensor->offset, tensor->initial, (size_t)tensor->span);
    else if (tensor->if_absent != ABSENCE_KEEPS)
        memset(job->state + tensor->offset, 0, (size_t)tensor->span);
}

static bool agrees_with_fixed(const standalone_tensor *setting, const source *found) {
    double given = (found->cast_from ? found->cast_from->read : read_f64)(found->bytes.at);
    return given == (setting->initial ? read_f64(setting->initial) : 0);
}

static int load_tensor(const loading *job, const standalone_tensor *tensor) {
    source found = {0};
    int status = find_source(job, tensor, &found);
    if (status)
        return status;
    if (!found.key && tensor->if_absent == ABSENCE_FAILS)
        return REFUSE(job, tensor->keys[0], " is missing");
    if (found.key && tensor->is_fixed && !agrees_with_fixed(tensor, &found))
        return REFUSE(job, found.key, " has another value than the library was compiled for");
    if (!job->state)
        return FG_OK;
    if (found.key)
        copy_in(tensor, &found, job->state);
    else
        do_without(job, tensor);
    if (tensor->if_absent == ABSENCE_IS_NOTED)
        job->state[tensor->absent_at] = (char)!found.key;
    return FG_OK;
}

/* The file. */

static int check_note(const loading *job, const standalone_note *note) {
    excerpt found = excerpt_member(job->metadata, note->key, "");
    if (!note->must_match || excerpt_is_empty(found) || excerpt_says(found, note->text, ""))
        return FG_OK;
    char shown[256];
    size_t length = (size_t)(found.end - found.at);
    (void)snprintf(shown, sizeof shown, "%.*s", (int)(length < sizeof shown ? length : sizeof shown),
                   found.at);
    return REFUSE(job, "its ", note->key, " is ", shown, ", but the library's is ", note->text);
}

static int load_tensors(const loading *job) {
    const standalone_library *library = job->workspace->library;
    int status = FG_OK;
    for (int i = 0; !status && i < library->note_count; i++)
        status = check_note(job, &library->notes[i]);
    for (int i = 0; !status && i < library->tensor_count; i++)
        status = load_tensor(job, &library->tensors[i]);
    return status;
}

/* Counts the header's members, and lists them if there is a list. */
static size_t list_members(excerpt header, listed *listing) {
    size_t count = 0;
    for (excerpt rest = excerpt_inside(header, "{}"); rest.at < rest.end; count++) {
        excerpt key = excerpt_take(&rest), description = excerpt_take(&rest);
        if (listing)
            listing[count] = (listed){key, description};
    }
    return count;
}

static int load_contents(loading *job, excerpt file, char *state) {
    uint64_t length = 0;
    memcpy(&length, file.at, sizeof length);
    file.at += sizeof length;
    if (memcmp(&length, "version ", sizeof length) == 0)
        return REFUSE(
            job, "it is not a safetensors file but a Git LFS pointer to one; fetch it with `git lfs pull`");
    if (!length || length > (uint64_t)(file.end - file.at) || *file.at != '{')
        return REFUSE(job, "it is not a safetensors file");
    excerpt padded = {file.at, file.at + length}, header = excerpt_take(&padded);
    job->data = (excerpt){padded.end, file.end};
    if (!(job->listing = calloc(list_members(header, NULL) + 1, sizeof *job->listing)))
        return STANDALONE_FAIL(job->workspace, FG_ERROR_MEMORY, job->path, ": out of memory");
    job->listed_count = list_members(header, job->listing);
    job->metadata = described_as(job, "__metadata__");

    int status = load_tensors(job);
    job->state = state;
    status = status ? status : load_tensors(job);
    free(job->listing);
    return status;
}

static int load_file(loading *job, int file, char *state) {
    struct stat facts;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size < (off_t)sizeof(uint64_t))
        return REFUSE(job, "it is not a safetensors file");
    char *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return REFUSE(job, "cannot read it: ", strerror(errno));
    int status = load_contents(job, (excerpt){bytes, bytes + facts.st_size}, state);
    munmap(bytes, (size_t)facts.st_size);
    return status;
}

int standalone_load(const standalone_library *library, standalone_workspace *workspace, void *state,
                    const char *path) {
    int status = check_arguments(library, workspace, state, path);
    if (status)
        return status;
    loading job = {workspace, path};
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return REFUSE(&job, "cannot read it: ", strerror(errno));
    status = load_file(&job, file, state);
    close(file);
    workspace->saved_by = status ? workspace->saved_by : -1;
    return status;
}
