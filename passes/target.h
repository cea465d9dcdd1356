/* What the passes and the code generator know of the machine. Every tuning decision follows from these
 * properties, never from a CPU's name. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { CACHE_LINE = 64 }; /* in bytes */

typedef struct target {
    char triple[64], cpu[64], features[4096]; /* for LLVM */
    int vector_bytes, vector_registers;
    bool has_fma, has_bf16_dot;
    int64_t l1_bytes, l2_bytes; /* data caches of one core */
    int cores; /* to plan for; the number of threads that a call uses changes neither code nor results */
} target;
