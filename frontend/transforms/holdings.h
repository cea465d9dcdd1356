/* What code under `protect` holds outside its arena, so that all of it is released even if the code unwinds.
 * The room for a thing is made before the thing, and is in the current arena. */
#pragma once

#include "frontend/jit/cache.h"

typedef struct holding {
    struct holding *older;
    fg_tensor **tensors; /* entries may be NULL */
    int count;
    fg_function *function;
    binding binding;
} holding;

/* A zeroed one is empty. */
typedef struct holdings {
    holding *newest;
} holdings;

holding *hold(holdings *held);
fg_tensor **hold_tensors(holdings *held, int count);

/* Releases what is newer than `kept`, which is an earlier state of `held`. */
void holdings_release(holdings *held, holdings kept);
