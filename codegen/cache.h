/* The disk cache of generated code. It never fails: whatever goes wrong with it costs a compile. */
#pragma once

#include "codegen/digest.h"
#include "codegen/generated.h"

typedef struct cache_entry {
    const char *folder; /* NULL if the cache is off */
    int64_t limit;      /* on the folder's bytes */
    digest key;
} cache_entry;

/* Where the code for a functional trace is, or would be. These use the current arena, and unwind only if
 * memory runs out. */
cache_entry cache_entry_for(const trace *functional, const target *machine);

bool cache_read(const cache_entry *entry, generated *found);
void cache_write(const cache_entry *entry, const generated *made);
