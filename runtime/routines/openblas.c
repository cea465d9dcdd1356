#include "openblas.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

enum { BUFFER_BYTES = 129 << 20 }; /* OpenBLAS maps 128 MiB on x86-64, and no more on Arm */

void spotrf_(const char *triangle, const int *n, void *a, const int *stride, int *info, size_t);

/* Threads share it while they use LAPACK. One that must be alone takes it as the writer, and goes first. */
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static atomic_int users;

static void wait_to_be_alone(void) {
    pthread_rwlock_wrlock(&in_use);
}

static void let_others_in(void) {
    pthread_rwlock_unlock(&in_use);
}

static void renew_in_child(void) {
    let_others_in(); // for ThreadSanitizer; glibc no longer knows this thread as the writer
    in_use = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(wait_to_be_alone, let_others_in, renew_in_child);
}

/* Maps as OpenBLAS would, but takes no for an answer. */
static bool has_room_for(int buffers) {
    size_t bytes = (size_t)buffers * BUFFER_BYTES;
    void *trial =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

bool openblas_prepare(void) {
    static atomic_bool has_buffer;
    if (has_buffer)
        return true;
    wait_to_be_alone();
    if (!has_buffer && has_room_for(1)) {
        int one = 1, info = 0;
        spotrf_("U", &one, &(float){1}, &one, &info, 1);
        has_buffer = true;
    }
    let_others_in();
    return has_buffer;
}

/* Each user after the first may need a new buffer. If there is no room for those, it waits for the first. */
void openblas_enter(void) {
    pthread_rwlock_rdlock(&in_use);
    int others = users++;
    if (!others || has_room_for(others))
        return;
    openblas_leave();
    wait_to_be_alone();
    users++;
}

void openblas_leave(void) {
    users--;
    let_others_in();
}
