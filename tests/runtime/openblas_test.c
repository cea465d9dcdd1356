/* LAPACK hangs neither after a fork nor when memory is short. */
#include "support/calls.h"
#include "support/shell.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* The sanitizers' allocators survive neither a limit on memory nor such a fork. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
enum { MATRICES = 16, SIZE = 17, /* any smaller would be generated code */ MIB = 1 << 20 };

static fg_function *function;
static fg_tensor *identities;
static atomic_bool is_done;
static atomic_int faults;

BODY(factor) {
    fg_return(traced, fg_linalg_cholesky(args[0]));
}

static void compile_factoring(bool is_interpreted) {
    fg_set_threads(1);
    identities = keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(MATRICES, SIZE, SIZE), NULL));
    for (int i = 0; i < SIZE * SIZE * MATRICES; i++)
        ((float *)fg_tensor_data(identities))[i] = i / SIZE % SIZE == i % SIZE;
    function = is_interpreted ? interpreted(factor, NULL) : JIT(factor, NULL);
    expect_success(fg_compile(function, INPUTS(identities), NULL, NULL));
}

static fg_status call(void) {
    return status_of(function, INPUTS(identities));
}

static void *keep_calling(void *unused) {
    while (!is_done)
        faults += call() != FG_OK;
    return NULL;
}

static void leave_room_for(rlim_t bytes) {
    struct rlimit limit;
    rlim_t pages = strtoull(shell("cat /proc/%d/statm", getpid()).output, NULL, 10);
    ck_assert_int_eq(getrlimit(RLIMIT_AS, &limit), 0);
    limit.rlim_cur = pages * (rlim_t)getpagesize() + bytes;
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &limit), 0);
}

TEST_LOOP(a_call_fails_without_a_buffer_and_threads_take_turns_with_one, 2) {
    enter_scratch_folder();
    compile_factoring(_i);
    leave_room_for(60 * (rlim_t)MIB);
    expect_failure(call(), FG_ERROR_MEMORY, "LAPACK");

    leave_room_for(190 * (rlim_t)MIB);
    expect_success(call());
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, keep_calling, NULL), 0);
    for (int i = 0; i < 200; i++)
        faults += call() != FG_OK;
    is_done = true;
    pthread_join(other, NULL);
    ck_assert_int_eq(faults, 0);
}

TEST(a_child_factors_though_another_thread_was_factoring) {
    compile_factoring(false);
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, keep_calling, NULL), 0);
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        if (!child) {
            (void)signal(SIGALRM, SIG_DFL);
            alarm(20);
            _exit(call());
        }
        int status = -1;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert_int_eq(status, 0);
    }
    is_done = true;
    pthread_join(other, NULL);
}
#endif
