/* Reverse mode: visits nodes from last to first, and has each op's rule turn the cotangents of its results
 * into those of its operands.
 *
 * Slices are the exception. Padding each one's cotangent with zeros would make a loop over n rows cost n
 * times the whole tensor, so they wait until all are known and are then assembled at once. */
#include <stdlib.h>

#include "passes/autodiff/loops.h"
#include "passes/autodiff/superseded.h"
#include "passes/autodiff/sweeps.h"
#include "trace/arguments.h"
#include "trace/autograd.h"
#include "trace/build.h"

typedef struct piece {
    const node *slice;
    value *cotangent;
    int dim; /* the only one that it narrows, to a run with a step of 1; or -1 */
} piece;

typedef struct cotangent_sum {
    value *total;
    VECTOR(piece) pieces;
} cotangent_sum;

static cotangent_sum *sum_for(value_table *sums, const value *x) {
    cotangent_sum *sum = table_get(sums, x);
    if (!sum)
        table_set(sums, x, sum = NEW(cotangent_sum, 1));
    return sum;
}

static void add_cotangent(value_table *sums, const value *x, value *term) {
    if (!term)
        return;
    REQUIRE(shape_equal(term->shape, x->shape), FG_ERROR_INTERNAL, "a rule gave %s as the cotangent of %s",
            value_type_text(term), value_type_text(x));
    cotangent_sum *sum = sum_for(sums, x);
    sum->total = ir_accumulate(sum->total, ir_convert(term, x->dtype));
}

static int narrowed_dim(const node *slice) {
    shape whole = slice->operands.at[0]->shape, part = slice->results.at[0]->shape;
    int found = -1;
    for (int dim = 0; dim < whole.rank; dim++) {
        if ((part.at[dim] > 1 && get_arg(slice, "steps").ints[dim] != 1) ||
            (found >= 0 && part.at[dim] != whole.at[dim]))
            return -1;
        if (part.at[dim] != whole.at[dim])
            found = dim;
    }
    return found;
}

static int64_t piece_start(const piece *p) {
    return get_arg(p->slice, "starts").ints[p->dim];
}

static int compare_pieces(const void *first, const void *second) {
    const piece *a = first, *b = second;
    if (piece_start(a) != piece_start(b))
        return piece_start(a) < piece_start(b) ? -1 : 1;
    return a->slice->index - b->slice->index;
}

/* Sorts the pieces, if they are runs along one dim of which any two are equal or disjoint. */
static bool sort_if_disjoint(cotangent_sum *sum) {
    int dim = sum->pieces.at[0].dim;
    EACH (p, sum->pieces)
        if (p->dim < 0 || p->dim != dim || size_is_named(piece_start(p)) ||
            size_is_named(p->slice->operands.at[0]->shape.at[dim]) ||
            size_is_named(p->cotangent->shape.at[dim]))
            return false;
    qsort(sum->pieces.at, (size_t)sum->pieces.count, sizeof(piece), compare_pieces);
    for (const piece *p = sum->pieces.at + 1; p < sum->pieces.at + sum->pieces.count; p++) {
        int64_t gap = piece_start(p) - piece_start(p - 1), length = p[-1].cotangent->shape.at[dim];
        if (gap == 0 ? p->cotangent->shape.at[dim] != length : gap < length)
            return false;
    }
    return true;
}

static value *concat_pieces(const value *x, const cotangent_sum *sum) {
    VECTOR(value *) parts = {0};
    int dim = sum->pieces.at[0].dim;
    int64_t end = 0;
    EACH (p, sum->pieces) {
        if (piece_start(p) < end) {
            parts.at[parts.count - 1] = ir_add(parts.at[parts.count - 1], p->cotangent);
            continue;
        }
        if (piece_start(p) > end)
            PUSH(parts, ir_full(shape_with(x->shape, dim, piece_start(p) - end), x->dtype, 0));
        PUSH(parts, p->cotangent);
        end = piece_start(p) + p->cotangent->shape.at[dim];
    }
    if (end < x->shape.at[dim])
        PUSH(parts, ir_full(shape_with(x->shape, dim, x->shape.at[dim] - end), x->dtype, 0));
    return ir_concat(tuple(parts.at, parts.count), dim);
}

static value *add_piece(const value *x, value *total, const piece *p) {
    shape starts = get_ints(p->slice, "starts"), steps = get_ints(p->slice, "steps");
    if (!total)
        return ir_place(ir_like(x, 0), p->cotangent, starts, steps);
    return ir_place(total, ir_add(ir_slice(total, starts, p->cotangent->shape, steps), p->cotangent), starts,
                    steps);
}

static value *cotangent_of(const value_table *sums, const value *x) {
    cotangent_sum *sum = table_get(sums, x);
    if (!sum)
        return NULL;
    if (sum->pieces.count > 1 && sort_if_disjoint(sum))
        sum->total = ir_accumulate(sum->total, concat_pieces(x, sum));
    else
        EACH (p, sum->pieces)
            sum->total = add_piece(x, sum->total, p);
    sum->pieces.count = 0;
    return sum->total;
}

static bool takes_a_part(const node *n) {
    int64_t count = shape_count(n->results.at[0]->shape);
    return node_primitive(n) == PRIM_SLICE && count > 0 && count != shape_count(n->operands.at[0]->shape);
}

/* For an op that has no `vjp`. */
static value *apply_slope(const node *n, int operand, value *cotangent) {
    if (node_primitive(n) == PRIM_GRAFT)
        return cotangent;
    REQUIRE(n->op->slope, FG_ERROR_UNSUPPORTED, "%s has no derivative", n->op->name);
    return n->op->slope(n, operand, cotangent);
}

static values conjugates(values list) {
    list = tuple(list.at, list.count);
    EACH (x, list)
        *x = *x ? ir_conj(*x) : NULL;
    return list;
}

/* `seen` is `n` as its rules are to see it. */
static void pull_through(const subgraph *graph, value_table *sums, const node *n, const node *seen,
                         values cotangents) {
    if (takes_a_part(n)) {
        cotangent_sum *sum = sum_for(sums, n->operands.at[0]);
        PUSH(sum->pieces, (piece){n, cotangents.at[0], narrowed_dim(n)});
        return;
    }
    bool *wanted = NEW(bool, n->operands.count), any = false;
    for (int i = 0; i < n->operands.count; i++)
        any |= wanted[i] = table_get(&graph->downstream, n->operands.at[i]) && graph->follows(n, i);
    if (!any)
        return;

    // A complex cotangent goes back through the conjugate of the transpose, and these rules only transpose.
    bool conjugating = n->op->flags & OP_HOLOMORPHIC && (n->op->vjp || n->op->slope);
    cotangents = conjugating ? conjugates(cotangents) : cotangents;
    values pulled = {0};
    if (node_is_loop(n)) {
        pulled = pull_back_loop(seen, cotangents, wanted, graph->follows);
    } else if (n->op->vjp) {
        pulled = n->op->vjp(seen, cotangents.at, wanted);
        REQUIRE(pulled.count == n->operands.count, FG_ERROR_INTERNAL,
                "the vjp of %s gave %d cotangents for %d operands", n->op->name, pulled.count,
                n->operands.count);
    } else if (!n->op->slope && !n->op->infer) {
        unfolded parts = unfold(seen);
        pulled = pull_back(parts.results, cotangents, parts.operands, graph->follows, NULL);
    }
    for (int i = 0; i < n->operands.count; i++) {
        value *term = !wanted[i]     ? NULL
                      : pulled.count ? pulled.at[i]
                                     : apply_slope(seen, i, cotangents.at[0]);
        add_cotangent(sums, n->operands.at[i], term && conjugating ? ir_conj(term) : term);
    }
}

static bool reads_older_values(int first_node, int first_id) {
    element ignored;
    for (int index = first_node; index < current_trace->nodes.count; index++)
        EACH (x, current_trace->nodes.at[index]->operands)
            if ((*x)->id < first_id && !constant_of(*x, &ignored))
                return true;
    return false;
}

static values sweep_back(values outputs, values cotangents, values inputs, edge_test *follows,
                         reverse_options options) {
    value_table *freed = options.freed;
    origin where = current_origin;
    bool was_backward = current_trace->backward;
    current_trace->backward = true;
    int first_id = current_trace->value_count; /* older values are the forward's, once the seeds are copied */

    value_table sums = {0}, seeds_of_stops = {0}, stops = {0};
    EACH (stop, options.stops)
        if (*stop)
            table_set(&stops, *stop, *stop);
    values seeded = no_values(outputs.count);
    for (int i = 0; i < outputs.count; i++)
        if (cotangents.at[i]) {
            seeded.at[i] = outputs.at[i];
            add_cotangent(table_get(&stops, outputs.at[i]) ? &seeds_of_stops : &sums, outputs.at[i],
                          freed ? distinct_copy(cotangents.at[i]) : cotangents.at[i]);
        }

    subgraph graph = subgraph_between(inputs, seeded, follows);
    for (int position = graph.nodes.count - 1; position >= 0; position--) {
        const node *n = graph.nodes.at[position];
        current_origin = n->origin;
        current_origin.sweep = where.call;
        current_origin.checkpoint = -abs(n->origin.checkpoint);
        values arrived = no_values(n->results.count);
        bool any = false;
        for (int i = 0; i < arrived.count; i++) {
            const value *y = n->results.at[i];
            arrived.at[i] = cotangent_of(table_get(&stops, y) ? &seeds_of_stops : &sums, y);
            any |= arrived.at[i] != NULL;
        }
        if (!any)
            continue;
        int first_node = current_trace->nodes.count;
        pull_through(&graph, &sums, n, as_rules_see(n, options.superseded), arrived);
        if (freed && reads_older_values(first_node, first_id))
            EACH (y, n->results)
                table_set(freed, *y, *y);
    }

    current_origin = where;
    values gradients = no_values(inputs.count);
    for (int i = 0; i < inputs.count; i++)
        gradients.at[i] = cotangent_of(&sums, inputs.at[i]);
    current_trace->backward = was_backward;
    return gradients;
}

values pull_back(values outputs, values cotangents, values inputs, edge_test *follows, value_table *freed) {
    return sweep_back(outputs, cotangents, inputs, follows, (reverse_options){freed});
}

values pull_back_with(values outputs, values cotangents, values inputs, reverse_options options) {
    return sweep_back(outputs, cotangents, inputs, carries_gradient, options);
}
