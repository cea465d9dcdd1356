/* The names that a printed function gives its values: the user's where there are any, each used once. */
#pragma once

#include "runtime/dictionary.h"
#include "trace/trace.h"

typedef struct naming {
    const char **of_value; /* by id */
    dictionary taken;      /* for each name, the last number that was put after it */
} naming;

/* `used` is by id. What is not used seldom prints, so it is numbered last, and leaves no gaps. */
naming name_values(const trace *source, const bool *used);

/* A valid name that is like `wanted` and not yet taken. For NULL, the next of t0, t1, ... */
const char *fresh_name(naming *names, const char *wanted);
