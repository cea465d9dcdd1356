/* Reading the JSON header of a safetensors file in place, for a library that has only libc at hand. What is
 * absent or malformed is an empty excerpt. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct excerpt {
    const char *at, *end;
} excerpt;

static inline bool excerpt_is_empty(excerpt found) {
    return found.at == found.end;
}

/* Takes the next key or value. */
excerpt excerpt_take(excerpt *rest);

/* Takes the next number of a list; -1 if there is none. */
int64_t excerpt_take_size(excerpt *rest);

/* What is between a pair of `brackets`, such as "[]". */
excerpt excerpt_inside(excerpt whole, const char *brackets);

/* Whether it is a string that, with its escapes decoded, reads `start` and then `rest`. */
bool excerpt_says(excerpt found, const char *start, const char *rest);

/* The value of an object's member whose key reads so. */
excerpt excerpt_member(excerpt object, const char *start, const char *rest);
