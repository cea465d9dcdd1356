/* Compiling functions to a library that needs only libc, as `fulgurite compile` does. docs/libraries.md is
 * the guide to it. */
#ifndef FULGURITE_LIBRARY_H
#define FULGURITE_LIBRARY_H

#include "fulgurite/function.h"

/* The functions of a library that is yet to be written. One thread at a time may use it. */
typedef struct fg_library fg_library;

/* The caller frees it. NULL is a failure, with fg_last_error set. */
FG_API fg_library *fg_library_new(void);
FG_API void fg_library_free(fg_library *library); /* accepts NULL */

typedef struct fg_program_options {
    size_t size;
    const char *name;       /* by default, the function's; it is copied */
    const int64_t *statics; /* as for a call */
    int static_count;
    bool backward;        /* add an entry point that back-propagates through a call */
    const bool *tangents; /* by input: add an entry point that pushes tangents of these forward */
    const bool *state;    /* by input: keep these in the state, even if no function writes them */
} fg_program_options;

/* Traces `function` for these inputs, which may be meta tensors, and runs nothing. The tensors that any
 * function captures or writes are the library's state, which has one member for each. So are the other
 * tensors of the models and optimizers that it uses. The library retains them all and the inputs, and does
 * not need the function again. `options` may be NULL. */
FG_API fg_status fg_library_add(fg_library *library, fg_function *function, fg_tensor *const *inputs,
                                int input_count, const fg_program_options *options);

/* What the header and the state's files call a tensor, instead of its name in the trace. A name has letters,
 * digits, `_` and `.`, and is copied. One that is taken gets a number after it. */
FG_API fg_status fg_library_name(fg_library *library, fg_tensor *tensor, const char *name);

typedef struct fg_library_options {
    size_t size;
    const char *target;   /* "x86_64-linux-gnu" or "aarch64-linux-gnu"; by default, this machine */
    const char *cpu;      /* such as "x86-64-v3"; by default this machine's, or else the target's least */
    const char *compiler; /* the C compiler that links; by default $CC, cc or TARGET-gcc */
    int threads;          /* the most that a call may use; with 1, a call is fit for a real-time loop */
} fg_library_options;

/* Writes libNAME.so, libNAME.a or NAME.o, and NAME.h beside it. `options` may be NULL. */
FG_API fg_status fg_library_write(const fg_library *library, const char *path,
                                  const fg_library_options *options);

/* Writes what the state's tensors hold now, as a file that NAME_load and fg_checkpoint_load read. */
FG_API fg_status fg_library_save_state(const fg_library *library, const char *path);

#endif
