/* Reads a program of the trace language into a captured trace. */
#pragma once

#include "frontend/language/sizes.h"
#include "frontend/language/source.h"
#include "trace/trace.h"

/* The trace has the parameters that the program declares. A failure's message quotes the line at fault. */
trace *parse_program(source program);

/* The same, with choices for its named sizes. It adds the names that it meets. Both leave its sizes current.
 */
trace *parse_program_with(source program, size_names *sizes);
