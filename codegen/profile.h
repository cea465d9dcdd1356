/* Times each kernel of the programs that a thread compiles and then calls. */
#pragma once

#include "passes/lowering.h"

typedef struct profile profile;
typedef struct recording recording; /* of one program */

/* Until it is freed, the profile records what this thread compiles; it must outlive all calls of that. NULL
 * if memory ran out. */
profile *profile_start(void);
void profile_resume(profile *p); /* with NULL, what is compiled from now on is not recorded */
void profile_free(profile *p);

/* For the calls so far, the first aside if there were more: a table of kernels, and one of the functions in
 * them. It is in the current arena. */
const char *profile_table(const profile *p);

/* The tasks of each program's last call, as JSON for Chrome's trace viewer, likewise. */
const char *profile_timeline(const profile *p);

/* For executables. A program is planned in the profile's arena, if there is one, so that the plan lasts. */
arena *profile_arena(void);
recording *recording_new(const plan *p);
const schedule_check *recording_run(recording *r, const schedule *program, void *const *arguments,
                                    void *workspace, int threads);
