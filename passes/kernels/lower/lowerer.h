/* What the files of lowering share. Lowering first decides which values are stored, then where, and then
 * walks the trace and makes the nests. */
#pragma once

#include "passes/analysis/demands.h"
#include "passes/kernels/lower/placement.h"
#include "runtime/table.h"

/* A place where the call must leave a value: as a result, a check's outcome, or a parameter's new
 * contents. */
typedef struct required_place {
    placement where;
    struct required_place *next;
} required_place;

/* A trace as lowering takes it. */
typedef struct unmasked {
    const trace *trace;
    demands demands;
    values counts; /* those that limits may read */

    /* By id: what stands for each value of the old trace, such as a cutoff's count. NULL if there are no
     * counts. */
    value *const *values;
} unmasked;

/* Its arrays are by value id. */
typedef struct lowerer {
    loop_program *program;
    unmasked source;
    const int *uses;
    const shape *layouts;
    const bool *is_stored;
    required_place **required;
    placement *destinations; /* where each stored value is to go */
    placement *loadable;     /* where each value can be loaded from, once the nests so far have run */
    table pairs;             /* by value and dim: the placements that store_pairs has made */
} lowerer;

static inline cutoffs needed_of(const lowerer *l, const value *x) {
    return l->source.demands.needed[x->id];
}

static inline cutoffs masked_terms_of(const lowerer *l, const node *sum) {
    return l->source.demands.masked_terms[sum->results.at[0]->id];
}

/* unmasking.c */
unmasked unmask(const trace *source);

/* stored_values.c: by id, whether a value gets a nest that stores it. */
bool *choose_stored_values(unmasked source, const target *machine);

/* destinations.c: fills in `destinations`, given the required places. */
void choose_destinations(lowerer *l, const trace *source);

/* primitives.c: adds the nests that store the results of `n` at their destinations. */
void lower_node(lowerer *l, const node *n);

/* products.c: the same for a contraction. */
void lower_contraction(lowerer *l, const node *n, placement to);

/* pairs.c: the summed letter along which a contraction takes its bf16 operands two at a time, or 0. */
char paired_letter(const node *contraction, const target *machine);

/* pairs.c: stores the bf16 that `x` was cast from, with each two neighbours along `dim` in one i32. Those
 * beyond `zeros` are stored as 0. */
placement store_pairs(lowerer *l, const value *x, int dim, cutoffs zeros);

/* pairs.c: cutoffs that hold each such pair of which the first element is within `list`. */
cutoffs cutoffs_of_pairs(cutoffs list, int dim);
