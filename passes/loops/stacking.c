/* Turns a small product in each step into one large product over all the steps, where no step has to wait for
 * it. There are three such places:
 *
 *     x @ w, for a slice x                  before the loop    the projection of a recurrent layer's inputs
 *     y @ w, which is only stacked          after the loop     the gradient of those inputs
 *     a @ b, which is only added to a sum   after the loop     the gradient of a weight
 *
 * Each saves a pass over a weight, or over a sum, at every step. The price is a stack, so it pays if what is
 * stacked is much the smaller. */
#include "passes/analysis/liveness.h"
#include "passes/loops/builder.h"
#include "passes/loops/estimates.h"
#include "passes/loops/passes.h"
#include "trace/arguments.h"
#include "trace/build.h"
#include "trace/prefixes.h"

#include <string.h>

/* How many times larger than what is stacked in its place. A weight is read once a step, and a sum is both
 * read and written. One that is smaller than SMALLEST_BYTES is nearly free where it is. */
enum { WEIGHT_RATIO = 4, SUM_RATIO = 1, SMALLEST_BYTES = 2048 };

typedef struct stacker {
    loop_call call;
    const bool *is_invariant;
    const int *uses;
    value **stacks;  /* by id in the body: the value at every step, in the trace around the loop; or NULL */
    values factors;  /* the values of the body that the loop must stack for the products after it */
    int64_t allowed; /* bytes that may still be stacked */
} stacker;

/* Whether `n` can as well be applied to a whole stack, or to a sum over the steps. */
static bool rearranges(const stacker *s, const node *n) {
    if (node_primitive(n) == PRIM_PREFIX)
        return s->is_invariant[get_tensor(n, "count")->id] && get_float(n, "fill") == 0;
    return node_primitive(n) == PRIM_PERMUTE || node_primitive(n) == PRIM_RESHAPE;
}

static value *before_rearranging(const stacker *s, value *x) {
    while (rearranges(s, x->node) && x->shape.rank < MAX_RANK)
        x = x->node->operands.at[0];
    return x;
}

/* The product that `x` is, perhaps rearranged, if nothing else needs it; or NULL. */
static const node *product_in(const stacker *s, const value *x) {
    while (s->uses[x->id] == 1 && rearranges(s, x->node) && x->shape.rank < MAX_RANK)
        x = x->node->operands.at[0];
    return s->uses[x->id] == 1 && node_primitive(x->node) == PRIM_CONTRACT ? x->node : NULL;
}

static bool has_room_for_a_dim(const node *product) {
    return product->operands.at[0]->shape.rank + product->operands.at[1]->shape.rank < MAX_RANK;
}

static bool take_memory(stacker *s, int64_t bytes_each_step) {
    bool fits = bytes_each_step <= s->allowed / s->call.length;
    s->allowed -= fits ? bytes_each_step * s->call.length : 0;
    return fits;
}

/* Values at every step. */

static value *at_every_step(const stacker *s, const value *x, bool sums);

static value *product_over_steps(const stacker *s, const node *product, bool sums) {
    equation letters = equation_of(product);
    char step[] = "a";
    while (strchr(letters.term[0], *step) || strchr(letters.term[1], *step))
        ++*step;
    value *operands[2];
    const char *terms[2];
    for (int i = 0; i < 2; i++) {
        const value *x = product->operands.at[i];
        operands[i] = s->is_invariant[x->id] ? made_outside(&s->call, x) : at_every_step(s, x, false);
        terms[i] = format("%s%s", s->is_invariant[x->id] ? "" : step, letters.term[i]);
    }
    rewrite_enter(product);
    for (int i = 0; i < 2 && sums && s->call.steps; i++)
        operands[i] = ir_prefix(operands[i], 0, s->call.steps, ARG(0));
    return ir_contract(operands[0], operands[1],
                       format("%s,%s->%s%s", terms[0], terms[1], sums ? "" : step, letters.term[2]));
}

/* The stack of `x`, or its sum over the steps. It is a product of what has a stack, or a view of either. */
static value *at_every_step(const stacker *s, const value *x, bool sums) {
    if (s->stacks[x->id] && !sums)
        return s->stacks[x->id];
    const node *n = x->node;
    if (node_primitive(n) == PRIM_CONTRACT)
        return product_over_steps(s, n, sums);
    value *viewed = at_every_step(s, n->operands.at[0], sums);
    if (node_primitive(n) == PRIM_PREFIX)
        return ir_prefix(viewed, (int)get_int(n, "dim") + !sums,
                         made_outside(&s->call, get_tensor(n, "count")), get_arg(n, "fill"));
    if (sums)
        return apply(n->op, args_with_operands(n, &viewed)).at[0];
    if (node_primitive(n) == PRIM_RESHAPE)
        return ir_reshape(viewed, shape_inserted(x->shape, 0, s->call.length));
    shape order = SHAPE(0), inner = get_ints(n, "order");
    for (int i = 0; i < inner.rank; i++)
        shape_push(&order, inner.at[i] + 1);
    return ir_permute(viewed, order);
}

/* Has the loop stack the operands of `product` that change, if those are small beside `avoided` bytes. */
static bool stack_factors(stacker *s, const node *product, int64_t avoided, int ratio) {
    values wanted = {0};
    EACH (x, product->operands)
        if (!s->is_invariant[(*x)->id] && !s->stacks[before_rearranging(s, *x)->id])
            wanted = values_joined(wanted, one(before_rearranging(s, *x)));
    values all = values_united(s->factors, wanted), added = values_after(all, s->factors.count);
    int64_t bytes = 0;
    EACH (x, added)
        bytes += value_bytes(*x);
    if (avoided < SMALLEST_BYTES || bytes >= avoided / ratio || !has_room_for_a_dim(product) ||
        !take_memory(s, bytes))
        return false;
    s->factors = all;
    return true;
}

/* Products with a weight. */

/* Which operand is the same at every step, if just one is; or -1. */
static int weight_of(const stacker *s, const node *n) {
    if (node_primitive(n) != PRIM_CONTRACT)
        return -1;
    bool first = s->is_invariant[n->operands.at[0]->id], second = s->is_invariant[n->operands.at[1]->id];
    return first == second ? -1 : second;
}

/* Makes those that can come before the loop, and gives their values in the body. */
static values project_slices(stacker *s) {
    values projected = {0};
    EACH (each, s->call.body->nodes) {
        const node *n = *each;
        int weight = weight_of(s, n);
        if (weight < 0 || !s->stacks[before_rearranging(s, n->operands.at[!weight])->id] ||
            !has_room_for_a_dim(n))
            continue;
        value *made = n->results.at[0];
        int64_t avoided = value_bytes(n->operands.at[weight]);
        if (avoided < SMALLEST_BYTES || value_bytes(made) >= avoided / WEIGHT_RATIO ||
            !take_memory(s, value_bytes(made)))
            continue;
        s->stacks[made->id] = at_every_step(s, made, false);
        projected = values_joined(projected, one(made));
    }
    return projected;
}

static bool can_follow_loop(stacker *s, const value *stacked) {
    const node *product = product_in(s, stacked);
    int weight = weight_of(s, product);
    return weight >= 0 && stack_factors(s, product, value_bytes(product->operands.at[weight]), WEIGHT_RATIO);
}

/* Sums. */

/* What a step adds to a carry, apart by where it is to be added. */
typedef struct running_sum {
    values in_loop; /* with the carry itself */
    values after_loop;
} running_sum;

static bool both_factors_change(const stacker *s, const node *product) {
    return !s->is_invariant[product->operands.at[0]->id] && !s->is_invariant[product->operands.at[1]->id];
}

static running_sum divide_sum(stacker *s, int carry) {
    value *before = s->call.body->parameters.at[carry].value, *after = s->call.body->results.at[carry].value;
    VECTOR(value *) pending = {0};
    VECTOR(value *) terms = {0};
    bool adds_to_carry = false;
    for (PUSH(pending, after); pending.count;) {
        value *x = pending.at[--pending.count];
        adds_to_carry |= x == before;
        if (node_primitive(x->node) != PRIM_ADD || s->uses[x->id] > 1)
            PUSH(terms, x);
        else
            EACH (term, x->node->operands)
                PUSH(pending, *term);
    }
    running_sum sum = {0};
    if (!adds_to_carry || s->uses[before->id] > 1)
        return sum;
    EACH (term, terms) {
        const node *product = product_in(s, *term);
        bool moves = product && both_factors_change(s, product) &&
                     stack_factors(s, product, value_bytes(before), SUM_RATIO);
        values *list = moves ? &sum.after_loop : &sum.in_loop;
        *list = values_joined(*list, one(*term));
    }
    return sum;
}

static value *sum_of(values terms) {
    value *total = NULL;
    EACH (term, terms)
        total = ir_accumulate(total, *term);
    return total;
}

/* The loop with more xs, for the values that are `projected`, and more stacks, for the factors. The old
 * products stay in it, but nothing reads them any more, so pruning drops them. */
static values apply_without_products(stacker *s, values projected, const running_sum *sums) {
    loop_call call = s->call;
    EACH (x, projected)
        call.xs = values_joined(call.xs, one(s->stacks[(*x)->id]));
    rewrite r = map_captured(&s->call);
    loop_builder b = loop_begin_again(call, &r);
    for (int i = 0; i < projected.count; i++)
        r.map[projected.at[i]->id] = b.slices.at[s->call.xs.count + i];
    EACH (n, call.body->nodes)
        if (!(*n)->results.count || !r.map[(*n)->results.at[0]->id])
            rewrite_node(&r, *n);
    values results = values_mapped(&r, values_joined(results_of(call.body), s->factors));
    for (int i = 0; i < call.carries.count; i++)
        if (sums[i].after_loop.count)
            results.at[i] = sum_of(values_mapped(&r, sums[i].in_loop));
    return loop_end(&b, results);
}

values stack_products(loop_call call, const target *machine) {
    if (call.kind != LOOP_FOR || !loop_repeats(&call))
        return apply_loop(call);
    const trace *body = call.body;
    int carries = call.carries.count;
    node marks = current_marks();
    stacker s = {call, find_invariant(&call), count_uses(body), NEW(value *, body->value_count),
                 .allowed = stacking_allowance(&call)};
    for (int i = 0; i < call.xs.count; i++)
        s.stacks[body->parameters.at[carries + i].value->id] = call.xs.at[i];

    running_sum *sums = NEW(running_sum, carries);
    bool *follows_loop = NEW(bool, body->results.count);
    for (int i = 0; i < carries; i++)
        sums[i] = divide_sum(&s, i);
    for (int i = carries; i < body->results.count; i++)
        follows_loop[i] = can_follow_loop(&s, body->results.at[i].value);
    values projected = project_slices(&s);
    rewrite_enter(&marks);
    values made = apply_without_products(&s, projected, sums);

    for (int i = 0; i < s.factors.count; i++)
        s.stacks[s.factors.at[i]->id] = made.at[body->results.count + i];
    for (int i = 0; i < carries; i++) {
        if (sums[i].in_loop.count == 1) // nothing is left to add in the loop
            made.at[i] = call.carries.at[i];
        EACH (term, sums[i].after_loop)
            made.at[i] = ir_add(made.at[i], at_every_step(&s, *term, true));
    }
    for (int i = carries; i < body->results.count; i++)
        if (follows_loop[i])
            made.at[i] = at_every_step(&s, body->results.at[i].value, false);
    return made;
}
