/* Lowering a program that has loops. It is cut into pieces with none, and each of those is lowered like a
 * program by itself. Their schedules are then joined into one, whose commands (runtime/schedule.h) say when
 * each runs. */
#pragma once

#include "passes/kernels/ir/sections.h"

/* Plans a trace of primitives that has no loops. */
typedef const plan *piece_planner(const trace *piece, piece_role role, const void *context);

/* The program's first pointers are the call's arguments, and the next is the start of `waiting_bytes`. */
typedef struct cut_program {
    section_list sections;
    int argument_count;
    int64_t pointer_count, waiting_bytes;
} cut_program;

/* pieces.c. Takes a trace from optimize_loops. */
cut_program cut_at_loops(const trace *source, const target *machine, piece_planner *plan_piece,
                         const void *context);

/* joining.c */
const plan *join_pieces(cut_program cut, const target *machine);
