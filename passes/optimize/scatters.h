/* What the passes over scatters of whole rows share. */
#pragma once

#include "trace/trace.h"

/* If `x` is a broadcast of what changes only along `dim`, if at all, this is that; else NULL. */
value *column_of(const value *x, int dim);
