/* An arena frees nothing by itself, and each pass leaves a whole trace behind. So a long pipeline copies what
 * it still needs past a fence, and frees all that lies between its mark and that fence. */
#pragma once

#include "trace/trace.h"

/* A copy of `source` in which values keep their ids, and no op is applied again. `copies` gets each by id. It
 * shares only the size scope and the texts of origins, which no pass allocates. */
trace *trace_clone(const trace *source, value **copies);

/* Frees all that has been allocated since `mark`, but for a clone of `survivor`, which becomes current. */
trace *trace_surviving(arena mark, const trace *survivor);

/* A trace_copy with the texts of its origins too, so that it may outlive the program that it came from. */
trace *trace_copy_to_keep(const trace *source, granularity keeps);
