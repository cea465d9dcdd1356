/* Collectives under way are a queue, and are known by the address of their data. */
#include "runtime/distributed/link.h"

#include "runtime/dtype.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { MOST_PENDING = 64, POLL_NANOSECONDS = 50000 };

typedef struct pending {
    const void *data;
    void *request;
} pending;

static struct {
    const fg_transport *transport;
    int rank, rank_count;

    pthread_mutex_t talking; /* to the transport; and all below */
    char fault[1024];
    pending queue[MOST_PENDING];
    atomic_int count;
    int64_t next_poll;
} state = {.rank_count = 1, .talking = PTHREAD_MUTEX_INITIALIZER};

int fg_rank(void) {
    return state.rank;
}

int fg_rank_count(void) {
    return state.rank_count;
}

void link_begin(const fg_transport *transport, int rank, int rank_count) {
    state.transport = transport;
    state.rank = rank;
    state.rank_count = rank_count;
    *state.fault = 0;
}

void link_end(void) {
    if (state.transport)
        state.transport->close();
    link_begin(NULL, 0, 1);
}

bool link_is_open(void) {
    return state.transport;
}

const char *link_fault(void) {
    return *state.fault ? state.fault : NULL;
}

void link_break(const char *why) {
    if (!why || link_fault())
        return;
    (void)snprintf(state.fault, sizeof state.fault, "%s", why);
    state.count = 0;
}

static bool finish_oldest_if_done(void) {
    bool done = false;
    link_break(state.transport->poll(state.queue[0].request, &done));
    if (done && state.count)
        memmove(state.queue, state.queue + 1, (size_t)--state.count * sizeof *state.queue);
    return done;
}

static void start(const collective *started) {
    pthread_mutex_lock(&state.talking);
    while (state.count == MOST_PENDING)
        finish_oldest_if_done();
    if (!link_fault()) {
        pending *added = &state.queue[state.count++];
        added->data = started->data;
        link_break(state.transport->start(started, &added->request));
    }
    pthread_mutex_unlock(&state.talking);
}

static bool is_pending(const void *data) {
    for (int i = 0; i < state.count; i++)
        if (state.queue[i].data == data)
            return true;
    return false;
}

static void wait_for(void *data, size_t bytes) {
    pthread_mutex_lock(&state.talking);
    while (is_pending(data))
        finish_oldest_if_done();
    if (link_fault())
        memset(data, 0xff, bytes);
    pthread_mutex_unlock(&state.talking);
}

void link_gather(const void *own, int bytes, void *all) {
    memcpy((char *)all + (size_t)state.rank * (size_t)bytes, own, (size_t)bytes);
    start(&(collective){COLLECTIVE_ALL_GATHER, FG_U8, all, bytes});
    wait_for(all, (size_t)state.rank_count * (size_t)bytes);
}

void link_progress(void *context, int worker, int step) {
    if (worker != 0 || !state.count || pthread_mutex_trylock(&state.talking) != 0)
        return;
    struct timespec clock;
    (void)clock_gettime(CLOCK_MONOTONIC, &clock);
    int64_t now = clock.tv_sec * INT64_C(1000000000) + clock.tv_nsec;
    if (now >= state.next_poll) {
        state.next_poll = now + POLL_NANOSECONDS;
        while (state.count && finish_oldest_if_done())
            continue;
    }
    pthread_mutex_unlock(&state.talking);
}

/* The routines. */

enum { SIZES, OPERAND, RESULT };

static size_t part_bytes(const collective_sizes *sizes) {
    return (size_t)(sizes->count * dtype_size((fg_dtype)sizes->dtype));
}

static size_t buffer_bytes(const collective_sizes *sizes) {
    bool has_parts = sizes->kind == COLLECTIVE_ALL_GATHER || sizes->kind == COLLECTIVE_REDUCE_SCATTER;
    return part_bytes(sizes) * (size_t)(has_parts ? sizes->rank_count : 1);
}

static void move(void *to, const void *from, size_t bytes) {
    if (to != from)
        memcpy(to, from, bytes);
}

void routine_collective_start(void *const *data) {
    const collective_sizes *sizes = data[SIZES];
    if (sizes->kind == COLLECTIVE_ALL_GATHER)
        move((char *)data[RESULT] + (size_t)state.rank * part_bytes(sizes), data[OPERAND], part_bytes(sizes));
    else
        move(data[RESULT], data[OPERAND], buffer_bytes(sizes));
    start(&(collective){(collective_kind)sizes->kind, (fg_dtype)sizes->dtype, data[RESULT], (int)sizes->count,
                        (int)sizes->root});
}

void routine_collective_wait(void *const *data) {
    wait_for(data[OPERAND], buffer_bytes(data[SIZES]));
    move(data[RESULT], data[OPERAND], buffer_bytes(data[SIZES]));
}
