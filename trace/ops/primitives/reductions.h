/* What the rules of the scans share with the composites that are built on them. */
#pragma once

#include "trace/trace.h"

/* Given the `running` maximum or minimum of `x` along `dim`: the i64 index of the latest element that holds
 * it. A nan holds it until the next nan. */
value *record_holders(value *x, value *running, int dim);

/* Solves s[i] = terms[i] + factors[i] * s[i - direction] along `dim`. The direction is 1 or -1. */
value *linear_recurrence(value *terms, value *factors, int dim, int direction);
