/* What the files of lowering share. Lowering first decides which values are stored, then where, and then
 * walks the trace and makes the nests. */
#pragma once

#include "passes/kernels/lower/placement.h"
#include "runtime/table.h"

/* A place where the call must leave a value: as a result, a check's outcome, or a parameter's new
 * contents. */
typedef struct required_place {
    placement where;
    struct required_place *next;
} required_place;

/* Its arrays are by value id. */
typedef struct lowerer {
    loop_program *program;
    const int *uses;
    const shape *layouts;
    const bool *is_stored;
    required_place **required;
    placement *destinations; /* where each stored value is to go */
    placement *loadable;     /* where each value can be loaded from, once the nests so far have run */
    table pairs;             /* by value and dim: the placements that store_pairs has made */
} lowerer;

/* stored_values.c: by id, whether a value gets a nest that stores it. */
bool *choose_stored_values(const trace *source, const target *machine);

/* destinations.c: fills in `destinations`, given the required places. */
void choose_destinations(lowerer *l, const trace *source);

/* primitives.c: adds the nests that store the results of `n` at their destinations. */
void lower_node(lowerer *l, const node *n);

/* products.c: the same for a contraction. */
void lower_contraction(lowerer *l, const node *n, placement to);

/* pairs.c: the summed letter along which a contraction takes its bf16 operands two at a time, or 0. */
char paired_letter(const node *contraction, const target *machine);

/* pairs.c: stores the bf16 that `x` was cast from, with each two neighbours along `dim` in one i32. */
placement store_pairs(lowerer *l, const value *x, int dim);
