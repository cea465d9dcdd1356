#include "passes/kernels/lower/body.h"

#include "passes/kernels/ir/limits.h"
#include "passes/kernels/lower/stores.h"
#include "trace/arguments.h"

#include <stdlib.h>
#include <string.h>

enum { LOOPS_FOR_LATER = 8 }; /* tiling and blocking add some */

body_builder body_begin(lowerer *l) {
    return (body_builder){l, .nest = NEW(nest, 1)};
}

void body_add_loop(body_builder *b, int dim, int64_t extent, bool serial) {
    if (extent == 1)
        return;
    int l = b->nest->loop_count++;
    b->nest->loops[l] = (loop){extent, serial};
    b->along[l].dim = dim;
    b->along[l].step = 1;
}

void body_add_loops(body_builder *b, shape sizes, shape order) {
    for (int i = 0; i < order.rank; i++)
        body_add_loop(b, (int)order.at[i], sizes.at[order.at[i]], false);
}

affine body_affine(const body_builder *b, int64_t offset, const int64_t *strides) {
    affine at = {.offset = offset};
    for (int l = 0; l < b->nest->loop_count; l++)
        at.stride[l] = b->along[l].step * strides[b->along[l].dim];
    return at;
}

access body_access(const body_builder *b, placement where) {
    return (access){where.buffer, body_affine(b, where.offset, where.strides.at), .version = where.version};
}

bool body_must_restart(body_builder *b) {
    if (!b->is_stale)
        return false;
    b->nest->accesses.count = b->nest->body.count = 0;
    b->is_stale = false;
    return true;
}

/* Splits a loop that takes `index` past the end of a dim of `size`, at the place where it would wrap around.
 * False if there is none that divides evenly there. */
static bool split_at_wrap(body_builder *b, const affine *index, int64_t size) {
    for (int l = 0; l < b->nest->loop_count && b->nest->loop_count < MAX_LOOPS - LOOPS_FOR_LATER; l++) {
        int64_t step = llabs(index->stride[l]), extent = b->nest->loops[l].extent;
        if (step == 0 || size % step != 0 || extent <= size / step || extent % (size / step) != 0)
            continue;
        nest_split_loop(b->nest, l, size / step);
        memmove(&b->along[l + 1], &b->along[l], (MAX_LOOPS - 1 - l) * sizeof *b->along);
        b->along[l].step *= size / step;
        return true;
    }
    return false;
}

/* Divides `position` by the `size` of the innermost dim, term by term, and gives the remainder as the `index`
 * along that dim. That is right only if the index stays within the dim at every step; else this is false. */
static bool take_innermost_index(const nest *n, affine *position, int64_t size, affine *index) {
    *index = (affine){.offset = position->offset % size};
    position->offset /= size;
    int64_t least = index->offset, most = index->offset;
    for (int l = 0; l < n->loop_count; l++) {
        index->stride[l] = position->stride[l] % size;
        position->stride[l] /= size;
        int64_t reach = index->stride[l] * (n->loops[l].extent - 1);
        least += min_i64(reach, 0);
        most += max_i64(reach, 0);
    }
    return least >= 0 && most < size;
}

/* One or more neighbouring dims that continue each other in memory, so that a loop may run across them. */
typedef struct joined_dims {
    int64_t size, stride;
} joined_dims;

/* Joins as many as it can from `*dim` outward, and leaves `*dim` at the first that it did not take. */
static joined_dims join_dims(const shape *sizes, const shape *strides, int *dim) {
    joined_dims joined = {.size = 1};
    for (; *dim >= 0; --*dim) {
        if (joined.size == 1)
            joined.stride = strides->at[*dim];
        else if (sizes->at[*dim] != 1 && strides->at[*dim] != joined.stride * joined.size)
            break;
        joined.size *= sizes->at[*dim];
    }
    return joined;
}

/* The address of the element of `x` at `position`, if its elements lie at `where`. */
static affine locate(body_builder *b, const value *x, affine position, placement where) {
    affine at = {.offset = where.offset};
    for (int dim = x->shape.rank - 1; dim >= 0 && !b->is_stale;) {
        joined_dims joined = join_dims(&x->shape, &where.strides, &dim);
        affine index;
        b->is_stale = !take_innermost_index(b->nest, &position, joined.size, &index);
        if (b->is_stale && !split_at_wrap(b, &index, joined.size))
            store_row_major(b->lowerer, x);
        at.offset += index.offset * joined.stride;
        for (int l = 0; l < b->nest->loop_count; l++)
            at.stride[l] += index.stride[l] * joined.stride;
    }
    return at;
}

static int add_view(body_builder *b, const node *view, const affine *position) {
    const value *made = view->results.at[0], *operand = view->operands.at[0];
    if (node_primitive(view) == PRIM_RESHAPE)
        return body_value(b, operand, position);
    // A position in the operand is the address that the element would have if the operand were row-major.
    placement within_operand = {.strides = dense_strides(operand->shape)};
    follow_view(view, &within_operand.strides, &within_operand.offset);
    affine moved = locate(b, made, *position, within_operand);
    return body_value(b, operand, &moved);
}

/* Whether a gather takes whole rows, often, from memory that has them as columns. Each element of a row would
 * then come from a cache line of its own, so a transposed copy pays. */
static bool takes_columns(const lowerer *l, const node *take, placement from) {
    enum { LONG_ROW = 8 };
    const value *source = take->operands.at[0], *index = take->operands.at[1];
    int dim = (int)get_int(take, "dim"), last = source->shape.rank - 1;
    return dim == last - 1 && from.strides.at[dim] == 1 && from.strides.at[last] > 1 &&
           source->shape.at[last] >= LONG_ROW && l->layouts[index->id].at[last] == 0 &&
           index->shape.at[dim] >= source->shape.at[dim];
}

static int add_take(body_builder *b, const node *take, const affine *position) {
    const value *source = take->operands.at[0];
    int dim = (int)get_int(take, "dim");
    placement from = find_placement(b->lowerer, source);
    if (!from.buffer || takes_columns(b->lowerer, take, from))
        from = store_row_major(b->lowerer, source);
    access read = {from.buffer, .index_stride = from.strides.at[dim], .index_limit = source->shape.at[dim],
                   .version = from.version};
    from.strides.at[dim] = 0;
    read.at = locate(b, take->results.at[0], *position, from);
    return nest_add_load(b->nest, source->dtype, &read, body_value(b, take->operands.at[1], position));
}

/* `inside` at the steps whose `position` is below `end`, an i64, and `fill` at the others. Positions are
 * compared as i32 where they fit, since a vector then has as many of them as of floats. */
static int add_mask(nest *n, const affine *position, int end, int inside, element fill) {
    int64_t least = position->offset, most = position->offset;
    for (int l = 0; l < n->loop_count; l++)
        *(position->stride[l] < 0 ? &least : &most) += position->stride[l] * (n->loops[l].extent - 1);
    fg_dtype counted = least >= INT32_MIN && most < INT32_MAX ? FG_I32 : FG_I64,
             dtype = n->body.at[inside].dtype;
    if (counted == FG_I32) {
        int lowest = nest_add_constant(n, FG_I64, (element){.integer = INT32_MIN});
        int highest = nest_add_constant(n, FG_I64, (element){.integer = INT32_MAX});
        end = nest_add_apply(n, PRIM_MAXIMUM, FG_I64, end, lowest, NONE);
        end = nest_add_apply(n, PRIM_MINIMUM, FG_I64, end, highest, NONE);
        end = nest_add_apply(n, PRIM_CONVERT, FG_I32, end, NONE, NONE);
    }
    int is_within = nest_add_apply(n, PRIM_LT, FG_BOOL, nest_add_position(n, counted, position), end, NONE);
    return nest_add_apply(n, PRIM_WHERE, dtype, is_within, inside, nest_add_constant(n, dtype, fill));
}

static int add_prefix(body_builder *b, const node *mask, const affine *position) {
    const value *x = get_tensor(mask, "input");
    placement along_dim = {.strides =
                               shape_with(shape_filled(x->shape.rank, 0), (int)get_int(mask, "dim"), 1)};
    affine index = locate(b, mask->results.at[0], *position, along_dim);
    int inside = body_value(b, x, position), count = body_value(b, get_tensor(mask, "count"), &(affine){0});
    return b->is_stale
               ? NONE
               : add_mask(b->nest, &index, count, inside, arg_element(get_arg(mask, "fill"), x->dtype));
}

/* Which operand of a sum is a multiplication to fuse into it, or NONE. This depends on the trace alone, so a
 * value that several nests compute is rounded alike in all. */
static int fused_operand(const lowerer *l, const node *n) {
    if ((node_primitive(n) != PRIM_ADD && node_primitive(n) != PRIM_SUB) ||
        !dtype_is_float(n->results.at[0]->dtype))
        return NONE;
    for (int i = 1; i >= 0; i--) {
        const value *x = n->operands.at[i];
        if (node_primitive(x->node) == PRIM_MUL && l->uses[x->id] == 1 && !l->is_stored[x->id])
            return i;
    }
    return NONE;
}

static int add_multiply_add(body_builder *b, const node *sum, int fused, const affine *position) {
    fg_dtype dtype = sum->results.at[0]->dtype;
    values factors = sum->operands.at[fused]->node->operands;
    int left = body_value(b, factors.at[0], position);
    int right = body_value(b, factors.at[1], position);
    int term = body_value(b, sum->operands.at[!fused], position);
    if (node_primitive(sum) == PRIM_SUB) { // c - a b is (-a) b + c, and a b - c is a b + (-c)
        int *subtracted = fused == 1 ? &left : &term;
        *subtracted = nest_add_apply(b->nest, PRIM_NEG, dtype, *subtracted, NONE, NONE);
    }
    return nest_add_apply(b->nest, PRIM_FMA, dtype, left, right, term);
}

static int add_pointwise(body_builder *b, const node *n, const affine *position) {
    int fused = fused_operand(b->lowerer, n);
    if (fused != NONE)
        return add_multiply_add(b, n, fused, position);
    int in[MAX_INPUTS] = {NONE, NONE, NONE};
    for (int i = 0; i < n->operands.count; i++)
        in[i] = body_value(b, n->operands.at[i], position);
    return nest_add_apply(b->nest, node_primitive(n), n->results.at[0]->dtype, in[0], in[1], in[2]);
}

int body_value(body_builder *b, const value *x, const affine *position) {
    if (b->is_stale)
        return NONE;
    placement from = b->lowerer->loadable[x->id];
    if (from.buffer) {
        access read = {from.buffer, locate(b, x, *position, from), .version = from.version};
        return nest_add_load(b->nest, x->dtype, &read, NONE);
    }
    element number;
    if (constant_of(x, &number))
        return nest_add_constant(b->nest, x->dtype, number);

    primitive p = node_primitive(x->node);
    if (p == PRIM_IOTA)
        return nest_add_position(b->nest, x->dtype, position);
    if (p == PRIM_TAKE)
        return add_take(b, x->node, position);
    if (p == PRIM_PREFIX)
        return add_prefix(b, x->node, position);
    return primitive_is_view(p) ? add_view(b, x->node, position) : add_pointwise(b, x->node, position);
}

/* Cutoffs. */

/* Its buffer is NULL if the nests so far have not stored it. */
static access count_access(const body_builder *b, const cutoff *c) {
    placement found = find_placement(b->lowerer, b->lowerer->source.values[c->count->id]);
    return (access){found.buffer, {found.offset}, .version = found.version};
}

int body_zero_beyond(body_builder *b, const cutoff *by, int inside) {
    nest *n = b->nest;
    access count = count_access(b, by);
    affine position = body_affine(b, by->offset, by->steps.at);
    int scale = nest_add_constant(n, FG_I64, (element){.integer = by->scale});
    int end = nest_add_apply(n, PRIM_MUL, FG_I64, nest_add_load(n, FG_I64, &count, NONE), scale, NONE);
    return add_mask(n, &position, end, inside, (element){0});
}

static void add_limit(body_builder *b, const cutoff *c, access limit) {
    access count = count_access(b, c);
    limit.at = body_affine(b, c->offset, c->steps.at);
    limit.limit_scale = c->scale;
    REQUIRE(count.buffer || !limit.is_exact, FG_ERROR_INTERNAL, "a sum comes before its count");
    if (count.buffer)
        nest_add_limit(b->nest, limit, count);
}

void body_add_hints(body_builder *b, cutoffs list) {
    EACH (each, list)
        add_limit(b, each, (access){0});
}

void body_add_exact_limits(body_builder *b, cutoffs list) {
    EACH (each, list)
        add_limit(b, each, (access){.is_exact = true});
}

void body_add_hints_on_indices(body_builder *b, cutoffs needed, int dim) {
    EACH (each, needed) {
        cutoff at_first_index = {each->count, each->scale, each->offset, shape_with(each->steps, dim, 0)};
        if (each->steps.at[dim])
            add_limit(b, &at_first_index, (access){.index_stride = each->steps.at[dim]});
    }
}
