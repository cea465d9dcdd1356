/* Adding the nests that compute a value and store it. */
#pragma once

#include "passes/kernels/lower/lowerer.h"

/* Appends a finished nest to the program, and gives its writes their version. */
void add_nest(lowerer *l, nest *n);

/* `where`, as the nests so far leave it. */
placement as_written_so_far(const lowerer *l, placement where);

/* Where the elements of `x` are, if it is loadable or a strided view of what is; else a NULL buffer. */
placement find_placement(const lowerer *l, const value *x);

/* Adds a nest that stores `x` at `to`, unless it is there already. */
void store_value(lowerer *l, const value *x, placement to);

/* The same for as much of it as is `needed` there, which may be less than its other readers need. */
void store_needed_part(lowerer *l, const value *x, placement to, cutoffs needed);

/* Stores `x` in row-major order, and loads it from there from now on. */
placement store_row_major(lowerer *l, const value *x);

/* A nest with a loop for each dim of `x`, which computes each element of it and stores that. */
typedef struct store_request {
    const value *x;
    placement to;      /* by the dims of x; a reduction's has a stride of 0 along those that it reduces */
    shape order;       /* of the loops */
    primitive combine; /* see `instruction` */
    shape serial_dims;

    const value *index; /* for a scatter. It has the shape of x; see `access` for the rest */
    int64_t index_stride, index_limit;
    int indexed_dim;
    cutoffs needed_of_destination;

    cutoffs needed, masked; /* by the dims of x: they become hints, and exact limits */
} store_request;

void add_storing_nest(lowerer *l, const store_request *request);
