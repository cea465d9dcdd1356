#include "runtime/arena.h"

#include "runtime/memory.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK_BYTES = 32 << 10, ALIGNMENT = 16 };

typedef struct arena_block {
    struct arena_block *older;
    size_t size;
    _Alignas(ALIGNMENT) char bytes[];
} arena_block;

static _Thread_local arena *current;

static void free_down_to(arena *memory, arena mark) {
    while (memory->newest != mark.newest) {
        arena_block *block = memory->newest;
        memory->newest = block->older;
        memory_free(block);
    }
    memory->used = mark.used;
}

void arena_free(arena *memory) {
    free_down_to(memory, (arena){0});
}

arena *arena_switch(arena *memory) {
    arena *previous = current;
    current = memory;
    return previous;
}

arena *arena_current(void) {
    return current;
}

arena arena_mark(void) {
    return *current;
}

void arena_rewind(arena mark) {
    free_down_to(current, mark);
}

static void start_block(size_t bytes) {
    size_t room = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
    arena_block *block = memory_allocate(sizeof *block + room);
    REQUIRE(block, FG_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", room);
    block->older = current->newest;
    block->size = room;
    *current = (arena){.newest = block};
}

arena arena_fence(void) {
    start_block(0);
    return *current;
}

void arena_free_between(arena mark, arena fence) {
    free_down_to(&(arena){fence.newest->older}, mark);
    fence.newest->older = mark.newest;
}

void *arena_allocate(size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        fail(FG_ERROR_MEMORY, "out of memory: cannot allocate %zu items of %zu bytes", count, size);
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;

    if (!current->newest || bytes > current->newest->size - current->used)
        start_block(bytes);
    char *memory = current->newest->bytes + current->used;
    current->used += bytes;
    return memset(memory, 0, bytes);
}

void *arena_copy(const void *source, size_t count, size_t size) {
    void *copy = arena_allocate(count, size);
    return count ? memcpy(copy, source, count * size) : copy;
}

void *vector_reserve(void *items, int count, int *capacity, size_t size) {
    if (count < *capacity)
        return items;
    REQUIRE(count <= INT_MAX / 2, FG_ERROR_LIMIT, "the program is too large");
    int room = count ? 2 * count : 4;
    void *grown = arena_allocate((size_t)room, size);
    *capacity = room;
    return count ? memcpy(grown, items, (size_t)count * size) : grown;
}

text empty_text(void) {
    return (text){NEW(char, 1), .capacity = 1};
}

static void append_list(text *out, const char *pattern, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    size_t needed = out->count + (size_t)vsnprintf(NULL, 0, pattern, measured) + 1;
    va_end(measured);
    if (needed > out->capacity) {
        size_t room = out->count + needed;
        char *grown = NEW(char, room);
        out->at = out->count ? memcpy(grown, out->at, out->count) : grown;
        out->capacity = room;
    }
    out->count += (size_t)vsnprintf(out->at + out->count, out->capacity - out->count, pattern, arguments);
}

void append(text *out, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    append_list(out, pattern, arguments);
    va_end(arguments);
}

char *format(const char *pattern, ...) {
    text out = {0};
    va_list arguments;
    va_start(arguments, pattern);
    append_list(&out, pattern, arguments);
    va_end(arguments);
    return out.at;
}
