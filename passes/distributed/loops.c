/* Loops in a program that communicates. Ranks may take different steps, so no collective may be inside a
 * loop. Nor may a rank leave the call from inside one, since the others would then wait for it for ever. So a
 * check that fails only notes its number, which ends every `while`, and the call fails after its last loop.
 */
#include "passes/distributed/passes.h"
#include "passes/loops/builder.h"
#include "trace/build.h"
#include "trace/collectives.h"

typedef VECTOR(const node *) check_list; /* the first has the number 1 */

static void refuse_at(const node *n, const char *message) {
    current_origin = n->origin;
    fail(FG_ERROR_UNSUPPORTED, "%s", message);
}

static value *copy_noting_failure(rewrite *r, value *failure, check_list *checks);

/* The loop `n`, with the failure as its last carry. Gives what that becomes. */
static value *carry_failure(rewrite *r, const node *n, value *failure, check_list *checks) {
    node mapped = *n;
    mapped.args = rewrite_args(r, n);
    rewrite_enter(n);
    loop_call call = loop_call_of(&mapped), wider = call;
    int carries = call.carries.count;
    wider.carries = values_joined(call.carries, one(failure));
    if (call.kind == LOOP_WHILE)
        wider.carries.at[0] = ir_and(call.carries.at[0], ir_eq(failure, 0));

    loop_builder b = loop_begin(wider);
    rewrite inner = map_captured(&call);
    values arguments = values_joined(values_part(b.carries, 0, carries), b.slices);
    for (int i = 0; i < arguments.count; i++)
        inner.map[call.body->parameters.at[i].value->id] = arguments.at[i];
    failure = copy_noting_failure(&inner, b.carries.at[carries], checks);
    values results = values_mapped(&inner, results_of(call.body));
    if (call.kind == LOOP_WHILE)
        results.at[0] = ir_and(results.at[0], ir_eq(failure, 0));

    values made = loop_end(&b, values_joined(values_joined(values_part(results, 0, carries), one(failure)),
                                             values_after(results, carries)));
    rewrite_bind(r, n, values_joined(values_part(made, 0, carries), values_after(made, carries + 1)));
    return made.at[carries];
}

static bool is_while(const node *n) {
    return node_is_loop(n) && loop_call_of(n).kind == LOOP_WHILE;
}

/* `failure` is the number of the first check that has failed, or 0. Recurses as deep as loops nest. */
static value *copy_noting_failure(rewrite *r, value *failure, check_list *checks) {
    EACH (each, r->source->nodes) {
        const node *n = *each;
        if (node_primitive(n) == PRIM_ENSURE) {
            PUSH(*checks, n);
            rewrite_enter(n);
            value *is_first = ir_and(ir_not(r->map[n->operands.at[0]->id]), ir_eq(failure, 0));
            failure = ir_where(is_first, ir_full((shape){0}, FG_I32, checks->count), failure);
        } else if (node_is_loop(n) &&
                   (n->can_fail || is_while(n) || find_nested_node(loop_call_of(n).body, is_while))) {
            failure = carry_failure(r, n, failure, checks);
        } else {
            rewrite_node(r, n);
        }
    }
    return failure;
}

/* All collectives then fall in the program's last piece, in the trace's order, however its loops are planned.
 */
static void require_collectives_after_loops(const trace *t) {
    bool *is_received = NEW(bool, t->value_count);
    EACH (each, t->nodes) {
        const node *n = *each, *inside = node_is_loop(n)
                                             ? find_nested_node(loop_call_of(n).body, node_is_collective)
                                             : NULL;
        if (inside)
            refuse_at(inside, "ranks cannot communicate inside a loop or a branch");
        bool receives = node_is_collective(n);
        EACH (x, n->operands)
            receives |= is_received[(*x)->id];
        if (receives && node_is_loop(n))
            refuse_at(
                n, "a loop or a branch cannot depend on what the ranks exchange in the same call; put it in "
                   "a function of its own");
        EACH (y, n->results)
            is_received[(*y)->id] = receives;
    }
}

const trace *defer_checks(const trace *source) {
    if (!trace_has_loops(source) || !find_nested_node(source, node_is_collective))
        return source;
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    check_list checks = {0};
    value *failure = copy_noting_failure(&r, ir_full((shape){0}, FG_I32, 0), &checks);
    for (int i = 0; i < checks.count; i++) {
        rewrite_enter(checks.at[i]);
        value *passed = ir_not(ir_eq(failure, i + 1));
        apply(checks.at[i]->op, args_with_operands(checks.at[i], &passed));
    }
    const trace *deferred = rewrite_end(&r);
    require_collectives_after_loops(deferred);
    return deferred;
}
