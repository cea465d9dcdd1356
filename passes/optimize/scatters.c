/* Takes the rows of a large scatter in the order of their destinations, as when a graph's nodes each sum what
 * their neighbours send. A row of the destination then comes from memory once, and not for each of its terms.
 * The sort is stable, so each row still gets its terms in the same order, and no bit changes.
 *
 * That pays only if the terms are gathered anyway, so that reordering them takes no more than reordering
 * their indices. */
#include "passes/optimize/scatters.h"

#include "passes/autodiff/graph.h"
#include "passes/optimize/optimize.h"
#include "trace/arguments.h"
#include "trace/ops/idioms.h"
#include "trace/ops/routines.h"

value *column_of(const value *x, int dim) {
    value *column = node_primitive(x->node) == PRIM_BROADCAST ? x->node->operands.at[0] : NULL;
    return column && shape_count(column->shape) == column->shape.at[dim] ? column : NULL;
}

static bool repeats_along(const value *x, int dim) {
    return node_primitive(x->node) == PRIM_BROADCAST && x->node->operands.at[0]->shape.at[dim] == 1;
}

static bool is_gathered(const value *x, int dim, const int *uses, int depth) {
    enum { DEEPEST = 4 };
    primitive p = node_primitive(x->node);
    if (column_of(x, dim) || repeats_along(x, dim))
        return depth > 0;
    if (p == PRIM_TAKE)
        return get_int(x->node, "dim") == dim && column_of(x->node->operands.at[1], dim);
    bool gathered = primitive_is_pointwise(p) && uses[x->id] == 1 && depth < DEEPEST;
    for (int i = 0; gathered && i < x->node->operands.count; i++)
        gathered = is_gathered(x->node->operands.at[i], dim, uses, depth + 1);
    return gathered;
}

static value *reordered(const rewrite *r, const value *x, int dim, value *order) {
    if (repeats_along(x, dim))
        return r->map[x->id];
    if (column_of(x, dim))
        return ir_broadcast(take_slices(r->map[column_of(x, dim)->id], dim, order), x->shape);
    values operands = tuple(x->node->operands.at, x->node->operands.count);
    for (int i = 0; i < operands.count; i++)
        operands.at[i] = node_primitive(x->node) == PRIM_TAKE && i == 0
                             ? r->map[operands.at[i]->id]
                             : reordered(r, operands.at[i], dim, order);
    return apply(x->node->op, args_with_operands(x->node, operands.at)).at[0];
}

/* The column of its indices, if `n` is a scatter that keeps coming back to rows beyond the cache; else NULL.
 */
static const value *indices_to_sort(const node *n, const int *uses, const target *machine) {
    enum { FEWEST_VISITS = 3 };
    if (!primitive_is_put(node_primitive(n)))
        return NULL;
    int dim = (int)get_int(n, "dim");
    const value *made = n->results.at[0], *x = get_tensor(n, "x"),
                *column = column_of(get_tensor(n, "index"), dim);
    bool may_pay = column && dim < made->shape.rank - 1 &&
                   column->shape.at[dim] >= FEWEST_VISITS * made->shape.at[dim] &&
                   shape_count(made->shape) * dtype_size(made->dtype) > 2 * machine->l2_bytes;
    return may_pay && is_gathered(x, dim, uses, 0) ? column : NULL;
}

const trace *sort_scatters(const trace *source, const target *machine) {
    enum { BYTES_WORTH_A_SORT = 512 }; /* that each index moves, in all the scatters that share it */
    const int *uses = count_uses(source);
    int64_t *moved = NEW(int64_t, source->value_count);
    bool sorts = false;
    EACH (n, source->nodes) {
        const value *column = indices_to_sort(*n, uses, machine), *x = column ? get_tensor(*n, "x") : NULL;
        if (column) {
            moved[column->id] += shape_count(x->shape) / shape_count(column->shape) * dtype_size(x->dtype);
            sorts |= moved[column->id] >= BYTES_WORTH_A_SORT;
        }
    }
    if (!sorts)
        return source;
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        const node *n = *each;
        const value *column = indices_to_sort(n, uses, machine);
        if (!column || moved[column->id] < BYTES_WORTH_A_SORT) {
            rewrite_node(&r, n);
            continue;
        }
        rewrite_enter(n);
        int dim = (int)get_int(n, "dim");
        value *order = call_order(ir_flatten(r.map[column->id]), 0, shape_count(column->shape));
        value *index = reordered(&r, get_tensor(n, "index"), dim, order),
              *x = reordered(&r, get_tensor(n, "x"), dim, order);
        rewrite_bind(&r, n, one(ir_put(node_primitive(n), r.map[n->operands.at[0]->id], dim, index, x)));
    }
    return simplify(rewrite_end(&r));
}
