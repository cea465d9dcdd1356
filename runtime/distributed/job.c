#include "runtime/distributed/job.h"

#include "runtime/cores.h"
#include "runtime/error.h"
#include "runtime/memory.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LEAVING = 0 }; /* as a fingerprint */

/* What each rank tells the others. */
typedef union note {
    struct {
        uint64_t number;
        char text[LONGEST_NOTE];
    };
    struct {
        char host[256];
        cpu_set_t cores;
    };
} note;

static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER;
static note *notes; /* by rank */

static void share_notes(uint64_t number, const char *text) {
    note own = {0};
    own.number = number;
    (void)snprintf(own.text, sizeof own.text, "%s", text);
    link_gather(&own, sizeof own, notes);
}

static fg_status link_status(void) {
    return link_fault() ? report(FG_ERROR_DISTRIBUTED, "%s", link_fault()) : FG_OK;
}

/* Joining. */

static int count_neighbours(void) {
    note own = {0};
    (void)gethostname(own.host, sizeof own.host - 1);
    (void)find_process_cores(&own.cores);
    link_gather(&own, sizeof own, notes);
    int count = 0;
    for (note *other = notes; other < notes + fg_rank_count(); other++) {
        CPU_AND(&other->cores, &other->cores, &own.cores);
        count += other - notes != fg_rank() && !memcmp(other->host, own.host, sizeof own.host) &&
                 CPU_COUNT(&other->cores);
    }
    return count;
}

static void close_link(void) {
    link_end();
    memory_free(notes);
    notes = NULL;
}

fg_status job_join(const fg_transport *transport, int *cores) {
    if (link_is_open())
        return report(FG_ERROR_ARGUMENT, "fg_join: this process is in a job already");
    if (strcmp(transport->version, FULGURITE_VERSION) != 0)
        return report(FG_ERROR_UNSUPPORTED, "fg_join: the transport is for fulgurite %s, and this is %s",
                      transport->version, FULGURITE_VERSION);
    int rank = 0, count = 0;
    const char *fault = transport->open(&rank, &count);
    if (fault)
        return report(FG_ERROR_DISTRIBUTED, "fg_join: %s", fault);
    link_begin(transport, rank, count);
    notes = memory_allocate((size_t)count * sizeof *notes);
    *cores = notes ? available_cores() / (1 + count_neighbours()) : 0;
    fg_status status = notes ? link_status() : FG_ERROR_MEMORY;
    if (status)
        close_link();
    return status;
}

/* Agreeing. */

static bool all_have(uint64_t fingerprint) {
    uint64_t *all = (void *)notes;
    link_gather(&fingerprint, sizeof fingerprint, all);
    bool same = true;
    for (int rank = 0; rank < fg_rank_count(); rank++)
        same &= all[rank] == fingerprint;
    return same;
}

/* A rank that leaves will answer no more, so that breaks the link. Other disagreements pass. */
static fg_status agree(uint64_t fingerprint, const char *text) {
    if (all_have(fingerprint))
        return link_status();
    share_notes(fingerprint, text);
    if (link_fault())
        return link_status();
    int other = 0;
    while (notes[other].number == notes[0].number)
        other++;
    for (int rank = 0; rank < fg_rank_count(); rank++) {
        if (notes[rank].number != LEAVING)
            continue;
        int waiting = notes[0].number == LEAVING ? other : 0;
        report(FG_ERROR_DISTRIBUTED, "rank %d left the job%s%s\n(rank %d was calling %s)", rank,
               *notes[rank].text ? " after this error: " : " early", notes[rank].text, waiting,
               notes[waiting].text);
        link_break(fg_last_error());
        return FG_ERROR_DISTRIBUTED;
    }
    return report(FG_ERROR_DISTRIBUTED, "the ranks traced different programs:\n  rank 0: %s\n  rank %d: %s",
                  notes[0].text, other, notes[other].text);
}

fg_status job_begin_call(const joint_call *call) {
    pthread_mutex_lock(&in_use);
    fg_status status =
        link_is_open() && call->rank_count == fg_rank_count()
            ? agree(call->fingerprint | 1, call->description)
            : report(FG_ERROR_DISTRIBUTED, "this process is not in the job of %d ranks that traced %s",
                     call->rank_count, call->description);
    if (status)
        pthread_mutex_unlock(&in_use);
    return status;
}

static fg_status share_failure(fg_status status) {
    bool own = status != FG_ERROR_DISTRIBUTED;
    share_notes(own, fg_last_error());
    for (int rank = 0; !own && !link_fault() && rank < fg_rank_count(); rank++)
        if (notes[rank].number)
            return report(status, "rank %d failed: %s", rank, notes[rank].text);
    return own || !link_fault() ? status : link_status();
}

fg_status job_end_call(fg_status status) {
    if (status == FG_ERROR_MEMORY) // the interpreter stopped part of the way, and the others did not
        link_break("this rank ran out of memory in an earlier call");
    if (status)
        status = share_failure(status);
    pthread_mutex_unlock(&in_use);
    return status;
}

fg_status fg_leave(void) {
    if (!link_is_open())
        return report(FG_ERROR_ARGUMENT, "fg_leave: this process is in no job");
    pthread_mutex_lock(&in_use);
    fg_status status = agree(LEAVING, last_status() ? fg_last_error() : "");
    close_link();
    pthread_mutex_unlock(&in_use);
    return status;
}
