/* Tables of short programs and what they must give. */
#pragma once

#include "support/program.h"

/* The program is `def f(parameters):` and then `body`, whose lines are indented for it, from line 2 on.
 * Single quotes stand for double ones. Unless a comment in the body says otherwise, `x` holds 1, 2, 3, ...,
 * `w` holds 10, 20, 30, ..., and tangents and cotangents are ones. */
typedef struct program_case {
    const char *parameters, *body;
    const char *claims; /* as for expect_outputs; or the fragments of a refusal */
    const char *jvp;    /* the parameters that have tangents. If there are none, backward runs. */
} program_case;

const char *case_text(program_case given);

/* These two run it on both executors. */
void expect_case(program_case given);
void expect_case_refused(program_case given, fg_status status);
