#include "passes/kernels/body.h"

#include <stdlib.h>
#include <string.h>

void body_add_loop(body_builder *b, int dim, int64_t extent, bool serial) {
    if (extent == 1)
        return;
    int l = b->nest->loop_count++;
    b->nest->loops[l] = (loop){extent, serial};
    b->walks[l].dim = dim;
    b->walks[l].weight = 1;
}

affine body_affine(const body_builder *b, int64_t offset, const int64_t *strides) {
    affine at = {.offset = offset};
    for (int l = 0; l < b->nest->loop_count; l++)
        at.stride[l] = b->walks[l].weight * strides[b->walks[l].dim];
    return at;
}

bool body_must_restart(body_builder *b) {
    if (!b->spoiled)
        return false;
    b->nest->accesses.count = b->nest->body.count = 0;
    b->spoiled = false;
    return true;
}

/* Splits a loop that steps by `steps` through a dim of `size` and past its end, where it wraps around. */
static bool split_at_wrap(body_builder *b, const affine *steps, int64_t size) {
    enum { LOOPS_FOR_LATER = 8 }; // tiling and blocking add some
    for (int l = 0; l < b->nest->loop_count && b->nest->loop_count < MAX_LOOPS - LOOPS_FOR_LATER; l++) {
        int64_t step = llabs(steps->stride[l]), extent = b->nest->loops[l].extent;
        if (step == 0 || size % step != 0 || extent <= size / step || extent % (size / step) != 0)
            continue;
        nest_split_loop(b->nest, l, size / step);
        memmove(&b->walks[l + 1], &b->walks[l], (MAX_LOOPS - 1 - l) * sizeof *b->walks);
        b->walks[l].weight *= size / step;
        return true;
    }
    return false;
}

/* Takes the index along the innermost dim, of `size`, off `position`. False if a loop would carry out of it.
 */
static bool take_digit(const nest *n, affine *position, int64_t size, affine *digit) {
    *digit = (affine){.offset = position->offset % size};
    position->offset /= size;
    int64_t least = digit->offset, most = digit->offset;
    for (int l = 0; l < n->loop_count; l++) {
        digit->stride[l] = position->stride[l] % size;
        position->stride[l] /= size;
        *(digit->stride[l] < 0 ? &least : &most) += digit->stride[l] * (n->loops[l].extent - 1);
    }
    return least >= 0 && most < size;
}

/* Where the element of `x` at `position` is, if its elements are at `where`. */
static affine locate(body_builder *b, const value *x, affine position, placement where) {
    affine at = {.offset = where.offset};
    for (int dim = x->shape.rank - 1; dim >= 0 && !b->spoiled;) {
        int64_t size = x->shape.at[dim], stride = where.strides.at[dim];
        for (dim--;
             dim >= 0 && (size == 1 || x->shape.at[dim] == 1 || where.strides.at[dim] == stride * size);
             dim--) {
            stride = size == 1 ? where.strides.at[dim] : stride; // dims that continue each other count as one
            size *= x->shape.at[dim];
        }
        affine digit;
        b->spoiled = !take_digit(b->nest, &position, size, &digit);
        if (b->spoiled && !split_at_wrap(b, &digit, size))
            store_row_major(b->lowerer, x);
        at.offset += digit.offset * stride;
        for (int l = 0; l < b->nest->loop_count; l++)
            at.stride[l] += digit.stride[l] * stride;
    }
    return at;
}

static int add_read(body_builder *b, opcode code, fg_dtype dtype, const access *from, int index) {
    int which = nest_add_access(b->nest, from);
    return nest_add_instruction(b->nest, (instruction){code, PRIM_NONE, dtype, {index, -1, -1}, which, {0}});
}

static int add_apply(body_builder *b, primitive p, fg_dtype dtype, int first, int second, int third) {
    return nest_add_instruction(b->nest,
                                (instruction){OPCODE_APPLY, p, dtype, {first, second, third}, -1, {0}});
}

static int add_view(body_builder *b, const node *view, const affine *position) {
    const value *made = view->results.at[0], *operand = view->operands.at[0];
    if (node_primitive(view) == PRIM_RESHAPE)
        return body_value(b, operand, position);
    placement viewed;
    placement_of_view(view, (placement){.strides = dense_strides(operand->shape)}, &viewed);
    affine moved = locate(b, made, *position, viewed);
    return body_value(b, operand, &moved);
}

static int add_take(body_builder *b, const node *take, const affine *position) {
    const value *source = take->operands.at[0];
    int dim = (int)take->args[1].integer;
    placement from = find_placement(b->lowerer, source);
    if (!from.buffer)
        from = store_row_major(b->lowerer, source);
    access read = {from.buffer, .index_stride = from.strides.at[dim], .limit = source->shape.at[dim]};
    from.strides.at[dim] = 0;
    read.at = locate(b, take->results.at[0], *position, from);
    return add_read(b, OPCODE_LOAD, source->dtype, &read, body_value(b, take->operands.at[1], position));
}

/* Which operand of a sum is a product to fuse into it, or -1. This depends on the trace alone, so a value
 * that several nests compute is rounded alike in all. */
static int fused_operand(const lowerer *l, const node *n) {
    if ((node_primitive(n) != PRIM_ADD && node_primitive(n) != PRIM_SUB) ||
        !dtype_is_float(n->results.at[0]->dtype))
        return -1;
    for (int i = 1; i >= 0; i--) {
        const value *x = n->operands.at[i];
        if (node_primitive(x->node) == PRIM_MUL && l->uses[x->id] == 1 && !l->roots[x->id])
            return i;
    }
    return -1;
}

static int add_pointwise(body_builder *b, const node *n, const affine *position) {
    fg_dtype dtype = n->results.at[0]->dtype;
    int in[] = {-1, -1, -1}, fused = fused_operand(b->lowerer, n);
    if (fused < 0) {
        for (int i = 0; i < n->operands.count; i++)
            in[i] = body_value(b, n->operands.at[i], position);
        return add_apply(b, node_primitive(n), dtype, in[0], in[1], in[2]);
    }
    for (int i = 0; i < 2; i++)
        in[i] = body_value(b, n->operands.at[fused]->node->operands.at[i], position);
    in[2] = body_value(b, n->operands.at[!fused], position);
    int *subtracted = &in[fused == 1 ? 0 : 2];
    if (node_primitive(n) == PRIM_SUB)
        *subtracted = add_apply(b, PRIM_NEG, dtype, *subtracted, -1, -1);
    return add_apply(b, PRIM_FMA, dtype, in[0], in[1], in[2]);
}

int body_value(body_builder *b, const value *x, const affine *position) {
    placement stored = b->lowerer->stored[x->id];
    element number;
    if (b->spoiled)
        return -1;
    if (stored.buffer)
        return add_read(b, OPCODE_LOAD, x->dtype,
                        &(access){stored.buffer, .at = locate(b, x, *position, stored)}, -1);
    if (constant_of(x, &number))
        return nest_add_instruction(
            b->nest, (instruction){OPCODE_CONSTANT, PRIM_NONE, x->dtype, {-1, -1, -1}, -1, number});

    primitive p = node_primitive(x->node);
    if (p == PRIM_IOTA)
        return add_read(b, OPCODE_POSITION, x->dtype, &(access){.at = *position}, -1);
    if (p == PRIM_TAKE)
        return add_take(b, x->node, position);
    return primitive_is_view(p) ? add_view(b, x->node, position) : add_pointwise(b, x->node, position);
}

placement find_placement(const lowerer *l, const value *x) {
    if (l->stored[x->id].buffer || !primitive_is_view(node_primitive(x->node)))
        return l->stored[x->id];
    placement viewed, operand = find_placement(l, x->node->operands.at[0]);
    return operand.buffer && placement_of_view(x->node, operand, &viewed) ? viewed : (placement){0};
}

nest *add_transfer(lowerer *l, const transfer *t) {
    body_builder b = {l, .nest = NEW(nest, 1)};
    for (int i = 0; i < t->order.rank; i++) {
        bool serial = false;
        for (int j = 0; j < t->serial.rank; j++)
            serial |= t->serial.at[j] == t->order.at[i];
        body_add_loop(&b, (int)t->order.at[i], t->x->shape.at[t->order.at[i]], serial);
    }
    instruction store = {OPCODE_STORE, t->combine, t->x->dtype, {-1, -1, -1}, -1, {0}};
    do {
        affine position = body_affine(&b, 0, dense_strides(t->x->shape).at);
        store.in[0] = t->index ? body_value(&b, t->index, &position) : -1;
        store.in[1] = body_value(&b, t->x, &position);
    } while (body_must_restart(&b));

    access to = {t->to.buffer, body_affine(&b, t->to.offset, t->to.strides.at), true, t->index_stride,
                 t->limit};
    store.access = nest_add_access(b.nest, &to);
    PUSH(b.nest->body, store);
    PUSH(b.nest->roots, t->x);
    PUSH(l->program->nests, b.nest);
    return b.nest;
}

void store_value(lowerer *l, const value *x, placement to) {
    if (shape_count(x->shape) > 0 && !placement_equal(x->shape, find_placement(l, x), to))
        add_transfer(l, &(transfer){x, to, .order = order_of(x->shape, to.strides)});
}

placement store_row_major(lowerer *l, const value *x) {
    placement dense = new_placement(l->program, x, shape_range(x->shape.rank));
    store_value(l, x, dense);
    return l->stored[x->id] = dense;
}
