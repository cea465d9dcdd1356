/* For tests that run the command, or another program, on files. */
#pragma once

typedef struct outcome {
    int status;                  /* the exit status, or 128 plus the signal */
    const char *output, *errors; /* they last until the test ends */
    double seconds;
    long peak_kib;
} outcome;

/* Moves to a new, empty folder, which is removed when the test's process exits. */
void enter_scratch_folder(void);

void write_file(const char *path, const char *contents);

/* Runs a line of the shell, or the command with these arguments, in a scratch folder. */
__attribute__((format(printf, 1, 2))) outcome shell(const char *pattern, ...);
#define fulgurite(...) shell("'" FULGURITE_COMMAND "' " __VA_ARGS__)

/* How a line starts that runs mpirun on this machine's loopback alone, whoever the user and however few the
 * cores. Open MPI leaves much allocated at exit. A job that hangs is ended. */
#define MPIRUN                                                                                               \
    "ASAN_OPTIONS=detect_leaks=0 '" FULGURITE_MPIRUN "' --allow-run-as-root --oversubscribe --timeout 100 "  \
    "--mca oob_tcp_if_include lo --mca btl_tcp_if_include lo --mca pml ob1 --mca mpi_yield_when_idle 1 "     \
    "--mca odls_base_sigkill_timeout 0 "
#define OVER_MEMORY "--mca btl self,vader --mca btl_vader_single_copy_mechanism none "
#define OVER_TCP "--mca btl self,tcp "
