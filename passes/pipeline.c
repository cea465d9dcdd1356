/* The front half of the pipeline, in order. lowering.c has the rest. */
#include <stdlib.h>

#include "passes/autodiff/passes.h"
#include "passes/mutation/passes.h"
#include "passes/mutation/regions.h"
#include "trace/op.h"
#include "trace/survivors.h"

const char *stage_name(stage which) {
    static const char *const names[STAGE_COUNT] = {"captured", "views", "functional", "differentiated"};
    return names[which];
}

static const trace *verified(const trace *made) {
    if (getenv("FULGURITE_VERIFY"))
        trace_verify(made);
    return made;
}

static bool draws_random_numbers(const trace *t) {
    EACH (n, t->nodes)
        if (node_primitive(*n) == PRIM_DRAW)
            return true;
    return false;
}

static void move_values(values *list, value *const *copies) {
    *list = tuple(list->at, list->count);
    EACH (x, *list)
        *x = *x ? copies[(*x)->id] : NULL;
}

/* The tables of views and flags are several times the size of the traces that they led to. */
static void free_tables(arena mark, program *p, ports *crossing, effect **effects) {
    value **copies = NEW(value *, p->stages[STAGE_FUNCTIONAL]->value_count);
    value **views_copies = NEW(value *, p->stages[STAGE_VIEWS]->value_count);
    arena fence = arena_fence();
    p->stages[STAGE_VIEWS] = trace_clone(p->stages[STAGE_VIEWS], views_copies);
    p->stages[STAGE_FUNCTIONAL] = trace_clone(p->stages[STAGE_FUNCTIONAL], copies);
    move_values(&crossing->outputs, copies);
    move_values(&crossing->leaves, copies);
    UNSHARE(crossing->buffers);
    EACH (buffer, crossing->buffers)
        buffer->value = copies[buffer->value->id];
    *effects = COPY(effect, *effects, p->slot_count);
    arena_free_between(mark, fence);
}

const program *program_new(const trace *captured) {
    trace *outer = current_trace;
    origin where = current_origin;
    program *p = NEW(program, 1);
    ports *crossing = NEW(ports, 1);
    p->stages[STAGE_CAPTURED] = verified(captured);

    arena mark = arena_mark();
    const views *v = derive_views(captured);
    p->stages[STAGE_VIEWS] = verified(v->has_regions ? close_regions(v->trace) : v->trace);
    const flag_table *flags = derive_requires_grad(v);
    check_regions(v);
    check_writes(v, flags);
    check_grads(v, flags);

    bool draws = draws_random_numbers(v->trace);
    effect *effects = derive_effects(v, flags, draws, crossing);
    p->generator = draws ? captured->parameters.count : -1;
    p->input_count = captured->parameters.count + draws;
    p->slot_count = p->input_count + captured->results.count;
    p->ports = crossing;

    p->stages[STAGE_FUNCTIONAL] = verified(functionalize(v, flags, draws, crossing));
    free_tables(mark, p, crossing, &effects);
    p->effects = effects;
    p->stages[STAGE_DIFFERENTIATED] = verified(differentiate(p->stages[STAGE_FUNCTIONAL], crossing, effects));
    plan_backward(p);

    current_trace = outer;
    current_origin = where;
    return p;
}

const flag *const *derive_flags(const trace *source) {
    trace *outer = current_trace;
    origin where = current_origin;
    const views *v = derive_views(source);
    const flag_table *flags = derive_requires_grad(v);
    const flag **by_id = NEW(const flag *, source->value_count);
    for (int id = 0; id < source->value_count; id++)
        by_id[id] = v->tensor_of[id] ? flag_at(flags, v->tensor_of[id], v->done_at[id]) : NULL;
    current_trace = outer;
    current_origin = where;
    return by_id;
}
