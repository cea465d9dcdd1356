/* The disk cache of compiled code. It never fails: whatever goes wrong with it costs a compile. These
 * functions use the current arena, and unwind only if memory runs out. */
#pragma once

#include "codegen/digest.h"
#include "codegen/llvm/object.h"

typedef struct cache_entry {
    const char *folder; /* NULL if the cache is off */
    int64_t limit;      /* on the folder's bytes */
    digest key;
} cache_entry;

typedef VECTOR(blob) blob_list;

/* An entry that lacks only its key. */
cache_entry cache_open(void);

blob_list cache_read(const cache_entry *entry); /* none, for a miss */
void cache_write(const cache_entry *entry, blob_list pieces);
