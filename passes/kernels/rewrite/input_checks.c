#include "passes/kernels/rewrite/input_checks.h"

bool is_input_check(const nest *n) {
    bool only_inputs = true;
    EACH (a, n->accesses)
        if (a->buffer && !a->writes)
            only_inputs &= a->buffer->kind == BUFFER_PARAMETER || a->buffer->kind == BUFFER_LITERAL;
    return only_inputs && nest_precedes_updates(n);
}

void hoist_input_checks(loop_program *program, nest_list nests, const bool *is_marked) {
    int first_update = 0;
    while (first_update < nests.count &&
           !(nests.at[first_update] && nest_writes_parameter(nests.at[first_update])))
        first_update++;
    while (first_update > 0 && nests.at[first_update - 1] && nest_leads_into_next(nests.at[first_update - 1]))
        first_update--;

    for (int i = 0; i < nests.count; i++)
        if (nests.at[i] && (i < first_update || is_marked[i]))
            PUSH(program->nests, nests.at[i]);
    for (int i = first_update; i < nests.count; i++)
        if (nests.at[i] && !is_marked[i])
            PUSH(program->nests, nests.at[i]);
}
