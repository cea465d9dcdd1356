/* The elements of a tensor in a trace that is still being recorded. */
#pragma once

#include "trace/trace.h"

/* A functional trace that gives `wanted` as they are at the end of `recording` so far. It has the parameters
 * of the recording, and then the generator if that draws. It writes none of them, and checks nothing. */
const trace *prefix_giving(const trace *recording, values wanted);
