/* A job's steps, before memory is planned. A nest's leading loops may be the schedule's: a call then runs the
 * rest of it, with those loops folded into its addresses. */
#pragma once

#include "passes/kernels/kernels.h"

typedef struct step {
    nest *call; /* or NULL for a loop */
    int depth;  /* of a call: how many of its loops are the schedule's */
    int64_t repeat;
    int length;
    int time;                        /* the steps that one nest of a kernel becomes have the same */
    const schedule_region **regions; /* by access, or NULL: what is worth fetching ahead */
} step;

typedef struct job {
    const kernel *kernel;
    int64_t tiles[TILE_LOOPS];
    VECTOR(step) steps;
} job;

typedef VECTOR(job) job_list;

/* The steps of each kernel's whole tiles, then those of its ragged ones. Products become loops over blocks
 * that fit the caches, around calls that pack a block or multiply by one. */
job_list block_kernels(loop_program *program, const kernel_list *kernels);

/* Sets the regions of steps, and has the products of the same job fetch them. */
void mark_cold_regions(const loop_program *program, job_list *jobs);

/* Sets the offset of every buffer that is not an argument, and the sizes in `planned`. Buffers that are never
 * live together overlap. */
void plan_memory(loop_program *program, const job_list *jobs, schedule *planned);
