/* The hash table. It maps strings of bytes to pointers, and lives in the current arena. A zeroed one is
 * empty. Keys are copied, and EACH visits the entries in the order in which they were added. */
#pragma once

#include "runtime/arena.h"

typedef struct table_entry {
    const void *bytes; /* the key */
    uint32_t size, hash;
    void *item;
} table_entry;

typedef struct table {
    table_entry *at;
    int count;
    int slot_count; /* a power of two, at least twice `count`; `at` has room for half as many entries */
    int *slots;     /* each is 0 if it is free, or else one more than the place of an entry */
} table;

/* The place of the pointer that is stored under these bytes, which is NULL if they are new. The place holds
 * until the next insertion. */
void **table_insert(table *map, const void *bytes, size_t size);

/* The pointer that is stored under these bytes, or NULL. */
void *table_find(const table *map, const void *bytes, size_t size);

/* The same for a key that is the address of a thing, such as a value of a trace. */
static inline void *table_get(const table *map, const void *thing) {
    return table_find(map, &thing, sizeof thing);
}

static inline void table_set(table *map, const void *thing, void *item) {
    *table_insert(map, &thing, sizeof thing) = item;
}

/* The same for a key that is built a word at a time, to describe something that is more than one struct. */
typedef VECTOR(int64_t) key;

static inline void **table_insert_key(table *map, const key *words) {
    return table_insert(map, words->at, (size_t)words->count * sizeof *words->at);
}

static inline void *table_find_key(const table *map, const key *words) {
    return table_find(map, words->at, (size_t)words->count * sizeof *words->at);
}
