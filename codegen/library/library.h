/* Compiling programs to a library that needs nothing of fulgurite. Everything here lives in the current arena
 * and unwinds on failure. */
#pragma once

#include "passes/program.h"
#include "runtime/standalone/standalone.h"
#include "runtime/tensor.h"

/* Of the signature, and of the functions that every library has. docs/libraries.md defines both. */
enum { LIBRARY_FORMAT = 1 };
#define SIGNATURE_SECTION ".fulgurite"
#define NOTICE_SECTION ".fulgurite.notice"

typedef VECTOR(const char *) name_list;

typedef struct library_program {
    const char *name;
    const program *program;
    const char *const *input_names; /* by parameter of the captured trace */
    bool backward;
    bool *tangents; /* by slot, for an entry of forward mode; or NULL */
} library_program;

/* An element of an f64 vector that has a key of its own, and a name in the header: an optimizer's setting. */
typedef struct named_element {
    const char *key;
    int index;
    bool is_fixed; /* the programs were traced for its present value, and do not read it */
} named_element;

/* How files hold a member of the state. One without a filing has its name as its one key, and every file must
 * have it. */
typedef struct filing {
    const char *name;        /* of the member */
    const fg_tensor *tensor; /* its type, and the value for ABSENCE_RESETS */
    name_list keys;          /* a save writes it under each, and each is also a name for it in the header */
    name_list other_keys; /* a load takes the first of these that it finds, if the file has none of those */
    absence if_absent;
    bool starts_at_zero; /* ABSENCE_RESETS gives zeros instead */
    bool is_derived;     /* it is left out of a save unless a program writes it */
    VECTOR(named_element) elements;
} filing;

typedef VECTOR(filing) filing_list;
typedef VECTOR(standalone_note) note_list;

typedef struct library_request {
    const char *path; /* libNAME.so, libNAME.a or NAME.o */
    VECTOR(library_program) programs;
    name_list state;     /* the parameters that are state even though no program writes them */
    filing_list filings; /* one that names no parameter adds a member that no program uses */
    note_list notes;
    const char *target, *cpu; /* each NULL for this machine's */
    const char *compiler;     /* NULL for the usual one */
    int threads;              /* the most that a call may use; 0 for no limit */
} library_request;

/* Writes the library, and NAME.h beside it. */
void write_library(const library_request *request);

#define LIBRARY_PATHS "libNAME.so, libNAME.a or NAME.o, where NAME starts with a letter"
bool is_library_path(const char *path);

/* NAME.safetensors beside the library: where the command puts the first state of a model. */
const char *state_path_of(const char *path);

/* Whether the program can have a backward entry. */
bool has_differentiable_result(const program *p);
