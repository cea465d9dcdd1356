/* Training as one of several processes, the ranks of a job. docs/distributed.md is the guide. The collectives
 * are with the other ops, and `data_parallel` is among fg_jit_options. */
#ifndef FULGURITE_DISTRIBUTED_H
#define FULGURITE_DISTRIBUTED_H

#include "fulgurite/nn.h"

/* How the ranks reach each other. fulgurite/mpi.h has one. */
typedef struct fg_transport fg_transport;

/* Every rank calls each of these once, while it makes no other call. Joining shares a machine's cores among
 * its ranks, by lowering fg_threads. Leaving fails if another rank is waiting in a call, and that call then
 * fails with this thread's last error. */
FG_API fg_status fg_join(const fg_transport *transport);
FG_API fg_status fg_leave(void);

/* Outside a job, a process is rank 0 of 1. */
FG_API int fg_rank(void);
FG_API int fg_rank_count(void);

/* Every rank calls this, and gets the parameters and buffers of rank `root`. */
FG_API fg_status fg_module_broadcast(fg_module *module, int root);

#endif
