/* Runs link.sh in a temporary folder. Its paths are relative, so the folder leaves no mark on a library. */
#include "codegen/library/parts.h"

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

enum { OPEN_FOLDERS = 8, LOG_BYTES = 1200 };

typedef struct build {
    const file_list *files;
    const library *made;
    const char *folder;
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
    if (!given || !*given)
        return "cc";
    char here[PATH_MAX];
    bool is_relative = *given != '/' && given[strcspn(given, "/ ")] == '/';
    return is_relative && getcwd(here, sizeof here) ? format("%s/%s", here, given) : given;
}

static void run_script(const build *b, const char *compiler) {
    static const char *const kinds[] = {
        [LIBRARY_SHARED] = "shared", [LIBRARY_STATIC] = "static", [LIBRARY_OBJECT] = "object"};
    const char *words[] = {"sh",     "codegen/library/link.sh",        kinds[b->made->kind],
                           compiler, basename(b->made->request->path), NULL};
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int error = posix_spawn_file_actions_init(&actions);
    REQUIRE(!error, FG_ERROR_MEMORY, "out of memory");
    error = posix_spawn_file_actions_addchdir_np(&actions, b->folder);
    error = error
                ? error
                : posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "log", O_WRONLY | O_CREAT, 0600);
    error = error ? error : posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    error = error ? error : posix_spawn(&child, "/bin/sh", &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(!error, FG_ERROR_FILE, "cannot run /bin/sh to link the library: %s", strerror(error));
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
}

/* The script's exit status is lost in a process that ignores SIGCHLD, so its product is the proof. */
static void build_in_folder(void *context) {
    build *b = context;
    EACH (file, *b->files)
        write_build_file(b, file);
    const char *compiler = choose_compiler(b->made);
    run_script(b, compiler);
    b->linked = read_build_file(b, "library");
    if (b->linked.bytes)
        return;
    blob log = read_build_file(b, "log");
    fail(FG_ERROR_FILE, "%s: linking needs a C compiler for %s, and `%s` failed:\n%.*s",
         b->made->request->path, b->made->machine->triple, compiler,
         (int)min_i64(LOG_BYTES, max_i64(0, (int64_t)log.size - 1)), log.bytes ? log.bytes : "");
}

static int remove_item(const char *path, const struct stat *facts, int kind, struct FTW *where) {
    (void)remove(path);
    return 0;
}

blob link_library(const file_list *files, const library *made) {
    const char *base = secure_getenv("TMPDIR");
    base = base && *base ? base : P_tmpdir;
    build b = {files, made, mkdtemp(format("%s/fulgurite-XXXXXX", base))};
    REQUIRE(b.folder, FG_ERROR_FILE, "%s: cannot make a temporary folder there: %m", base);
    fg_status status = protect(arena_current(), build_in_folder, &b);
    nftw(b.folder, remove_item, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    propagate(status);
    return b.linked;
}
