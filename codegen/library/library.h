/* Compiling programs to a library that needs nothing of fulgurite. Everything here lives in the current arena
 * and unwinds on failure. */
#pragma once

#include "passes/program.h"

/* Of the signature, and of the functions that every library has. docs/libraries.md defines both. */
enum { LIBRARY_FORMAT = 1 };
#define SIGNATURE_SECTION ".fulgurite"

typedef VECTOR(const char *) name_list;

typedef struct library_program {
    const char *name;
    const program *program;
    const char *const *input_names; /* by parameter of the captured trace */
    bool backward;
    bool *tangents; /* by slot, for an entry of forward mode; or NULL */
} library_program;

typedef struct library_request {
    const char *path; /* libNAME.so, libNAME.a or NAME.o */
    VECTOR(library_program) programs;
    name_list state;          /* the parameters that are state even though no program writes them */
    const char *target, *cpu; /* each NULL for this machine's */
    const char *compiler;     /* NULL for the usual one */
    int threads;              /* the most that a call may use; 0 for no limit */
} library_request;

/* Writes the library, and NAME.h beside it. */
void write_library(const library_request *request);

#define LIBRARY_PATHS "libNAME.so, libNAME.a or NAME.o, where NAME starts with a letter"
bool is_library_path(const char *path);

/* Whether the program can have a backward entry. */
bool has_differentiable_result(const program *p);
