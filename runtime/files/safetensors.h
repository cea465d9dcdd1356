/* The contents of a safetensors file. On disk it is a 64-bit length, a JSON header of that length, and then
 * the tensors' bytes end to end, where the header says that each begins and ends. */
#pragma once

#include "fulgurite/safetensors.h"
#include "runtime/tensor.h"

#include <jansson.h>

#define METADATA_KEY "__metadata__"

/* A quantized tensor is stored as its bytes. The metadata with this key and then its name has its type, as
 * the text {"scheme": "mxfp8", "dtype": "F32", "shape": [4, 64]}. */
#define QUANTIZED_KEY "fulgurite.quantized."

typedef struct entry {
    const char *name;
    fg_tensor *tensor;

    /* For a type that no fg_tensor can have, its description in the header; `tensor` then holds its bytes. */
    json_t *foreign;
} entry;

struct fg_safetensors {
    arena memory;
    const char *path; /* that it was loaded from, or NULL */
    VECTOR(entry) entries;
    json_t *places; /* the index of each name */
    json_t *metadata;
};

extern const char *const safetensors_dtype_names[DTYPE_COUNT];

entry *safetensors_find(const fg_safetensors *file, const char *name); /* NULL if there is none */

/* Reads one file, which is not an index. NULL on failure. */
fg_safetensors *safetensors_read(const char *path);

/* The entry called `name`, added empty if there is none. It unwinds, and `file->memory` must be current. */
entry *safetensors_entry(fg_safetensors *file, const char *name);
