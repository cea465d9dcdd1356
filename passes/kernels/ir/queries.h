/* Facts about nests and their accesses. None depends on the machine, and none changes anything.
 *
 * Some take `extents`, which stand in for those of the nest's loops, to ask about one tile of it. */
#pragma once

#include "passes/kernels/ir/nest.h"

typedef struct loop_extents {
    int64_t at[MAX_LOOPS];
} loop_extents;

loop_extents nest_extents(const nest *n);
double count_steps(const nest *n, const int64_t *extents);
bool nest_has_serial_loops(const nest *n);

/* A bit for each loop. */
typedef uint32_t loop_set;

/* By instruction, the loops along which its value changes. */
loop_set *nest_varying_loops(const nest *n);

/* What a nest does. */

const access *nest_output(const nest *n); /* the first access that writes */
bool nest_writes_parameter(const nest *n);
bool nest_precedes_updates(const nest *n); /* it writes a buffer that does */
bool nest_communicates(const nest *n);     /* it starts or awaits a collective */
bool nest_is_repeated(const nest *n);      /* it computes a value for the second time, for a backward */
bool nest_stores_totals(const nest *n);    /* it is a product, or has a reduction */
bool nest_is_copy(const nest *n);          /* one load, stored as it is */

/* A copy that is contiguous along one loop as it reads and along another as it writes, with room for a square
 * of at least 4 by 4. */
bool nest_is_transposition(const nest *n, const int64_t *extents);

/* The store of a scatter that moves whole slices, as an embedding's gradient does with rows; or NULL. */
const instruction *nest_slice_scatter(const nest *n);

/* A word for people, such as "map" or "product". */
const char *nest_kind(const nest *n);

static inline bool nest_leads_into_next(const nest *n) {
    return n->wish == FUSE_WITH_NEXT_IF_IT_PAYS || n->wish == FUSE_WITH_NEXT_ALWAYS;
}

/* What an access touches. */

/* Whether the two touch the same elements at the same steps. */
bool access_equal(const access *a, const access *b);

/* The first access before `a` that moves as it does, a fixed distance away; or NULL. */
const access *find_anchor(const nest *n, const access *a);

static inline int64_t distance_from_anchor(const nest *n, const access *a) {
    return a->at.offset - n->accesses.at[a->anchor - 1].at.offset;
}

/* Whether the store to `written` has a computed index, or combines with what is there, as a fold does. */
bool store_is_scatter(const nest *n, const access *written);

/* The loop along which `a` is contiguous, or NONE. */
int contiguous_loop(const nest *n, const access *a);

/* The access that takes the element beside each of `a`'s, if some loop takes every other one; or NULL. So it
 * is with the two parts of complex numbers. */
const access *other_of_pair(const nest *n, const access *a);

typedef struct footprint {
    double bytes;
    double run_bytes; /* of each contiguous run */
} footprint;

/* An estimate of the memory that `a` touches, counting each element once. */
footprint footprint_of(const nest *n, const access *a, const int64_t *extents);
