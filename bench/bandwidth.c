/* Prints how many bytes a second some threads read from memory when they do nothing else.
 * Usage: bandwidth THREADS */
#include "timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A core reads faster in several streams than in one. Each stream is far larger than a cache, and its
 * length is no power of two, so that the streams do not compete for the same places in one. */
enum { STREAMS = 4, LINE_BYTES = 64, STREAM_LINES = 1000003, ROUNDS = 8 };

/* To read one word brings its whole line. */
typedef struct line {
    unsigned long first, rest[LINE_BYTES / sizeof(long) - 1];
} line;

static void *add_up(void *memory) {
    const line *lines = memory;
    unsigned long total = 0;
    for (long i = 0; i < STREAM_LINES; i++)
        for (long stream = 0; stream < STREAMS; stream++)
            total += lines[stream * STREAM_LINES + i].first;
    volatile unsigned long kept = total;
    (void)kept;
    return NULL;
}

int main(int argc, char **argv) {
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS)
        return 2;
    size_t each = sizeof(line) * STREAMS * STREAM_LINES;
    char *memory = aligned_alloc(LINE_BYTES, each * count);
    if (!memory)
        return 1;
    memset(memory, 1, each * count);
    double least = time_on_threads(add_up, count, ROUNDS, memory, each);
    printf("%g\n", (double)(each * count) / least);
    free(memory);
    return 0;
}
