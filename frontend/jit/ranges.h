/* Which sizes a variant's code is for. Code is compiled for a range of each named size, and a size beyond
 * that range gets a wider one. Sizes that keep coming back get static code of their own, which is a little
 * faster. */
#pragma once

#include "trace/sizes.h"

#include <stdatomic.h>

typedef struct size_range {
    const size_scope *scope; /* its bounds and guards; NULL if the program has no named sizes */
    bool is_exact;           /* it is only for the scope's typical sizes */
} size_range;

bool range_has(size_range range, const int64_t *sizes);

/* A new range that has `sizes`. It widens the bounds of `traced` if it must. Unwinds. */
size_range range_around(size_scope *traced, const int64_t *sizes, bool is_exact);

enum { WATCHED_CALLS = 32, MOST_STEADY_SIZES = 8 };

/* The sizes of the latest calls, as hashes. Threads share it without a lock: a lost update only delays the
 * choice, and a collision only compiles static code that was not needed. A zeroed one is ready for use. */
typedef struct steadiness {
    _Atomic uint64_t recent[WATCHED_CALLS], steady[MOST_STEADY_SIZES];
    atomic_uint calls, steady_count;
    bool is_off; /* for ranks, which must all run the same code whatever sizes each has seen */

} steadiness;

void steadiness_note_call(steadiness *watched, const size_scope *traced, const int64_t *sizes);
bool is_steady(const steadiness *watched, const size_scope *traced, const int64_t *sizes);
