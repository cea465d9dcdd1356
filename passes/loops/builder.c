#include "passes/loops/builder.h"

#include "passes/loops/passes.h"

node current_marks(void) {
    return (node){
        .origin = current_origin, .no_grad = current_trace->no_grad, .backward = current_trace->backward};
}

loop_builder loop_begin(loop_call call) {
    loop_builder b = {call, .first_node = current_trace->nodes.count, .marks = current_marks()};
    current_trace->no_grad = false;
    b.carries = placeholders_like(call.carries);
    b.slices = no_values(call.xs.count);
    for (int i = 0; i < call.xs.count; i++)
        b.slices.at[i] = placeholder(call.xs.at[i]->dtype, shape_without(call.xs.at[i]->shape, 0));
    return b;
}

rewrite map_captured(const loop_call *call) {
    rewrite r = {call->body, NEW(value *, call->body->value_count)};
    for (int i = 0; i < call->captured.count; i++)
        r.map[call->body->parameters.at[first_captured(call) + i].value->id] = call->captured.at[i];
    return r;
}

loop_builder loop_begin_again(loop_call call, rewrite *r) {
    loop_builder b = loop_begin(call);
    values arguments = loop_arguments(&b, (values){0});
    for (int i = 0; i < call.body->parameters.count - call.captured.count; i++) {
        const value *old = call.body->parameters.at[i].value;
        r->map[old->id] = arguments.at[i];
        arguments.at[i]->name = old->name;
    }
    return b;
}

values values_mapped(const rewrite *r, values old) {
    values found = tuple(old.at, old.count);
    EACH (x, found)
        *x = r->map[(*x)->id];
    return found;
}

values loop_arguments(const loop_builder *b, values captured) {
    return values_joined(values_joined(b->carries, b->slices), captured);
}

loop_call loop_cut(loop_builder *b, values results) {
    excerpt ops = excerpt_cut(b->first_node, results);
    rewrite_enter(&b->marks);
    b->call.captured = ops.captured;
    b->call.body = excerpt_function(ops, "body", loop_arguments(b, ops.captured));
    return b->call;
}

values loop_end(loop_builder *b, values results) {
    values made = apply_loop(loop_cut(b, results));
    return tuple(made.at, made.count);
}

values loop_end_differentiable(loop_builder *b, values results) {
    values all = b->call.kind == LOOP_FOR ? values_joined(results, b->carries) : results;
    return values_part(apply_without_unread(loop_cut(b, all)), 0, results.count);
}

value *carry_at_each_step(const node *loop, int carry) {
    loop_call call = loop_call_of(loop);
    for (int i = call.carries.count; i < loop->results.count; i++)
        if (call.body->results.at[i].value == call.body->parameters.at[carry].value)
            return loop->results.at[i];
    fail(FG_ERROR_INTERNAL, "a loop that is differentiated has not stacked its carries");
}
