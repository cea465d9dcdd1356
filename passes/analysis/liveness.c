#include "passes/analysis/liveness.h"

bool carries_anything(const node *n, int operand) {
    return true;
}

bool *mark_ancestors(const trace *t, bool *marked, const bool *given, edge_test *follows) {
    bool *taken = NEW(bool, t->nodes.count);
    for (int index = t->nodes.count - 1; index >= 0; index--) {
        const node *n = t->nodes.at[index];
        EACH (y, n->results)
            taken[index] |= marked[(*y)->id] && !(given && given[(*y)->id]);
        for (int i = 0; taken[index] && i < n->operands.count; i++)
            marked[n->operands.at[i]->id] |= follows(n, i);
    }
    return taken;
}

liveness find_live(const trace *t) {
    bool *values = NEW(bool, t->value_count);
    EACH (returned, t->results)
        values[returned->value->id] = true;
    EACH (input, t->parameters)
        if (input->final)
            values[input->final->id] = true;
    EACH (n, t->nodes)
        EACH (operand, (*n)->operands)
            values[(*operand)->id] |= (*n)->can_fail;

    bool *nodes = mark_ancestors(t, values, NULL, carries_anything);
    for (int index = 0; index < t->nodes.count; index++)
        nodes[index] |= t->nodes.at[index]->can_fail;
    return (liveness){values, nodes};
}

int *count_uses(const trace *t) {
    int *uses = NEW(int, t->value_count);
    EACH (returned, t->results)
        uses[returned->value->id]++;
    EACH (input, t->parameters)
        if (input->final)
            uses[input->final->id]++;
    EACH (n, t->nodes)
        EACH (operand, (*n)->operands)
            uses[(*operand)->id]++;
    return uses;
}
