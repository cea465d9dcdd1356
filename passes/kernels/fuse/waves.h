/* The order among groups. Each has the earliest wave that comes after those of all the groups that it
 * needs. */
#pragma once

#include "passes/kernels/fuse/group.h"

/* Which groups have touched one buffer so far. */
typedef struct buffer_history {
    group_list writers, readers; /* the readers are those since it was last overwritten */
    group *latest;
    bool has_several_groups;
} buffer_history;

typedef struct wave_order {
    buffer_history *histories; /* by buffer */
    group_list before_updates; /* those with a nest that must precede every write to a parameter */
    group *last_collective;    /* each has a wave after the one before, so all ranks keep one order */
    group *in_latest_wave;     /* the last that was placed there */
    int latest_wave;

    /* Of the nests that are being placed. */
    group_list needed;
    bool writes_parameter, starts_wave;
    bool waits; /* they take the latest wave, since to run them early would only hold memory for longer */
} wave_order;

/* Finds what `nests` must come after, for the two functions below. */
void find_needed_groups(wave_order *o, nest_run nests);

/* The groups that they could join and might gain from, the likeliest first: those that they need, and the
 * latest that touched the same data. */
group_list list_joinable_groups(const wave_order *o, nest_run nests);

/* Records that they have joined `g`, which may be new, and sets its wave. */
void place_in_wave(wave_order *o, nest_run nests, group *g);
