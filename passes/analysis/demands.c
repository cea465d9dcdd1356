#include "passes/analysis/demands.h"

#include "passes/analysis/masks.h"

typedef struct demander {
    cutoffs *needed;
    const cutoffs *masked_terms;
    bool *is_read; /* by id: some reader has been seen, so `needed` counts */
} demander;

static demands find_demands_given(const trace *source, const cutoffs *of_results);

static void need(demander *d, const value *x, cutoffs within) {
    d->needed[x->id] = d->is_read[x->id] ? cutoffs_of_either(d->needed[x->id], within, x->shape) : within;
    d->is_read[x->id] = true;
}

static void need_whole(demander *d, const value *x) {
    need(d, x, (cutoffs){0});
}

/* Loops. */

/* The same cutoffs, but counted by the one of `to` that stands where their count does among `from`. */
static cutoffs recounted(cutoffs list, values from, values to, shape sizes) {
    cutoffs found = {0};
    EACH (each, list)
        for (int i = 0; i < from.count; i++)
            if (from.at[i] == each->count)
                found =
                    cutoffs_with(found, (cutoff){to.at[i], each->scale, each->offset, each->steps}, sizes);
    return found;
}

static values captured_in_body(const loop_call *call) {
    return values_after(parameters_of(call->body), first_captured(call));
}

const cutoffs *demands_on_body(demands found, const node *loop) {
    loop_call call = loop_call_of(loop);
    cutoffs *of_results = NEW(cutoffs, loop->results.count);
    values inside = captured_in_body(&call);
    for (int i = call.carries.count; i < loop->results.count; i++) {
        const value *stack = loop->results.at[i];
        shape sizes = shape_without(stack->shape, 0), sources = shape_without(shape_range(sizes.rank + 1), 0);
        of_results[i] =
            recounted(cutoffs_moved(found.needed[stack->id], sources, sizes), call.captured, inside, sizes);
    }
    return of_results;
}

/* Recurses as deep as loops nest. */
static void need_for_loop(demander *d, const node *n) {
    loop_call call = loop_call_of(n);
    demands in_body = find_demands_given(call.body, demands_on_body((demands){d->needed}, n));
    values parameters = parameters_of(call.body), inside = captured_in_body(&call);
    for (int i = 0; i < parameters.count; i++) {
        const value *x = n->operands.at[i], *given = parameters.at[i];
        cutoffs needed = recounted(in_body.needed[given->id], inside, call.captured, given->shape);
        if (i < call.carries.count && d->is_read[n->results.at[i]->id]) { // the loop may take no step
            need(d, x, d->needed[n->results.at[i]->id]);
        } else if (i >= call.carries.count && i < first_captured(&call)) {
            needed = cutoffs_moved(needed, shape_inserted(shape_range(given->shape.rank), 0, -1), x->shape);
            if (call.steps)
                needed = cutoffs_of_both(needed, cutoffs_along(0, call.steps, x->shape), x->shape);
        }
        need(d, x, needed);
    }
    if (call.steps)
        need_whole(d, call.steps);
}

/* Primitives. Each of these is given how much of the result is `needed`. */

/* For an operand of a gather or a scatter, which has the result's indices along all but its `dim`. */
static cutoffs beside_indexed_dim(const node *n, cutoffs needed, const value *x) {
    return cutoffs_moved(needed, shape_with(shape_range(x->shape.rank), (int)get_int(n, "dim"), -1),
                         x->shape);
}

cutoffs demand_on_terms(const node *n, cutoffs needed) {
    primitive p = node_primitive(n);
    const value *x = p == PRIM_PLACE ? n->operands.at[1] : terms_of_sum(n);
    if (primitive_is_put(p))
        return beside_indexed_dim(n, needed, x);
    if (p == PRIM_PLACE || p == PRIM_FOLD) {
        index_map map = index_map_of(n);
        return cutoffs_of_part(needed, &map, x->shape);
    }
    shape kept = kept_dims(n), sources = shape_filled(x->shape.rank, -1);
    for (int i = 0; i < kept.rank; i++)
        sources.at[kept.at[i]] = i;
    return cutoffs_moved(needed, sources, x->shape);
}

/* A reduction, a fold, a put or a `place`. The last two have a base, and a put has indices. */
static void need_for_terms(demander *d, const node *n, cutoffs needed) {
    bool has_base = n->operands.count > 1;
    cutoffs of_terms = cutoffs_of_both(d->masked_terms[n->results.at[0]->id], demand_on_terms(n, needed),
                                       n->operands.at[has_base]->shape);
    for (int i = 0; i < n->operands.count; i++)
        need(d, n->operands.at[i], has_base && i == 0 ? needed : of_terms);
}

static void need_for_contraction(demander *d, const node *n, cutoffs needed) {
    equation e = equation_of(n);
    for (int i = 0; i < 2; i++) {
        shape sizes = n->operands.at[i]->shape;
        cutoffs summed =
            cutoffs_by_letters(d->masked_terms[n->results.at[0]->id], e.term[0], e.term[i], sizes);
        need(d, n->operands.at[i],
             cutoffs_of_both(summed, cutoffs_by_letters(needed, e.term[2], e.term[i], sizes), sizes));
    }
}

static void need_for_concat(demander *d, const node *n, cutoffs needed) {
    int dim = (int)get_int(n, "dim");
    int64_t start = 0;
    EACH (part, n->operands) {
        need(d, *part, cutoffs_shifted(needed, dim, start, (*part)->shape));
        start += (*part)->shape.at[dim];
    }
}

static void need_for_node(demander *d, const node *n) {
    primitive p = node_primitive(n);
    value *const *x = n->operands.at;
    cutoffs needed = n->results.count ? d->needed[n->results.at[0]->id] : (cutoffs){0};
    if (node_is_loop(n)) {
        need_for_loop(d, n);
    } else if (p == PRIM_PREFIX) {
        need(d, x[0], cutoffs_of_both(needed, cutoffs_of_prefix(n), x[0]->shape));
        need_whole(d, x[1]);
    } else if (primitive_is_view(p)) {
        need(d, x[0], cutoffs_before_view(needed, n));
    } else if (p == PRIM_TAKE) {
        need(d, x[0], beside_indexed_dim(n, needed, x[0]));
        need(d, x[1], needed);
    } else if (primitive_is_reduction(p) || primitive_is_put(p) || p == PRIM_FOLD || p == PRIM_PLACE) {
        need_for_terms(d, n, needed);
    } else if (p == PRIM_CONTRACT) {
        need_for_contraction(d, n, needed);
    } else if (p == PRIM_CONCAT) {
        need_for_concat(d, n, needed);
    } else { // each element of a scan is made from those before it, which are within any cutoff that it is
        EACH (operand, n->operands)
            need(d, *operand, primitive_is_pointwise(p) || primitive_is_scan(p) ? needed : (cutoffs){0});
    }
}

/* `of_results` may be NULL, if they are needed whole. */
static demands find_demands_given(const trace *source, const cutoffs *of_results) {
    demander d = {NEW(cutoffs, source->value_count), follow_masks(source).masked_terms,
                  NEW(bool, source->value_count)};
    for (int i = 0; i < source->results.count; i++)
        need(&d, source->results.at[i].value, of_results ? of_results[i] : (cutoffs){0});
    EACH (input, source->parameters)
        if (input->final)
            need_whole(&d, input->final);
    for (int index = source->nodes.count - 1; index >= 0; index--)
        need_for_node(&d, source->nodes.at[index]);
    return (demands){d.needed, d.masked_terms};
}

static bool has_count(const node *n) {
    return node_primitive(n) == PRIM_PREFIX || (node_is_loop(n) && is_given(n, "steps"));
}

bool trace_has_counts(const trace *t) {
    return find_nested_node(t, has_count);
}

demands find_demands(const trace *source) {
    if (trace_has_counts(source))
        return find_demands_given(source, NULL);
    const cutoffs *none = NEW(cutoffs, source->value_count);
    return (demands){none, none};
}

bool prefix_is_implied(demands found, const node *prefix) {
    cutoffs own = cutoffs_of_prefix(prefix); // there is none along a dim of size 1
    return (own.count || node_is_marker(prefix)) &&
           cutoffs_lie_within(found.needed[prefix->results.at[0]->id], own);
}
