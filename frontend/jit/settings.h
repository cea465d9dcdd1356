/* The state that belongs to the process or to a thread, rather than to a function. */
#pragma once

#include "fulgurite/function.h"

/* Random ops are a function of these two numbers: the seed, and how many calls have drawn since it was set.
 */
typedef struct generator {
    uint64_t seed, calls;
} generator;

generator generator_get(void);
void generator_set(generator state);
generator generator_advance(void); /* gives the state for one call, which no other call gets */

void autocast_set(
    fg_dtype dtype); /* unchecked; capture.c has fg_set_autocast, whose error sticks to a trace */

void log_message(const char *message);

fg_executor default_executor(void); /* what FG_EXECUTOR_DEFAULT stands for */
