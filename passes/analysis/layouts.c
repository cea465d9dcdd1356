/* A parameter has its strides, and most other values take the order of the memory that they are computed
 * from. That is how a convolution's channels-last result stays so through activations and pooling.
 *
 * A contraction can give its result in any order, so it looks the other way: at the parameter or result that
 * it will end up in. A weight's gradient thus lies as the weight does. */
#include "passes/analysis/layouts.h"

#include "trace/arguments.h"

#include <string.h>

/* The number of distinct elements that a value is made of. */
static int64_t count_distinct(shape sizes, shape strides) {
    int64_t count = 1;
    for (int i = 0; i < sizes.rank; i++)
        count *= strides.at[i] ? sizes.at[i] : 1;
    return count;
}

static shape order_of_largest_operand(const node *n, const shape *layouts) {
    const value *largest = NULL;
    int64_t most = 0;
    EACH (operand, n->operands) {
        int64_t distinct = count_distinct((*operand)->shape, layouts[(*operand)->id]);
        if (!largest || distinct > most) {
            largest = *operand;
            most = distinct;
        }
    }
    return order_of(largest->shape, layouts[largest->id]);
}

static bool is_batch_dim(const equation *letters, int dim) {
    char letter = letters->term[2][dim];
    return strchr(letters->term[0], letter) && strchr(letters->term[1], letter);
}

/* Whether the operand that has the result's `dim` is contiguous along it. */
static bool is_read_in_order(const node *n, const equation *letters, int dim, const shape *layouts) {
    int which = strchr(letters->term[1], letters->term[2][dim]) != NULL;
    const char *term = letters->term[which];
    return layouts[n->operands.at[which]->id].at[strchr(term, letters->term[2][dim]) - term] == 1;
}

/* A product is vectorized along its result's innermost dim, which must not be a batch dim. By default that is
 * the last such dim of the equation; or if that is very short, a long one that lies in order. The order that
 * is `wanted` later is taken instead if its innermost dim fills vectors as well, and is as easy to load. */
static shape contraction_order(const node *n, const shape *layouts, shape wanted) {
    enum { TOO_SHORT = 4, LONG_ENOUGH = 32 };
    equation letters = equation_of(n);
    shape sizes = n->results.at[0]->shape, order = shape_range(sizes.rank);
    int usual = sizes.rank - 1, other = wanted.rank ? innermost_dim(sizes, wanted) : -1;
    while (usual >= 0 && (sizes.at[usual] == 1 || is_batch_dim(&letters, usual)))
        usual--;
    if (usual < 0)
        return order;
    for (int dim = usual - 1; dim >= 0 && sizes.at[usual] < TOO_SHORT; dim--)
        if (sizes.at[dim] >= LONG_ENOUGH && !is_batch_dim(&letters, dim) &&
            is_read_in_order(n, &letters, dim, layouts))
            usual = dim;
    if (other >= 0 && other != usual && !is_batch_dim(&letters, other) &&
        sizes.at[other] >= min_i64(sizes.at[usual], LONG_ENOUGH) &&
        is_read_in_order(n, &letters, other, layouts) >= is_read_in_order(n, &letters, usual, layouts))
        return order_of(sizes, wanted);
    return shape_inserted(shape_without(order, usual), sizes.rank - 1, usual);
}

static shape reduction_order(const node *n, const shape *layouts) {
    shape strides = layouts[n->operands.at[0]->id], dims = get_ints(n, "dims");
    for (int i = dims.rank - 1; i >= 0; i--)
        strides = shape_without(strides, (int)dims.at[i]);
    return order_of(n->results.at[0]->shape, strides);
}

/* Whether a gather or a put moves whole runs of the memory of `x`: its index is the same along them. */
static bool moves_runs_of(const node *n, const value *x, const shape *layouts) {
    int inner = innermost_dim(x->shape, layouts[x->id]);
    return inner >= 0 && inner != get_int(n, "dim") && layouts[x->id].at[inner] == 1 &&
           layouts[n->operands.at[1]->id].at[inner] == 0;
}

/* A put has the order of its base. If that is one number, it follows what is put. */
static shape put_order(const node *n, const shape *layouts) {
    const value *base = n->operands.at[0], *x = n->operands.at[2];
    bool follows = count_distinct(base->shape, layouts[base->id]) == 1 && moves_runs_of(n, x, layouts);
    return order_of(base->shape, layouts[(follows ? x : base)->id]);
}

static shape layout_of(const node *n, const value *made, const shape *layouts, shape wanted) {
    primitive p = node_primitive(n);
    shape order = shape_range(made->shape.rank);
    if (primitive_is_view(p)) {
        shape viewed = layouts[n->operands.at[0]->id];
        if (follow_view(n, &viewed, &(int64_t){0}))
            return viewed;
    }
    if (p == PRIM_PREFIX) // most are gone before anything is stored
        return layouts[n->operands.at[0]->id];
    if (p == PRIM_IOTA) // it is in no memory, so it has no preference
        return SHAPE(0);
    if (primitive_is_pointwise(p) || p == PRIM_CONCAT || p == PRIM_PLACE || primitive_is_scan(p))
        order = order_of_largest_operand(n, layouts);
    else if (primitive_is_put(p))
        order = put_order(n, layouts);
    else if (p == PRIM_TAKE && moves_runs_of(n, n->operands.at[0], layouts))
        order = order_of(made->shape, layouts[n->operands.at[0]->id]);
    else if (primitive_is_reduction(p))
        order = reduction_order(n, layouts);
    else if (p == PRIM_FOLD)
        order = order_of(shape_part(n->operands.at[0]->shape, 0, order.rank),
                         shape_part(layouts[n->operands.at[0]->id], 0, order.rank));
    else if (p == PRIM_CONTRACT)
        order = contraction_order(n, layouts, wanted);
    shape strides = strides_in_order(made->shape, order);

    // Pointwise work on numbers and iotas alone reads no memory, so it has no preference either.
    bool in_memory = !primitive_is_pointwise(p);
    EACH (operand, n->operands)
        in_memory |= count_distinct((*operand)->shape, layouts[(*operand)->id]) > 1;
    return in_memory ? strides : shape_filled(strides.rank, 0);
}

/* The strides of an operand that would let `n` make its result with `strides`; of rank 0 if any will do. */
static shape wanted_of_operand(const node *n, int operand, shape strides) {
    primitive p = node_primitive(n);
    shape sizes = n->results.at[0]->shape, reshaped;
    if (primitive_is_pointwise(p) || p == PRIM_CONCAT ||
        ((p == PRIM_PUT_ADD || p == PRIM_PREFIX) && operand == 0))
        return strides;
    if (p == PRIM_PERMUTE)
        return shape_permuted(strides, shape_inverse(get_ints(n, "order")));
    if (p == PRIM_RESHAPE && reshaped_strides(sizes, strides, n->operands.at[0]->shape, &reshaped))
        return reshaped;
    if (p == PRIM_REDUCE_SUM && shape_equal(get_ints(n, "dims"), SHAPE(0))) // of a product's pieces
        return shape_inserted(strides, 0, shape_count(sizes));
    return (shape){0};
}

shape *find_wanted_strides(const trace *source) {
    shape *wanted = NEW(shape, source->value_count);
    EACH (returned, source->results)
        wanted[returned->value->id] = returned->strides;
    EACH (input, source->parameters)
        if (input->final)
            wanted[input->final->id] = input->strides;
    for (int i = source->nodes.count - 1; i >= 0; i--) {
        const node *n = source->nodes.at[i];
        shape strides = n->results.count ? wanted[n->results.at[0]->id] : (shape){0};
        for (int j = 0; j < n->operands.count && strides.rank; j++)
            if (!wanted[n->operands.at[j]->id].rank)
                wanted[n->operands.at[j]->id] = wanted_of_operand(n, j, strides);
    }
    return wanted;
}

shape *choose_layouts(const trace *source) {
    shape *layouts = find_wanted_strides(source); // each is replaced by the choice
    EACH (input, source->parameters)
        layouts[input->value->id] = input->strides;
    EACH (n, source->nodes)
        EACH (made, (*n)->results)
            layouts[(*made)->id] = layout_of(*n, *made, layouts, layouts[(*made)->id]);
    return layouts;
}
