#include "trace/loop_builder.h"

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
