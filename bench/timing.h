/* What peak.c and bandwidth.c share: they time the same work on several threads at once. */
#pragma once

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_THREADS = 512 };

static inline double now(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The seconds of the fastest round. Thread i is given `memory + i * each`. */
static inline double time_on_threads(void *(*work)(void *), long count, int rounds, char *memory,
                                     size_t each) {
    double least = 1e9;
    for (int round = 0; round < rounds; round++) {
        pthread_t threads[MOST_THREADS];
        double start = now();
        for (int i = 0; i < count; i++)
            if (pthread_create(&threads[i], NULL, work, memory + each * i) != 0)
                abort();
        for (int i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
        double seconds = now() - start;
        least = seconds < least ? seconds : least;
    }
    return least;
}
