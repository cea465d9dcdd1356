/* Reverse mode through a loop. The backward is a loop over the same steps from last to first. Each of its
 * steps runs the body again from the carries that the forward step was given, and sweeps back over that. So
 * only carries are ever kept, and nothing from inside the body.
 *
 * What the backward carries is called its state here: the cotangents of the forward's carries, then the
 * gradients so far of what the forward captured. */
#include "passes/autodiff/loops.h"
#include "passes/autodiff/sweeps.h"
#include "passes/loops/builder.h"
#include "trace/build.h"

/* How many copies of its carries the backward of a `while` keeps. See pull_back_while. */
enum { CHECKPOINTS = 32 };

typedef struct backward {
    const node *forward;
    loop_call call;
    edge_test *follows;

    /* By operand: it lies between an operand that wants a gradient and a result that has a cotangent. The
     * others are left out altogether, since even a cotangent of zero can make a nan. */
    bool *is_active;
    values stacked_cotangents; /* of the results that are stacked; NULL where none matters */
} backward;

static values state_at_the_end(const backward *b, values cotangents) {
    VECTOR(value *) state = {0};
    for (int i = 0; i < b->forward->operands.count; i++) {
        bool is_carry = i < b->call.carries.count;
        if (b->is_active[i] && (is_carry || i >= first_captured(&b->call)))
            PUSH(state,
                 is_carry && cotangents.at[i] ? cotangents.at[i] : ir_like(b->forward->operands.at[i], 0));
    }
    return tuple(state.at, state.count);
}

/* One step back. `given` is the carries and the slices that the forward step had, and `seeds` has a
 * cotangent, or NULL, for each result of it that is stacked. Gives the new state, then the gradients of the
 * active slices. */
static values step_back(const backward *b, values given, values seeds, value *const *state) {
    int carries = b->call.carries.count, captured = first_captured(&b->call);
    values arguments = values_joined(given, b->call.captured), inputs = no_values(arguments.count);
    seeds = values_joined(no_values(carries), seeds);
    for (int i = 0; i < arguments.count; i++) {
        if (b->is_active[i])
            inputs.at[i] = arguments.at[i] = distinct_copy(arguments.at[i]);
        if (b->is_active[i] && i < carries)
            seeds.at[i] = *state++;
    }
    values gradients = pull_back(trace_inline(b->call.body, arguments), seeds, inputs, b->follows, NULL);
    for (int i = 0; i < arguments.count; i++) {
        if (b->is_active[i] && i >= captured)
            gradients.at[i] = ir_accumulate(*state++, gradients.at[i]);
        else if (b->is_active[i] && !gradients.at[i])
            gradients.at[i] = ir_like(arguments.at[i], 0);
    }
    values of_carries = values_marked(values_part(gradients, 0, carries), b->is_active);
    values of_slices =
        values_marked(values_part(gradients, carries, b->call.xs.count), b->is_active + carries);
    values sums =
        values_marked(values_part(gradients, captured, b->call.captured.count), b->is_active + captured);
    return values_joined(values_joined(of_carries, sums), of_slices);
}

static values pull_back_for(const backward *b, values state) {
    values stacks = values_joined(no_values(b->call.carries.count), b->call.xs);
    for (int i = 0; i < b->call.carries.count; i++)
        stacks.at[i] = carry_at_each_step(b->forward, i);
    int given = stacks.count;
    EACH (cotangent, b->stacked_cotangents)
        if (*cotangent)
            stacks = values_joined(stacks, one(*cotangent));

    loop_builder steps = loop_begin((loop_call){LOOP_FOR, state, stacks, b->call.length, !b->call.reverse});
    values seeds = no_values(b->stacked_cotangents.count);
    for (int i = 0, next = given; i < seeds.count; i++)
        seeds.at[i] = b->stacked_cotangents.at[i] ? steps.slices.at[next++] : NULL;
    return loop_end_differentiable(
        &steps, step_back(b, values_part(steps.slices, 0, given), seeds, steps.carries.at));
}

/* The state after one step back from `carries`, if `is_taken`; or else as it was. */
static values step_back_if(const backward *b, value *is_taken, values carries, values state) {
    loop_builder branch = loop_begin((loop_call){LOOP_IF, values_joined(one(is_taken), state)});
    values updated = step_back(b, carries, (values){0}, branch.carries.at + 1);
    return values_after(loop_end_differentiable(&branch, values_joined(one(branch.carries.at[0]), updated)),
                        1);
}

/* The backward of a `while`. */

static value *integer(int64_t number) {
    return ir_constant((element){.integer = number}, FG_I64);
}

/* What the forward's carries become in `count` more steps. */
static values advance(const backward *b, values carries, value *count) {
    loop_builder steps =
        loop_begin((loop_call){LOOP_WHILE, values_joined(TUPLE(ir_gt(count, 0), integer(0)), carries)});
    values updated =
        trace_inline(b->call.body, values_joined(values_after(steps.carries, 2), b->call.captured));
    value *done = ir_add(steps.carries.at[1], 1);
    return values_after(
        loop_end_differentiable(&steps, values_joined(TUPLE(ir_lt(done, count), done), updated)), 2);
}

static value *index_of_row(const value *stack, value *row) {
    return ir_broadcast(row, shape_with(stack->shape, 0, 1));
}

/* How far to go from a checkpoint that is `distance` steps short of the one that is needed. Going halfway
 * costs a checkpoint for each halving. Once there is room for every step that is left, it is cheaper to keep
 * them all. With no room left it goes the whole way, which is slow but still right. */
static value *choose_stride(value *distance, value *room) {
    value *half = ir_binary(PRIM_QUOTIENT, ARG(ir_add(distance, 1)), ARG(2));
    return ir_where(ir_eq(room, 0), distance, ir_where(ir_le(distance, room), ir_minimum(distance, 1), half));
}

/* Nothing bounds the number of steps, so their carries cannot all be kept. The backward keeps a stack of
 * checkpoints instead, each with the carries before some step, and it starts with the one before the first
 * step. Each round runs the body on from the top checkpoint. If that reaches the step that is next to go
 * backward, it goes backward; if not, it pushes what it has reached. So n steps run again about log2(n /
 * CHECKPOINTS) / 2 + 1 times each, before their own backward. */
static values pull_back_while(const backward *b, values state) {
    enum { GOES_ON, ROUNDS, STEPS_LEFT, TOP, STACKS };
    value *steps = ir_sub(b->forward->results.at[1], b->call.carries.at[1]);
    values stacks = values_joined(one(integer(0)), b->call.carries); // first, the step that each is before
    EACH (x, stacks) // the spare row takes what a round writes when it pushes nothing
        *x = ir_broadcast(*x, shape_inserted((*x)->shape, 0, CHECKPOINTS + 1));
    values start = values_joined(TUPLE(ir_gt(steps, 0), integer(0), steps, integer(0)), stacks);

    loop_builder rounds = loop_begin((loop_call){LOOP_WHILE, values_joined(start, state)});
    value *top = rounds.carries.at[TOP], *steps_left = rounds.carries.at[STEPS_LEFT];
    stacks = values_part(rounds.carries, STACKS, stacks.count);
    values checkpoint = no_values(stacks.count);
    for (int i = 0; i < stacks.count; i++)
        checkpoint.at[i] = ir_squeeze(ir_take(stacks.at[i], 0, index_of_row(stacks.at[i], top)), 0);
    value *distance = ir_sub(ir_sub(steps_left, 1), checkpoint.at[0]);
    value *stride = choose_stride(distance, ir_sub(CHECKPOINTS - 1, top)),
          *has_arrived = ir_eq(stride, distance);
    values carries = advance(b, values_after(checkpoint, 1), stride);
    state = step_back_if(b, has_arrived, carries, values_after(rounds.carries, start.count));

    value *above = ir_add(top, 1);
    checkpoint = values_joined(one(ir_add(checkpoint.at[0], stride)), carries);
    for (int i = 0; i < stacks.count; i++)
        stacks.at[i] = ir_put(PRIM_PUT, stacks.at[i], 0, index_of_row(stacks.at[i], above),
                              ir_unsqueeze(checkpoint.at[i], 0));
    top = ir_where(has_arrived, ir_where(ir_eq(distance, 0), ir_sub(top, 1), top), above);
    steps_left = ir_where(has_arrived, ir_sub(steps_left, 1), steps_left);
    values next = TUPLE(ir_gt(steps_left, 0), ir_add(rounds.carries.at[ROUNDS], 1), steps_left, top);
    return values_after(loop_end_differentiable(&rounds, values_joined(values_joined(next, stacks), state)),
                        start.count);
}

/* From the state at the start, then the stacked gradients of the xs, to a gradient for each operand. */
static values gradients_by_operand(const backward *b, value *const *made) {
    values gradients = no_values(b->forward->operands.count);
    for (int of_xs = 0; of_xs < 2; of_xs++)
        for (int i = 0; i < gradients.count; i++)
            if (b->is_active[i] && of_xs == (i >= b->call.carries.count && i < first_captured(&b->call)))
                gradients.at[i] = *made++;
    return gradients;
}

values pull_back_loop(const node *n, values cotangents, const bool *wanted, edge_test *follows) {
    backward b = {n, loop_call_of(n), follows, COPY(bool, wanted, n->operands.count)};
    const bool *varies = spread_through_steps(&b.call, b.is_active, follows);
    cotangents = tuple(cotangents.at, cotangents.count);
    for (int i = 0; i < cotangents.count; i++)
        cotangents.at[i] = varies[i] ? cotangents.at[i] : NULL;
    const bool *is_useful = find_useful_operands(&b.call, cotangents, follows);
    bool any = false;
    for (int i = 0; i < n->operands.count; i++)
        any |= b.is_active[i] &= is_useful[i];
    if (!any)
        return no_values(n->operands.count);

    b.stacked_cotangents = values_after(cotangents, b.call.carries.count);
    values state = state_at_the_end(&b, cotangents);
    values made = b.call.kind == LOOP_FOR  ? pull_back_for(&b, state)
                  : b.call.kind == LOOP_IF ? step_back_if(&b, b.call.carries.at[0], b.call.carries, state)
                                           : pull_back_while(&b, state);
    return gradients_by_operand(&b, made.at);
}
