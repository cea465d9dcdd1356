/* What the files of this pass share. */
#pragma once

#include "runtime/table.h"
#include "trace/build.h"
#include "trace/prefixes.h"

typedef struct padder {
    rewrite r;
    value **variables; /* by index: each named size as an i64[] */
    bool *is_pending;  /* likewise: the trace has yet to measure it */

    table numbers; /* the same for each formula so far */
} padder;

shape shape_bound(shape sizes);

/* What a size comes to in this call, as an i64[]. */
value *actual_size(padder *p, int64_t size);

/* `x` stands for a value of the shape `sizes`. These put `fill` in place of its junk: along one dim, along
 * some, or along all. With None for `fill`, they only say where the junk is. */
value *masked_along(padder *p, value *x, shape sizes, int dim, arg fill);
value *masked(padder *p, value *x, shape sizes, shape dims, arg fill);
value *marked(padder *p, value *x, shape sizes);

static inline value *padded_operand(const padder *p, const node *n, int position) {
    return p->r.map[n->operands.at[position]->id];
}

/* moves.c: the primitives that give elements new places. Each gives the padded result. */
value *pad_reshape(padder *p, const node *n);
value *pad_slice(padder *p, const node *n);
value *pad_windows(padder *p, const node *n);
value *pad_fold(padder *p, const node *n);
value *pad_concat(padder *p, const node *n);
value *pad_place(padder *p, const node *n);
value *pad_take(padder *p, const node *n);
value *pad_put(padder *p, const node *n);
