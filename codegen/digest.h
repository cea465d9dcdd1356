/* Hashes that name compiled code. They guard against accidents; file permissions guard against people. */
#pragma once

#include "passes/target.h"
#include "trace/trace.h"

typedef struct digest {
    uint64_t high, low;
} digest;

digest digest_bytes(const void *bytes, size_t count);

/* Of what a functional trace computes, wherever its source is: what the ranks of a job must have in common.
 */
digest digest_program(const trace *functional);

/* Of all that decides the code for a functional trace: the trace, the target, and this very build of the
 * compiler. False if the build cannot be told from others. */
bool digest_compilation(const trace *functional, const target *machine, digest *made);
