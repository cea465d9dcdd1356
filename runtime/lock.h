/* Locking that survives fork. A child has only the thread that forked, so a mutex that any other thread held
 * would stay locked for good. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* A mutex that is free again in a child. What it guards must be valid after each store, since the holder may
 * have got only so far. A zeroed one is ready for use, and none needs destroying. */
typedef struct lock {
    _Atomic unsigned generation; /* of the process that set `mutex` up */
    _Atomic pthread_t holder;
    pthread_mutex_t mutex;
} lock;

void lock_take(lock *wanted);
void lock_give(lock *held);
bool lock_is_mine(const lock *asked);

/* A fork waits while any thread is between these two: for code, such as LLVM's, whose locks are not ours.
 * They do not nest, and none of the user's code may run between them. */
void forks_defer(void);
void forks_allow(void);
