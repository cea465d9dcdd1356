/* Runs link.sh in a temporary folder. Its paths are relative, so the folder leaves no mark on a library.
 * Most of its time would go to compiling runtime/, so those objects are kept in the disk cache. */
#include "codegen/library/parts.h"

#include "codegen/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OPEN_FOLDERS = 8, LOG_BYTES = 1200, LOG_FLAGS = O_WRONLY | O_CREAT | O_TRUNC };

#define BLANKS " \t\n"

typedef struct build {
    const file_list *files;
    const library *made;
    const char *compiler, *folder;
    blob linked;
} build;

static void write_build_file(const build *b, const build_file *file) {
    char *path = format("%s/%s", b->folder, file->path);
    for (char *slash = strchr(path + strlen(b->folder) + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        (void)mkdir(format("%.*s", (int)(slash - path), path), S_IRWXU);
    FILE *out = fopen(path, "we");
    bool written = out && fwrite(file->contents.bytes, 1, file->contents.size, out) == file->contents.size;
    REQUIRE(out && fclose(out) == 0 && written, FG_ERROR_FILE, "%s: cannot write it: %m", path);
}

/* Has no bytes if there is no such file. */
static blob read_build_file(const build *b, const char *name) {
    const char *path = format("%s/%s", b->folder, name);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return (blob){0};
    size_t size = (size_t)facts.st_size;
    char *bytes = NEW(char, size + 1);
    FILE *in = fopen(path, "re");
    bool whole = in && fread(bytes, 1, size, in) == size;
    REQUIRE(in && fclose(in) == 0 && whole, FG_ERROR_FILE, "%s: cannot read it: %m", path);
    return (blob){bytes, size};
}

static const char *choose_compiler(const library *made) {
    const char *given = made->request->compiler, *triple = made->machine->triple;
    if (!given && !is_host_architecture(triple))
        return format("%.*s-linux-gnu-gcc", (int)strcspn(triple, "-"), triple);
    given = given ? given : getenv("CC");
    return given && given[strspn(given, BLANKS)] ? given : "cc";
}

/* Takes a word from the start of `*rest`. Quotes keep blanks in it, and nothing else is special. */
static const char *take_word(const char **rest) {
    text word = empty_text();
    for (char quote = 0; **rest && (quote || !strchr(BLANKS, **rest)); ++*rest) {
        char c = **rest;
        if (quote ? c == quote : c == '"' || c == '\'')
            quote = (char)(quote ? 0 : c);
        else
            append(&word, "%c", c);
    }
    return word.at;
}

/* As in make, a compiler may be several words, such as "ccache gcc -m64". The path of a file is one word,
 * whatever is in it. The build has a folder of its own, so a relative path must become absolute. */
static name_list command_words(const char *command) {
    name_list words = {0};
    if (strchr(command, '/') && access(command, F_OK) == 0)
        PUSH(words, command);
    else
        while (*(command += strspn(command, BLANKS)))
            PUSH(words, take_word(&command));
    char here[PATH_MAX];
    EACH (word, words)
        if (**word != '/' && strchr(*word, '/') && access(*word, F_OK) == 0 && getcwd(here, sizeof here))
            *word = format("%s/%s", here, *word);
    return words;
}

static void run_script(const build *b, const char *task) {
    const char *script[] = {"sh", "codegen/library/link.sh", task, basename(b->made->request->path)};
    name_list compiler = command_words(b->compiler);
    const char **words = NEW(const char *, LENGTH(script) + compiler.count + 1);
    memcpy((void *)words, (void *)script, sizeof script);
    for (int i = 0; i < compiler.count; i++)
        words[LENGTH(script) + i] = compiler.at[i];
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int error = posix_spawn_file_actions_init(&actions);
    REQUIRE(!error, FG_ERROR_MEMORY, "out of memory");
    error = posix_spawn_file_actions_addchdir_np(&actions, b->folder);
    error = error ? error : posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "log", LOG_FLAGS, 0600);
    error = error ? error : posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    error = error ? error : posix_spawn(&child, "/bin/sh", &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(!error, FG_ERROR_FILE, "cannot run /bin/sh to link the library: %s", strerror(error));
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
}

/* Reusing the objects of runtime/. */

static name_list runtime_objects(const build *b) {
    name_list names = {0};
    EACH (file, *b->files) {
        const char *name = basename(file->path), *dot = strrchr(name, '.');
        if (strncmp(file->path, "runtime/", strlen("runtime/")) == 0 && strcmp(dot, ".c") == 0)
            PUSH(names, format("%.*s.o", (int)(dot - name), name));
    }
    return names;
}

static cache_entry runtime_entry(const build *b) {
    cache_entry entry = cache_open();
    if (!entry.folder)
        return entry;
    run_script(b, "describe");
    blob description = read_build_file(b, "description");
    entry.key = digest_bytes(description.bytes, description.size);
    return description.size ? entry : (cache_entry){0};
}

static bool fetch_runtime(const build *b, const cache_entry *entry) {
    name_list names = runtime_objects(b);
    blob_list cached = cache_read(entry);
    for (int i = 0; cached.count == names.count && i < names.count; i++)
        write_build_file(b, &(build_file){names.at[i], cached.at[i]});
    return cached.count == names.count;
}

static void keep_runtime(const build *b, const cache_entry *entry) {
    name_list names = runtime_objects(b);
    blob_list compiled = {0};
    EACH (name, names)
        PUSH(compiled, read_build_file(b, *name));
    cache_write(entry, compiled);
}

/* Building. */

/* The script's exit status is lost in a process that ignores SIGCHLD, so its product is the proof. */
static void build_in_folder(void *context) {
    static const char *const kinds[] = {
        [LIBRARY_SHARED] = "shared", [LIBRARY_STATIC] = "static", [LIBRARY_OBJECT] = "object"};
    build *b = context;
    EACH (file, *b->files)
        write_build_file(b, file);
    cache_entry entry = runtime_entry(b);
    bool was_cached = fetch_runtime(b, &entry);
    run_script(b, kinds[b->made->kind]);
    b->linked = read_build_file(b, "library");
    if (b->linked.bytes && !was_cached)
        keep_runtime(b, &entry);
    if (b->linked.bytes)
        return;
    blob log = read_build_file(b, "log");
    fail(FG_ERROR_FILE, "%s: linking needs a C compiler for %s, and `%s` failed:\n%.*s",
         b->made->request->path, b->made->machine->triple, b->compiler,
         (int)min_i64(LOG_BYTES, max_i64(0, (int64_t)log.size - 1)), log.bytes ? log.bytes : "");
}

static int remove_item(const char *path, const struct stat *facts, int kind, struct FTW *where) {
    (void)remove(path);
    return 0;
}

blob link_library(const file_list *files, const library *made) {
    const char *base = secure_getenv("TMPDIR");
    base = base && *base ? base : P_tmpdir;
    build b = {files, made, choose_compiler(made)};
    b.folder = mkdtemp(format("%s/fulgurite-XXXXXX", base));
    REQUIRE(b.folder, FG_ERROR_FILE, "%s: cannot make a temporary folder there: %m", base);
    fg_status status = protect(arena_current(), build_in_folder, &b);
    nftw(b.folder, remove_item, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    propagate(status);
    return b.linked;
}
