/* The last collective of a call counts the ranks on which a check failed. */
#include "passes/distributed/passes.h"
#include "passes/optimize/optimize.h"
#include "trace/collectives.h"

bool trace_has_collectives(const trace *source) {
    EACH (n, source->nodes)
        if (node_is_collective(*n))
            return true;
    return false;
}

void require_paired_collectives(const trace *source) {
    const int *uses = count_uses(source);
    bool *awaited = NEW(bool, source->value_count);
    for (int i = source->nodes.count - 1; i >= 0; i--) {
        const node *n = source->nodes.at[i];
        if (node_awaits_collective(n))
            awaited[n->operands.at[COLLECTIVE_OPERAND]->id] = true;
        if (node_starts_collective(n) && (!awaited[n->results.at[0]->id] || uses[n->results.at[0]->id] > 1)) {
            current_origin = n->origin;
            fail(FG_ERROR_ARGUMENT, "its result must go to one collective_wait, and nowhere else");
        }
    }
}

static void add_checks(rewrite *r) {
    rewrite_enter(&(node){0});
    value *passed = ir_full((shape){0}, FG_BOOL, true);
    EACH (n, r->source->nodes)
        if (node_primitive(*n) == PRIM_ENSURE)
            passed = ir_and(passed, r->map[(*n)->operands.at[0]->id]);
    value *started = ir_start_collective(COLLECTIVE_ALL_REDUCE, ir_convert(ir_not(passed), FG_I32), 0);
    started->name = "failures";
    value *none_failed = ir_eq(ir_await_collective(started), 0);
    EACH (n, r->source->nodes)
        if (node_primitive(*n) == PRIM_ENSURE)
            rewrite_node(r, *n);
    rewrite_enter(&(node){0});
    ir_ensure(none_failed, FG_ERROR_DISTRIBUTED, "a check failed on another rank");
}

const trace *share_checks(const trace *source) {
    if (!trace_has_collectives(source))
        return source;
    require_paired_collectives(source);
    const node *last = NULL;
    EACH (n, source->nodes)
        last = node_awaits_collective(*n) || node_primitive(*n) == PRIM_ENSURE ? *n : last;
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (n, source->nodes) {
        if (node_primitive(*n) != PRIM_ENSURE)
            rewrite_node(&r, *n);
        if (*n == last)
            add_checks(&r);
    }
    return rewrite_end(&r);
}
