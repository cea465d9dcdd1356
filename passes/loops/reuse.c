/* Reverse mode keeps only a loop's carries, and has each backward step run the body again. Where both loops
 * are in one trace, this lets the forward one stack what is dearer to compute than to fetch.
 *
 * It needs to know nothing of derivatives. If one loop goes along the stacks of an earlier one, then each of
 * its slices is a value of the earlier body, and so is whatever both bodies make from those in the same way.
 * Each such value has a twin there, and can be either made again or stacked. */
#include "passes/analysis/min_cut.h"
#include "passes/analysis/structure.h"
#include "passes/loops/builder.h"
#include "passes/loops/estimates.h"
#include "passes/loops/passes.h"
#include "trace/prefixes.h"

#include <math.h>

/* A loop that goes along the stacks of an earlier one. */
typedef struct sequel {
    loop_call call;
    const node *earlier;
    value **twins;     /* by id in the body, or NULL */
    bool *is_repeated; /* by node: the earlier body has its like */
} sequel;

/* Twins. */

static value *twin_of_operand(const node *earlier, const value *x, bool is_sliced) {
    loop_call call = loop_call_of(earlier);
    for (int i = call.carries.count; is_sliced && i < earlier->results.count; i++)
        if (earlier->results.at[i] == x)
            return unmarked(call.body->results.at[i].value);
    for (int i = call.carries.count; i < call.body->parameters.count; i++)
        if (earlier->operands.at[i] == x && is_sliced == (i < first_captured(&call)))
            return call.body->parameters.at[i].value;
    return NULL;
}

static void **find_equal(table *nodes, const node *n) {
    key words = {0};
    PUSH(words, (int64_t)(intptr_t)n->op);
    describe_args(&words, n);
    return table_insert_key(nodes, &words);
}

/* The node of the earlier body that does to the twins of its operands what `n` does, or NULL. */
static const node *find_twin(const sequel *s, table *earlier_nodes, const node *n) {
    values operands = values_mapped(&(rewrite){.map = s->twins}, n->operands);
    EACH (x, operands)
        if (!*x)
            return NULL;
    node like = *n;
    like.args = args_with_operands(n, operands.at);
    return *find_equal(earlier_nodes, &like);
}

/* What an inner loop makes is never stacked: a loop of loops is how memory is saved. */
static sequel find_twins(const node *later, const node *earlier) {
    loop_call call = loop_call_of(later);
    sequel s = {call, earlier, NEW(value *, call.body->value_count), NEW(bool, call.body->nodes.count)};
    for (int i = call.carries.count; i < call.body->parameters.count; i++)
        s.twins[call.body->parameters.at[i].value->id] =
            twin_of_operand(earlier, later->operands.at[i], i < first_captured(&call));
    table earlier_nodes = {0};
    EACH (n, loop_call_of(earlier).body->nodes)
        if (!node_is_loop(*n))
            *find_equal(&earlier_nodes, *n) = *n;
    EACH (n, call.body->nodes) {
        const node *twin = node_is_loop(*n) ? NULL : find_twin(&s, &earlier_nodes, *n);
        s.is_repeated[(*n)->index] = twin;
        for (int i = 0; twin && i < twin->results.count; i++)
            s.twins[(*n)->results.at[i]->id] = twin->results.at[i];
    }
    return s;
}

/* The loop that stacked the first of the xs of `n` that any loop of the same `steps` did, or NULL. */
static const node *find_earlier(const node *n) {
    loop_call call = loop_call_of(n);
    EACH (x, call.xs)
        if (loop_repeats(&call) && node_is_loop((*x)->node) && loop_call_of((*x)->node).steps == call.steps &&
            twin_of_operand((*x)->node, *x, true))
            return (*x)->node;
    return NULL;
}

/* The choice, as a cut. Each value is either at hand or not, and each node is either run or not. */

static int at_hand(const value *x) {
    return CUT_FIRST_VERTEX + x->id;
}

static int is_run(const trace *body, const node *n) {
    return CUT_FIRST_VERTEX + body->value_count + n->index;
}

/* A view is stacked only if it is smaller than what it views, so it costs a little more. */
static double stacking_cycles(const value *x, double price) {
    enum { STORE_AND_LOAD = 2 };
    return STORE_AND_LOAD + node_is_free(x->node) + price * (double)value_bytes(x);
}

static cut_edges list_costs(const sequel *s, double price, const target *machine) {
    const trace *body = s->call.body;
    const bool *is_invariant = find_invariant(&s->call); // those will be hoisted, and cost nothing
    cut_edges edges = {0};
    EACH (returned, body->results)
        PUSH(edges, (cut_edge){CUT_SOURCE, at_hand(returned->value), INFINITY});
    EACH (each, body->nodes) {
        const node *n = *each;
        int run = s->is_repeated[n->index] ? is_run(body, n) : CUT_SOURCE;
        EACH (x, n->operands)
            PUSH(edges, (cut_edge){run, at_hand(*x), INFINITY});
        if (run == CUT_SOURCE || !n->results.count || is_invariant[n->results.at[0]->id])
            continue;
        PUSH(edges, (cut_edge){run, CUT_SINK, node_cycles(n, machine)});
        EACH (y, n->results)
            PUSH(edges, (cut_edge){at_hand(*y), run, stacking_cycles(*y, price)});
    }
    return edges;
}

static values choose_at_price(const sequel *s, double price, const target *machine) {
    const trace *body = s->call.body;
    cut_edges edges = list_costs(s, price, machine);
    const bool *holds = find_min_cut(CUT_FIRST_VERTEX + body->value_count + body->nodes.count, edges);
    const bool *is_invariant = find_invariant(&s->call);
    VECTOR(value *) stacked = {0};
    EACH (n, body->nodes)
        EACH (y, (*n)->results)
            if (s->is_repeated[(*n)->index] && !is_invariant[(*y)->id] && holds[at_hand(*y)] &&
                !holds[is_run(body, *n)])
                PUSH(stacked, *y);
    return tuple(stacked.at, stacked.count);
}

/* The values of the later body to stack. If they are too large, memory is made dearer until they are not. */
static values choose_stacked(const sequel *s, const target *machine) {
    for (int doublings = 0;; doublings++) {
        values stacked = choose_at_price(s, ldexp(STACKED_CYCLES_PER_BYTE, doublings), machine);
        double bytes = 0;
        EACH (x, stacked)
            bytes += (double)value_bytes(*x) * (double)s->call.length;
        if (bytes <= (double)stacking_allowance(&s->call))
            return stacked;
    }
}

/* Rewriting. A loop may be both the earlier of one pair and the later of another. */

typedef struct change {
    values also_stacked; /* values of its body */
    values stacks;       /* of those, once it has been applied again */

    sequel as_later;
    values fetched; /* values of its body, whose twins the earlier loop also stacks... */
    int first;      /* ...from this one on */
} change;

static void plan_reuse(change *changes, const node *later, const node *earlier, const target *machine) {
    change *own = &changes[later->index], *other = &changes[earlier->index];
    own->as_later = find_twins(later, earlier);
    own->fetched = choose_stacked(&own->as_later, machine);
    own->first = other->also_stacked.count;
    other->also_stacked = values_joined(other->also_stacked,
                                        values_mapped(&(rewrite){.map = own->as_later.twins}, own->fetched));
}

/* A check that the earlier loop has passed is dropped. Pruning drops what else is no longer needed. */
static values apply_changed(loop_call call, change *own, const change *changes) {
    rewrite r = map_captured(&call);
    int old_xs = call.xs.count;
    if (own->fetched.count)
        call.xs = values_joined(call.xs, values_part(changes[own->as_later.earlier->index].stacks, own->first,
                                                     own->fetched.count));
    loop_builder b = loop_begin_again(call, &r);
    value **slices = NEW(value *, call.body->value_count);
    for (int i = 0; i < own->fetched.count; i++)
        slices[own->fetched.at[i]->id] = b.slices.at[old_xs + i];
    EACH (n, call.body->nodes) {
        if ((*n)->results.count || !own->as_later.earlier || !own->as_later.is_repeated[(*n)->index])
            rewrite_node(&r, *n);
        EACH (y, (*n)->results)
            r.map[(*y)->id] = slices[(*y)->id] ? slices[(*y)->id] : r.map[(*y)->id];
    }
    values made = loop_end(&b, values_mapped(&r, values_joined(results_of(call.body), own->also_stacked)));
    own->stacks = values_after(made, call.body->results.count);
    return made;
}

static const trace *reuse_among_loops(const trace *source, const target *machine) {
    change *changes = NEW(change, source->nodes.count);
    EACH (n, source->nodes)
        if (node_is_loop(*n) && find_earlier(*n))
            plan_reuse(changes, *n, find_earlier(*n), machine);

    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        node n = **each;
        n.args = rewrite_args(&r, &n);
        rewrite_enter(&n);
        rewrite_bind(&r, &n,
                     node_is_loop(&n) ? apply_changed(loop_call_of(&n), &changes[n.index], changes)
                                      : apply(n.op, n.args));
    }
    return rewrite_end(&r);
}

const trace *reuse_forward_values(const trace *source, const target *machine) {
    return reuse_among_loops(rewrite_bodies(source, reuse_among_loops, machine), machine);
}
