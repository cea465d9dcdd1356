/* Random programs of the trace language, for the tests in tests/property.
 *
 * Every program is valid, and keeps its values near 1, so that results can be compared. A statement takes
 * its first operand from those made so far, and adds a parameter where none has the shape that it needs. */
#pragma once

#include "runtime/dtype.h"

/* About the most elements that a tensor has. Small sizes go from 0 to 5; the others reach tiles and threads.
 */
enum { ROOM_SMALL = 400, ROOM_LARGE = 100000, ROOM_HUGE = 600000 };

typedef struct recipe {
    uint64_t seed;
    fg_dtype dtype;
    int64_t room;
    bool may_train; /* it may end with a `grad` and an update of its leaves */
    int steps;      /* unless this is 0, the statements are the body of a scan that takes so many */
} recipe;

typedef struct random_program {
    const char *text;
    const char *flagged; /* the parameters that require grad, as in "x0,x3"; there is at least one */
    bool trains;
} random_program;

/* In the current arena. */
random_program generate_program(recipe wanted);
