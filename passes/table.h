/* A hash table from byte strings to pointers, in the current arena. A zeroed one is empty. */
#pragma once

#include "runtime/arena.h"

typedef struct table {
    struct table_entry *entries;
    size_t count, capacity;
} table;

/* A key under construction, for things that are more than one plain struct. */
typedef VECTOR(int64_t) key;

/* The place of the pointer stored under these bytes, which is NULL if they are new. It holds until the next
 * insertion. */
void **table_insert(table *map, const void *bytes, size_t size);

void *table_find(const table *map, const void *bytes, size_t size);

static inline void **table_insert_key(table *map, const key *words) {
    return table_insert(map, words->at, (size_t)words->count * sizeof *words->at);
}
