/* An fg_library as its parts see it: builder.c collects functions and writes the files, names.c says what
 * each tensor is called, and models.c adds what it knows of modules and optimizers. */
#pragma once

#include "codegen/library/library.h"
#include "frontend/jit/cache.h"
#include "fulgurite/library.h"
#include "runtime/dictionary.h"

typedef struct addition {
    library_program program; /* but for the names of its inputs */
    binding bound;
    bool *is_state; /* by parameter */
} addition;

struct fg_library {
    arena memory;
    VECTOR(addition) additions;
    VECTOR(fg_tensor *) retained;
    table labels;     /* by tensor: the name from fg_library_name */
    table model_keys; /* by tensor: a name_list of its names in its model */
    table optimizers; /* by the first group's settings: what models.c has recorded */

    /* What another front end knows of its own models. Each filing's `name` is only for a tensor that no
     * function uses. */
    filing_list filings;
    note_list notes;
};

static inline const signature *signature_of(const addition *added) {
    return &added->bound.specialization->signature;
}

/* All of these unwind. The first two need the library's arena to be current. */

fg_tensor *library_retain(fg_library *library, fg_tensor *tensor);

/* Records the models and optimizers that a function used, which need not outlive the call that adds it. */
void record_models(fg_library *library, const signature *traced);

/* Adds a filing for each of their tensors, and the metadata of a checkpoint. */
void file_models(const fg_library *library, filing_list *filings, note_list *notes);

/* With `_` for whatever may not go into C and JSON as it is. */
const char *plain_name(const char *name);

/* Fills in the programs, the state, the filings and the notes. Every member gets a filing. */
void name_tensors(const fg_library *library, library_request *request);
