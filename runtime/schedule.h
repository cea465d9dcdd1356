/* A compiled program as tables, and the loop that runs them. The JIT and compiled libraries share both, so
 * this file and schedule.c need only libc and the pool.
 *
 * A schedule is a series of waves. A wave's jobs are independent, and their tasks are shared among threads.
 * A task runs its job's steps, which are calls of generated functions and counted loops around them. Tables
 * refer to each other by index. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* After its own addresses comes that of a list of pieces to fetch into the cache, which ends with NULL.
 * Those at odd addresses are to be written. */
typedef void schedule_function(void *const *addresses);

enum { SCHEDULE_DEPTH = 24, SCHEDULE_ADDRESSES = 512 }; /* the most nested loops, and addresses of a call */

enum {
    SCHEDULE_PIECE = 256,    /* bytes that are fetched ahead together */
    SCHEDULE_FETCHES = 1900, /* the most pieces that one call fetches */
    SCHEDULE_WORKER_BYTES = 16384,
};

/* What an address counts from, if not from one of the call's arguments. A position counts from zero. The last
 * two are for machine loops: the array of pointers, and the watcher's `stop`. */
enum {
    BASE_SHARED = -1,
    BASE_SCRATCH = -2,
    BASE_LITERALS = -3,
    BASE_POSITION = -4,
    BASE_POINTERS = -5,
    BASE_STOP = -6,
};

/* These are stored as bytes (see image.h), so they have no padding, and only `schedule` has pointers. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

typedef struct schedule_range {
    int32_t first, count;
} schedule_range;

typedef struct schedule_term {
    int64_t depth, bytes; /* for each step of the loop at that depth; the first two count tasks */
} schedule_term;

/* What a call touches from an address on: `counts` of pieces in a run, of runs in a slab, and of slabs. */
typedef struct schedule_region {
    int64_t counts[3];
    int64_t pitches[2]; /* in bytes, of runs and of slabs */
    uint64_t repeats;   /* a bit for each depth at whose later steps it is still in the cache */
    int64_t written;    /* 1 or 0 */
} schedule_region;

typedef struct schedule_address {
    int64_t base, bytes;
    schedule_range terms;
    int64_t region; /* or -1 if it is not to be fetched ahead */
} schedule_address;

typedef struct schedule_step {
    int64_t repeat; /* 0 for a call; a loop repeats the `length` steps after it this often */
    int32_t length;
    int32_t function;
    int64_t fetches; /* how many pieces the call has time to fetch */
    schedule_range addresses;
} schedule_step;

typedef struct schedule_job {
    int64_t tiles[2]; /* it has a task for each pair */
    schedule_range steps;
} schedule_job;

typedef struct schedule_wave {
    schedule_range jobs;
    int32_t most_threads; /* that it has enough work for */
} schedule_wave;

typedef struct schedule_check {
    int64_t bytes; /* where in the shared workspace its bool is */
    int32_t status;
    int32_t message; /* where it starts in `messages` */
} schedule_check;

/* A program with loops or branches has commands, which say when each range of its waves runs. Its addresses
 * count from an array of pointers in the workspace, which starts with the call's arguments. A loop moves one
 * along each tensor that it takes a slice of at each step, and keeps its count of steps in one too. */
enum {
    COMMAND_RUN,   /* runs `waves`, and reads `checks` after the one that is number `checked_wave` of them */
    COMMAND_POINT, /* sets `pointer` to `number` bytes past the pointer or the base `from` */
    COMMAND_COUNT_DOWN,   /* goes to `target` if `pointer` is 0, and otherwise takes 1 from it */
    COMMAND_LEAVE_UNLESS, /* goes to `target` unless the bool at `number` bytes past the pointer `from` is
                             true */
    COMMAND_REPEAT,       /* goes to `target`, unless the call is to stop */
    COMMAND_PRESUME,      /* makes `checks` hold, for code that writes only an outcome that fails */
};

/* The first check of a program that has commands is the one that fails if it is stopped. */
enum { CHECK_OF_STOP = 0 };
#define SCHEDULE_STOPPED "the call was interrupted"

typedef struct schedule_command {
    int32_t kind, target;
    int64_t pointer, from, number;
    schedule_range waves, checks;
    int64_t checked_wave;
} schedule_command;

/* Each table, as its entries' type, its name and its length's. A row here is all that it takes for the JIT,
 * the disk cache and libraries to keep a new one. */
#define SCHEDULE_TABLES(TABLE)                                                                               \
    TABLE(schedule_wave, waves, wave_count)                                                                  \
    TABLE(schedule_job, jobs, job_count)                                                                     \
    TABLE(schedule_step, steps, step_count)                                                                  \
    TABLE(schedule_address, addresses, address_count)                                                        \
    TABLE(schedule_term, terms, term_count)                                                                  \
    TABLE(schedule_region, regions, region_count)                                                            \
    TABLE(schedule_check, checks, check_count)                                                               \
    TABLE(schedule_command, commands, command_count)                                                         \
    TABLE(char, messages, message_bytes)                                                                     \
    TABLE(unsigned char, literals, literal_bytes)

#define SCHEDULE_TABLE(type, table, count)                                                                   \
    const type *table;                                                                                       \
    int64_t count;

typedef struct schedule {
    SCHEDULE_TABLES(SCHEDULE_TABLE)
    schedule_function *const *functions; /* the only other pointer: whoever opens an image gives it */
    int32_t function_count;
    int32_t checked_wave; /* the checks are read after it; only later waves write to parameters */
    int64_t longest_lead; /* the most pieces that may be fetched and not yet used */
    int64_t shared_bytes, scratch_bytes;
    int64_t pointers_at,
        argument_count; /* if it has commands: where in the shared workspace, and how many start it */
} schedule;

#pragma GCC diagnostic pop

size_t schedule_workspace_bytes(const schedule *program, int threads);

/* Any member may be NULL. */
typedef struct schedule_watcher {
    /* For a profiler. A worker calls it as it starts a task, with a `step` of -1, and after each call in it.
     */
    void (*mark)(void *context, int worker, int step);
    void *context;

    /* Loops read it at each step. Once it is set they fail the call, which has then changed nothing. */
    const atomic_bool *stop;
} schedule_watcher;

/* Returns the first check that failed, or NULL. `watcher` may be NULL. */
const schedule_check *schedule_run(const schedule *program, void *const *arguments, void *workspace,
                                   int threads, const schedule_watcher *watcher);
