/* Shows a captured trace at any stage of the pipeline, as `fulgurite trace` and fg_inspect do. */
#pragma once

#include "fulgurite/inspect.h"
#include "trace/trace.h"

/* Unless it is asked `why`, it refuses what a call would before it runs. */
const char *inspect_trace(const trace *captured, fg_inspect_options options);
