/* What tests vary through the environment: the CPU that code is compiled for, and how much they try. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { CPU_HOST, CPU_AVX2, CPU_SSE2, CPU_COUNT };

/* Compiles for that CPU from now on. False if this machine cannot run its code. */
bool select_cpu(int cpu);

/* Machines that need not exist, whose code this one runs: other widths, small caches, many cores, bf16 pairs.
 */
enum { IMAGINED_NONE = -1, IMAGINED_WIDE, IMAGINED_CRAMPED, IMAGINED_COUNT };

void imagine_machine(int which);

/* A factor on the number of random cases: FULGURITE_TEST_EFFORT, or 1. */
int64_t effort(void);
