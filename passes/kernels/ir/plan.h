/* What nests become on their way to a schedule: kernels, then jobs, then functions to generate. */
#pragma once

#include "passes/kernels/ir/queries.h"
#include "runtime/schedule.h"

enum { TILE_LOOPS = 2 };

/* Nests that share their loops over tiles. Each tile is a task for one thread, which runs the nests on it one
 * after another. So what one nest makes for the next stays in the cache. */
typedef struct kernel {
    int wave;          /* the kernels of a wave are independent, and run at once */
    double cycles;     /* as estimated for one core */
    double tile_bytes; /* that one tile touches */
    nest_list untiled; /* its nests as they were before tiling */
    nest_list nests;   /* their first TILE_LOOPS loops go over the tiles of full size */
    nest_list ragged;  /* likewise for the short tiles at the end, if there are any */
} kernel;

static inline int64_t count_tiles(const nest_list *tiled) {
    return tiled->count ? tiled->at[0]->loops[0].extent * tiled->at[0]->loops[1].extent : 0;
}

static inline int64_t kernel_tasks(const kernel *k) {
    return count_tiles(&k->nests) + count_tiles(&k->ragged);
}

/* One entry in the list that a task runs: a call, or a loop around the entries after it.
 *
 * The first `depth` loops of a call's nest are not generated code. They are the loops over tiles and the
 * loops of this list, which the schedule runs, and which only move the addresses that the call is given. */
typedef struct job_step {
    int64_t repeat; /* of a loop: how often it runs the `length` steps after it */
    int length;

    nest *call; /* NULL for a loop */
    int depth;
    int nest_number; /* which of the kernel's nests it comes from; a product becomes several steps */

    const schedule_region **regions; /* set by plan_prefetching: by access, what is worth fetching; or NULL */
    int function;                    /* set by choose_functions */
} job_step;

/* The tiles of a kernel that have one size, and so run the same steps. */
typedef struct job {
    const kernel *kernel;
    int64_t tiles[TILE_LOOPS];
    VECTOR(job_step) steps;
} job;

/* How the code for a nest fits the machine. The tuner decides all this, and code generation only follows. */

typedef struct vector_tuning {
    int loop;  /* the one that vectors run along, or NONE */
    int width; /* the lanes of one pass of the body, which may take several registers */
    int parts; /* if above 1: the loop `parted` is cut into so many, which run side by side */
    int parted;
    bool parts_alternate; /* they take its steps in turn, and not a stretch each */
    int lead; /* if above 0: each step of the first loop fetches the indexed rows of the step so far ahead */
} vector_tuning;

/* The bytes of an indexed row, along loop `l`, that a lead fetches. The CPU follows a longer row by itself.
 */
static inline int64_t fetched_of_row(const nest *n, const access *a, int l) {
    int64_t bytes =
        a->index_limit && a->at.stride[l] == 1 ? n->loops[l].extent * dtype_size(a->buffer->dtype) : 0;
    return min_i64(bytes, 8 * CACHE_LINE);
}

typedef struct transposition_tuning {
    int read_loop, write_loop; /* along which the source, and the destination, are contiguous */
    int side;                  /* of the square that is transposed in registers */
    int squares;               /* side by side along the write loop, in one pass */
} transposition_tuning;

/* `count` blocks of C, each of which stays in registers for all of the sum. */
typedef struct register_blocks {
    int64_t count;
    int rows;
    int unroll; /* steps of the sum in one pass of its loop */
} register_blocks;

typedef struct product_tuning {
    int row_loop;                /* the loop that is divided into blocks */
    int lanes, vectors;          /* one row of a block is so many vectors of so many lanes */
    register_blocks blocks[2];   /* the second kind has one row less, and takes what the first leaves over */
    bool shares_rows_as_it_runs; /* a limit ends the rows, so each call works out how many of each kind */
    int64_t steps_per_fetch;     /* of the innermost sum; all of them if it does not prefetch */
    int64_t fetch_count;         /* the pieces of memory that one call has time to fetch */
} product_tuning;

typedef enum function_kind {
    FUNCTION_LOOPS,
    FUNCTION_TRANSPOSITION,
    FUNCTION_PRODUCT,
    FUNCTION_SOLVER,
    FUNCTION_MACHINE_LOOP,
    FUNCTION_ROUTINE,  /* nothing is generated for it */
    FUNCTION_UNROLLED, /* nor for this, whose code is inside a machine loop's */
} function_kind;

typedef struct planned_function {
    function_kind kind;
    const nest
        *nest; /* without the schedule's loops. Its offsets and all but its buffers' dtypes are unused */
    union {
        vector_tuning vectors;
        transposition_tuning transposition;
        product_tuning product;
        const struct section *machine_loop;
    };
} planned_function;

/* Each pass from fusion on fills in more of this. passes/kernels/passes.h says which. */
typedef struct plan {
    loop_program *program;
    VECTOR(kernel) kernels;             /* in order of wave */
    VECTOR(job) jobs;                   /* in the order of their kernels, and numbered as in the schedule */
    VECTOR(planned_function) functions; /* all different */
    schedule schedule;
    bool memory_is_planned;
} plan;
