/* The passes over the loops of a trace of primitives, in order. */
#include "passes/optimize/optimize.h"
#include "passes/loops/passes.h"

typedef struct loop_rewriter {
    body_pass *for_bodies; /* either may be NULL */
    loop_pass *for_loops;
    const target *machine;
} loop_rewriter;

/* Recurses as deep as loops nest. */
static const trace *rewrite_nested(const trace *source, const loop_rewriter *how) {
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    trace *rewritten = current_trace;
    EACH (each, source->nodes) {
        node n = **each;
        if (!node_is_loop(&n)) {
            rewrite_node(&r, &n);
            continue;
        }
        n.args = rewrite_args(&r, &n);
        loop_call call = loop_call_of(&n);
        trace *body = COPY(trace, call.body, 1);
        body->thrift = source->thrift; // for stacking_allowance
        call.body = trace_has_loops(body) ? rewrite_nested(body, how) : body;
        call.body = how->for_bodies ? how->for_bodies(call.body, how->machine) : call.body;
        current_trace = rewritten;
        rewrite_enter(&n);
        rewrite_bind(&r, &n, how->for_loops ? how->for_loops(call, how->machine) : apply_loop(call));
    }
    return rewrite_end(&r);
}

const trace *rewrite_bodies(const trace *source, body_pass *pass, const target *machine) {
    return rewrite_nested(source, &(loop_rewriter){.for_bodies = pass, .machine = machine});
}

static const trace *rewrite_loops(const trace *source, loop_pass *pass, const target *machine) {
    return rewrite_nested(source, &(loop_rewriter){.for_loops = pass, .machine = machine});
}

static const trace *simplify_body(const trace *body, const target *machine) {
    return simplify(body);
}

/* Simplifying and pruning each find more for the other, but once is nearly always enough. */
static const trace *tidy(const trace *t) {
    return prune_loops(simplify(rewrite_bodies(t, simplify_body, NULL)));
}

const trace *optimize_loops(const trace *source, const target *machine) {
    const trace *t = tidy(source);
    t = prune_loops(reuse_forward_values(t, machine));
    t = prune_loops(rewrite_loops(t, hoist_invariants, machine));
    t = prune_loops(rewrite_loops(t, stack_products, machine));
    t = tidy(rewrite_loops(t, pack_weights, machine));
    return tidy(rewrite_loops(mark_loops(t), split_rows, machine));
}
