/* From LLVM IR to object code, and from object code to functions in this process. */
#pragma once

#include "codegen/llvm/emitter.h"

/* This machine. FULGURITE_CPU may name a lesser CPU, such as x86-64-v3, to compile for instead. Unwinds. */
const target *host_target(void);

/* For tests, until it is called with NULL. The features must be this machine's, but LLVM makes vectors of any
 * width from those, so every tiling can be run anywhere. */
void pretend_host_is(const target *machine);

/* What a library is compiled for; either name may be NULL. Once one is given, nothing in the target depends
 * on this machine. Unwinds. */
const target *library_target(const char *triple, const char *cpu);

bool is_host_architecture(const char *triple);

/* Whether the comma-separated `list` has every entry of `wanted`. */
bool has_features(const char *list, const char *wanted);

typedef struct blob {
    const char *bytes;
    size_t size;
} blob;

/* Position-independent code that needs only libc and libm. */
typedef struct objects {
    blob *at;
    int count;
} objects;

/* Emits item number `item` into the emitter's module. It runs on a worker, protected, with its own arena. */
typedef void item_emitter(const emitter *e, int item, const void *context);

/* Emits, verifies and compiles `count` independent items, shared among a few modules that compile in
 * parallel. The objects are in the current arena, and do not depend on timing. Unwinds. */
objects compile_items(const target *machine, item_emitter *emit, int count, const void *context);

/* All the items in one module, as LLVM IR or as assembly. Unwinds. */
const char *print_items(const target *machine, item_emitter *emit, int count, const void *context,
                        bool assembly);

typedef struct loaded_code loaded_code;

/* Links objects into this process, and finds the address of each of `names`. Unwinds. */
loaded_code *code_load(objects code, const char *const *names, int count, void **addresses);
void code_unload(loaded_code *code);
