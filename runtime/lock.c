/* Each fork starts a new generation, and a lock of an older one is set up afresh when it is next taken. */
#include "runtime/lock.h"

#include <stdatomic.h>

static unsigned generation = 1;
static pthread_mutex_t renewing = PTHREAD_MUTEX_INITIALIZER;

/* The fork is the writer. It goes first, or threads that keep compiling would starve it. */
static pthread_rwlock_t forking = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void before_fork(void) {
    pthread_rwlock_wrlock(&forking);
}

static void in_parent(void) {
    pthread_rwlock_unlock(&forking);
}

static void in_child(void) {
    generation++;
    renewing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pthread_rwlock_unlock(&forking); // for ThreadSanitizer; glibc no longer knows this thread as the writer
    forking = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

void forks_defer(void) {
    pthread_rwlock_rdlock(&forking);
}

void forks_allow(void) {
    pthread_rwlock_unlock(&forking);
}

static bool is_current(const lock *asked) {
    return atomic_load_explicit(&asked->generation, memory_order_acquire) == generation;
}

static void renew(lock *stale) {
    pthread_mutex_lock(&renewing);
    if (!is_current(stale)) {
        stale->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
        stale->holder = 0;
        stale->generation = generation;
    }
    pthread_mutex_unlock(&renewing);
}

void lock_take(lock *wanted) {
    if (!is_current(wanted))
        renew(wanted);
    pthread_mutex_lock(&wanted->mutex);
    atomic_store_explicit(&wanted->holder, pthread_self(), memory_order_relaxed);
}

void lock_give(lock *held) {
    if (!lock_is_mine(held)) // this thread forked while it held the lock
        return;
    atomic_store_explicit(&held->holder, 0, memory_order_relaxed);
    pthread_mutex_unlock(&held->mutex);
}

bool lock_is_mine(const lock *asked) {
    return is_current(asked) && atomic_load_explicit(&asked->holder, memory_order_relaxed) == pthread_self();
}
