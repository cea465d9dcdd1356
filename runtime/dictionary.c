#include "runtime/dictionary.h"

#include <limits.h>
#include <string.h>

enum { FIRST_SLOTS = 16 };

/* FNV-1a, folded because only the low bits pick a slot. */
static uint32_t hash_of(const char *name) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3;
    return (uint32_t)(hash ^ hash >> 32);
}

/* The slot that holds `name`, or the free one where it belongs. At most half of the slots are used. */
static dictionary_entry *slot_of(const dictionary *table, const char *name) {
    for (uint32_t probe = hash_of(name);; probe++) {
        dictionary_entry *slot = &table->at[probe & (uint32_t)(table->count - 1)];
        if (!slot->name || strcmp(slot->name, name) == 0)
            return slot;
    }
}

static void grow(dictionary *table) {
    REQUIRE(table->count <= INT_MAX / 2, FG_ERROR_LIMIT, "the program has too many names");
    int slots = table->count ? 2 * table->count : FIRST_SLOTS;
    dictionary grown = {NEW(dictionary_entry, slots), slots, table->used};
    EACH (entry, *table)
        if (entry->name)
            *slot_of(&grown, entry->name) = *entry;
    *table = grown;
}

void *dictionary_get(const dictionary *table, const char *name) {
    return table->count ? slot_of(table, name)->item : NULL;
}

void dictionary_set(dictionary *table, const char *name, void *item) {
    if (2 * table->used >= table->count)
        grow(table);
    dictionary_entry *slot = slot_of(table, name);
    table->used += !slot->name;
    *slot = (dictionary_entry){name, item};
}
