/* A table whose keys are names. The `bytes` of each entry are its name, with the final 0. */
#pragma once

#include "runtime/table.h"

#include <string.h>

typedef table dictionary;

/* NULL if the name is absent. */
static inline void *dictionary_get(const dictionary *names, const char *name) {
    return table_find(names, name, strlen(name) + 1);
}

static inline void dictionary_set(dictionary *names, const char *name, void *item) {
    *table_insert(names, name, strlen(name) + 1) = item;
}
