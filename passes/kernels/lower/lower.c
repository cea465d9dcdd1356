/* Lowers a trace to nests. This file gives the call's arguments their buffers, and walks the trace. */
#include "passes/analysis/layouts.h"
#include "passes/analysis/liveness.h"
#include "passes/kernels/lower/body.h"
#include "passes/kernels/lower/stores.h"
#include "passes/kernels/passes.h"

static void require_at(lowerer *l, const value *x, placement where) {
    l->required[x->id] = COPY(required_place, (&(required_place){where, l->required[x->id]}), 1);
}

static void store_where_required(lowerer *l, const value *x) {
    for (const required_place *place = l->required[x->id]; place; place = place->next)
        store_value(l, x, place->where);
}

/* The buffer of an argument reaches from its first element to its last, whatever gaps lie between. */
static placement argument_placement(lowerer *l, buffer_kind kind, int argument, const value *x,
                                    shape strides) {
    int64_t span = shape_count(x->shape) > 0;
    for (int i = 0; i < strides.rank && span; i++)
        span += (x->shape.at[i] - 1) * strides.at[i];
    buffer *made = buffer_new(l->program, kind, x->dtype, span);
    made->argument = argument;
    made->holds = x;
    return (placement){made, 0, strides};
}

/* A parameter's new contents go to a buffer of their own, and are copied back when all else is done. That is
 * always right, and elide_copies removes the copy wherever it can. */
typedef struct write_back {
    const value *x;
    placement from, to;
} write_back;

typedef VECTOR(write_back) write_back_list;

static write_back_list place_parameters(lowerer *l, const trace *source) {
    write_back_list write_backs = {0};
    for (int i = 0; i < source->parameters.count; i++) {
        const parameter *input = &source->parameters.at[i];
        const value *x = input->value;
        l->loadable[x->id] = argument_placement(l, BUFFER_PARAMETER, i, x, input->strides);
        if (input->final) {
            placement next = new_placement(l->program, input->final, order_of(x->shape, input->strides));
            require_at(l, input->final, next);
            PUSH(write_backs, (write_back){input->final, next, l->loadable[x->id]});
        }
    }
    return write_backs;
}

static void place_results(lowerer *l, const trace *source) {
    int argument = source->parameters.count;
    EACH (returned, source->results)
        require_at(l, returned->value,
                   argument_placement(l, BUFFER_RESULT, argument++, returned->value, returned->strides));
}

static void place_checks(lowerer *l, const trace *source) {
    EACH (n, source->nodes) {
        if (node_primitive(*n) != PRIM_ENSURE)
            continue;
        const value *condition = (*n)->operands.at[0];
        placement outcome = new_placement(l->program, condition, (shape){0});
        outcome.buffer->precedes_updates = true;
        require_at(l, condition, outcome);
        PUSH(l->program->checks, (runtime_check){outcome.buffer, *n});
    }
}

/* Dependences are tracked by buffer, so no later pass would see that writing one parameter changes another.
 * Parameters that overlap are therefore copied before any is written, and read from the copies. */
static void copy_overlapping_parameters(lowerer *l, const trace *source) {
    bool any_written = false;
    EACH (input, source->parameters)
        any_written |= input->storage && input->final;
    EACH (input, source->parameters) {
        if (any_written && input->storage) {
            l->loadable[input->value->id].buffer->overlaps_others = true;
            store_row_major(l, input->value).buffer->precedes_updates = true;
        }
    }
}

static void lower_write_back(lowerer *l, const write_back *w) {
    shape sizes = w->x->shape;
    if (shape_count(sizes) == 0)
        return;
    shape order = order_of(sizes, w->to.strides);
    for (int dim = 0; dim < sizes.rank; dim++) // along a broadcast dim there is only one element to write
        sizes.at[dim] = w->to.strides.at[dim] ? sizes.at[dim] : 1;
    body_builder b = body_begin(l);
    body_add_loops(&b, sizes, order);
    access from = body_access(&b, as_written_so_far(l, w->from)), to = body_access(&b, w->to);
    nest *copy = copying_nest(b.nest, &from, &to);
    b.nest = copy;
    body_add_hints(&b, needed_of(l, w->x));
    PUSH(copy->computes, w->x);
    add_nest(l, copy);
}

/* Limits use a count too, so it must never be updated in place as if it had one reader. */
static const int *count_uses_with_limits(unmasked source) {
    int *uses = count_uses(source.trace);
    EACH (count, source.counts)
        uses[(*count)->id]++;
    return uses;
}

loop_program *lower_to_nests(const trace *simplified, const target *machine) {
    unmasked source = unmask(simplified);
    simplified = source.trace;
    int count = simplified->value_count;
    loop_program *program = NEW(loop_program, 1);
    program->machine = machine;
    arena before_tables = arena_mark();
    lowerer l = {.program = program,
                 .source = source,
                 .uses = count_uses_with_limits(source),
                 .layouts = choose_layouts(simplified),
                 .is_stored = choose_stored_values(source, machine),
                 .required = NEW(required_place *, count),
                 .destinations = NEW(placement, count),
                 .loadable = NEW(placement, count)};
    arena after_tables = arena_fence();
    write_back_list write_backs = place_parameters(&l, simplified);
    place_results(&l, simplified);
    place_checks(&l, simplified);
    choose_destinations(&l, simplified);

    copy_overlapping_parameters(&l, simplified);
    EACH (input, simplified->parameters)
        store_where_required(&l, input->value);
    EACH (n, simplified->nodes) {
        current_origin = (*n)->origin;
        if ((*n)->results.count && l.is_stored[(*n)->results.at[0]->id])
            lower_node(&l, *n);
        EACH (made, (*n)->results)
            store_where_required(&l, *made);
    }
    EACH (w, write_backs)
        lower_write_back(&l, w);
    current_origin = (origin){0};
    arena_free_between(before_tables, after_tables);
    return program;
}
