#include "passes/kernels/lower/stores.h"

#include "passes/kernels/lower/body.h"

void add_nest(lowerer *l, nest *n) {
    PUSH(l->program->nests, n);
    EACH (a, n->accesses)
        if (a->writes)
            a->version = l->program->nests.count;
}

placement as_written_so_far(const lowerer *l, placement where) {
    where.version = l->program->nests.count;
    return where;
}

placement find_placement(const lowerer *l, const value *x) {
    if (l->loadable[x->id].buffer || !primitive_is_view(node_primitive(x->node)))
        return l->loadable[x->id];
    placement found = find_placement(l, x->node->operands.at[0]);
    return found.buffer && follow_view(x->node, &found.strides, &found.offset) ? found : (placement){0};
}

static bool is_among(int64_t dim, shape dims) {
    bool found = false;
    for (int i = 0; i < dims.rank; i++)
        found |= dims.at[i] == dim;
    return found;
}

void add_storing_nest(lowerer *l, const store_request *request) {
    const value *x = request->x;
    body_builder b = body_begin(l);
    for (int i = 0; i < request->order.rank; i++) {
        int dim = (int)request->order.at[i];
        body_add_loop(&b, dim, x->shape.at[dim], is_among(dim, request->serial_dims));
    }
    int index = NONE, stored = NONE;
    do {
        affine position = body_affine(&b, 0, dense_strides(x->shape).at);
        index = request->index ? body_value(&b, request->index, &position) : NONE;
        stored = body_value(&b, x, &position);
    } while (body_must_restart(&b));

    access to = body_access(&b, request->to);
    to.index_stride = request->index_stride;
    to.index_limit = request->index_limit;
    nest_add_store(b.nest, request->combine, to, index, stored);
    body_add_hints(&b, request->needed);
    body_add_hints_on_indices(&b, request->needed_of_destination, request->indexed_dim);
    body_add_exact_limits(&b, request->masked);
    PUSH(b.nest->computes, x);
    add_nest(l, b.nest);
}

void store_needed_part(lowerer *l, const value *x, placement to, cutoffs needed) {
    if (shape_count(x->shape) > 0 && !placement_equal(x->shape, find_placement(l, x), to))
        add_storing_nest(l,
                         &(store_request){x, to, .order = order_of(x->shape, to.strides), .needed = needed});
}

void store_value(lowerer *l, const value *x, placement to) {
    store_needed_part(l, x, to, needed_of(l, x));
}

placement store_row_major(lowerer *l, const value *x) {
    placement dense = new_placement(l->program, x, shape_range(x->shape.rank));
    store_value(l, x, dense);
    return l->loadable[x->id] = as_written_so_far(l, dense);
}
