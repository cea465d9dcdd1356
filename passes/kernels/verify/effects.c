/* Verifies the order of what can be seen from outside: a failed call has changed no parameter, and every rank
 * starts its collectives in the order of the trace. */
#include "passes/kernels/verify/calls.h"

#include <limits.h>

static void verify_checks_come_first(const verifier *v) {
    int last_check = -1, first_update = INT_MAX;
    EACH (c, v->calls) {
        if (nest_precedes_updates(c->nest))
            last_check = c->wave;
        if (nest_writes_parameter(c->nest))
            first_update = (int)min_i64(first_update, c->wave);
    }
    VERIFY(v, last_check < first_update, "a parameter is written in wave %d, but checks go on until wave %d",
           first_update, last_check);
    int checked = v->plan->schedule.checked_wave;
    VERIFY(v, !v->plan->memory_is_planned || (last_check <= checked && checked < first_update),
           "checks are read after wave %d, which is not between them and the writes to parameters", checked);
}

static void verify_collectives_keep_order(const verifier *v) {
    const call *last = NULL;
    EACH (c, v->calls) {
        if (!nest_communicates(c->nest))
            continue;
        VERIFY(v,
               !last ||
                   (last->wave < c->wave && nest_output(last->nest)->version < nest_output(c->nest)->version),
               "the collective in %s is out of order", call_text(c));
        last = c;
    }
}

void verify_effects(const verifier *v) {
    verify_checks_come_first(v);
    verify_collectives_keep_order(v);
}
