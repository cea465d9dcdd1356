/* Writing a file whole or not at all: to a temporary file beside it, which is flushed to disk and then
 * renamed over it. */
#pragma once

#include "runtime/error.h"

typedef struct output output;

/* Runs `produce` under `protect`, with a scratch arena, and puts what it writes at `path`. A link is
 * followed, and the permissions of a file that was there are kept. A device or a pipe is simply written to.
 */
fg_status replace_file(const char *path, void (*produce)(output *out, void *context), void *context);

/* The same, for contents that are at hand. */
fg_status replace_file_with(const char *path, const void *bytes, size_t count);

/* Unwinds on failure. */
void output_write(output *out, const void *bytes, size_t count);
