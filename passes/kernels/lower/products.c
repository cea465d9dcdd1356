/* Lowers a contraction to a product: a nest with a loop for each letter of its equation. Its operands are
 * read through their views where they lie, so a convolution needs no matrix of patches. */
#include "passes/kernels/lower/body.h"
#include "passes/kernels/lower/stores.h"

#include <stdlib.h>
#include <string.h>

typedef struct product_builder {
    body_builder body;
    char letters[MAX_LOOPS + 1]; /* the dims that the nest walks: the result's, and then the summed ones */
    char paired;                 /* see paired_letter */
    cutoffs masked;              /* of its terms, by the dims of the first operand */
    const char *first_term;
} product_builder;

static void add_letter(product_builder *b, char letter, int64_t extent, bool summed) {
    int dim = (int)strlen(b->letters);
    b->letters[dim] = letter;
    body_add_loop(&b->body, dim, extent, summed);
}

/* The address of a tensor that lies at `where`, and whose dims have the letters of `term`. */
static affine address_by_letters(const product_builder *b, const char *term, placement where) {
    int64_t strides[MAX_LOOPS + 1] = {0};
    for (int dim = 0; term[dim]; dim++)
        strides[strchr(b->letters, term[dim]) - b->letters] = where.strides.at[dim];
    return body_affine(&b->body, where.offset, strides);
}

/* A reshape that merges dims out of their order in memory would break a product's loops into short, strided
 * ones. That is how channels-last images are flattened. A copy costs far less, so this makes one. */
static void copy_reordering_reshapes(lowerer *l, const value *x) {
    if (l->loadable[x->id].buffer || !primitive_is_view(node_primitive(x->node)))
        return;
    const value *viewed = x->node->operands.at[0];
    copy_reordering_reshapes(l, viewed);
    placement from = find_placement(l, viewed);
    if (from.buffer && !find_placement(l, x).buffer &&
        innermost_dim(viewed->shape, from.strides) !=
            innermost_dim(viewed->shape, dense_strides(viewed->shape)))
        store_row_major(l, x);
}

/* The operand is a view of something stored, so a body that gives it is a single load. This is its access. */
static access operand_access(product_builder *b, const value *x, const char *term) {
    lowerer *l = b->body.lowerer;
    if (b->paired) {
        placement pairs = store_pairs(l, x, (int)(strchr(term, b->paired) - term),
                                      cutoffs_by_letters(b->masked, b->first_term, term, x->shape));
        return (access){pairs.buffer, address_by_letters(b, term, pairs), .version = pairs.version};
    }
    element number;
    if (constant_of(x, &number)) // a body would hold the number itself, but a product reads memory
        l->loadable[x->id] = find_placement(l, x);
    affine position = address_by_letters(b, term, (placement){.strides = dense_strides(x->shape)});
    int load = body_value(&b->body, x, &position);
    const nest *n = b->body.nest;
    return b->body.is_stale ? (access){0} : n->accesses.at[n->body.at[load].access];
}

/* The same cutoffs of a tensor whose dims have the letters of `term`, but by the dims that the nest walks. */
static cutoffs by_own_dims(const product_builder *b, cutoffs list, const char *term) {
    cutoff *moved = COPY(cutoff, list.at, list.count);
    for (int i = 0; i < list.count; i++) {
        moved[i].steps = shape_filled((int)strlen(b->letters), 0);
        for (int dim = 0; term[dim]; dim++)
            moved[i].steps.at[strchr(b->letters, term[dim]) - b->letters] = list.at[i].steps.at[dim];
    }
    return (cutoffs){moved, list.count};
}

/* A sum of pairs can end only between two, so store_pairs has made the odd one out zero. */
static void add_limits(product_builder *b, const node *n) {
    cutoffs masked = b->masked;
    if (b->paired)
        masked = cutoffs_of_pairs(masked, (int)(strchr(b->first_term, b->paired) - b->first_term));
    cutoffs needed = needed_of(b->body.lowerer, n->results.at[0]);
    body_add_hints(&b->body, by_own_dims(b, needed, equation_of(n).term[2]));
    body_add_exact_limits(&b->body, by_own_dims(b, masked, b->first_term));
}

/* Vectors hold neighbouring elements of C. B must be the operand that changes from one to the next. */
static void choose_b(nest *n) {
    access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B];
    for (int l = 0; l < n->loop_count; l++) {
        if (n->accesses.at[ACCESS_C].at.stride[l] == 1 && a->at.stride[l] && !b->at.stride[l]) {
            access swapped = *a;
            *a = *b;
            *b = swapped;
        }
    }
}

/* Sorts the loops of the sum, which are the last, so that they walk A in the order of its memory. */
static void order_summing_loops(nest *n) {
    const int64_t *strides = n->accesses.at[ACCESS_A].at.stride;
    for (int next = 1; next < n->loop_count; next++)
        for (int l = next; l > 0 && n->loops[l - 1].serial && llabs(strides[l - 1]) < llabs(strides[l]); l--)
            nest_move_loop(n, l, l - 1);
}

void lower_contraction(lowerer *l, const node *n, placement to) {
    const value *made = n->results.at[0], *left = n->operands.at[0];
    equation e = equation_of(n);
    product_builder b = {body_begin(l), .paired = paired_letter(n, l->program->machine),
                         .masked = masked_terms_of(l, n), .first_term = e.term[0]};
    shape order = order_of(made->shape, to.strides);
    for (int i = 0; i < order.rank; i++)
        add_letter(&b, e.term[2][order.at[i]], made->shape.at[order.at[i]], false);
    for (int dim = 0; dim < left->shape.rank; dim++) {
        char letter = e.term[0][dim];
        if (!strchr(b.letters, letter))
            add_letter(&b, letter, left->shape.at[dim] / (letter == b.paired ? 2 : 1), true);
    }

    for (int i = 0; i < 2 && !b.paired; i++)
        copy_reordering_reshapes(l, n->operands.at[i]);
    access accesses[3];
    do {
        for (int i = 0; i < 2; i++)
            accesses[i] = operand_access(&b, n->operands.at[i], e.term[i]);
    } while (body_must_restart(&b.body));
    accesses[ACCESS_C] = (access){to.buffer, address_by_letters(&b, e.term[2], to), .writes = true};

    nest *product = b.body.nest;
    product->form = FORM_PRODUCT;
    product->accesses.count = product->body.count = 0;
    for (int i = 0; i < LENGTH(accesses); i++)
        PUSH(product->accesses, accesses[i]);
    add_limits(&b, n);
    choose_b(product);
    order_summing_loops(product);
    add_nest(l, product);
}
