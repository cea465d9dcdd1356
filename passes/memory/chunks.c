/* The backward of a loop keeps the carries of each step. That of a loop of loops keeps them for each chunk,
 * and for each step of one chunk at a time. So n steps that are nested d deep keep d times the d-th root of
 * n, and each runs d - 1 times more. */
#include "passes/loops/builder.h"
#include "passes/memory/passes.h"
#include "trace/build.h"

#include <math.h>

enum { FEWEST_STEPS = 16 };

static bool is_long(const loop_call *call) {
    return call->kind == LOOP_FOR && size_typical(call->length) >= FEWEST_STEPS && call->carries.count;
}

bool is_worth_chunking(const node *n) {
    if (!node_is_loop(n))
        return false;
    loop_call call = loop_call_of(n);
    return is_long(&call);
}

/* Steps that are left over need a loop of their own, so a near divisor is better than the very root. */
static int64_t count_chunks(int64_t length, int depth) {
    int64_t root = llround(pow((double)size_fixed(length), 1.0 / depth));
    for (int64_t distance = 0; distance <= root / 3; distance++)
        for (int sign = 1; sign >= -1; sign -= 2)
            if (length % (root + sign * distance) == 0)
                return root + sign * distance;
    return root;
}

/* The same loop, over `length` of its steps from `first` on. */
static loop_call part_of(loop_call call, values carries, int64_t first, int64_t length) {
    call.carries = carries;
    call.length = length;
    call.xs = tuple(call.xs.at, call.xs.count);
    EACH (x, call.xs)
        *x = ir_narrow(*x, 0, first, length);
    return call;
}

static values apply_whole(loop_call call) {
    loop_builder b = loop_begin((loop_call){call.kind, call.carries, call.xs, call.length, call.reverse});
    return loop_end_differentiable(&b, trace_inline(call.body, loop_arguments(&b, call.captured)));
}

/* `chunks` divides the length. */
static values apply_evenly(loop_call call, int64_t chunks, int depth) {
    loop_call inner = call;
    inner.length /= chunks;
    values xs = tuple(call.xs.at, call.xs.count);
    EACH (x, xs)
        *x = ir_reshape(*x, shape_inserted(shape_with((*x)->shape, 0, inner.length), 0, chunks));

    loop_builder outer = loop_begin((loop_call){LOOP_FOR, call.carries, xs, chunks, call.reverse});
    inner.carries = outer.carries;
    inner.xs = outer.slices;
    values made = loop_end_differentiable(&outer, apply_in_chunks(inner, depth - 1));
    for (int i = call.carries.count; i < made.count; i++)
        made.at[i] = ir_reshape(made.at[i], shape_with(shape_without(made.at[i]->shape, 0), 0, call.length));
    return made;
}

static bool has_room_for_a_dim(const loop_call *call) {
    values all = values_joined(parameters_of(call->body), results_of(call->body));
    EACH (x, all)
        if ((*x)->shape.rank + 2 > MAX_RANK)
            return false;
    return true;
}

/* Recurses `depth` deep. */
values apply_in_chunks(loop_call call, int depth) {
    if (depth <= 1 || !is_long(&call) || !has_room_for_a_dim(&call))
        return apply_whole(call);
    int64_t chunks = count_chunks(call.length, depth), left_over = call.length % chunks;
    if (!left_over)
        return apply_evenly(call, chunks, depth);

    int64_t even = call.length - left_over;
    values earlier =
        apply_evenly(part_of(call, call.carries, call.reverse ? left_over : 0, even), chunks, depth);
    values carries = values_part(earlier, 0, call.carries.count);
    values made = apply_whole(part_of(call, carries, call.reverse ? 0 : even, left_over));
    for (int i = carries.count; i < made.count; i++)
        made.at[i] =
            ir_concat(call.reverse ? TUPLE(made.at[i], earlier.at[i]) : TUPLE(earlier.at[i], made.at[i]), 0);
    return made;
}
