/* What a compiled library runs on. The compiler carries this folder as source, with the schedule's runner and
 * the pool, and builds a private copy into each library; so it needs only libc.
 *
 * A library is constant tables of these types, which codegen/library/glue.c writes. It has no variables of
 * its own: all that changes is in the caller's workspace and state. */
#pragma once

#include "fulgurite/base.h"
#include "runtime/padding.h"
#include "runtime/schedule.h"

typedef enum place_kind {
    PLACE_ARGUMENT, /* `at` numbers the call's arguments */
    PLACE_STATE,    /* `at` is an offset in the state */
    PLACE_SAVED,    /* `at` is an offset in the part of the workspace that is kept for backward */
} place_kind;

/* Where one of a schedule's arguments is. */
typedef struct standalone_place {
    const char *name;
    place_kind kind;
    int64_t at, bytes;
    bool written;
} standalone_place;

/* Where a named size comes from, or where it goes if the call measures it. */
typedef struct standalone_size {
    int argument; /* or -1 */
    bool is_measured;
    int64_t bound;
} standalone_size;

typedef struct standalone_entry {
    const void *image;
    schedule_function *const *functions;
    const standalone_place *places;
    int place_count;
    int follows; /* the entry whose saved tensors it reads, or -1 */
    const standalone_size *sizes;
    const padding *padding; /* NULL if it has no named sizes */
} standalone_entry;

/* What loading does about a tensor that the file lacks. */
typedef enum absence {
    ABSENCE_FAILS,
    ABSENCE_KEEPS,    /* it keeps the value that it has */
    ABSENCE_RESETS,   /* it gets its `initial` value */
    ABSENCE_IS_NOTED, /* no program uses it, so the state notes that it has no value, and a save leaves it out
                       */
} absence;

/* A member of the state, or one element of it, as a safetensors file sees it. */
typedef struct standalone_tensor {
    const char *const *keys; /* ending with NULL. A file may have it under any of them. */
    int saved_keys;          /* a save writes it under this many, from the first */
    const char *dtype;
    int64_t offset, element_bytes, span;
    int rank;
    const int64_t *sizes, *strides;
    const char *scheme; /* the metadata that gives a quantized tensor's type; else NULL */

    absence if_absent;
    const void *initial; /* `span` bytes, or NULL for zeros */
    int64_t absent_at;   /* the offset of the byte that notes its absence */

    bool casts;        /* it takes any floating-point dtype; only for f32 and f64 */
    bool is_fixed;     /* the programs were compiled for its `initial` value, so a file must agree */
    bool is_generator; /* a checkpoint has it as metadata */
} standalone_tensor;

/* An entry of a file's metadata. */
typedef struct standalone_note {
    const char *key, *text;
    bool must_match; /* a file that says otherwise is refused */
} standalone_note;

typedef enum cpuid_register { CPUID_EAX, CPUID_EBX, CPUID_ECX, CPUID_EDX } cpuid_register;

/* A set of x86 instructions: a bit of CPUID, and the bits of XCR0 for the registers that it uses. */
typedef struct standalone_feature {
    const char *name;
    unsigned leaf, subleaf;
    cpuid_register in;
    unsigned bit, registers;
} standalone_feature;

typedef struct standalone_library {
    const standalone_entry *entries;
    const standalone_tensor *tensors;
    const standalone_note *notes;
    const standalone_feature *features;
    int entry_count, tensor_count, note_count, feature_count;
    int most_threads; /* 0 if there is no limit */
    int64_t saved_bytes;
    bool (*prepare_lapack)(void); /* openblas_prepare, if a program calls LAPACK */
} standalone_library;

/* The start of the caller's memory. */
typedef struct standalone_workspace {
    const standalone_library *library;
    const char *missing_feature;
    int threads;
    int saved_by; /* the entry whose tensors `saved` holds, or -1 */
    void **addresses;
    int64_t *spans; /* by place, as the addresses are: its bytes in this call */
    int64_t *sizes; /* of the latest call */
    char *saved, *scratch;
    char error[1024];
} standalone_workspace;

/* The functions of a generated header; docs/libraries.md describes them. */
size_t standalone_workspace_bytes(const standalone_library *library, int threads);
standalone_workspace *standalone_workspace_init(const standalone_library *library, void *memory, size_t bytes,
                                                int threads);
const char *standalone_error(const standalone_workspace *workspace);
int standalone_call(const standalone_library *library, standalone_workspace *workspace, int entry,
                    void *state, void *const *arguments);
int standalone_load(const standalone_library *library, standalone_workspace *workspace, void *state,
                    const char *path);
int standalone_save(const standalone_library *library, standalone_workspace *workspace, const void *state,
                    const char *path);

static inline bool standalone_owns(const standalone_library *library, const standalone_workspace *workspace) {
    return workspace && workspace->library == library;
}

/* Sets the workspace's error to these strings joined, and returns `status`. It neither locks nor allocates.
 */
int standalone_fail(standalone_workspace *workspace, fg_status status, const char *const *parts);
#define STANDALONE_FAIL(workspace, status, ...)                                                              \
    standalone_fail(workspace, status, (const char *[]){__VA_ARGS__, NULL})
