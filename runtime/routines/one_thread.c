/* Keeps OpenBLAS on the calling thread. As it loads, it starts a pool of the size that the environment
 * asks for, which would fight ours for the cores. Its serial build is no answer, since that one is not safe
 * to call from two threads. So we link a private copy of the threaded build, and the linker's --wrap hands
 * its question to this function. Any other OpenBLAS in the process is left as it is. */

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*): the linker chooses the name
int __wrap_openblas_num_threads_env(void) {
    return 1;
}
