/* MPI as a transport. A fault inside MPI ends the job with MPI's own message, as it does by default. */
#include "runtime/distributed/transport.h"

#include "fulgurite/mpi.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static MPI_Comm ranks; /* a copy of the world, so that the program's own messages cannot mix with ours */
static bool started_here;

static const char *open_world(int *rank, int *rank_count) {
    int started = 0, ended = 0, level = MPI_THREAD_SINGLE;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (ended)
        return "MPI has ended in this process, and cannot start again";
    if (started)
        MPI_Query_thread(&level);
    else
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    started_here = !started;
    if (level < MPI_THREAD_SERIALIZED)
        return "MPI must be started by MPI_Init_thread, with at least MPI_THREAD_SERIALIZED";
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks);
    MPI_Comm_set_errhandler(ranks, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks, rank);
    MPI_Comm_size(ranks, rank_count);
    return NULL;
}

static MPI_Datatype type_of(fg_dtype dtype) {
    switch (dtype) {
    case FG_F16:
    case FG_BF16: return MPI_UINT16_T;
    case FG_I32: return MPI_INT32_T;
    case FG_I64: return MPI_INT64_T;
    case FG_F32: return MPI_FLOAT;
    case FG_F64: return MPI_DOUBLE;
    default: return MPI_UINT8_T;
    }
}

typedef struct operation {
    MPI_Request request;
    _Alignas(double) char sent[]; /* a copy of the data, if it is not summed in place */
} operation;

/* Open MPI sums in place up a tree, whose root moves the data once for each level. Given two buffers, it has
 * every rank move the data about twice, however many there are. */
static size_t bytes_to_copy(const collective *c) {
    enum { FEWEST_RANKS = 4 };
    int count = 0, size = 0;
    MPI_Comm_size(ranks, &count);
    MPI_Type_size(type_of(c->dtype), &size);
    return c->kind == COLLECTIVE_ALL_REDUCE && count >= FEWEST_RANKS ? (size_t)c->count * (size_t)size : 0;
}

static const char *start(const collective *c, void **request) {
    size_t copied = bytes_to_copy(c);
    operation *made = *request = malloc(sizeof *made + copied);
    if (!made) { // a fault like MPI's own, since collectives under way cannot be called off
        MPI_Comm_call_errhandler(ranks, MPI_ERR_NO_MEM);
        return "out of memory";
    }
    memcpy(made->sent, c->data, copied);
    MPI_Datatype type = type_of(c->dtype);
    if (c->kind == COLLECTIVE_ALL_REDUCE)
        MPI_Iallreduce(copied ? made->sent : MPI_IN_PLACE, c->data, c->count, type, MPI_SUM, ranks,
                       &made->request);
    else if (c->kind == COLLECTIVE_BROADCAST)
        MPI_Ibcast(c->data, c->count, type, c->root, ranks, &made->request);
    else if (c->kind == COLLECTIVE_ALL_GATHER)
        MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, c->data, c->count, type, ranks, &made->request);
    else
        MPI_Ireduce_scatter_block(MPI_IN_PLACE, c->data, c->count, type, MPI_SUM, ranks, &made->request);
    return NULL; // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): the request is waited for in a later call
}

static const char *poll(void *request, bool *done) {
    int finished = 0;
    MPI_Test(&((operation *)request)->request, &finished, MPI_STATUS_IGNORE);
    if ((*done = finished))
        free(request);
    return NULL;
}

static void close_world(void) {
    MPI_Comm_free(&ranks);
    if (started_here)
        MPI_Finalize();
}

const fg_transport *fg_mpi_transport(void) {
    static const fg_transport mpi = {FULGURITE_VERSION, open_world, start, poll, close_world};
    return &mpi;
}
