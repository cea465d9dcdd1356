#include "runtime/memory.h"

#include "runtime/error.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static atomic_int_fast64_t allocations;
static atomic_int_fast64_t failing = -1;

static bool permitted(void) {
    return atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed) != failing;
}

static void *reported(void *memory, size_t bytes) {
    if (!memory)
        report(FG_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    return memory;
}

void *memory_allocate(size_t bytes) {
    return reported(permitted() ? calloc(1, bytes ? bytes : 1) : NULL, bytes);
}

void *memory_allocate_data(size_t bytes) {
    bool huge = bytes >= HUGE_PAGE;
    void *memory = NULL;
    if (!permitted() || posix_memalign(&memory, huge ? HUGE_PAGE : MEMORY_ALIGNMENT, bytes ? bytes : 1) != 0)
        return reported(NULL, bytes);
    if (huge) // first touch is ten times faster, and strided reads stay within the TLB
        (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void memory_free(void *memory) {
    free(memory);
}

void memory_return_freed(void) {
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

int64_t memory_allocation_count(void) {
    return allocations;
}

void memory_fail_at(int64_t allocation) {
    failing = allocation;
}
