/* Explains why a value does or does not require grad, by following the derived flags back to their cause. */
#pragma once

#include "trace/trace.h"

/* `name` is as the user wrote it, as the captured stage prints it, or "out0" for a result. */
const char *explain_requires_grad(const trace *captured, const char *name);
