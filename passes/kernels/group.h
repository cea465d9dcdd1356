/* A kernel in the making: its nests so far, and every tiling that they still all admit, each with its cost.
 * The choice among those is left until the last nest has joined. */
#pragma once

#include "passes/kernels/cost.h"
#include "runtime/table.h"

enum { MAX_AXES = 6 };

typedef struct member {
    nest *nest;
    axis_use uses[MAX_AXES];
} member;

/* How a group uses a buffer. A period of 0 means that its accesses do not agree along that axis. */
typedef struct touch {
    const buffer *buffer;
    bool written;
    int64_t periods[MAX_AXES];
    int64_t first, last; /* the elements at either end */
} touch;

typedef struct group {
    VECTOR(member) members;
    VECTOR(candidate) candidates;
    table touches; /* by buffer */
    double time;   /* with the best candidate, in cycles */
    int wave;
    bool has_dependents, closed;
} group;

/* What a group would become. Its vectors are reused from one trial to the next. */
typedef struct trial {
    group *into; /* or NULL, for a new group */
    VECTOR(member) members;
    VECTOR(candidate) candidates;
    VECTOR(touch) touches;
    double time; /* infinite if the nests cannot join */
} trial;

/* The periods in a nest's first output that its loops, before they are coalesced, offer as axes. */
typedef struct seams {
    int count;
    int64_t periods[MAX_AXES], extents[MAX_AXES];
} seams;

seams seams_of(const nest *n);

/* Tries a run of nests in `into`; or, if that is NULL, in a new group with the axes of the last. */
void try_group(trial *t, group *into, nest *const *nests, int count, const seams *last,
               const target *machine);

group *commit_trial(const trial *t);
const candidate *best_candidate(const group *g, const target *machine);
