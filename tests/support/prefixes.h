/* Runs traces that have prefix_of or a loop's `steps`, straight on the executors. */
#pragma once

#include "trace/trace.h"

/* Parameters of type i64[] are counts, and take the values of `counts` in turn. Other integers are seeded
 * below 64, and floats in -1 .. 1. The JIT starts with a workspace and results that are full of nans.
 *
 * For each of `count_lists`, the JIT must give every element that the interpreter specifies, which is each
 * one that is not nan, and the same bits on one thread as on three. It must be run under with_test_arena. */
void expect_prefixes_agree(const trace *functional, const shape *count_lists, int list_count);
