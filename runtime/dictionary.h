/* A hash table from names to pointers, in the current arena. A zeroed one is empty. */
#pragma once

#include "runtime/arena.h"

typedef struct dictionary_entry {
    const char *name; /* NULL in a free slot */
    void *item;
} dictionary_entry;

/* EACH visits the slots, free ones too. */
typedef struct dictionary {
    dictionary_entry *at;
    int count, used;
} dictionary;

void *dictionary_get(const dictionary *table, const char *name);      /* NULL if it is absent */
void dictionary_set(dictionary *table, const char *name, void *item); /* keeps `name`, and does not copy it */
