/* One file for each entry, named by its key. A writer renames a whole file into place, and a reader checks
 * a hash of it, so nobody takes a lock or waits for the disk: what a crash leaves behind is merely a miss.
 *
 * A file is the hash of the rest, then pieces that each begin with their size: the key, and what was written.
 */
#include "codegen/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DEFAULT_MEGABYTES = 256,
    MOST_FILES = 1024, /* each write looks at them all */
    KEY_DIGITS = 32,
};

#define SUFFIX ".fgcode"

/* Settings. A program that runs with raised privileges sees none, and so has no cache. */

static const char *setting(const char *name) {
    const char *given = secure_getenv(name);
    return given && *given ? given : NULL;
}

static const char *cache_folder(void) {
    const char *chosen = setting("FULGURITE_CACHE_DIR"), *caches = setting("XDG_CACHE_HOME"),
               *home = setting("HOME");
    return chosen                     ? chosen
           : caches && *caches == '/' ? format("%s/fulgurite", caches)
           : home                     ? format("%s/.cache/fulgurite", home)
                                      : NULL;
}

static int64_t cache_limit(void) {
    const char *given = setting("FULGURITE_CACHE_MEGABYTES");
    return max_i64(0, min_i64(given ? strtoll(given, NULL, 10) : DEFAULT_MEGABYTES, INT32_MAX)) << 20;
}

cache_entry cache_open(void) {
    int64_t limit = cache_limit();
    return (cache_entry){limit ? cache_folder() : NULL, limit};
}

static char *path_of(const cache_entry *entry) {
    return format("%s/%016" PRIx64 "%016" PRIx64 SUFFIX, entry->folder, entry->key.high, entry->key.low);
}

/* Reading. */

/* The file holds code that is about to run, so nobody else may have been able to write it. */
static bool is_private(const struct stat *facts) {
    return S_ISREG(facts->st_mode) && facts->st_uid == geteuid() && !(facts->st_mode & (S_IWGRP | S_IWOTH));
}

static blob read_private_file(const char *path, int64_t most_bytes) {
    struct stat facts;
    if (lstat(path, &facts) != 0 || facts.st_size > most_bytes)
        return (blob){0};
    size_t size = (size_t)facts.st_size;
    char *bytes = NEW(char, size); // before the file is open, because it may unwind
    int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return (blob){0};
    bool whole = fstat(file, &facts) == 0 && is_private(&facts) && read(file, bytes, size) == (ssize_t)size;
    if (whole)
        (void)futimens(file, NULL); // it is now the last to be evicted
    close(file);
    return (blob){bytes, whole ? size : 0};
}

static size_t piece_bytes(size_t size) {
    return sizeof size + (size_t)round_up((int64_t)size, sizeof size);
}

static blob take_piece(const char **next) {
    blob piece = {*next + sizeof piece.size};
    memcpy(&piece.size, *next, sizeof piece.size);
    *next += piece_bytes(piece.size);
    return piece;
}

blob_list cache_read(const cache_entry *entry) {
    blob_list pieces = {0};
    blob file = entry->folder ? read_private_file(path_of(entry), entry->limit) : (blob){0};
    if (file.size < sizeof(digest) + piece_bytes(sizeof entry->key))
        return pieces;
    const char *next = file.bytes + sizeof(digest), *end = file.bytes + file.size;
    digest hash = digest_bytes(next, (size_t)(end - next));
    if (memcmp(&hash, file.bytes, sizeof hash) != 0 ||
        memcmp(take_piece(&next).bytes, &entry->key, sizeof entry->key) != 0)
        return pieces;
    while (next < end)
        PUSH(pieces, take_piece(&next));
    return pieces;
}

/* Evicting. */

typedef struct resident {
    const char *path;
    int64_t bytes, used_at;
} resident;

typedef struct census {
    const char *folder;
    DIR *listing;
    VECTOR(resident) files;
    int64_t bytes;
} census;

/* An entry, or the temporary file of one. The folder may hold other things, which are not ours to remove. */
static bool is_ours(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           strncmp(name + KEY_DIGITS, SUFFIX, strlen(SUFFIX)) == 0;
}

static void take_census(void *context) {
    census *c = context;
    for (const struct dirent *item = readdir(c->listing); item; item = readdir(c->listing)) {
        struct stat facts;
        const char *path = format("%s/%s", c->folder, item->d_name);
        if (!is_ours(item->d_name) || lstat(path, &facts) != 0)
            continue;
        int64_t used_at = facts.st_mtim.tv_sec * 1000000 + facts.st_mtim.tv_nsec / 1000;
        PUSH(c->files, (resident){path, facts.st_size, used_at});
        c->bytes += facts.st_size;
    }
}

static int by_last_use(const void *a, const void *b) {
    int64_t first = ((const resident *)a)->used_at, second = ((const resident *)b)->used_at;
    return (first > second) - (first < second);
}

static void evict(const cache_entry *entry) {
    census c = {entry->folder, opendir(entry->folder)};
    if (!c.listing)
        return;
    fg_status status = protect(arena_current(), take_census, &c);
    closedir(c.listing);
    propagate(status);
    if (c.files.count)
        qsort(c.files.at, (size_t)c.files.count, sizeof *c.files.at, by_last_use);
    for (int i = 0; c.bytes > entry->limit || c.files.count - i > MOST_FILES; i++) {
        unlink(c.files.at[i].path);
        c.bytes -= c.files.at[i].bytes;
    }
}

/* Writing. */

static blob file_contents(const cache_entry *entry, blob_list given) {
    blob_list pieces = {0};
    PUSH(pieces, (blob){(const char *)&entry->key, sizeof entry->key});
    EACH (piece, given)
        PUSH(pieces, *piece);

    size_t size = sizeof(digest);
    EACH (piece, pieces)
        size += piece_bytes(piece->size);
    char *bytes = NEW(char, size), *next = bytes + sizeof(digest);
    EACH (piece, pieces) {
        memcpy(next, &piece->size, sizeof piece->size);
        memcpy(next + sizeof piece->size, piece->bytes, piece->size);
        next += piece_bytes(piece->size);
    }
    digest hash = digest_bytes(bytes + sizeof hash, size - sizeof hash);
    return (blob){memcpy(bytes, &hash, sizeof hash), size};
}

static void make_folders(const char *path) {
    if (mkdir(path, S_IRWXU) == 0 || errno != ENOENT)
        return;
    char *partial = format("%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        (void)mkdir(partial, S_IRWXU);
        *slash = '/';
    }
}

/* To write past the process's limit on a file's size would end it with a signal. */
static bool fits(const cache_entry *entry, size_t size) {
    struct rlimit allowed;
    return size <= (size_t)entry->limit && getrlimit(RLIMIT_FSIZE, &allowed) == 0 && size <= allowed.rlim_cur;
}

void cache_write(const cache_entry *entry, blob_list pieces) {
    blob contents = entry->folder ? file_contents(entry, pieces) : (blob){0};
    if (!contents.size || !fits(entry, contents.size))
        return;
    make_folders(entry->folder);
    char *path = path_of(entry), *temporary = format("%s.XXXXXX", path);
    int file = mkostemp(temporary, O_CLOEXEC); // for this user alone
    if (file < 0)
        return;
    bool whole = write(file, contents.bytes, contents.size) == (ssize_t)contents.size;
    if (close(file) != 0 || !whole || rename(temporary, path) != 0)
        unlink(temporary);
    evict(entry);
}
