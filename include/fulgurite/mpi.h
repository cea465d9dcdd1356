/* The one function of libfulgurite_mpi, which is the only part of fulgurite that needs MPI. */
#ifndef FULGURITE_MPI_H
#define FULGURITE_MPI_H

#include "fulgurite/distributed.h"

/* For fg_join: the ranks of MPI_COMM_WORLD. The library owns it. Joining starts MPI, and leaving ends it,
 * unless the program has started MPI itself, with at least MPI_THREAD_SERIALIZED. */
FG_API const fg_transport *fg_mpi_transport(void);

#endif
