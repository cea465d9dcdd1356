/* A compiled library, opened by what its signature says rather than by its header. */
#pragma once

#include "runtime/arena.h"

#include <jansson.h>

typedef struct loaded_library {
    const char *path;
    json_t *signature;
    void *handle;
    size_t (*workspace_bytes)(int threads);
    void *(*workspace_init)(void *memory, size_t bytes, int threads);
    const char *(*error)(const void *workspace);
    int (*load)(void *workspace, void *state, const char *path); /* NULL if it has no state */
    int (*call)(void *workspace, int entry, void *state, void *const *arguments);
} loaded_library;

/* Whether the file is in the format of libraries and objects, whatever its name. */
bool is_elf_file(const char *path);

/* Runs none of the file's code unless it has a signature of our format. It unwinds, and the caller closes the
 * library even so. */
void library_open(loaded_library *library, const char *path);
void library_close(loaded_library *library);

/* Unwinds if what was read from the signature does not hold. */
void require_signature(const loaded_library *library, bool holds);
