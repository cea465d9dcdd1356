/* The nests for each primitive whose result is stored. This is the generated code's one switch over them. */
#include "passes/kernels/lower/body.h"
#include "passes/kernels/lower/solvers.h"
#include "passes/kernels/lower/stores.h"
#include "trace/arguments.h"

/* The order of loops that walks the memory from which `x` is computed. */
static shape reading_order(const lowerer *l, const value *x) {
    return order_of(x->shape, l->layouts[x->id]);
}

/* The nest that was added last, if any has been since there were `count`. */
static nest *added_since(const lowerer *l, int count) {
    const nest_list *nests = &l->program->nests;
    return nests->count > count ? nests->at[nests->count - 1] : NULL;
}

static void lower_literal(const node *n, buffer *to) {
    element *numbers = NEW(element, to->count);
    for (int i = 0; i < to->count; i++)
        numbers[i] = arg_element(arg_item(get_arg(n, "numbers"), i), to->dtype);
    to->kind = BUFFER_LITERAL;
    to->numbers = numbers;
}

static void lower_reduction(lowerer *l, const node *n, placement to) {
    const value *x = n->operands.at[0];
    shape dims = get_ints(n, "dims");
    for (int i = 0; i < dims.rank; i++)
        to.strides = shape_inserted(to.strides, (int)dims.at[i], 0);
    add_storing_nest(l, &(store_request){x, to, reading_order(l, x), node_primitive(n), .serial_dims = dims,
                                         .needed = demand_on_terms(n, needed_of(l, n->results.at[0])),
                                         .masked = masked_terms_of(l, n)});
}

static void lower_scan(lowerer *l, const node *n, placement to) {
    const value *x = n->operands.at[0];
    shape dims = SHAPE(get_int(n, "dim"));
    add_storing_nest(l, &(store_request){x, to, reading_order(l, x), node_primitive(n), .serial_dims = dims,
                                         .needed = needed_of(l, n->results.at[0])});
}

static void lower_concat(lowerer *l, const node *n, placement to) {
    int64_t start = 0;
    EACH (part, n->operands) {
        cutoffs needed =
            cutoffs_shifted(needed_of(l, n->results.at[0]), (int)get_int(n, "dim"), start, (*part)->shape);
        store_needed_part(l, *part, next_part(n, *part, to, &start), needed);
    }
}

static void fill(lowerer *l, shape sizes, placement to, element number, cutoffs needed) {
    body_builder b = body_begin(l);
    body_add_loops(&b, sizes, order_of(sizes, to.strides));
    int stored = nest_add_constant(b.nest, to.buffer->dtype, number);
    nest_add_store(b.nest, PRIM_NONE, body_access(&b, to), NONE, stored);
    body_add_hints(&b, needed);
    add_nest(l, b.nest);
}

/* Whether `n` puts a thin border of one number around something too large for the cache. Filling the whole
 * first would then be one more pass through memory. */
static bool pads_thinly(const lowerer *l, const node *n) {
    const value *made = n->results.at[0], *x = n->operands.at[1];
    int64_t count = shape_count(made->shape);
    return node_primitive(n) == PRIM_PLACE && !needed_of(l, made).count &&
           constant_of(n->operands.at[0], &(element){0}) &&
           shape_equal(get_ints(n, "steps"), shape_filled(x->shape.rank, 1)) &&
           shape_count(x->shape) >= count - count / 8 &&
           count * dtype_size(x->dtype) > 4 * l->program->machine->l2_bytes;
}

/* Two slabs for each dim, which leave out what those of the earlier dims have filled. */
static void fill_border(lowerer *l, const node *n, placement to) {
    const value *made = n->results.at[0], *x = n->operands.at[1];
    shape sizes = made->shape, starts = get_ints(n, "starts"), order = order_of(sizes, to.strides);
    element number;
    constant_of(n->operands.at[0], &number);
    for (int i = 0; i < order.rank; i++) {
        int dim = (int)order.at[i];
        int64_t start = starts.at[dim], end = start + x->shape.at[dim];
        placement after = to;
        after.offset += end * to.strides.at[dim];
        if (start > 0)
            fill(l, shape_with(sizes, dim, start), to, number, (cutoffs){0});
        if (end < sizes.at[dim])
            fill(l, shape_with(sizes, dim, sizes.at[dim] - end), after, number, (cutoffs){0});
        sizes.at[dim] = x->shape.at[dim];
        to.offset += start * to.strides.at[dim];
    }
}

/* Neighbouring places in a window write the same vectors, but shifted by a lane. A load cannot take its lanes
 * from two stores that are still on their way, so those places must not follow each other closely. The loop
 * over them goes outside the one over rows. */
static shape folding_order(const lowerer *l, const node *n, placement to) {
    const value *made = n->results.at[0], *x = n->operands.at[0];
    shape order = reading_order(l, x), dims = get_ints(n, "dims"), inward = order_of(made->shape, to.strides);
    for (int i = 0; i < dims.rank && made->shape.rank > 1 && !find_placement(l, x).buffer; i++) {
        if (dims.at[i] != inward.at[inward.rank - 1])
            continue;
        int place = made->shape.rank + i;
        order = shape_without(order, (int)shape_inverse(order).at[place]);
        int rows = 0;
        while (order.at[rows] != inward.at[inward.rank - 2])
            rows++;
        order = shape_inserted(order, rows, place);
        break;
    }
    return order;
}

/* `place`, `fold_windows` and the puts start from a base, and then write their last operand over some of
 * it. */
static void lower_update(lowerer *l, const node *n, placement to) {
    primitive p = node_primitive(n);
    const value *made = n->results.at[0], *x = n->operands.at[n->operands.count - 1];
    int count = l->program->nests.count;
    if (p == PRIM_FOLD)
        fill(l, made->shape, to, (element){0}, needed_of(l, made));
    else if (pads_thinly(l, n))
        fill_border(l, n, to);
    else
        store_needed_part(l, n->operands.at[0], to, needed_of(l, made));
    nest *base = added_since(l, count);
    if (base && !pads_thinly(l, n))
        base->wish = FUSE_WITH_NEXT_IF_IT_PAYS;

    store_request update = {x, to,
                            .combine = p == PRIM_FOLD      ? PRIM_PUT_ADD
                                       : combining_step(p) ? p
                                                           : PRIM_NONE,
                            .needed = demand_on_terms(n, needed_of(l, made)),
                            .masked = masked_terms_of(l, n)};
    if (p == PRIM_FOLD || p == PRIM_PLACE) {
        index_map map = index_map_of(n);
        follow_index_map(&map, x->shape.rank, &update.to.strides, &update.to.offset);
    } else {
        int dim = (int)get_int(n, "dim");
        update.index = n->operands.at[1];
        update.index_stride = to.strides.at[dim];
        update.index_limit = made->shape.at[dim];
        update.indexed_dim = dim;
        update.needed_of_destination = needed_of(l, made);
        update.to.strides.at[dim] = 0;
    }
    update.order = p == PRIM_PLACE  ? order_of(x->shape, update.to.strides)
                   : p == PRIM_FOLD ? folding_order(l, n, to)
                                    : reading_order(l, x);
    add_storing_nest(l, &update);
    to.buffer->written_twice = true;
}

static access routine_access(const value *x, placement where, int64_t pieces, bool writes) {
    int64_t elements = shape_count(x->shape) / pieces;
    return (access){where.buffer,
                    {where.offset, {pieces > 1 ? elements : 0}},
                    .routine_elements = elements,
                    .version = where.version,
                    .writes = writes};
}

static void lower_routine(lowerer *l, const node *n) {
    nest *call = NEW(nest, 1);
    solver generated = solver_for(n);
    *call = (nest){FORM_ROUTINE, .routine = generated.kind ? NULL : n->op->routine, .solver = generated,
                   .wish = n->op->routine->communicates ? FUSE_NEVER : FUSE_FREELY};
    int64_t pieces = routine_pieces(n);
    call->loops[0].extent = pieces, call->loop_count = pieces > 1;
    EACH (operand, n->operands) {
        bool is_whole = operand - n->operands.at < n->op->routine->whole_operands;
        placement from = find_placement(l, *operand);
        if (!from.buffer || !placement_is_row_major((*operand)->shape, from))
            from = store_row_major(l, *operand);
        PUSH(call->accesses, routine_access(*operand, from, is_whole ? 1 : pieces, false));
    }
    EACH (made, n->results)
        PUSH(call->accesses, routine_access(*made, l->destinations[(*made)->id], pieces, true));
    add_nest(l, call);
}

void lower_node(lowerer *l, const node *n) {
    const value *made = n->results.at[0];
    placement to = l->destinations[made->id];
    int count = l->program->nests.count;
    switch (node_primitive(n)) {
    case PRIM_LITERAL: lower_literal(n, to.buffer); break;
    case PRIM_CONCAT: lower_concat(l, n, to); break;
    case PRIM_PLACE:
    case PRIM_FOLD:
    case PRIM_PUT:
    case PRIM_PUT_ADD:
    case PRIM_PUT_MUL:
    case PRIM_PUT_MAX:
    case PRIM_PUT_MIN: lower_update(l, n, to); break;
    case PRIM_REDUCE_SUM:
    case PRIM_REDUCE_PROD:
    case PRIM_REDUCE_MAX:
    case PRIM_REDUCE_MIN: lower_reduction(l, n, to); break;
    case PRIM_SCAN_SUM:
    case PRIM_SCAN_PROD:
    case PRIM_SCAN_MAX:
    case PRIM_SCAN_MIN: lower_scan(l, n, to); break;
    case PRIM_CONTRACT: lower_contraction(l, n, to); break;
    case PRIM_ROUTINE: lower_routine(l, n); break;
    default: store_value(l, made, to); break; // what a body can compute: pointwise ops, views, gathers
    }
    nest *last = added_since(l, count);
    if (last) {
        last->computes.count = 0;
        PUSH(last->computes, made);
    }
    EACH (each, n->results)
        l->loadable[(*each)->id] = as_written_so_far(l, l->destinations[(*each)->id]);
}
