/* A plan, for people to read. Everything here is in the current arena. */
#pragma once

#include "passes/lowering.h"

/* The simplified trace in the order that it runs, for people to read. */
typedef struct fused_trace {
    const trace *trace;
    const int *kernel_of_node; /* by node: its place in the plan's kernels, or -1 if none computes it */
    const buffer *const *buffer_of_value; /* by id: the buffer that was made for it, or NULL */
} fused_trace;

fused_trace arrange_by_kernel(const lowering *l);

/* Such as "product 16 x 256 x 784", of the loops from `first` on. */
const char *describe_nest(const nest *n, int first);

/* Such as "fg_product_3_linear_backward_line12", after the first op that the function was made for. It is
 * what profiles, perf and gdb show. */
const char *function_symbol(const plan *p, int number, const char *prefix);

/* One line, such as "kernel 2, wave 1: 8 tiles of product 16 x 256 x 784, map". */
const char *describe_kernel(const plan *p, int number);

/* The first few lines of the user's that the nests compute, such as " f.fg:2 f.fg:3'". The mark is for a
 * backward. */
const char *describe_source_lines(nest_list nests);

/* For a program with loops: a line for each kernel and each loop, with what runs in a loop indented under it.
 */
const char *describe_sections(const lowering *l);

/* One line, such as "shared +4096, 1024 bytes". */
const char *describe_buffer(const buffer *b);
