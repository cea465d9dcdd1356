/* A functional trace, ready to run: compiled by LLVM, or held for the interpreter. */
#pragma once

#include "trace/trace.h"

#include <stdatomic.h>

typedef enum executor { EXECUTOR_JIT, EXECUTOR_INTERPRETER } executor;

typedef struct executable executable;

/* `functional` has no writes, draws or gradients left to take; it may hold composites and grafts. The
 * executable keeps nothing of it. If it has named sizes, it is compiled for the bounds in `current_sizes`.
 * Unwinds on failure. */
executable *executable_new(const trace *functional, executor kind);
void executable_free(executable *code);

/* The bytes of workspace that a call on at most `threads` threads needs. */
size_t executable_workspace_bytes(const executable *code, int threads);

/* `arguments` holds the address of each parameter's first element, then of each result's. The workspace
 * is aligned to MEMORY_ALIGNMENT. Compiled code allocates nothing, and calls with separate workspaces may
 * run at once. If a check fails, its message is reported and no parameter has changed.
 *
 * `sizes` has a number for each named size, and may be NULL if there are none. The call fills in those that
 * it measures. A result whose shape has one needs room for the most that it could be. */
fg_status executable_run(const executable *code, void *const *arguments, int64_t *sizes, void *workspace,
                         int threads);

/* While this points at a flag, the loops of this thread's calls read it at each step. Once any thread or
 * signal handler sets it, the call fails with FG_ERROR_CHECK, and has changed nothing. A call that
 * communicates between ranks does not stop. */
extern _Thread_local const atomic_bool *stop_request;
