/* This process's link to the other ranks: a transport, and the collectives that are under way on it. */
#pragma once

#include "runtime/distributed/transport.h"

/* `transport` is open. NULL gives ranks that can be traced for, and not reached. */
void link_begin(const fg_transport *transport, int rank, int rank_count);
void link_end(void);
bool link_is_open(void);

/* Why the link is broken, or NULL. Once it is, nothing is sent, and all that arrives is bytes of 0xff. */
const char *link_fault(void);
void link_break(const char *why);

/* Gives every rank the `bytes` at `own` of each, in order, and waits for that. */
void link_gather(const void *own, int bytes, void *all);

/* A schedule_watcher's mark. Few transports work in the background, so a call lends them moments. */
void link_progress(void *context, int worker, int step);

/* The two routines, as in runtime/routines/routines.h. Either may get one address for its operand and its
 * result, and then copies nothing. */

typedef struct collective_sizes {
    int64_t kind, dtype, count, root; /* as in `collective` */
    int64_t rank_count;
} collective_sizes;

/* sizes, x -> a buffer that only the wait may touch. */
void routine_collective_start(void *const *data);

/* sizes, that buffer -> its contents, once the collective is done. */
void routine_collective_wait(void *const *data);
