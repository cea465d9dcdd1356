#include "passes/prefix.h"

#include "passes/analysis/liveness.h"
#include "passes/program.h"
#include "trace/measure.h"

const trace *prefix_giving(const trace *recording, values wanted) {
    trace so_far = *recording;
    so_far.results = (__typeof__(so_far.results)){0};
    EACH (x, wanted)
        PUSH(so_far.results, (result){*x, dense_strides((*x)->shape)});
    const trace *whole = program_new(&so_far)->stages[STAGE_DIFFERENTIATED];

    bool *needed = NEW(bool, whole->value_count);
    for (int i = 0; i < wanted.count; i++)
        needed[whole->results.at[i].value->id] = true;
    EACH (n, whole->nodes) // sizes are no operands, so nothing else shows which of these it needs
        if (node_is_measurement(*n))
            needed[(*n)->operands.at[0]->id] = true;
    const bool *is_kept = mark_ancestors(whole, needed, NULL, carries_anything);
    rewrite r = rewrite_begin(whole, whole->keeps);
    EACH (n, whole->nodes)
        if (is_kept[(*n)->index] || node_is_measurement(*n))
            rewrite_node(&r, *n);
    for (int i = 0; i < wanted.count; i++)
        trace_return(r.map[whole->results.at[i].value->id]);
    return current_trace;
}
