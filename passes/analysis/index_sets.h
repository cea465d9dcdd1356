/* Sets of indices along a dim, and boxes that have one for each dim. A set is a few runs. One that would need
 * more takes in its narrowest gap, so a union or an intersection may be larger than the true one. */
#pragma once

#include "runtime/shape.h"

enum { MOST_RUNS = 3 };

typedef struct index_run {
    int64_t start, end;
} index_run;

/* The runs are in order, with gaps between them. */
typedef struct index_set {
    int count;
    index_run at[MOST_RUNS + 1]; /* the last is room for one that is being added */
} index_set;

index_set indices_between(int64_t start, int64_t end);
index_set indices_of_either(index_set a, index_set b);
index_set indices_of_both(index_set a, index_set b);
int64_t count_indices(index_set set);
int64_t count_indices_below(index_set set, int64_t index);

typedef struct box {
    int rank;
    index_set at[MAX_RANK];
} box;

box whole_box(shape sizes);
box empty_box(int rank);
box box_of_either(box a, box b);
box box_of_both(box a, box b);
shape box_sizes(box b); /* the count of each set */

/* From the indices of a part that begins at `starts` to those of the whole, and back. */
box box_from_part(box b, shape starts);
box box_in_part(box b, shape starts, shape sizes);
