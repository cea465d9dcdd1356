/* The warning about state that is carried from call to call and never detached. Each such call keeps its
 * predecessor's tape node, and all that it saved, so memory grows for as long as the loop runs. */
#pragma once

#include "frontend/jit/cache.h"

/* After a call that made `node`: works out how much history lies behind it, and tells the log, once for each
 * chain of calls, when that is more than a backward is likely to be meant for. */
void watch_history(tape_node *node, const fg_function *function, const binding *bound,
                   fg_tensor *const *buffers);
