/* "Did you mean": for messages about a name that is not known. */
#pragma once

#include <stdint.h>

/* The nearest of the names it is offered, if any is near enough to be a slip of the hand. */
typedef struct suggestion {
    const char *typed, *nearest;
    int64_t distance;
} suggestion;

void suggestion_offer(suggestion *s, const char *name);
const char *suggestion_text(suggestion s); /* to end a sentence with; it may be empty */
