/* Moves work out of loops. What is the same at every step is done once, before the loop. A sum of small
 * products over the steps, which is what a weight's gradient is, becomes one large product after it. */
#include "passes/analysis/liveness.h"
#include "passes/loops/builder.h"
#include "passes/loops/passes.h"
#include "passes/optimize/optimize.h"

#include <string.h>

/* By node: it reads only captured values and what is made from them, and it cannot fail. A branch may be
 * skipped, and a checkpoint is there to be computed again, so nothing leaves those. */
static const bool *find_invariant(const loop_call *call) {
    const trace *body = call->body;
    bool *is_invariant = NEW(bool, body->nodes.count), *is_constant = NEW(bool, body->value_count);
    if (call->kind == LOOP_IF || (call->kind == LOOP_FOR && call->length < 2))
        return is_invariant;
    for (int i = first_captured(call); i < body->parameters.count; i++)
        is_constant[body->parameters.at[i].value->id] = true;
    EACH (each, body->nodes) {
        const node *n = *each;
        bool stays_same = !n->can_fail && !node_is_loop(n); // a loop that would never have run may never end
        EACH (x, n->operands)
            stays_same &= is_constant[(*x)->id];
        is_invariant[n->index] = stays_same;
        EACH (y, n->results)
            is_constant[(*y)->id] = stays_same;
    }
    return is_invariant;
}

/* A carry that each step only adds a product to. */
typedef struct running_sum {
    int carry;
    const node *product;
    const node *transposition; /* between the product and the addition, or NULL */
} running_sum;

typedef VECTOR(running_sum) running_sums;

/* Stacking the factors takes memory for each step. It pays if they are smaller than the sum, which each step
 * would otherwise read and write. */
static bool is_worth_stacking(const node *product) {
    const value *a = product->operands.at[0], *b = product->operands.at[1];
    return shape_count(a->shape) + shape_count(b->shape) < shape_count(product->results.at[0]->shape) &&
           a->shape.rank + b->shape.rank < MAX_RANK;
}

static running_sums find_running_sums(const loop_call *call) {
    running_sums found = {0};
    const int *uses = count_uses(call->body);
    for (int i = 0; call->kind == LOOP_FOR && call->length > 1 && i < call->carries.count; i++) {
        const value *before = call->body->parameters.at[i].value, *after = call->body->results.at[i].value;
        if (node_primitive(after->node) != PRIM_ADD || uses[before->id] != 1 || uses[after->id] != 1)
            continue;
        value *const *terms = after->node->operands.at;
        const value *term = terms[0] == before ? terms[1] : terms[1] == before ? terms[0] : before;
        const node *transposition = node_primitive(term->node) == PRIM_PERMUTE ? term->node : NULL;
        const node *product = transposition ? transposition->operands.at[0]->node : term->node;
        if (node_primitive(product) == PRIM_CONTRACT && is_worth_stacking(product))
            PUSH(found, (running_sum){i, product, transposition});
    }
    return found;
}

/* The product of two stacks, summed over the steps as well. */
static value *product_over_steps(const running_sum *sum, value *a, value *b) {
    equation letters = equation_of(sum->product);
    char step = 'a';
    while (strchr(letters.term[0], step) || strchr(letters.term[1], step))
        step++;
    rewrite_enter(sum->product);
    value *total = ir_contract(
        a, b, format("%c%s,%c%s->%s", step, letters.term[0], step, letters.term[1], letters.term[2]));
    return sum->transposition
               ? apply(sum->transposition->op, args_with_operands(sum->transposition, &total)).at[0]
               : total;
}

static values rewrite_loop(loop_call call) {
    const trace *body = call.body;
    const bool *is_invariant = find_invariant(&call);
    running_sums sums = find_running_sums(&call);
    node marks = {.origin = current_origin, .backward = current_trace->backward};
    rewrite r = {body, NEW(value *, body->value_count)};
    for (int i = 0; i < call.captured.count; i++)
        r.map[body->parameters.at[first_captured(&call) + i].value->id] = call.captured.at[i];
    EACH (n, body->nodes)
        if (is_invariant[(*n)->index])
            rewrite_node(&r, *n);

    rewrite_enter(&marks);
    loop_builder b = loop_begin(call);
    values arguments = loop_arguments(&b, (values){0}), results = results_of(body);
    for (int i = 0; i < arguments.count; i++) {
        r.map[body->parameters.at[i].value->id] = arguments.at[i];
        arguments.at[i]->name = body->parameters.at[i].value->name;
    }
    EACH (n, body->nodes)
        if (!is_invariant[(*n)->index] || node_is_free(*n))
            rewrite_node(&r, *n);
    EACH (sum, sums)
        results = values_joined(results, sum->product->operands);
    EACH (y, results)
        *y = r.map[(*y)->id];
    values made = loop_end(&b, results);

    // Nothing reads the old sums now, so pruning drops them.
    value *const *factors = made.at + body->results.count;
    EACH (sum, sums) {
        made.at[sum->carry] =
            ir_add(call.carries.at[sum->carry], product_over_steps(sum, factors[0], factors[1]));
        factors += 2;
    }
    return made;
}

/* Recurses as deep as loops nest. */
const trace *optimize_loops(const trace *source) {
    source = prune_loops(simplify(source));
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    trace *optimized = current_trace;
    EACH (each, source->nodes) {
        node n = **each;
        if (!node_is_loop(&n)) {
            rewrite_node(&r, &n);
            continue;
        }
        n.args = rewrite_args(&r, &n);
        loop_call call = loop_call_of(&n);
        call.body = optimize_loops(call.body);
        current_trace = optimized;
        rewrite_enter(&n);
        rewrite_bind(&r, &n, rewrite_loop(call));
    }
    return prune_loops(rewrite_end(&r));
}
