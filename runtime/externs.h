/* The functions of the user's that traces call, by name. A trace holds only the name, so it can be printed,
 * cached on disk and compiled into a library. Entries last as long as the process. */
#pragma once

#include "runtime/routines/extern.h"

typedef struct extern_entry {
    const char *name;
    const char *symbol; /* by which a library links it; NULL if none can */
    fg_extern_function *function;

    /* In place of `function`, for a front end whose functions are not C's. */
    int (*closure)(void *context, const fg_array *inputs, const fg_array *results);
    void *context;

    const struct extern_entry *backward; /* or NULL */
    const struct extern_entry *next;
} extern_entry;

/* The entry with these functions and this backward, which is added if it is new. If another has its name, it
 * gets a number after that. Any thread may call it. It unwinds. */
const extern_entry *extern_add(extern_entry wanted);

const extern_entry *extern_find(const char *name); /* or NULL */
