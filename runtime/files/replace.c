#include "runtime/files/replace.h"

#include "runtime/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"

struct output {
    const char *path;
    void (*produce)(output *out, void *context);
    void *context;
    int descriptor;
    const char *temporary; /* while it exists */
};

void output_write(output *out, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        ssize_t written = write(out->descriptor, (const char *)bytes + done, count - done);
        REQUIRE(written >= 0 || errno == EINTR, FG_ERROR_FILE, "cannot write: %m");
        done += written > 0 ? (size_t)written : 0;
    }
}

/* A file with no name vanishes if the process is killed. Not every system can make one, and name it later. */
static int open_nameless(const char *folder) {
    return access(DESCRIPTORS, X_OK) == 0 ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666) : -1;
}

/* Names the file that is open, unless it has a name; with none open, creates one. */
static void name_temporary(output *out, const char *folder) {
    const char *nameless = out->descriptor >= 0 ? format(DESCRIPTORS "/%d", out->descriptor) : NULL;
    for (int attempt = 0; !out->temporary; attempt++) {
        const char *name = format("%s/.fulgurite-%d-%d.tmp", folder, getpid(), attempt);
        if (!nameless)
            out->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        bool named = nameless ? linkat(AT_FDCWD, nameless, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0
                              : out->descriptor >= 0;
        REQUIRE(named || errno == EEXIST, FG_ERROR_FILE, "cannot write: %m");
        out->temporary = named ? name : NULL;
    }
}

/* Makes the rename durable. The new file is in place by now, so a file system that cannot is no failure. */
static void flush_folder(const char *folder) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        close(descriptor);
    }
}

static void replace(void *context) {
    output *out = context;
    current_origin.op = out->path;
    struct stat previous;
    bool exists = stat(out->path, &previous) == 0;
    if (exists && !S_ISREG(previous.st_mode)) {
        out->descriptor = open(out->path, O_WRONLY | O_CLOEXEC);
        REQUIRE(out->descriptor >= 0, FG_ERROR_FILE, "cannot write: %m");
        out->produce(out, out->context);
        return;
    }

    char resolved[PATH_MAX];
    const char *target = exists && realpath(out->path, resolved) ? resolved : out->path;
    const char *folder = dirname(format("%s", target));
    if ((out->descriptor = open_nameless(folder)) < 0)
        name_temporary(out, folder);
    if (exists) // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): name_temporary has opened it
        (void)fchmod(out->descriptor, previous.st_mode & ACCESSPERMS);
    out->produce(out, out->context);
    REQUIRE(fsync(out->descriptor) == 0, FG_ERROR_FILE, "cannot write: %m");
    name_temporary(out, folder);
    REQUIRE(rename(out->temporary, target) == 0, FG_ERROR_FILE, "cannot write: %m");
    out->temporary = NULL;
    flush_folder(folder);
}

fg_status replace_file(const char *path, void (*produce)(output *out, void *context), void *context) {
    output out = {.path = path, .produce = produce, .context = context, .descriptor = -1};
    arena scratch = {0};
    fg_status status = protect(&scratch, replace, &out);
    if (out.descriptor >= 0)
        close(out.descriptor);
    if (out.temporary)
        unlink(out.temporary);
    arena_free(&scratch);
    return status;
}

typedef struct contents {
    const void *bytes;
    size_t count;
} contents;

static void write_contents(output *out, void *context) {
    const contents *given = context;
    output_write(out, given->bytes, given->count);
}

fg_status replace_file_with(const char *path, const void *bytes, size_t count) {
    return replace_file(path, write_contents, &(contents){bytes, count});
}
