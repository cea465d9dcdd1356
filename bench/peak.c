/* Prints how many f32 operations a second some threads reach when they do nothing but multiply and add.
 * Usage: peak THREADS */
#include "timing.h"

#include <stdio.h>
#include <stdlib.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

enum { CHAINS = 12, STEPS = 5000000, ROUNDS = 30 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static void *multiply(void *unused) {
    volatile float given = 0.5F; // which the compiler cannot know
    vector factor = given - (vector){0}, chains[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        chains[i] = factor * given;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            chains[i] = chains[i] * factor + factor;
    }
    for (int i = 0; i < CHAINS; i++)
        factor += chains[i];
    volatile vector kept = factor;
    (void)kept;
    return unused;
}

int main(int argc, char **argv) {
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS)
        return 2;
    double least = time_on_threads(multiply, count, ROUNDS, &(char){0}, 0);
    printf("%g\n", 2.0 * (double)count * CHAINS * STEPS * VECTOR_BYTES / sizeof(float) / least);
    return 0;
}
