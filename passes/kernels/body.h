/* Builds the body of a nest from the trace.
 *
 * A value is read at a position: its row-major offset, as an affine function of the loops. Pointwise ops and
 * reshapes hand the position on to their operands unchanged, and other views map it to another. That map is
 * affine only if no loop runs across the end of a dim, so building may ask for a loop to be split and start
 * again; and where no split helps, the view is first copied. No address ever needs a division. */
#pragma once

#include "passes/kernels/placement.h"

typedef struct body_builder {
    lowerer *lowerer;
    nest *nest;
    struct {
        int dim;        /* of the iteration space */
        int64_t weight; /* what one step adds to the index along that dim */
    } walks[MAX_LOOPS];
    bool spoiled;
} body_builder;

/* Adds the innermost loop so far, over all of `dim`. */
void body_add_loop(body_builder *b, int dim, int64_t extent, bool serial);

/* An affine function of the iteration space's dims, as one of the loops. */
affine body_affine(const body_builder *b, int64_t offset, const int64_t *strides);

/* The instruction that gives `x` at `position`. */
int body_value(body_builder *b, const value *x, const affine *position);

/* Whether the body must be built again; if so, it has been emptied. */
bool body_must_restart(body_builder *b);

/* Where the elements of `x` are, if it is a strided view of something stored; else a NULL buffer. */
placement find_placement(const lowerer *l, const value *x);

/* Adds a nest that stores `x` in `to`, unless it is there already. */
void store_value(lowerer *l, const value *x, placement to);

/* Stores `x` in row-major order, and reads it from there from now on. */
placement store_row_major(lowerer *l, const value *x);

/* Stores the bf16 that `x` was cast from, with each two neighbours along `dim` in one i32. */
placement store_pairs(lowerer *l, const value *x, int dim);

/* The general form of store_value. */
typedef struct transfer {
    const value *x;
    placement to; /* by the dims of x */
    shape order;
    primitive combine;
    shape serial; /* dims */

    const value *index; /* of x's shape; see `access` */
    int64_t index_stride, limit;
} transfer;

nest *add_transfer(lowerer *l, const transfer *t);
