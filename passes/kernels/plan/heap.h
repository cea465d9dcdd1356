/* Offsets in a block of memory, handed out and taken back as malloc and free would. */
#pragma once

#include "runtime/arena.h"

typedef struct gap {
    int64_t start, end;
} gap;

/* A zeroed one is empty. */
typedef struct heap {
    VECTOR(gap) gaps; /* in order of address */
    int64_t size;
} heap;

int64_t heap_take(heap *h, int64_t bytes);
void heap_give(heap *h, gap freed);
