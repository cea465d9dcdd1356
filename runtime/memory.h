/* The one allocator. Everything that the library allocates passes through here, so that tests can count
 * allocations and fail each in turn. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MEMORY_ALIGNMENT = 64 };

/* Zeroed memory, or NULL with the error reported. */
void *memory_allocate(size_t bytes);

/* Uninitialized memory for tensors and workspaces, aligned to MEMORY_ALIGNMENT and on huge pages when it
 * is large; or NULL with the error reported. */
void *memory_allocate_data(size_t bytes);

void memory_free(void *memory);

/* Gives back to the system what is free in the middle of the heap, as much is after compiling. */
void memory_return_freed(void);

/* For tests: the number of allocations so far, and which one is to fail (none if negative). */
int64_t memory_allocation_count(void);
void memory_fail_at(int64_t allocation);
