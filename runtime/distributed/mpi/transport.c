/* MPI as a transport. A fault inside MPI ends the job with MPI's own message, as it does by default. */
#include "runtime/distributed/transport.h"

#include "fulgurite/mpi.h"

#include <mpi.h>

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

static const char *start(const collective *c, intptr_t *request) {
    MPI_Datatype type = type_of(c->dtype);
    MPI_Request made;
    if (c->kind == COLLECTIVE_ALL_REDUCE)
        MPI_Iallreduce(MPI_IN_PLACE, c->data, c->count, type, MPI_SUM, ranks, &made);
    else if (c->kind == COLLECTIVE_BROADCAST)
        MPI_Ibcast(c->data, c->count, type, c->root, ranks, &made);
    else if (c->kind == COLLECTIVE_ALL_GATHER)
        MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, c->data, c->count, type, ranks, &made);
    else
        MPI_Ireduce_scatter_block(MPI_IN_PLACE, c->data, c->count, type, MPI_SUM, ranks, &made);
    *request = MPI_Request_c2f(made); // a number, whatever the type of this MPI's handles
    return NULL;
}

static const char *poll(intptr_t request, bool *done) {
    MPI_Request polled = MPI_Request_f2c((MPI_Fint)request);
    int finished = 0;
    MPI_Test(&polled, &finished, MPI_STATUS_IGNORE);
    *done = finished;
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
