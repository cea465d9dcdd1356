/* A compiled library's state, to a safetensors file. The stream remembers an error, so only the end checks.
 */
#include "runtime/standalone/state.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The format has no way to share bytes, so a tied weight is written once for each of its keys. */
static int copies_of(const standalone_tensor *tensor, const char *state) {
    return tensor->if_absent == ABSENCE_IS_NOTED && state[tensor->absent_at] ? 0 : tensor->saved_keys;
}

/* Writes `before` as it is, and then `text` as the rest of a JSON string. */
static void write_string(FILE *file, const char *before, const char *text) {
    (void)fputs(before, file);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        (void)fprintf(file, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    (void)fputc('"', file);
}

static void write_metadata(const standalone_library *library, FILE *file, const char *state) {
    int count = 0;
    for (int i = 0; i < library->note_count; i++) {
        write_string(file, count++ ? ",\"" : "\"", library->notes[i].key);
        write_string(file, ":\"", library->notes[i].text);
    }
    for (const standalone_tensor *tensor = library->tensors;
         tensor < library->tensors + library->tensor_count; tensor++)
        for (int copy = 0; tensor->scheme && copy < copies_of(tensor, state); copy++) {
            write_string(file, count++ ? ",\"" SCHEME_KEY : "\"" SCHEME_KEY, tensor->keys[copy]);
            write_string(file, ":\"", tensor->scheme);
        }
}

static void write_header(const standalone_library *library, FILE *file, const char *state) {
    (void)fputs("{\"__metadata__\":{", file);
    write_metadata(library, file, state);
    (void)fputs("}", file);
    int64_t begin = 0;
    for (const standalone_tensor *tensor = library->tensors;
         tensor < library->tensors + library->tensor_count; tensor++)
        for (int copy = 0; copy < copies_of(tensor, state); copy++, begin += bytes_of(tensor)) {
            write_string(file, ",\"", tensor->keys[copy]);
            (void)fprintf(file, ":{\"dtype\":\"%s\",\"shape\":[", tensor->dtype);
            for (int d = 0; d < tensor->rank; d++)
                (void)fprintf(file, "%s%" PRId64, d ? "," : "", tensor->sizes[d]);
            (void)fprintf(file, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin,
                          begin + bytes_of(tensor));
        }
    (void)fprintf(file, "}%*s", (int)((7 - ftell(file)) & 7), "");
}

static bool write_state(const standalone_library *library, FILE *file, const char *state) {
    uint64_t length = 0;
    (void)fwrite(&length, sizeof length, 1, file);
    write_header(library, file, state);
    length = (uint64_t)ftell(file) - sizeof length;
    for (const standalone_tensor *tensor = library->tensors;
         tensor < library->tensors + library->tensor_count; tensor++)
        for (int copy = 0; copy < copies_of(tensor, state); copy++)
            for (int64_t done = 0, run = run_bytes(tensor), all = bytes_of(tensor); done < all; done += run)
                (void)fwrite(state + offset_of(tensor, done), 1, (size_t)run, file);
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
