/* The passes from a simplified trace to a schedule of kernels, in the order they run. */
#pragma once

#include "passes/kernels/nest.h"
#include "runtime/schedule.h"

/* One nest for each stored value. Nothing is updated in place yet, but for what has a single reader. */
loop_program *lower_to_nests(const trace *simplified, const target *machine);

/* Moves the nests that decode a large operand of a product to just before it, and marks them `bound`. */
void bind_expansions(loop_program *program);

/* Joins nests that walk the same space and share data, so that values pass in registers. */
void merge_nests(loop_program *program);

bool nest_is_mergeable(const nest *n); /* it only maps or reduces, into buffers that are written once */

/* Moves a gradient's nests down to the map that alone reads it. */
void sink_gradients(loop_program *program);

/* Copies what a nest would gather to where it can be loaded. */
void straighten_gathers(loop_program *program);

/* Lays out once an operand that products would otherwise transpose again and again. */
void share_packed_operands(loop_program *program);

/* Removes the copy of a whole buffer wherever its source and destination can be one. */
void elide_copies(loop_program *program);

enum { TILE_LOOPS = 2 };

/* A loop over tiles, each a task for one thread, that runs its nests one after another. What one nest makes
 * for the next stays in the cache, and if nothing else reads it, it is never more than one tile. */
typedef struct kernel {
    int wave;              /* kernels of a wave are independent, and run at once */
    double cycles;         /* as estimated for one core */
    double tile_bytes;     /* that one tile touches */
    VECTOR(nest *) whole;  /* its nests before tiling */
    VECTOR(nest *) nests;  /* their first TILE_LOOPS loops go over the tiles */
    VECTOR(nest *) ragged; /* likewise for the short tiles at the end, if there are any */
    int number;            /* in the order that kernels were started */
} kernel;

static inline int64_t kernel_tasks(const kernel *k) {
    const loop *whole = k->nests.at[0]->loops, *ragged = k->ragged.count ? k->ragged.at[0]->loops : NULL;
    return whole[0].extent * whole[1].extent + (ragged ? ragged[0].extent * ragged[1].extent : 0);
}

typedef VECTOR(kernel) kernel_list;

/* Groups nests into kernels and chooses their tiles. The kernels are in order of wave. */
kernel_list fuse_kernels(loop_program *program);

/* Spaces out the rows of the buffers that products walk down, so that they need no packing. */
void pad_rows(loop_program *program, kernel_list *kernels);

typedef struct plan {
    loop_program *program;
    kernel_list kernels;
    schedule schedule;
    VECTOR(const nest *) functions; /* to generate, all different; only the dtypes of their buffers matter */
    VECTOR(const kernel *) job_kernels; /* by job of the schedule */
} plan;

/* Plans memory, blocks products for the caches, and writes it all down as a schedule. */
plan *make_plan(loop_program *program, kernel_list kernels);
