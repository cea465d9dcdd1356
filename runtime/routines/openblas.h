/* What it takes to call OpenBLAS without hanging. Each call borrows a large buffer from a list that only
 * grows. The list has a lock, which a fork would leave held in the child; and if there is no memory for
 * another buffer, OpenBLAS tries again for ever. */
#pragma once

#include <stdbool.h>

bool routine_calls_lapack(void (*run)(void *const *data)); /* lapack.c has those that do */

/* Has OpenBLAS allocate its first buffer, unless it has. False if there is no room for it. A program that
 * calls LAPACK asks this before it runs, while it can still fail without having changed anything. */
bool openblas_prepare(void);

#define OPENBLAS_NO_ROOM "out of memory: there is no room for the buffer that LAPACK works in"

/* Every use of LAPACK is between these two. A fork waits until no thread is. */
void openblas_enter(void);
void openblas_leave(void);
