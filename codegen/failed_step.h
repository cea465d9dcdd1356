#pragma once

#include "trace/trace.h"

/* For a call of `functional` that has just failed a check. If that was inside a loop, this adds the step to
 * the message. `arguments` are the call's, and are only read. */
void name_failed_step(const trace *functional, void *const *arguments);
