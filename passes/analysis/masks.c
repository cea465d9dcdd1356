#include "passes/analysis/masks.h"

#include <string.h>

/* What is known of a value: each element beyond one of these cutoffs is `number`. */
typedef struct filling {
    cutoffs beyond;
    element number;
} filling;

/* The cutoffs beyond which `x` is `number`. */
static cutoffs filled_with(const filling *known, const value *x, element number) {
    element has = known[x->id].number;
    bool is_same = dtype_is_float(x->dtype) ? has.real == number.real : has.integer == number.integer;
    return is_same ? known[x->id].beyond : (cutoffs){0};
}

static cutoffs zeros_of(const filling *known, const value *x) {
    return filled_with(known, x, (element){0});
}

shape kept_dims(const node *reduction) {
    shape kept = shape_range(reduction->operands.at[0]->shape.rank), dims = get_ints(reduction, "dims");
    for (int i = dims.rank - 1; i >= 0; i--)
        kept = shape_without(kept, (int)dims.at[i]);
    return kept;
}

static filling fill_prefix(const filling *known, const node *n) {
    const value *x = n->operands.at[0];
    if (node_is_marker(n))
        return known[x->id];
    element number = arg_element(get_arg(n, "fill"), x->dtype);
    return (filling){cutoffs_of_both(cutoffs_of_prefix(n), filled_with(known, x, number), x->shape), number};
}

static filling fill_concat(const filling *known, const node *n) {
    shape sizes = n->results.at[0]->shape;
    int dim = (int)get_int(n, "dim");
    filling found = known[n->operands.at[0]->id];
    int64_t start = 0;
    EACH (part, n->operands) {
        cutoffs in_place = cutoffs_shifted(filled_with(known, *part, found.number), dim, -start, sizes);
        found.beyond = cutoffs_of_either(found.beyond, in_place, sizes);
        start += (*part)->shape.at[dim];
    }
    return found;
}

static filling fill_reduction(const filling *known, const node *n, cutoffs *masked) {
    const value *x = n->operands.at[0];
    element identity = reduction_identity(node_primitive(n), x->dtype);
    cutoffs idle = filled_with(known, x, identity);
    *masked = cutoffs_across(idle, get_ints(n, "dims"), x->shape);
    return (filling){cutoffs_moved(idle, kept_dims(n), n->results.at[0]->shape), identity};
}

/* A term is zero only where both factors are, since the other might be nan. */
static filling fill_contraction(const filling *known, const node *n, cutoffs *masked) {
    const value *a = n->operands.at[0], *b = n->operands.at[1];
    equation e = equation_of(n);
    cutoffs idle = cutoffs_of_either(
        zeros_of(known, a), cutoffs_by_letters(zeros_of(known, b), e.term[1], e.term[0], a->shape), a->shape);
    shape summed = {0};
    for (int dim = 0; dim < a->shape.rank; dim++)
        if (!strchr(e.term[2], e.term[0][dim]))
            shape_push(&summed, dim);
    *masked = cutoffs_across(idle, summed, a->shape);
    return (filling){cutoffs_by_letters(idle, e.term[0], e.term[2], n->results.at[0]->shape)};
}

/* What is known of the result of `n`. If it is a sum, this also sets `masked`. */
static filling fill_result(const filling *known, const node *n, cutoffs *masked) {
    primitive p = node_primitive(n);
    value *const *x = n->operands.at;
    if (p == PRIM_PREFIX)
        return fill_prefix(known, n);
    if (primitive_is_view(p))
        return (filling){cutoffs_after_view(known[x[0]->id].beyond, n), known[x[0]->id].number};
    if (p == PRIM_CONCAT)
        return fill_concat(known, n);
    if (p == PRIM_MUL) // which some contractions become
        return (filling){cutoffs_of_either(zeros_of(known, x[0]), zeros_of(known, x[1]), x[0]->shape)};
    if (primitive_is_reduction(p))
        return fill_reduction(known, n, masked);
    if (p == PRIM_CONTRACT)
        return fill_contraction(known, n, masked);
    if (p == PRIM_FOLD)
        *masked = zeros_of(known, x[0]);
    else if (primitive_is_put(p) && p != PRIM_PUT)
        *masked = filled_with(known, terms_of_sum(n), reduction_identity(p, x[0]->dtype));
    return (filling){0};
}

masking follow_masks(const trace *source) {
    filling *known = NEW(filling, source->value_count);
    cutoffs *masked = NEW(cutoffs, source->value_count);
    bool *is_filled = NEW(bool, source->value_count);
    EACH (n, source->nodes) {
        if ((*n)->results.count != 1)
            continue;
        int id = (*n)->results.at[0]->id;
        known[id] = fill_result(known, *n, &masked[id]);
        is_filled[id] = known[id].beyond.count > 0;
    }
    return (masking){masked, is_filled};
}
