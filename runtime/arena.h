/* Arenas, and the containers that live in them. Everything here allocates from the thread's current
 * arena, which `protect` sets, and fails by unwinding. */
#pragma once

#include "runtime/error.h"

/* A zeroed arena is empty and ready for use. */
struct arena {
    struct arena_block *newest;
    size_t used; /* bytes of the newest block */
};

void arena_free(arena *memory);

/* Makes `memory` current, and returns the arena that was. */
arena *arena_switch(arena *memory);
arena *arena_current(void);

/* Rewinding to a mark frees all that the current arena has given out since. */
arena arena_mark(void);
void arena_rewind(arena mark);

/* A fence is a mark that also starts a new block. What lies between an earlier mark and it can then be freed,
 * while what came after it stays. No mark from in between may be used again. */
arena arena_fence(void);
void arena_free_between(arena mark, arena fence);

void *arena_allocate(size_t count, size_t size); /* zeroed */
void *arena_copy(const void *source, size_t count, size_t size);
__attribute__((format(printf, 1, 2))) char *format(const char *pattern, ...);

#define NEW(type, count) ((type *)arena_allocate((size_t)(count), sizeof(type)))
#define COPY(type, source, count) ((type *)arena_copy(source, (size_t)(count), sizeof(type)))
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* A growing array; a zeroed one is empty. */
#define VECTOR(type)                                                                                         \
    struct {                                                                                                 \
        type *at;                                                                                            \
        int count, capacity;                                                                                 \
    }

void *vector_reserve(void *items, int count, int *capacity, size_t size);

/* Appends an item, whose expression must not itself change the vector. */
#define PUSH(vector, ...)                                                                                    \
    ((vector).at = vector_reserve((vector).at, (vector).count, &(vector).capacity, sizeof *(vector).at),     \
     (vector).at[(vector).count] = (__VA_ARGS__), (void)(vector).count++)

/* Gives a vector that was copied from another its own items, with no room to spare. */
#define UNSHARE(vector)                                                                                      \
    ((vector).at = arena_copy((vector).at, (size_t)(vector).count, sizeof *(vector).at),                     \
     (void)((vector).capacity = (vector).count))

/* Loops over pointers to the items of anything with `at` and `count`, which must not grow meanwhile. */
#define EACH(item, vector)                                                                                   \
    for (__typeof__(*(vector).at) *item = (vector).at;                                                       \
         (vector).count && item < (vector).at + (vector).count; item++)

/* A growing string; a zeroed one is empty, with `at` NULL. */
typedef struct text {
    char *at;
    size_t count, capacity;
} text;

text empty_text(void); /* with `at` "" */

__attribute__((format(printf, 2, 3))) void append(text *out, const char *pattern, ...);
