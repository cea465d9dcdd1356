/* Memory that calls use over and over: results, workspaces, tape nodes. A block that is given back waits, in
 * a list for its size, for the next request, so a warm call never reaches the allocator. All functions share
 * the lists: twenty signatures need one workspace, not twenty. */
#pragma once

#include <stddef.h>

/* Uninitialized and aligned to MEMORY_ALIGNMENT; or NULL with the error reported. */
void *recycle_take(size_t bytes);
void *recycle_take_zeroed(size_t bytes);
void recycle_give(void *memory); /* accepts NULL */

/* Frees the blocks that are waiting. */
void recycle_trim(void);
