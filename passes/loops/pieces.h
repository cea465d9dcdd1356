/* Lowering a program that has loops. It is cut into pieces with none, and each of those is lowered like a
 * program by itself. Their schedules are then joined into one, whose commands (runtime/schedule.h) say when
 * each runs. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* Where a tensor is: some bytes on from one of the schedule's pointers. */
typedef struct location {
    int64_t pointer, bytes;
} location;

/* The pointers are the call's arguments, then the start of the memory that values wait in between pieces,
 * then one for each tensor that a loop goes along. */
typedef struct joined_plan {
    plan *whole;
    int argument_count, pointer_count;
    VECTOR(schedule_command) commands;

    /* The tables so far. */
    VECTOR(schedule_wave) waves;
    VECTOR(schedule_job) jobs;
    VECTOR(schedule_step) steps;
    VECTOR(schedule_address) addresses;
    VECTOR(schedule_term) terms;
    VECTOR(schedule_region) regions;
    VECTOR(schedule_check) checks;
    VECTOR(char) messages;
    VECTOR(unsigned char) literals;
    VECTOR(int) kernel_of_job;
} joined_plan;

joined_plan join_begin(const target *machine, int argument_count);

static inline int64_t waiting_pointer(const joined_plan *j) {
    return j->argument_count;
}

/* Adds the command that runs `piece`, whose parameters and then results are at `arguments`. */
void join_piece(joined_plan *j, const plan *piece, const location *arguments);

const plan *join_end(joined_plan *j, int64_t waiting_bytes);

/* Takes a trace from optimize_loops, and a function that plans a trace of primitives that has no loops. */
typedef const plan *piece_planner(const trace *piece, const void *context);
const plan *plan_in_pieces(const trace *source, const target *machine, piece_planner *plan_piece,
                           const void *context);
