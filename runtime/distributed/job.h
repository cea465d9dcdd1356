/* Keeps the ranks of a job in step. Before each call that communicates, they compare what they are about to
 * do; after one that fails, they share the reason. So a mistake on one rank is an error on all, and never a
 * hang. */
#pragma once

#include "runtime/distributed/link.h"

enum { LONGEST_NOTE = 768 };

/* A call, as the ranks compare it. */
typedef struct joint_call {
    uint64_t fingerprint;
    int rank_count;
    char description[LONGEST_NOTE];
} joint_call;

/* `cores` becomes this rank's share of those that it may run on. */
fg_status job_join(const fg_transport *transport, int *cores);

/* If this succeeds, the caller has the link to itself until job_end_call. */
fg_status job_begin_call(const joint_call *call);

/* A check that fails on one rank must fail the call on all: on the others, with FG_ERROR_DISTRIBUTED. This
 * then gives them its message. */
fg_status job_end_call(fg_status status);
