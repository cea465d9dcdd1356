#include "runtime/recycle.h"

#include "runtime/error.h"
#include "runtime/memory.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#if __has_include(<sanitizer/asan_interface.h>) /* Clang has it only with its runtime libraries */
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

enum {
    CLASSES_PER_DOUBLING = 4,
    CLASS_COUNT = 48 * CLASSES_PER_DOUBLING,
    FIRST_LARGE_CLASS = 10 * CLASSES_PER_DOUBLING, /* 256 KiB */
    SPARE_ALLOWANCE = 16 << 20,
};

typedef struct block {
    struct block *next;
    int size_class;
    _Alignas(MEMORY_ALIGNMENT) char bytes[];
} block;

static struct {
    atomic_bool locked; /* held for a few instructions, where a mutex would double the cost */
    size_t live_bytes, peak_bytes, spare_bytes;
    block *spare[CLASS_COUNT];
} lists;

static void lock(void) {
    while (atomic_exchange_explicit(&lists.locked, true, memory_order_acquire))
        sched_yield();
}

static void unlock(void) {
    atomic_store_explicit(&lists.locked, false, memory_order_release);
}

__attribute__((constructor)) static void hold_lock_across_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

/* 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, ... cache lines. */
static size_t class_bytes(int size_class) {
    size_t lines = CLASSES_PER_DOUBLING + (size_t)size_class % CLASSES_PER_DOUBLING;
    return MEMORY_ALIGNMENT * lines << size_class / CLASSES_PER_DOUBLING;
}

static int class_for(size_t bytes) {
    if (bytes <= class_bytes(0))
        return 0;
    size_t last_line = (bytes - 1) / MEMORY_ALIGNMENT;
    int doublings = 61 - __builtin_clzll(last_line);
    return (doublings - 1) * CLASSES_PER_DOUBLING + (int)(last_line >> doublings) + 1;
}

static void count_as_live(int size_class) {
    lists.live_bytes += class_bytes(size_class);
    if (lists.live_bytes > lists.peak_bytes)
        lists.peak_bytes = lists.live_bytes;
}

/* A large request settles for a block of up to twice its size. */
static block *take_spare(int size_class) {
    int last = size_class + (size_class >= FIRST_LARGE_CLASS ? CLASSES_PER_DOUBLING : 0);
    block *found = NULL;
    lock();
    for (int i = size_class; !found && i <= last && i < CLASS_COUNT; i++)
        found = lists.spare[i];
    if (found) {
        lists.spare[found->size_class] = found->next;
        lists.spare_bytes -= class_bytes(found->size_class);
        count_as_live(found->size_class);
    }
    unlock();
    return found;
}

/* Memory stays within a small multiple of what was ever in use at once. */
static block *allocate(int size_class) {
    lock();
    bool hoarding = lists.spare_bytes > 2 * lists.peak_bytes + SPARE_ALLOWANCE;
    unlock();
    if (hoarding)
        recycle_trim();

    block *made = memory_allocate_data(sizeof *made + class_bytes(size_class));
    if (made) {
        made->size_class = size_class;
        lock();
        count_as_live(size_class);
        unlock();
    }
    return made;
}

void *recycle_take(size_t bytes) {
    int size_class = class_for(bytes);
    if (size_class >= CLASS_COUNT) {
        report(FG_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
        return NULL;
    }
    block *taken = take_spare(size_class);
    if (!taken && !(taken = allocate(size_class)))
        return NULL;
    ASAN_POISON_MEMORY_REGION(taken->bytes, class_bytes(taken->size_class));
    ASAN_UNPOISON_MEMORY_REGION(taken->bytes, bytes);
    return taken->bytes;
}

void *recycle_take_zeroed(size_t bytes) {
    void *memory = recycle_take(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void recycle_give(void *memory) {
    if (!memory)
        return;
    block *given = (block *)((char *)memory - offsetof(block, bytes));
    size_t bytes = class_bytes(given->size_class);
    ASAN_POISON_MEMORY_REGION(given->bytes, bytes);
    lock();
    given->next = lists.spare[given->size_class];
    lists.spare[given->size_class] = given;
    lists.spare_bytes += bytes;
    lists.live_bytes -= bytes;
    unlock();
}

__attribute__((destructor)) void recycle_trim(void) {
    block *doomed = NULL;
    lock();
    for (block **list = lists.spare; list < lists.spare + CLASS_COUNT; list++)
        while (*list) {
            block *first = *list;
            *list = first->next;
            first->next = doomed;
            doomed = first;
        }
    lists.spare_bytes = 0;
    lists.peak_bytes = lists.live_bytes;
    unlock();
    while (doomed) {
        block *next = doomed->next;
        memory_free(doomed);
        doomed = next;
    }
}
