/* A compiled library's state, to and from a safetensors file. With only libc at hand, the file's JSON is read
 * in place, and only as far as it must be to find each tensor. */
#include "runtime/standalone/standalone.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t count_of(const standalone_tensor *tensor) {
    int64_t count = 1;
    for (int d = 0; d < tensor->rank; d++)
        count *= tensor->sizes[d];
    return count;
}

static int64_t bytes_of(const standalone_tensor *tensor) {
    return count_of(tensor) * tensor->element_bytes;
}

/* The most bytes that lie side by side both in the state and in a file. */
static int64_t run_bytes(const standalone_tensor *tensor) {
    int64_t count = 1;
    for (int d = tensor->rank - 1; d >= 0 && tensor->strides[d] == count; d--)
        count *= tensor->sizes[d];
    return count * tensor->element_bytes;
}

/* Where in the state the element is that starts at `position` among the tensor's bytes in a file. */
static int64_t offset_of(const standalone_tensor *tensor, int64_t position) {
    int64_t index = position / tensor->element_bytes, offset = 0;
    for (int d = tensor->rank - 1; d >= 0; index /= tensor->sizes[d--])
        offset += index % tensor->sizes[d] * tensor->strides[d];
    return tensor->offset + offset * tensor->element_bytes;
}

static int check_arguments(const standalone_library *library, standalone_workspace *workspace,
                           const void *state, const char *path) {
    if (!standalone_owns(library, workspace))
        return FG_ERROR_ARGUMENT;
    return state && path
               ? FG_OK
               : STANDALONE_FAIL(workspace, FG_ERROR_ARGUMENT, state ? "the path" : "the state", " is NULL");
}

/* Reading JSON. What is absent or malformed is an empty excerpt. */

typedef struct excerpt {
    const char *at, *end;
} excerpt;

static bool is_among(char c, const char *set) {
    return c && strchr(set, c);
}

/* Takes the next key or value. */
static excerpt take(excerpt *rest) {
    static const char separators[] = " \t\r\n,:";
    while (rest->at < rest->end && is_among(*rest->at, separators))
        rest->at++;
    const char *start = rest->at;
    bool quoted = false, escaped = false;
    for (int64_t depth = 0; rest->at < rest->end; rest->at++) {
        char c = *rest->at;
        if (!quoted && !depth && is_among(c, separators))
            break;
        depth += quoted ? 0 : is_among(c, "[{") - is_among(c, "]}");
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    return (excerpt){start, rest->at};
}

static excerpt inside(excerpt whole, const char *brackets) {
    bool is_enclosed = whole.end - whole.at >= 2 && *whole.at == brackets[0] && whole.end[-1] == brackets[1];
    return is_enclosed ? (excerpt){whole.at + 1, whole.end - 1} : (excerpt){whole.end, whole.end};
}

static bool is_string(excerpt found, const char *wanted) {
    found = inside(found, "\"\"");
    return (size_t)(found.end - found.at) == strlen(wanted) && memcmp(found.at, wanted, strlen(wanted)) == 0;
}

static excerpt member(excerpt object, const char *key) {
    excerpt rest = inside(object, "{}");
    while (rest.at < rest.end) {
        bool is_wanted = is_string(take(&rest), key);
        excerpt found = take(&rest);
        if (is_wanted)
            return found;
    }
    return rest;
}

/* The next number of a list, or -1. */
static int64_t take_size(excerpt *rest) {
    excerpt digits = take(rest);
    int64_t size = digits.at < digits.end ? 0 : -1;
    for (; size >= 0 && digits.at < digits.end; digits.at++)
        size =
            is_among(*digits.at, "0123456789") && size < INT64_MAX / 10 ? size * 10 + (*digits.at - '0') : -1;
    return size;
}

/* Loading. */

static bool has_type(excerpt described, const standalone_tensor *tensor) {
    excerpt sizes = inside(member(described, "shape"), "[]");
    for (int d = 0; d < tensor->rank; d++)
        if (take_size(&sizes) != tensor->sizes[d])
            return false;
    return take_size(&sizes) < 0 && is_string(member(described, "dtype"), tensor->dtype);
}

/* Two schemes may take the same number of bytes. Bytes that come with no note are taken on trust. */
static bool has_scheme(excerpt header, const standalone_tensor *tensor) {
    if (!tensor->note)
        return true;
    excerpt note = member(member(header, "__metadata__"), tensor->note_key);
    return note.at == note.end || is_string(note, tensor->note);
}

/* Copies one tensor into the state, or only checks it if that is NULL. Returns what is wrong, or NULL. */
static const char *load_tensor(const standalone_tensor *tensor, excerpt header, excerpt data, char *state) {
    excerpt described = member(header, tensor->name);
    if (described.at == described.end)
        return tensor->optional ? NULL : " is missing";
    if (!has_type(described, tensor))
        return " has another dtype or shape than in the state";
    if (!has_scheme(header, tensor))
        return " is quantized otherwise than in the state";
    excerpt offsets = inside(member(described, "data_offsets"), "[]");
    int64_t begin = take_size(&offsets), end = take_size(&offsets), run = run_bytes(tensor);
    if (begin < 0 || end < begin || end > data.end - data.at || end - begin != bytes_of(tensor))
        return " is damaged or cut short";
    for (int64_t done = 0; state && done < end - begin; done += run)
        memcpy(state + offset_of(tensor, done), data.at + begin + done, (size_t)run);
    return NULL;
}

static int load_tensors(standalone_workspace *workspace, const char *path, excerpt file, char *state) {
    uint64_t length = 0;
    memcpy(&length, file.at, sizeof length);
    file.at += sizeof length;
    if (!length || length > (uint64_t)(file.end - file.at) || *file.at != '{')
        return STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": it is not a safetensors file");
    excerpt padded = {file.at, file.at + length}, header = take(&padded), data = {padded.end, file.end};
    for (int i = 0; i < workspace->library->tensor_count; i++) {
        const standalone_tensor *tensor = &workspace->library->tensors[i];
        const char *fault = load_tensor(tensor, header, data, state);
        if (fault)
            return STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": ", tensor->name, fault);
    }
    return FG_OK;
}

static int load_file(standalone_workspace *workspace, const char *path, int file, char *state) {
    struct stat facts;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size < (off_t)sizeof(uint64_t))
        return STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": it is not a safetensors file");
    char *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": cannot read it: ", strerror(errno));
    excerpt whole = {bytes, bytes + facts.st_size};
    int status = load_tensors(workspace, path, whole, NULL); // so that a bad file changes nothing
    status = status ? status : load_tensors(workspace, path, whole, state);
    munmap(bytes, (size_t)facts.st_size);
    return status;
}

int standalone_load(const standalone_library *library, standalone_workspace *workspace, void *state,
                    const char *path) {
    int status = check_arguments(library, workspace, state, path);
    if (status)
        return status;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": cannot read it: ", strerror(errno));
    status = load_file(workspace, path, file, state);
    close(file);
    workspace->saved_by = status ? workspace->saved_by : -1;
    return status;
}

/* Saving. The stream remembers an error, so only the end checks. */

static void write_header(const standalone_library *library, FILE *file) {
    (void)fputs("{\"__metadata__\":{", file);
    for (int i = 0, notes = 0; i < library->tensor_count; i++)
        if (library->tensors[i].note)
            (void)fprintf(file, "%s\"%s\":\"%s\"", notes++ ? "," : "", library->tensors[i].note_key,
                          library->tensors[i].note);
    (void)fputs("}", file);
    int64_t begin = 0;
    for (int i = 0; i < library->tensor_count; i++) {
        const standalone_tensor *tensor = &library->tensors[i];
        (void)fprintf(file, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", tensor->name, tensor->dtype);
        for (int d = 0; d < tensor->rank; d++)
            (void)fprintf(file, "%s%" PRId64, d ? "," : "", tensor->sizes[d]);
        (void)fprintf(file, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin, begin + bytes_of(tensor));
        begin += bytes_of(tensor);
    }
    (void)fprintf(file, "}%*s", (int)((7 - ftell(file)) & 7), "");
}

static bool write_state(const standalone_library *library, FILE *file, const char *state) {
    uint64_t length = 0;
    (void)fwrite(&length, sizeof length, 1, file);
    write_header(library, file);
    length = (uint64_t)ftell(file) - sizeof length;
    for (int i = 0; i < library->tensor_count; i++) {
        const standalone_tensor *tensor = &library->tensors[i];
        for (int64_t done = 0, run = run_bytes(tensor), all = bytes_of(tensor); done < all; done += run)
            (void)fwrite(state + offset_of(tensor, done), 1, (size_t)run, file);
    }
    return fflush(file) == 0 && !ferror(file) &&
           pwrite(fileno(file), &length, sizeof length, 0) == sizeof length && fsync(fileno(file)) == 0;
}

/* A new file beside `path`, whose name it leaves in `name`. */
static FILE *create_beside(const char *path, char *name, size_t size) {
    for (int attempt = 0;; attempt++) {
        errno = ENAMETOOLONG;
        bool fits = (size_t)snprintf(name, size, "%s.%d-%d.tmp", path, getpid(), attempt) < size;
        FILE *file = fits ? fopen(name, "wxe") : NULL;
        if (file || errno != EEXIST)
            return file;
    }
}

int standalone_save(const standalone_library *library, standalone_workspace *workspace, const void *state,
                    const char *path) {
    int status = check_arguments(library, workspace, state, path);
    if (status)
        return status;
    char resolved[PATH_MAX], temporary[PATH_MAX];
    struct stat previous;
    bool exists = stat(path, &previous) == 0;
    if (exists && !S_ISREG(previous.st_mode))
        return STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": cannot write it: it is not a regular file");
    const char *target = exists && realpath(path, resolved) ? resolved : path;
    FILE *file = create_beside(target, temporary, sizeof temporary);
    if (file && exists)
        (void)fchmod(fileno(file), previous.st_mode & ACCESSPERMS);
    if (!file || !write_state(library, file, state) || rename(temporary, target) != 0)
        status = STANDALONE_FAIL(workspace, FG_ERROR_FILE, path, ": cannot write it: ", strerror(errno));
    if (file)
        (void)fclose(file);
    if (file && status)
        unlink(temporary);
    return status;
}
