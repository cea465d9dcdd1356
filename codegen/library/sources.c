/* The sources that a library is built with, carried inside the compiler. They are the very files that the JIT
 * runs on, so the two cannot drift apart; and as source they serve any target that has a C compiler. */
#include "codegen/library/parts.h"

#include <string.h>

/* CMakeLists.txt lists them. */
static const struct {
    const char *path;
    const void *contents;
} carried[] = {
#include "carried.inc"
};

static bool is_needed(const char *path, const library *made) {
    const struct {
        const char *path;
        bool is_needed;
    } optional[] = {
        {"runtime/pool.c", made->request->threads != 1},
        {"runtime/cores.c", made->request->threads != 1},
        {"runtime/standalone/load.c", made->state.count},
        {"runtime/standalone/save.c", made->state.count},
        {"runtime/standalone/excerpt.c", made->state.count},
        {"runtime/routines/extern.c", made->externs.count},
        {"runtime/routines/sort.c", made->sorts},
        {"runtime/routines/fourier.c", made->transforms},
        {"runtime/routines/fourier_f32.c", made->transforms},
        {"runtime/routines/fourier_f64.c", made->transforms},
        {"runtime/routines/lapack.c", made->calls_lapack},
        {"runtime/routines/openblas.c", made->calls_lapack},
    };
    for (int i = 0; i < LENGTH(optional); i++)
        if (strcmp(optional[i].path, path) == 0)
            return optional[i].is_needed;
    return true;
}

void add_sources(file_list *files, const library *made) {
    for (int i = 0; i < LENGTH(carried); i++)
        if (is_needed(carried[i].path, made))
            PUSH(*files, (build_file){carried[i].path, {carried[i].contents, strlen(carried[i].contents)}});
}
