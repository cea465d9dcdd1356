/* A group is a kernel in the making: its nests so far, and every tiling that they still all admit, each with
 * its cost. The choice among those is left until the last nest has joined.
 *
 * New nests are first tried in several groups. A trial holds what one would become, and changes nothing until
 * it is committed. */
#pragma once

#include "passes/kernels/fuse/candidates.h"
#include "runtime/table.h"

/* How a group uses one buffer. */
typedef struct buffer_use {
    const buffer *buffer;
    bool is_written;
    int64_t periods[MAX_AXES]; /* 0 along an axis on which the group's accesses do not agree */
    int64_t first, last;       /* the elements at either end of what it touches */
} buffer_use;

typedef VECTOR(member) member_list;

typedef struct group {
    member_list members;
    candidate_list candidates;
    table uses;    /* by buffer */
    double cycles; /* elapsed, with the best candidate */

    int wave;
    bool wave_is_fixed; /* something waits for it, so it cannot move to a later one */
    bool is_closed;     /* no nest may join it */
} group;

typedef VECTOR(group *) group_list;

/* Nests that follow each other, and go into one group together. */
typedef struct nest_run {
    nest *const *at;
    int count;
    const axis_list *axes; /* by nest. A new group takes those of the last */
} nest_run;

/* Its vectors are reused from one trial to the next. */
typedef struct trial {
    group *into;         /* or NULL, for a new group */
    member_list members; /* only the new ones */
    candidate_list candidates;
    VECTOR(buffer_use) uses; /* only the changed ones; of several for one buffer, the last counts */
    double cycles;           /* infinite if the nests cannot join */
} trial;

void try_group(trial *t, group *into, nest_run nests, const target *machine);

/* Gives the group that now has the trial's nests. */
group *commit_trial(const trial *t);
