/* `fulgurite run` for a compiled library: the same named tensors go in and come out as for its source. */
#pragma once

#include "frontend/language/runner.h"

/* The request has no trace. `program_name` may be NULL if the library has just one. */
run_report run_library(run_request request, const char *path, const char *program_name);
