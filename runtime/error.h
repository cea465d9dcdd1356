/* Errors, as in Lua: `fail` unwinds to the innermost `protect`, which returns its status.
 *
 * Code under `protect` allocates from an arena, so it has nothing to clean up and checks nothing. Every
 * public function that may fail protects itself, so no unwinding ever crosses a user's frame. Code that
 * owns other resources returns a status from `report` instead. */
#pragma once

#include "fulgurite/base.h"

typedef struct arena arena;

/* What the work in progress stands for in the user's program. New nodes record it; failures name it. */
typedef struct origin {
    fg_location location; /* `file` is NULL if no line is at fault */
    const char *op;       /* the op that the user called there, or NULL */
    int call;             /* which node of the captured trace that was, from 1; 0 until they are numbered */
    int sweep;            /* in a backward: the call, such as a `grad`, that asked for it; else 0 */

    /* The number of the checkpoint that the op is in, or minus that for the op's backward; else 0. */
    int checkpoint;
    bool is_repeated; /* this is the op's second computation, which a backward reads: passes/memory/ */
} origin;

extern _Thread_local origin current_origin;

/* Sets the message that fg_last_error gives, and returns `status`. */
__attribute__((format(printf, 2, 3))) fg_status report(fg_status status, const char *pattern, ...);

/* Reports that `function` was given NULL for `parameter`. */
fg_status report_null(const char *function, const char *parameter);

/* The status that goes with that message: for a caller of a function that failed by returning NULL. */
fg_status last_status(void);

/* Unwinds with the message "FILE:LINE: OP: ...", from the current origin. */
__attribute__((format(printf, 2, 3))) _Noreturn void fail(fg_status status, const char *pattern, ...);

/* Unwinds if `status` is a failure, keeping the message that is already set. */
void propagate(fg_status status);

#define REQUIRE(condition, status, ...) ((condition) ? (void)0 : fail(status, __VA_ARGS__))

/* Runs `body` with `memory` as the current arena, with no origin, and in the default floating-point mode;
 * restores all three afterwards. So the constants of a trace, and the code compiled from it, are the same
 * whether or not the thread that happened to compile it flushes subnormal numbers or rounds another way. */
fg_status protect(arena *memory, void (*body)(void *context), void *context);

/* The same, but in the caller's floating-point mode: for running a program rather than compiling it. */
fg_status protect_in_callers_mode(arena *memory, void (*body)(void *context), void *context);

/* Marks a variable whose address is passed to `end` when its scope is left, even by an exception from the
 * user's C++. It is for what is held while a traced function runs. `fail` skips it, so must not leave that
 * scope. */
#define ON_EXIT(end) __attribute__((cleanup(end), unused))
