/* One round of a property test: a random program, and a check of it. A failure prints the seed and the
 * program, which `fulgurite` and the helpers of support/program.h can run.
 *
 * FULGURITE_TEST_EFFORT multiplies the number of rounds, and FULGURITE_TEST_SEED is the first one's seed. */
#pragma once

#include "support/program.h"
#include "support/random/generator.h"
#include "support/settings.h"

typedef struct trial {
    recipe wanted;
    random_program program;
    void (*check)(const struct trial *t);
} trial;

uint64_t seed_of(int round);
void try_seed(void (*check)(const trial *t), recipe wanted);

/* How to run it: half of all programs are differentiated in reverse mode, and a quarter in forward mode. */
test_run mode_of(const trial *t, fg_executor executor);

int64_t count_of(const fg_safetensors *tensors, const char *name); /* 0 if it is absent */

/* Rounding can put a value on the other side of a kink, and so change a gradient outright. An element may
 * therefore differ by as much as it does in the `disturbed` runs, which are made only when they are needed.
 * With NULL for them, it may not. */
void expect_tensor_near(const trial *t, const char *name, const fg_safetensors *got,
                        const fg_safetensors *expected, const fg_safetensors *disturbed[2]);
