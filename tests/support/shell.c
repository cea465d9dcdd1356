#include "support/shell.h"

#include "frontend/language/runner.h"
#include "support/program.h"

#include <ftw.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATH_BYTES = 4096, OPEN_FOLDERS = 8 };

static char folder[PATH_BYTES];

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    return remove(path);
}

static void remove_folder(void) {
    if (*folder)
        nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void) {
    remove_folder();
    const char *base = getenv("TMPDIR");
    (void)snprintf(folder, sizeof folder, "%s/fulgurite-test-XXXXXX", base ? base : P_tmpdir);
    ck_assert(mkdtemp(folder) && chdir(folder) == 0 && atexit(remove_folder) == 0);
}

void write_file(const char *path, const char *contents) {
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(contents, file) >= 0 && fclose(file) == 0);
}

static const char *contents_of(const char *path) {
    text out = {0};
    append(&out, "%s", "");
    FILE *file = fopen(path, "r");
    ck_assert(file);
    char piece[BUFSIZ];
    while (fgets(piece, sizeof piece, file))
        append(&out, "%s", piece);
    (void)fclose(file);
    return out.at;
}

typedef struct shell_job {
    const char *line;
    outcome done;
} shell_job;

static void run_line(void *context) {
    shell_job *job = context;
    char *words[] = {"sh", "-c", format("{ %s\n} </dev/null >.output 2>.errors", job->line), NULL};
    pid_t child = 0;
    int status = 0;
    struct rusage usage;
    double start = seconds_now();
    ck_assert(posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0);
    ck_assert(wait4(child, &status, 0, &usage) == child);
    job->done = (outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                          .seconds = seconds_now() - start, .peak_kib = usage.ru_maxrss};
    job->done.output = contents_of(".output");
    job->done.errors = contents_of(".errors");
}

outcome shell(const char *pattern, ...) {
    ck_assert_msg(*folder, "call enter_scratch_folder first");
    char line[PATH_BYTES];
    va_list arguments;
    va_start(arguments, pattern);
    (void)vsnprintf(line, sizeof line, pattern, arguments);
    va_end(arguments);
    shell_job job = {line};
    with_test_arena(run_line, &job);
    return job.done;
}
