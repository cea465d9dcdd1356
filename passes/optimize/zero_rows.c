/* Leaves the rows of a gradient that are all zeros out of its products. Those are the rows of a batch's
 * padding, and nearly all of a last layer's if the loss reads only one token of each sentence.
 *
 * Which rows they are is found at run time. The others, the live rows, are gathered at the start of a buffer,
 * and the product stops at their count. The answers stay those of the whole product, though zero times an
 * infinity is nan:
 *
 *   - In `gradient @ weight`, all dead rows give the same result. So one of them is multiplied too.
 *   - In `t(gradient) @ input`, a dead row adds zero times its row of the input. That is still added, but it
 *     is the same for every row of the result. */
#include "passes/analysis/demands.h"
#include "passes/analysis/work.h"
#include "passes/optimize/optimize.h"
#include "trace/ops/idioms.h"

#include <string.h>

/* One of the two products in the backward of a linear layer. A row of the gradient is along its last dim. */
typedef struct layer_product {
    value *gradient, *other;
    equation letters;
    bool sums_rows; /* so `other` is the layer's input, and not its weight */
    shape rows;     /* the gradient's other dims */
    cutoffs real;   /* by those dims: the rows beyond these are left out in any case */
} layer_product;

/* Recognizing one. */

/* Without the masks and markers that keep all of the real rows. */
static value *bare(value *x, cutoffs real) {
    real = cutoffs_moved(real, shape_with(shape_range(x->shape.rank), x->shape.rank - 1, -1), x->shape);
    while (node_primitive(x->node) == PRIM_PREFIX && cutoffs_of_prefix(x->node).count &&
           cutoffs_lie_within(real, cutoffs_of_prefix(x->node)))
        x = x->node->operands.at[0];
    return x;
}

/* Reverse mode makes the gradient the first operand. */
static bool find_product(const rewrite *r, const node *n, demands found, layer_product *p) {
    if (node_primitive(n) != PRIM_CONTRACT || !n->backward || !dtype_is_float(n->results.at[0]->dtype))
        return false;
    *p = (layer_product){n->operands.at[0], n->operands.at[1], equation_of(n)};
    const char *own = p->letters.term[0], *other = p->letters.term[1], *result = p->letters.term[2];
    int count = p->gradient->shape.rank - 1;
    if (count < 1)
        return false;
    p->sums_rows = strchr(result, own[count]);
    bool fits = p->sums_rows ? strlen(result) == 2 && p->other->shape.rank == count + 1 &&
                                   !strncmp(own, other, (size_t)count) && other[count] != own[count]
                             : p->other->shape.rank == 2 && !strncmp(own, result, (size_t)count) &&
                                   result[count] && !strchr(own, result[count]);
    if (!fits)
        return false;
    p->rows = shape_part(p->gradient->shape, 0, count);
    int id = n->results.at[0]->id;
    cutoffs all = p->sums_rows ? found.masked_terms[id] : found.needed[id];
    EACH (each, all)
        if (!each->steps.at[count] && r->map[each->count->id])
            p->real = cutoffs_of_both(p->real, cutoffs_moved((cutoffs){each, 1}, shape_range(count), p->rows),
                                      p->rows);
    p->gradient = bare(p->gradient, p->real);
    p->other = p->sums_rows ? bare(p->other, p->real) : p->other;
    return true;
}

/* Whether to look. Finding and gathering the rows costs a few percent, so it is done only where the program
 * gives reason to expect dead ones. */

static bool has_batch_letter(const node *contraction) {
    equation letters = equation_of(contraction);
    for (const char *letter = letters.term[2]; *letter; letter++)
        if (strchr(letters.term[0], *letter) && strchr(letters.term[1], *letter))
            return true;
    return false;
}

/* Whether `x` differs between the items of a batch and along some other dim, and is repeated along a third.
 * Of the scores of attention, a reduction's result has the same form, but that is made from the scores. */
static bool has_form_of_padding_mask(const value *x) {
    while (node_primitive(x->node) == PRIM_PERMUTE || node_primitive(x->node) == PRIM_RESHAPE)
        x = x->node->operands.at[0];
    if (node_primitive(x->node) != PRIM_BROADCAST || x->shape.rank < 4)
        return false;
    shape distinct = x->node->operands.at[0]->shape;
    return distinct.at[0] > 1 && distinct.at[1] == 1 && shape_count(distinct) > distinct.at[0];
}

/* Attention that masks each item of a batch in its own way, but all heads alike, is there to hide padding. */
static bool masks_padding(const trace *source) {
    bool *is_score = NEW(bool, source->value_count);
    EACH (each, source->nodes) {
        const node *n = *each;
        primitive p = node_primitive(n);
        bool reads_scores = false, reads_mask = false;
        EACH (x, n->operands) {
            reads_scores |= is_score[(*x)->id];
            reads_mask |= !is_score[(*x)->id] && has_form_of_padding_mask(*x);
        }
        if (reads_scores && reads_mask && (p == PRIM_ADD || p == PRIM_WHERE))
            return true;
        if (p == PRIM_CONTRACT)
            is_score[n->results.at[0]->id] = has_batch_letter(n);
        else if (primitive_is_pointwise(p) || primitive_is_view(p) || p == PRIM_PREFIX)
            is_score[n->results.at[0]->id] = reads_scores;
    }
    return false;
}

/* The gradient of a slice that takes at most half of the rows. */
static bool places_few_rows(const node *n) {
    if (node_primitive(n) != PRIM_PLACE || !constant_of(n->operands.at[0], &(element){0}))
        return false;
    shape whole = n->operands.at[0]->shape, part = n->operands.at[1]->shape;
    return whole.at[whole.rank - 1] == part.at[part.rank - 1] && 2 * shape_count(part) <= shape_count(whole);
}

/* By id: whether a gradient comes from such a slice alone, by ops that do not mix rows. */
static bool *find_sliced_gradients(const trace *source) {
    bool *is_sliced = NEW(bool, source->value_count), *is_mixed = NEW(bool, source->value_count);
    EACH (each, source->nodes) {
        const node *n = *each;
        if (!n->backward || n->results.count != 1)
            continue;
        int id = n->results.at[0]->id;
        EACH (x, n->operands) {
            is_sliced[id] |= is_sliced[(*x)->id];
            is_mixed[id] |= is_mixed[(*x)->id];
        }
        is_mixed[id] |= is_sliced[id] && node_primitive(n) == PRIM_CONTRACT && has_batch_letter(n);
        is_sliced[id] = !is_mixed[id] && (is_sliced[id] || places_few_rows(n));
    }
    return is_sliced;
}

/* A row costs a multiplication for each pair of an input and an output, and a few copies of each. */
static bool pays(const layer_product *p, const target *machine) {
    enum { FEWEST_ROWS = 64, PAIRS_FOR_A_VECTOR_BYTE = 3 };
    double width = (double)p->gradient->shape.at[p->rows.rank];
    double others =
        (double)shape_count(p->other->shape) / (p->sums_rows ? (double)shape_count(p->rows) : width);
    return shape_count(p->rows) >= FEWEST_ROWS && !multiplies_in_bf16(p->gradient, machine) &&
           width * others >= (width + others) * PAIRS_FOR_A_VECTOR_BYTE * machine->vector_bytes;
}

/* Rewriting one. The two products of a layer find the same rows, and `simplify` then merges that work. */

/* Some of the rows, numbered in order. */
typedef struct selection {
    value *count; /* 0-dim */
    value *slots; /* for each row, in one dim: its number if it is selected, and else `count` */
} selection;

static selection selection_of(value *is_chosen) {
    value *chosen = ir_flatten(is_chosen), *ones = ir_convert(chosen, FG_I64);
    value *so_far = ir_scan(PRIM_SCAN_SUM, ones, 0);
    value *count = ir_pick(so_far, 0, so_far->shape.at[0] - 1);
    return (selection){count, ir_where(chosen, ir_sub(so_far, 1), count)};
}

/* The number of the row that comes to each slot, if any does. Rows that are not real go to a spare one. */
static value *rows_by_slot(selection s, value *is_real) {
    shape all = s.slots->shape;
    value *slots = ir_where(ir_flatten(is_real), s.slots, all.at[0]);
    return ir_corner(ir_put(PRIM_PUT, ir_full(SHAPE(all.at[0] + 1), FG_I64, 0), 0, slots, ir_positions(all)),
                     all);
}

static value *real_rows(const rewrite *r, const layer_product *p) {
    value *is_real = ir_full(p->rows, FG_BOOL, true);
    EACH (each, p->real) {
        value *position = ir_full(p->rows, FG_I64, (double)each->offset);
        for (int dim = 0; dim < p->rows.rank; dim++)
            position = ir_add(position, ir_mul(ir_iota(p->rows, dim, FG_I64), each->steps.at[dim]));
        is_real = ir_and(is_real, ir_lt(position, ir_mul(r->map[each->count->id], each->scale)));
    }
    return is_real;
}

/* The rows of `x`, a value of the source, that `order` lists. */
static value *gathered(const rewrite *r, const layer_product *p, const value *x, value *order) {
    value *marked = apply_markers(r->map[x->id], p->real, r->map);
    return take_slices(ir_reshape(marked, SHAPE(shape_count(p->rows), x->shape.at[p->rows.rank])), 0, order);
}

/* The dims of the rows stay apart, so that readers can still say how far they need each. */
static value *spread_out(value *compact, value *slots, shape rows) {
    int last = rows.rank - 1;
    shape sizes = shape_joined(rows, SHAPE(compact->shape.at[1]));
    return ir_take(ir_broadcast(compact, shape_with(sizes, last, compact->shape.at[0])), last,
                   ir_broadcast(ir_unsqueeze(ir_reshape(slots, rows), rows.rank), sizes));
}

static value *with_live_rows(const rewrite *r, const layer_product *p) {
    const char *own = p->letters.term[0], *other = p->letters.term[1], *result = p->letters.term[2];
    int last = p->rows.rank;
    value *is_real = real_rows(r, p);
    value *sizes = ir_reduce(PRIM_REDUCE_SUM, ir_abs(r->map[p->gradient->id]), SHAPE(last));
    value *is_live = ir_ne(apply_markers(sizes, p->real, r->map), 0);
    selection live = selection_of(ir_and(is_real, is_live));
    value *order = rows_by_slot(live, is_real), *gradient = gathered(r, p, p->gradient, order);
    if (!p->sums_rows) {
        const char *terms = format("%c%c,%s->%c%c", own[0], own[last], other, own[0], result[last]);
        value *compact = ir_contract(gradient, r->map[p->other->id], terms);
        return spread_out(ir_prefix(compact, 0, ir_add(live.count, 1), arg_none()), live.slots, p->rows);
    }
    value *product = ir_contract(ir_prefix(gradient, 0, live.count, ARG(0)),
                                 ir_prefix(gathered(r, p, p->other, order), 0, live.count, ARG(0)),
                                 format("%c%c,%c%c->%s", own[0], own[last], own[0], other[last], result));
    selection dead = selection_of(ir_and(is_real, ir_not(is_live)));
    value *terms = ir_mul(gathered(r, p, p->other, rows_by_slot(dead, is_real)), 0);
    value *of_dead = ir_reduce(PRIM_REDUCE_SUM, ir_prefix(terms, 0, dead.count, ARG(0)), SHAPE(0));
    return ir_add(product, along_dim(of_dead, result[1] == other[last], 2));
}

const trace *skip_zero_rows(const trace *source, const target *machine) {
    bool is_padded = masks_padding(source), has_any = is_padded;
    EACH (n, source->nodes)
        has_any |= (*n)->backward && places_few_rows(*n);
    if (!has_any)
        return source;
    const bool *is_sliced = find_sliced_gradients(source);
    demands found = find_demands(source);
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    bool has_changed = false;
    EACH (n, source->nodes) {
        layer_product p;
        if (find_product(&r, *n, found, &p) && (is_padded || is_sliced[p.gradient->id]) &&
            pays(&p, machine)) {
            rewrite_enter(*n);
            rewrite_bind(&r, *n, one(with_live_rows(&r, &p)));
            has_changed = true;
        } else {
            rewrite_node(&r, *n);
        }
    }
    const trace *made = rewrite_end(&r);
    return has_changed ? simplify(made) : source;
}
