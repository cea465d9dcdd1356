#include "passes/loops/builder.h"

#include "passes/loops/passes.h"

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
