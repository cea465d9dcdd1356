/* Where values are kept. Three side tables decide it: the order of dims that each value prefers, which values
 * are stored at all, and the buffer and strides of those that are. */
#pragma once

#include "passes/kernels/nest.h"
#include "runtime/table.h"

typedef struct placement {
    buffer *buffer; /* NULL if there is none */
    int64_t offset;
    shape strides;
} placement;

/* Where a view's elements are, given where its operand's are. False for a reshape that strides cannot
 * express. */
bool placement_of_view(const node *view, placement operand, placement *viewed);

bool reshaped_strides(shape sizes, shape strides, shape new_sizes, shape *new_strides);

/* Where the elements of `map`'s small side are in `whole`. */
placement placement_through(const index_map *map, int rank, placement whole);

/* The dims from outermost to innermost. Those of size 1 or stride 0 keep their place. */
shape order_of(shape sizes, shape strides);
int innermost_dim(shape sizes, shape strides);    /* of those larger than 1, or -1 */
shape strides_in_order(shape sizes, shape order); /* dense */

/* Strides, by id, that only say in what order a value would best be stored: that of the memory it is computed
 * from. This is how a convolution's channels-last result stays so through activations and pooling. */
shape *choose_layouts(const trace *source);

/* By id, whether a value is a root: one that a nest stores. Any other is computed inside each nest that
 * reads it. */
bool *choose_roots(const trace *source, const target *machine);

/* The summed letter along which a contraction takes its bf16 operands two at a time, or 0 if it does not. */
char paired_letter(const node *contraction, const target *machine);

/* A value that must end up in a given place: a result, a check's condition, or a parameter's new contents. */
typedef struct delivery {
    placement to;
    struct delivery *next;
} delivery;

/* The state of lowering a trace to nests. Its tables are by value id. */
typedef struct lowerer {
    loop_program *program;
    const int *uses;
    const shape *layouts;
    const bool *roots;
    placement *homes;  /* where each root is to be stored */
    placement *stored; /* where each value can be loaded from by now */
    delivery **deliveries;
    table pairs; /* by value and dim */
} lowerer;

placement new_placement(loop_program *program, const value *x, shape order);
bool placement_equal(shape sizes, placement a, placement b);

/* Gives each root a home. Where it can, that is the place where the value is needed next (a result, its part
 * of a concatenation, the tensor that updates it in place), which saves the copy. */
void choose_homes(lowerer *l, const trace *source);

/* Where each part of a concatenation goes; `start` runs along its dim. */
placement next_part(const node *concat, const value *part, placement whole, int64_t *start);
