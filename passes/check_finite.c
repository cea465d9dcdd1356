/* An op makes a nan if its result holds one and no operand does, and an inf if its result holds one and every
 * operand is finite. So a mask of -inf passes, and so does all that merely carries it along.
 *
 * Ops are the user's, and not primitives, because a decomposition may well divide by zero in a lane that it
 * then discards. The nodes that stand for one op, or for its backward, follow each other: a stretch. Only
 * values that some other op reads, or that the call gives out, are looked at. The body of a loop is checked
 * in the same way, at each step. */
#include "passes/check_finite.h"

#include "trace/build.h"
#include "trace/control.h"
#include "trace/schema.h"

#include <math.h>

/* Two 0-dim bools, about all the elements of some values. */
typedef struct verdict {
    value *no_nan, *finite;
} verdict;

typedef struct checker {
    rewrite copy;
    bool *visible;          /* by id */
    verdict *verdicts;      /* by id, once asked for */
    const bool *deliberate; /* by call: the user passed it a nan or an inf, as a number */
    bool is_backward;       /* what it computes again of the forward has been checked there */
} checker;

/* Recurses as deep as lists nest, which is bounded where they are made. */
static bool are_finite(const arg *args, int count) {
    for (const arg *given = args; given < args + count; given++)
        if (given->kind == ARG_LIST ? !are_finite(given->items, given->count) : !isfinite(given->real))
            return false;
    return true;
}

static bool *find_deliberate(const trace *captured) {
    call_list calls = trace_calls(captured);
    int64_t last_call = 0;
    EACH (each, calls)
        last_call = max_i64(last_call, each->node->origin.call);
    bool *deliberate = NEW(bool, last_call + 1);
    EACH (each, calls)
        deliberate[each->node->origin.call] |= !are_finite(each->node->args, op_schema(each->node->op).count);
    return deliberate;
}

/* The others are an op's internals, which only its backward reads. */
static values outputs_of(const program *p, const trace *derived, bool is_backward) {
    int64_t first_saved = 0, last_saved = is_backward ? -1 : p->forward->results.count - 1;
    for (int slot = p->input_count; slot < p->slot_count; slot++)
        first_saved = max_i64(first_saved, p->effects[slot].buffer + 1);
    VECTOR(value *) outputs = {0};
    for (int i = 0; i < derived->results.count; i++)
        if (i < first_saved || i > last_saved)
            PUSH(outputs, derived->results.at[i].value);
    EACH (input, derived->parameters)
        if (input->final)
            PUSH(outputs, input->final);
    return (values){outputs.at, outputs.count};
}

static bool *find_visible(const trace *derived, values outputs) {
    bool *visible = NEW(bool, derived->value_count);
    EACH (n, derived->nodes)
        EACH (x, (*n)->operands) {
            const node *maker = (*x)->node;
            visible[(*x)->id] |= !maker || maker->origin.call != (*n)->origin.call || node_is_loop(*n);
        }
    EACH (x, outputs)
        visible[(*x)->id] = true;
    return visible;
}

static value *all_of(value *condition) {
    return ir_reduce(PRIM_REDUCE_MIN, condition, shape_range(condition->shape.rank));
}

static verdict empty_verdict(void) {
    value *truth = ir_full((shape){0}, FG_BOOL, 1);
    return (verdict){truth, truth};
}

static void include(checker *c, verdict *total, const value *old) {
    if (!dtype_is_differentiable(old->dtype))
        return;
    verdict *own = &c->verdicts[old->id];
    value *x = c->copy.map[old->id];
    if (!own->finite)
        *own = (verdict){all_of(ir_eq(x, x)), all_of(CALL("isfinite", x))};
    *total = (verdict){ir_and(total->no_nan, own->no_nan), ir_and(total->finite, own->finite)};
}

static void ensure_follows(value *premise, value *conclusion, const char *message) {
    ir_ensure(ir_or(ir_not(premise), conclusion), FG_ERROR_CHECK, message);
}

/* The stretch is the nodes from `first` to `last`, which have been copied. */
static void check_stretch(checker *c, const node *first, const node *last) {
    node *const *nodes = c->copy.source->nodes.at;
    verdict given = empty_verdict(), made = given;
    const value *shown = NULL;
    for (int i = first->index; i <= last->index; i++) {
        EACH (x, nodes[i]->operands)
            if (!(*x)->node || (*x)->node->index < first->index)
                include(c, &given, *x);
        EACH (y, nodes[i]->results)
            if (c->visible[(*y)->id] && dtype_is_differentiable((*y)->dtype))
                include(c, &made, shown = *y);
    }
    if (!shown)
        return;
    const char *subject = first->backward ? "its gradient"
                          : shown->name   ? format("its result `%s`", shown->name)
                                          : "its result";
    const char *start = format("%s, %s, holds", subject, value_type_text(shown));
    ensure_follows(given.no_nan, made.no_nan,
                   format("%s a nan, and nothing that it is made from does", start));
    ensure_follows(given.finite, made.finite,
                   format("%s an inf, and all that it is made from is finite", start));
}

/* No op makes a nan that came in with an input. It is a fault only if a nan also goes out. */
static void check_inputs(checker *c, values outputs) {
    rewrite_enter(&(node){0});
    verdict made = empty_verdict();
    EACH (y, outputs)
        include(c, &made, *y);
    EACH (input, c->copy.source->parameters) {
        const value *x = input->value;
        if (!c->visible[x->id] || !dtype_is_differentiable(x->dtype))
            continue;
        verdict given = empty_verdict();
        include(c, &given, x);
        ensure_follows(ir_not(made.no_nan), given.no_nan,
                       format("`%s`, %s, already holds a nan when `%s` is called",
                              x->name ? x->name : "an input", value_type_text(x), c->copy.source->name));
    }
}

static bool same_stretch(const node *a, const node *b) {
    return a->origin.call == b->origin.call && a->origin.sweep == b->origin.sweep &&
           a->backward == b->backward;
}

static checker checker_for(const trace *source, values outputs, const bool *deliberate, bool is_backward) {
    return (checker){rewrite_begin(source, source->keeps), find_visible(source, outputs),
                     NEW(verdict, source->value_count), deliberate, is_backward};
}

static void check_nodes(checker *c, bool is_body);

/* Recurses as deep as loops nest. */
static void check_loop(checker *c, node n) {
    trace *outer = current_trace;
    n.args = rewrite_args(&c->copy, &n);
    loop_call call = loop_call_of(&n);
    checker inner =
        checker_for(call.body, results_of(call.body), c->deliberate, c->is_backward || n.backward);
    check_nodes(&inner, true);
    call.body = rewrite_end(&inner.copy);
    current_trace = outer;
    rewrite_enter(&n);
    rewrite_bind(&c->copy, &n, apply_loop(call));
}

/* In the backward of a loop every node is `backward`, and only those that its sweep made are gradients. */
static bool is_to_be_checked(const checker *c, const node *n, bool is_body) {
    bool is_gradient = n->backward && (!is_body || n->origin.sweep);
    return is_gradient || !(c->is_backward || c->deliberate[n->origin.call]);
}

static void check_nodes(checker *c, bool is_body) {
    const trace *source = c->copy.source;
    const node *first = NULL;
    EACH (each, source->nodes) {
        const node *n = *each;
        if (node_is_loop(n)) {
            check_loop(c, *n);
            continue;
        }
        rewrite_node(&c->copy, n);
        first = first ? first : n;
        if (n->index + 1 < source->nodes.count && same_stretch(n, each[1]) && !node_is_loop(each[1]))
            continue;
        if (is_to_be_checked(c, n, is_body))
            check_stretch(c, first, n);
        first = NULL;
    }
}

const trace *add_finite_checks(const program *p, const trace *derived, bool is_backward) {
    values outputs = outputs_of(p, derived, is_backward);
    checker c = checker_for(derived, outputs, find_deliberate(p->stages[STAGE_CAPTURED]), is_backward);
    check_nodes(&c, false);
    check_inputs(&c, outputs);
    return rewrite_end(&c.copy);
}
