/* Plain gradient descent on a large table changes only the rows that were looked up. Its gradient is a
 * scatter into zeros, so `table + rate * gradient` becomes a scatter into the table, which then costs only
 * those rows.
 *
 * The terms of one row are still summed first, in their order. */
#include "passes/analysis/demands.h"
#include "passes/optimize/optimize.h"
#include "passes/optimize/scatters.h"
#include "trace/arguments.h"
#include "trace/ops/idioms.h"
#include "trace/prefixes.h"

typedef struct row_update {
    const value *table, *rate; /* the rate is one number */
    const node *scatter;
    bool subtracts;
} row_update;

static bool scatters_few_rows(const value *x, const int *uses, const target *machine) {
    enum { FEWEST_ROWS_FOR_AN_ENTRY = 8, SHORTEST_ROW = 8 };
    element start;
    if (node_primitive(x->node) != PRIM_PUT_ADD || uses[x->id] > 1 || x->shape.rank != 2 ||
        get_int(x->node, "dim") != 0 || !constant_of(x->node->operands.at[0], &start) || start.real != 0)
        return false;
    const value *index = get_tensor(x->node, "index");
    return column_of(index, 0) && column_of(index, 0)->shape.at[0] == index->shape.at[0] &&
           index->shape.at[1] == x->shape.at[1] &&
           index->shape.at[0] * FEWEST_ROWS_FOR_AN_ENTRY <= x->shape.at[0] && x->shape.at[0] <= INT32_MAX &&
           x->shape.at[1] >= SHORTEST_ROW && shape_count(x->shape) * dtype_size(x->dtype) > machine->l2_bytes;
}

static bool find_update(const node *n, const int *uses, const target *machine, row_update *found) {
    primitive p = node_primitive(n);
    if ((p != PRIM_ADD && p != PRIM_SUB) || !dtype_is_float(n->results.at[0]->dtype))
        return false;
    const value *step = n->operands.at[1];
    for (int i = 0; i < 2 && node_primitive(step->node) == PRIM_MUL && uses[step->id] == 1; i++) {
        const value *gradient = step->node->operands.at[i], *rate = column_of(step->node->operands.at[!i], 0);
        if (rate && shape_count(rate->shape) == 1 && scatters_few_rows(gradient, uses, machine)) {
            *found = (row_update){n->operands.at[0], rate, gradient->node, p == PRIM_SUB};
            return true;
        }
    }
    return false;
}

static value *add_to_rows(value *base, value *rows, value *x) {
    return ir_put(PRIM_PUT_ADD, base, 0, ir_broadcast(ir_unsqueeze(rows, 1), x->shape), x);
}

/* A rate that is not finite makes nan of the rows without a gradient too. For any other rate this scatter has
 * a count of 0 rows, and so costs nothing. */
static value *spoiled_by_rate(value *table, value *rate, value *is_untouched) {
    value *of_zero = ir_mul(rate, 0);
    value *count = ir_where(ir_reshape(ir_isnan(of_zero), (shape){0}), table->shape.at[0], 0);
    value *terms = ir_where(ir_broadcast(ir_unsqueeze(is_untouched, 1), table->shape), of_zero, 0);
    return add_to_rows(table, ir_iota(is_untouched->shape, 0, FG_I64), ir_prefix(terms, 0, count, ARG(0)));
}

static value *updated(const rewrite *r, const row_update *u) {
    value *table = r->map[u->table->id], *terms = r->map[get_tensor(u->scatter, "x")->id];
    value *rate = u->subtracts ? ir_neg(r->map[u->rate->id]) : r->map[u->rate->id];
    value *rows = ir_flatten(r->map[column_of(get_tensor(u->scatter, "index"), 0)->id]);
    shape all_rows = SHAPE(table->shape.at[0]);

    // The last entry of each row collects the terms of them all. A row with no entry has -1.
    value *entries = ir_iota(rows->shape, 0, FG_I32);
    value *last = ir_put(PRIM_PUT, ir_full(all_rows, FG_I32, -1), 0, rows, entries),
          *collector = ir_take(last, 0, rows);
    value *totals = add_to_rows(ir_like(terms, 0), ir_convert(collector, FG_I64), terms);
    table = add_to_rows(table, rows,
                        ir_where(ir_unsqueeze(ir_eq(collector, entries), 1), ir_mul(totals, rate), -0.0));
    return spoiled_by_rate(table, rate, ir_lt(last, 0));
}

const trace *update_only_rows(const trace *source, const target *machine) {
    const int *uses = count_uses(source);
    row_update found;
    bool has_any = false;
    EACH (n, source->nodes)
        has_any |= find_update(*n, uses, machine, &found);
    if (!has_any || trace_has_counts(source)) // the indices beyond a count would be junk
        return source;
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (n, source->nodes) {
        rewrite_enter(*n);
        if (find_update(*n, uses, machine, &found))
            rewrite_bind(&r, *n, one(updated(&r, &found)));
        else
            rewrite_node(&r, *n);
    }
    return simplify(rewrite_end(&r));
}
