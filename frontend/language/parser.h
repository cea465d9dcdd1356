/* Reads a program of the trace language into a captured trace. */
#pragma once

#include "frontend/language/source.h"
#include "trace/trace.h"

/* The trace has the parameters that the program declares. A failure's message quotes the line at fault. */
trace *parse_program(source program);
