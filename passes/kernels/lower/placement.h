/* Where the elements of a value lie. */
#pragma once

#include "passes/analysis/dim_order.h"
#include "passes/kernels/ir/nest.h"

typedef struct placement {
    buffer *buffer; /* NULL if the value is nowhere */
    int64_t offset;
    shape strides; /* by the value's dims */
    int version;   /* once the value is there: what a read of it expects; see `access` */
} placement;

/* A new shared buffer for `x`, which is dense with its dims in that order. */
placement new_placement(loop_program *program, const value *x, shape order);

bool placement_equal(shape sizes, placement a, placement b);
bool placement_is_row_major(shape sizes, placement where);

/* Where each part of a concatenation goes, in turn. `start` runs along its dim, from 0. */
placement next_part(const node *concat, const value *part, placement whole, int64_t *start);
