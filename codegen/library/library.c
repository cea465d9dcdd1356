/* The making of a library, on one screen. Its kernels and schedules are those that the JIT would load. */
#include "codegen/library/parts.h"

#include "codegen/generate.h"
#include "passes/memory/passes.h"
#include "passes/sizes/passes.h"
#include "runtime/files/replace.h"
#include "runtime/routines/fourier.h"
#include "runtime/routines/openblas.h"
#include "runtime/routines/routines.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char *const extensions[] = {
    [LIBRARY_SHARED] = ".so", [LIBRARY_STATIC] = ".a", [LIBRARY_OBJECT] = ".o"};

static int kind_of(const char *path) {
    const char *dot = strrchr(path, '.');
    for (int kind = 0; dot && kind < LENGTH(extensions); kind++)
        if (strcmp(dot, extensions[kind]) == 0)
            return kind;
    return -1;
}

/* "out/libstep.so" gives "step". */
static const char *stem_of(const char *path) {
    const char *file = basename(path);
    if (kind_of(path) != LIBRARY_OBJECT && strncmp(file, "lib", strlen("lib")) == 0)
        file += strlen("lib");
    return format("%.*s", (int)(strrchr(file, '.') - file), file);
}

bool is_library_path(const char *path) {
    return kind_of(path) >= 0 && isalpha((unsigned char)*identifier_of(stem_of(path)));
}

static const char *path_beside(const char *path, const char *extension) {
    return format("%.*s%s%s", (int)(basename(path) - path), path, stem_of(path), extension);
}

const char *state_path_of(const char *path) {
    return path_beside(path, ".safetensors");
}

static library begin_library(const library_request *request) {
    const char *path = request->path;
    int kind = kind_of(path);
    REQUIRE(kind >= 0 && is_library_path(path), FG_ERROR_ARGUMENT, "%s: a library is called " LIBRARY_PATHS,
            path);
    return (library){.request = request,
                     .kind = kind,
                     .name = identifier_of(stem_of(path)),
                     .header_path = path_beside(path, ".h"),
                     .machine = library_target(request->target, request->cpu)};
}

/* The user did not name the header, so may not expect that a file of theirs has its name. */
static void protect_foreign_header(const char *path) {
    char start[sizeof HEADER_MARK - 1];
    FILE *file = fopen(path, "re");
    size_t count = file ? fread(start, 1, sizeof start, file) : 0;
    if (file)
        (void)fclose(file);
    REQUIRE(!count || (count == sizeof start && memcmp(start, HEADER_MARK, count) == 0), FG_ERROR_FILE,
            "%s: the library's header would replace this file, which fulgurite did not write", path);
}

static void compile_entries(library *made) {
    EACH (entry, made->entries) {
        current_sizes = entry->sizes;
        const trace *padded = entry->sizes ? pad_to_bounds(entry->trace) : entry->trace;
        entry->padding = entry->sizes ? plan_padding(entry->trace, padded) : NULL;
        lowering lowered = lower(padded, made->machine);
        const plan *p = lowered.plan;
        note_externs(made, lowered.simplified);
        entry->code = generate(p, format("%s_kernel", entry->symbol));
        EACH (function, p->functions) {
            const routine *called = function->nest->routine;
            current_origin = (origin){0};
            REQUIRE(!called || !called->communicates, FG_ERROR_UNSUPPORTED,
                    "`%s` has collectives, which a compiled library cannot run", entry->source->name);
            made->sorts |= called && called->run == routine_order;
            made->transforms |= called && called->run == routine_fourier;
            made->calls_lapack |= called && routine_calls_lapack(called->run);
        }
        current_origin = (origin){0};
        REQUIRE(!made->calls_lapack || made->request->threads != 1, FG_ERROR_UNSUPPORTED,
                "`%s` calls LAPACK, which locks and allocates, so it cannot be in a library for one thread, "
                "which promises neither; leave out the limit, and make its workspace for one thread",
                entry->source->name);
    }
}

static void let_readers_execute(const char *path) {
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        (void)chmod(path, facts.st_mode | (facts.st_mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2);
}

/* A budget holds for the machine that the library is planned for, which may not be this one. */
static const library_request *within_budgets(const library_request *request, const target *machine) {
    library_request *fitted = COPY(library_request, request, 1);
    fitted->programs.at = COPY(library_program, request->programs.at, request->programs.count);
    EACH (each, fitted->programs) {
        const size_scope *sizes = each->program->stages[STAGE_CAPTURED]->sizes;
        current_sizes = sizes ? COPY(size_scope, sizes, 1) : NULL;
        each->program = program_within_budget(each->program, machine);
    }
    return fitted;
}

void write_library(const library_request *request) {
    library made = begin_library(request);
    made.request = within_budgets(request, made.machine);
    protect_foreign_header(made.header_path);
    lay_out_state(&made);
    add_entries(&made);
    compile_entries(&made);
    const char *header = header_text(&made);

    file_list files = {0};
    add_glue(&files, &made);
    add_sources(&files, &made);
    blob linked = link_library(&files, &made);
    propagate(replace_file_with(request->path, linked.bytes, linked.size));
    if (made.kind == LIBRARY_SHARED)
        let_readers_execute(request->path);
    propagate(replace_file_with(made.header_path, header, strlen(header)));
}
