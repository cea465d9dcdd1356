/* Lowers each root of a trace to nests. This is the generated code's one switch over the primitives. */
#include "passes/kernels/body.h"
#include "passes/kernels/kernels.h"
#include "passes/optimize/optimize.h"

#include <stdlib.h>
#include <string.h>

static shape reading_order(const lowerer *l, const value *x) {
    return order_of(x->shape, l->layouts[x->id]);
}

static void lower_reduction(lowerer *l, const node *n, placement home) {
    const value *x = n->operands.at[0];
    shape dims = arg_shape(n->args[1]);
    for (int i = 0; i < dims.rank; i++)
        home.strides = shape_inserted(home.strides, (int)dims.at[i], 0);
    add_transfer(l, &(transfer){x, home, reading_order(l, x), node_primitive(n), .serial = dims});
}

static void lower_scan(lowerer *l, const node *n, placement home) {
    const value *x = n->operands.at[0];
    add_transfer(
        l, &(transfer){x, home, reading_order(l, x), node_primitive(n), .serial = SHAPE(n->args[1].integer)});
}

static void lower_concat(lowerer *l, const node *n, placement home) {
    int64_t start = 0;
    EACH (part, n->operands)
        store_value(l, *part, next_part(n, *part, home, &start));
}

static void fill_with_zeros(lowerer *l, const value *x, placement home) {
    body_builder b = {l, .nest = NEW(nest, 1)};
    shape order = order_of(x->shape, home.strides);
    for (int i = 0; i < order.rank; i++)
        body_add_loop(&b, (int)order.at[i], x->shape.at[order.at[i]], false);
    PUSH(b.nest->accesses,
         (access){home.buffer, body_affine(&b, home.offset, home.strides.at), .writes = true});
    PUSH(b.nest->body, (instruction){OPCODE_CONSTANT, PRIM_NONE, x->dtype, {-1, -1, -1}, -1, {0}});
    PUSH(b.nest->body, (instruction){OPCODE_STORE, PRIM_NONE, x->dtype, {-1, 0, -1}, 0, {0}});
    PUSH(l->program->nests, b.nest);
}

/* The ops that start from a base, and then write over some of it. */
static void lower_update(lowerer *l, const node *n, placement home) {
    primitive p = node_primitive(n);
    const value *made = n->results.at[0], *x = n->operands.at[n->operands.count - 1];
    int first = l->program->nests.count;
    if (p == PRIM_FOLD)
        fill_with_zeros(l, made, home);
    else
        store_value(l, n->operands.at[0], home);
    if (l->program->nests.count > first)
        l->program->nests.at[l->program->nests.count - 1]->leads = true;

    transfer update = {x, home, .combine = p == PRIM_FOLD ? PRIM_PUT_ADD : combining_step(p) ? p : PRIM_NONE};
    if (p == PRIM_FOLD || p == PRIM_PLACE) {
        index_map map = index_map_of(n);
        update.to = placement_through(&map, x->shape.rank, home);
    } else {
        int dim = (int)n->args[1].integer;
        update.index = n->operands.at[1];
        update.index_stride = home.strides.at[dim];
        update.limit = made->shape.at[dim];
        update.to.strides.at[dim] = 0;
    }
    update.order = p == PRIM_PLACE ? order_of(x->shape, update.to.strides) : reading_order(l, x);
    add_transfer(l, &update);
    home.buffer->rewritten = true;
}

/* The strides of a tensor whose dims are `term`, by the place of each letter in `all`. */
static affine by_letter(const body_builder *b, const char *all, const char *term, placement where) {
    int64_t strides[MAX_LOOPS + 1] = {0};
    for (int dim = 0; term[dim]; dim++)
        strides[strchr(all, term[dim]) - all] = where.strides.at[dim];
    return body_affine(b, where.offset, strides);
}

/* A reshape that merges dims out of their order in memory would break a product's loops into short, strided
 * ones. That is how channels-last images are flattened; a copy costs far less. */
static void untangle(lowerer *l, const value *x) {
    if (l->stored[x->id].buffer || !primitive_is_view(node_primitive(x->node)))
        return;
    const value *viewed = x->node->operands.at[0];
    untangle(l, viewed);
    placement from = find_placement(l, viewed);
    if (from.buffer && !find_placement(l, x).buffer &&
        innermost_dim(viewed->shape, from.strides) !=
            innermost_dim(viewed->shape, dense_strides(viewed->shape)))
        store_row_major(l, x);
}

static access operand_access(body_builder *b, const value *x, const char *all, const char *term) {
    affine position = by_letter(b, all, term, (placement){.strides = dense_strides(x->shape)});
    element number;
    if (constant_of(x, &number)) // a body would hold the number itself, but a product reads memory
        b->lowerer->stored[x->id] = find_placement(b->lowerer, x);
    int load = body_value(b, x, &position);
    return b->spoiled ? (access){0} : b->nest->accesses.at[b->nest->body.at[load].access];
}

static access paired_access(const body_builder *b, const value *x, const char *all, const char *term,
                            char paired) {
    placement pairs = store_pairs(b->lowerer, x, (int)(strchr(term, paired) - term));
    return (access){pairs.buffer, .at = by_letter(b, all, term, pairs)};
}

/* Makes B the operand that varies along the rows of C, which are what a vector holds. */
static void orient_product(nest *n) {
    access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B];
    for (int l = 0; l < n->loop_count; l++) {
        if (n->accesses.at[ACCESS_C].at.stride[l] == 1 && a->at.stride[l] && !b->at.stride[l]) {
            access swapped = *a;
            *a = *b;
            *b = swapped;
        }
    }
    for (int l = 1; l < n->loop_count; l++) // the sum walks A in the order of its memory
        for (int k = l;
             k > 0 && n->loops[k - 1].serial && llabs(a->at.stride[k - 1]) < llabs(a->at.stride[k]); k--)
            nest_move_loop(n, k, k - 1);
}

static void lower_contraction(lowerer *l, const node *n, placement home) {
    const value *made = n->results.at[0], *left = n->operands.at[0];
    equation letters = equation_of(n);
    body_builder b = {l, .nest = NEW(nest, 1)};
    char all[MAX_LOOPS + 1] = {0}, paired = paired_letter(n, l->program->machine);
    int count = 0;
    for (shape order = order_of(made->shape, home.strides); count < order.rank; count++) {
        all[count] = letters.term[2][order.at[count]];
        body_add_loop(&b, count, made->shape.at[order.at[count]], false);
    }
    for (int dim = 0; dim < left->shape.rank; dim++) {
        if (!strchr(all, letters.term[0][dim])) {
            all[count] = letters.term[0][dim];
            body_add_loop(&b, count, left->shape.at[dim] / (all[count] == paired ? 2 : 1), true);
            count++;
        }
    }
    for (int i = 0; i < 2 && !paired; i++)
        untangle(l, n->operands.at[i]);
    access operands[3];
    do {
        for (int i = 0; i < 2; i++)
            operands[i] = paired ? paired_access(&b, n->operands.at[i], all, letters.term[i], paired)
                                 : operand_access(&b, n->operands.at[i], all, letters.term[i]);
    } while (body_must_restart(&b));
    operands[ACCESS_C] = (access){home.buffer, by_letter(&b, all, letters.term[2], home), .writes = true};

    b.nest->form = FORM_PRODUCT;
    b.nest->accesses.count = b.nest->body.count = 0;
    for (int i = 0; i < 3; i++)
        PUSH(b.nest->accesses, operands[i]);
    orient_product(b.nest);
    PUSH(l->program->nests, b.nest);
}

static void lower_routine(lowerer *l, const node *n) {
    nest *call = NEW(nest, 1);
    *call = (nest){FORM_ROUTINE, .routine = n->op->routine, .shared = n->op->routine->communicates};
    EACH (operand, n->operands) {
        placement at = find_placement(l, *operand);
        placement dense = {at.buffer, at.offset, dense_strides((*operand)->shape)};
        if (!at.buffer || !placement_equal((*operand)->shape, at, dense))
            at = store_row_major(l, *operand);
        PUSH(call->accesses, (access){at.buffer, .at.offset = at.offset});
    }
    EACH (made, n->results) {
        placement home = l->homes[(*made)->id];
        PUSH(call->accesses, (access){home.buffer, .at.offset = home.offset, .writes = true});
    }
    PUSH(l->program->nests, call);
}

static void lower_root(lowerer *l, const node *n) {
    const value *made = n->results.at[0];
    placement home = l->homes[made->id];
    int first = l->program->nests.count;
    switch (node_primitive(n)) {
    case PRIM_LITERAL: home.buffer->kind = BUFFER_LITERAL; break;
    case PRIM_CONCAT: lower_concat(l, n, home); break;
    case PRIM_PLACE:
    case PRIM_FOLD:
    case PRIM_PUT:
    case PRIM_PUT_ADD:
    case PRIM_PUT_MUL:
    case PRIM_PUT_MAX:
    case PRIM_PUT_MIN: lower_update(l, n, home); break;
    case PRIM_REDUCE_SUM:
    case PRIM_REDUCE_PROD:
    case PRIM_REDUCE_MAX:
    case PRIM_REDUCE_MIN: lower_reduction(l, n, home); break;
    case PRIM_SCAN_SUM:
    case PRIM_SCAN_PROD:
    case PRIM_SCAN_MAX:
    case PRIM_SCAN_MIN: lower_scan(l, n, home); break;
    case PRIM_CONTRACT: lower_contraction(l, n, home); break;
    case PRIM_ROUTINE: lower_routine(l, n); break;
    default: store_value(l, made, home); break; // what a body can compute: pointwise ops, views, gathers
    }
    if (l->program->nests.count > first) {
        nest *last = l->program->nests.at[l->program->nests.count - 1];
        last->roots.count = 0;
        PUSH(last->roots, made);
    }
    EACH (each, n->results)
        l->stored[(*each)->id] = l->homes[(*each)->id];
}

static void add_delivery(lowerer *l, const value *x, placement to) {
    l->deliveries[x->id] = COPY(delivery, (&(delivery){to, l->deliveries[x->id]}), 1);
}

static void deliver(lowerer *l, const value *x) {
    for (const delivery *d = l->deliveries[x->id]; d; d = d->next)
        store_value(l, x, d->to);
}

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

/* A parameter's new contents go to a buffer of their own, and are copied back when all else is done. */
typedef struct write_back {
    const value *x;
    placement from, to;
} write_back;

static void lower_write_back(lowerer *l, const write_back *w) {
    if (shape_count(w->x->shape) == 0)
        return;
    body_builder b = {l, .nest = NEW(nest, 1)};
    shape order = order_of(w->x->shape, w->to.strides);
    for (int i = 0; i < order.rank; i++)
        body_add_loop(&b, (int)order.at[i], w->to.strides.at[order.at[i]] ? w->x->shape.at[order.at[i]] : 1,
                      false);
    access from = {w->from.buffer, .at = body_affine(&b, 0, w->from.strides.at)};
    access to = {w->to.buffer, .at = body_affine(&b, 0, w->to.strides.at)};
    nest *copy = copying_nest(b.nest, &from, &to);
    PUSH(copy->roots, w->x);
    PUSH(l->program->nests, copy);
}

/* Dependences are tracked by buffer, so parameters that overlap are copied before any is written. */
static void isolate_overlapping(lowerer *l, const trace *source) {
    bool any_written = false;
    EACH (input, source->parameters)
        any_written |= input->storage && input->final;
    EACH (input, source->parameters) {
        if (any_written && input->storage) {
            l->stored[input->value->id].buffer->pinned = true;
            store_row_major(l, input->value).buffer->pinned = true;
        }
    }
}

loop_program *lower_to_nests(const trace *simplified, const target *machine) {
    int count = simplified->value_count, argument = 0;
    lowerer l = {NEW(loop_program, 1),       count_uses(simplified),
                 choose_layouts(simplified), choose_roots(simplified, machine),
                 NEW(placement, count),      NEW(placement, count),
                 NEW(delivery *, count)};
    l.program->machine = machine;

    VECTOR(write_back) writes = {0};
    EACH (input, simplified->parameters) {
        const value *x = input->value;
        l.stored[x->id] = argument_placement(&l, BUFFER_PARAMETER, argument++, x, input->strides);
        if (input->final) {
            placement next = new_placement(l.program, input->final, order_of(x->shape, input->strides));
            add_delivery(&l, input->final, next);
            PUSH(writes, (write_back){input->final, next, l.stored[x->id]});
        }
    }
    EACH (returned, simplified->results)
        add_delivery(&l, returned->value,
                     argument_placement(&l, BUFFER_RESULT, argument++, returned->value, returned->strides));
    EACH (n, simplified->nodes) {
        if (node_primitive(*n) == PRIM_ENSURE) {
            placement holds = new_placement(l.program, (*n)->operands.at[0], (shape){0});
            holds.buffer->pinned = true;
            add_delivery(&l, (*n)->operands.at[0], holds);
            PUSH(l.program->conditions, (condition){holds.buffer, *n});
        }
    }
    choose_homes(&l, simplified);

    isolate_overlapping(&l, simplified);
    EACH (input, simplified->parameters)
        deliver(&l, input->value);
    EACH (n, simplified->nodes) {
        current_origin = (*n)->origin;
        if ((*n)->results.count && l.roots[(*n)->results.at[0]->id])
            lower_root(&l, *n);
        EACH (made, (*n)->results)
            deliver(&l, *made);
    }
    EACH (w, writes)
        lower_write_back(&l, w);
    current_origin = (origin){0};
    return l.program;
}
