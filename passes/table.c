#include "passes/table.h"

#include <string.h>
#include <xxhash.h>

typedef struct table_entry {
    const void *bytes; /* NULL if the entry is free */
    size_t size;
    uint64_t hash;
    void *item;
} table_entry;

static table_entry *probe(const table *map, const void *bytes, size_t size, uint64_t hash) {
    for (size_t i = hash;; i++) {
        table_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->bytes ||
            (entry->hash == hash && entry->size == size && !memcmp(entry->bytes, bytes, size)))
            return entry;
    }
}

static void grow(table *map) {
    table grown = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
    grown.entries = NEW(table_entry, grown.capacity);
    for (size_t i = 0; i < map->capacity; i++) {
        table_entry entry = map->entries[i];
        if (entry.bytes)
            *probe(&grown, entry.bytes, entry.size, entry.hash) = entry;
    }
    *map = grown;
}

void **table_insert(table *map, const void *bytes, size_t size) {
    if (2 * map->count >= map->capacity)
        grow(map);
    uint64_t hash = XXH3_64bits(bytes, size);
    table_entry *entry = probe(map, bytes, size, hash);
    if (!entry->bytes) {
        *entry = (table_entry){.bytes = arena_copy(bytes, size, 1), .size = size, .hash = hash};
        map->count++;
    }
    return &entry->item;
}

void *table_find(const table *map, const void *bytes, size_t size) {
    return map->count ? probe(map, bytes, size, XXH3_64bits(bytes, size))->item : NULL;
}
