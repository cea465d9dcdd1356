/* Dead-code elimination: one walk back from what a call gives out, then a copy of what it reached. */
#include "passes/optimize/optimize.h"

static int *count_exits(const trace *source) {
    int *uses = NEW(int, source->value_count);
    EACH (returned, source->results)
        uses[returned->value->id]++;
    EACH (input, source->parameters)
        if (input->final)
            uses[input->final->id]++;
    return uses;
}

static void count_operands(const node *n, int *uses) {
    EACH (operand, n->operands)
        if (*operand)
            uses[(*operand)->id]++;
}

int *count_uses(const trace *source) {
    int *uses = count_exits(source);
    EACH (n, source->nodes)
        count_operands(*n, uses);
    return uses;
}

static bool is_live(const node *n, const int *uses) {
    bool live = n->can_fail;
    EACH (made, n->results)
        live |= uses[(*made)->id] > 0;
    return live;
}

static bool try_pruning(rewrite *r, const node *n, const int *uses) {
    bool *used = NEW(bool, n->results.count);
    for (int i = 0; i < n->results.count; i++)
        used[i] = uses[n->results.at[i]->id] > 0;
    rewrite_enter(n);
    values pruned = n->op->prune(rewrite_args(r, n), used);
    for (int i = 0; i < pruned.count; i++)
        r->map[n->results.at[i]->id] = pruned.at[i];
    return pruned.count > 0;
}

trace *eliminate_dead_code(const trace *source) {
    int *uses = count_exits(source);
    for (int i = source->nodes.count - 1; i >= 0; i--)
        if (is_live(source->nodes.at[i], uses))
            count_operands(source->nodes.at[i], uses);

    rewrite r = rewrite_begin(source, source->keeps);
    EACH (n, source->nodes)
        if (is_live(*n, uses) && !((*n)->op->prune && try_pruning(&r, *n, uses)))
            rewrite_node(&r, *n);
    return rewrite_end(&r);
}
