/* Reading the option structs of the public API, which start with their own size. That size is all that tells
 * an older struct from a newer one, so a new field must make the struct larger, and not fit in its padding.
 */
#pragma once

#include "runtime/error.h"

/* Overlays the caller's options on `defaults`. They may be NULL, of an older and shorter struct, or of a
 * newer and longer one whose further fields are all zero, and so ask for nothing. */
fg_status read_options(const char *function, const void *given, void *defaults, size_t size);
