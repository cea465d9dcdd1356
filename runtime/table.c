/* Entries lie in a list, and an index of slots finds them by linear probing. The index doubles when it is
 * half full, so a search always ends at a free slot. */
#include "runtime/table.h"

#include <limits.h>
#include <string.h>
#include <xxhash.h>

enum { FIRST_SLOTS = 16 };

/* The slot of the entry with this key, or the free one where it belongs. */
static int *find_slot(const table *map, const void *bytes, size_t size, uint32_t hash) {
    for (uint32_t probe = hash;; probe++) {
        int *slot = &map->slots[probe & (uint32_t)(map->slot_count - 1)];
        if (!*slot)
            return slot;
        const table_entry *entry = &map->at[*slot - 1];
        if (entry->hash == hash && entry->size == size && (!size || memcmp(entry->bytes, bytes, size) == 0))
            return slot;
    }
}

/* The table changes only once all its new memory is there, so running out of memory leaves it as it was. */
static void grow(table *map) {
    REQUIRE(map->slot_count <= INT_MAX / 2, FG_ERROR_LIMIT, "the program is too large");
    int slot_count = map->slot_count ? 2 * map->slot_count : FIRST_SLOTS;
    table grown = {NEW(table_entry, slot_count / 2), 0, slot_count, NEW(int, slot_count)};
    EACH (entry, *map) {
        int *slot = find_slot(&grown, entry->bytes, entry->size, entry->hash);
        grown.at[grown.count++] = *entry;
        *slot = grown.count;
    }
    *map = grown;
}

void **table_insert(table *map, const void *bytes, size_t size) {
    REQUIRE(size <= UINT32_MAX, FG_ERROR_LIMIT, "the program is too large");
    if (2 * map->count == map->slot_count)
        grow(map);
    uint32_t hash = (uint32_t)XXH3_64bits(bytes, size);
    int *slot = find_slot(map, bytes, size, hash);
    if (!*slot) {
        table_entry added = {arena_copy(bytes, size, 1), (uint32_t)size, hash, NULL};
        map->at[map->count++] = added;
        *slot = map->count;
    }
    return &map->at[*slot - 1].item;
}

void *table_find(const table *map, const void *bytes, size_t size) {
    int found = map->count ? *find_slot(map, bytes, size, (uint32_t)XXH3_64bits(bytes, size)) : 0;
    return found ? map->at[found - 1].item : NULL;
}
