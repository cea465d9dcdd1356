/* Shapes contractions for the kernels. A contraction is a batch of m by k times k by n products, where each
 * of those four sizes may be any number of dims. Four kinds are better done another way:
 *
 *   - One with a side of 1, on integers, of many tiny matrices or with its batch innermost gains nothing
 *     from the product's code, and becomes a reduction. But a batch of vectors by one matrix that is repeated
 *     for each, as vmap makes, is a product of matrices.
 *   - A long sum with a small result has too few tiles for the threads, since no tile divides a sum. It is
 *     cut into pieces, whose partial results are then added.
 *   - A convolution of a few positions by large weights is a product of plain matrices, whose rows are as
 *     long as the weights' own. Its patches are copied, so that the weights need not be.
 *   - A sum of many short products, as the gradient of a recurrent weight is, becomes one long product. */
#include "passes/analysis/dim_order.h"
#include "passes/analysis/layouts.h"
#include "passes/optimize/optimize.h"
#include "trace/arguments.h"

#include <string.h>

enum {
    SMALLEST_SPLIT = 1 << 21, /* multiplications; less is not worth a second level */
    FEWEST_PIECES = 4,
    MOST_PIECES = 64,
};

typedef struct product {
    value *a, *b;
    equation letters;
    int64_t m, n, k, batch;
    char summed; /* the summed letter to cut into pieces, or 0 */
} product;

static int place_of(const char *term, char letter) {
    const char *found = strchr(term, letter);
    return found ? (int)(found - term) : -1;
}

static product product_of(value *a, value *b, equation letters) {
    product p = {a, b, letters, 1, 1, 1, 1, 0};
    for (int i = 0; i < a->shape.rank; i++) {
        char letter = letters.term[0][i];
        bool kept = strchr(letters.term[2], letter), in_both = strchr(letters.term[1], letter);
        if (!kept)
            p.k *= a->shape.at[i];
        else if (in_both)
            p.batch *= a->shape.at[i];
        else
            p.m *= a->shape.at[i];
        if (!kept && !p.summed && a->shape.at[i] > 1)
            p.summed = letter;
    }
    p.n = shape_count(b->shape) / max_i64(p.k * p.batch, 1);
    return p;
}

static value *contracted(value *a, value *b, const equation *letters) {
    return ir_contract(a, b, format("%s,%s->%s", letters->term[0], letters->term[1], letters->term[2]));
}

/* `x`, whose dims are `term`, with its dims in the order of `all` and size 1 for those it lacks. */
static value *arranged(value *x, const char *term, const char *all) {
    shape order = {0}, sizes = {0};
    for (const char *letter = all; *letter; letter++) {
        int dim = place_of(term, *letter);
        shape_push(&sizes, dim < 0 ? 1 : x->shape.at[dim]);
        if (dim >= 0)
            shape_push(&order, dim);
    }
    return ir_reshape(ir_permute(x, order), sizes);
}

static value *as_reduction(const product *p) {
    text all = {0};
    append(&all, "%s", p->letters.term[2]);
    shape summed = {0};
    for (const char *letter = p->letters.term[0]; *letter; letter++)
        if (!strchr(p->letters.term[2], *letter)) {
            shape_push(&summed, (int64_t)all.count);
            append(&all, "%c", *letter);
        }
    value *terms =
        ir_mul(arranged(p->a, p->letters.term[0], all.at), arranged(p->b, p->letters.term[1], all.at));
    return ir_reduce(PRIM_REDUCE_SUM, terms, summed);
}

/* Each piece leaves a partial result of m n elements. Together they should be at most an eighth of the k (m +
 * n) elements of the operands. The count must also divide the dim that is cut. */
static int64_t count_pieces(const product *p) {
    if ((double)p->m * (double)p->n * (double)p->k < SMALLEST_SPLIT || p->a->shape.rank == MAX_RANK ||
        p->b->shape.rank == MAX_RANK || strlen(p->letters.term[2]) == MAX_RANK)
        return 1;
    int64_t size = p->a->shape.at[place_of(p->letters.term[0], p->summed)];
    int64_t pieces = min_i64(min_i64(size, MOST_PIECES), p->k / 8 * (p->m + p->n) / (p->m * p->n));
    while (pieces >= FEWEST_PIECES && size % pieces != 0)
        pieces--;
    return pieces;
}

static char unused_letter(const equation *letters) {
    const char *letter = "pqrstuvwxyzabcdefghijklmnoABCDEFGHIJ";
    while (strchr(letters->term[0], *letter) || strchr(letters->term[1], *letter))
        letter++;
    return *letter;
}

static void insert_letter(char *term, int position, char letter) {
    memmove(term + position + 1, term + position, strlen(term + position) + 1);
    term[position] = letter;
}

/* The pieces are a new batch dim, which is summed afterwards. */
static value *in_pieces(const product *p, int64_t pieces) {
    equation letters = p->letters;
    char piece = unused_letter(&letters);
    value *operands[] = {p->a, p->b};
    for (int i = 0; i < 2; i++) {
        int dim = place_of(letters.term[i], p->summed);
        shape sizes = operands[i]->shape;
        operands[i] = ir_reshape(operands[i],
                                 shape_inserted(shape_with(sizes, dim, sizes.at[dim] / pieces), dim, pieces));
        insert_letter(letters.term[i], dim, piece);
    }
    insert_letter(letters.term[2], 0, piece);
    return ir_reduce(PRIM_REDUCE_SUM, contracted(operands[0], operands[1], &letters), SHAPE(0));
}

static value *shaped(const product *p);

/* With one dim for each of the four groups of letters, at the price of copying the operands. Within its group
 * each letter of `order` keeps its place, so a tensor whose dims lie in that order needs no copy. */
static value *as_matrices(const product *p, const char *order) {
    enum { BATCH, ROWS, COLUMNS, SUMMED, GROUP_COUNT };
    char groups[GROUP_COUNT][MAX_RANK + 1] = {0};
    const char *left = p->letters.term[0], *right = p->letters.term[1], *kept = p->letters.term[2];
    for (const char *letter = format("%s%s%s", order, kept, left); *letter; letter++) {
        char *group = groups[!strchr(kept, *letter)    ? SUMMED
                             : !strchr(left, *letter)  ? COLUMNS
                             : !strchr(right, *letter) ? ROWS
                                                       : BATCH];
        if (!strchr(group, *letter))
            group[strlen(group)] = *letter;
    }
    value *a = arranged(p->a, left, format("%s%s%s", groups[BATCH], groups[ROWS], groups[SUMMED]));
    value *b = arranged(p->b, right, format("%s%s%s", groups[BATCH], groups[SUMMED], groups[COLUMNS]));
    product flat = product_of(ir_reshape(a, SHAPE(p->batch, p->m, p->k)),
                              ir_reshape(b, SHAPE(p->batch, p->k, p->n)), (equation){{"bmk", "bkn", "bmn"}});

    shape sizes = shape_part(a->shape, 0, a->shape.rank - (int)strlen(groups[SUMMED]));
    for (int dim = b->shape.rank - (int)strlen(groups[COLUMNS]); dim < b->shape.rank; dim++)
        shape_push(&sizes, b->shape.at[dim]);
    return arranged(ir_reshape(shaped(&flat), sizes),
                    format("%s%s%s", groups[BATCH], groups[ROWS], groups[COLUMNS]), kept);
}

static int count_letters(const equation *letters) {
    int count = (int)strlen(letters->term[2]);
    for (const char *letter = letters->term[0]; *letter; letter++)
        count += !strchr(letters->term[2], *letter);
    return count;
}

/* Whether `x` is a view in which every index along `dim` has the same elements. */
static bool repeats_along(const value *x, int dim) {
    switch (node_primitive(x->node)) {
    case PRIM_BROADCAST: return x->node->operands.at[0]->shape.at[dim] == 1;
    case PRIM_PERMUTE: return repeats_along(x->node->operands.at[0], (int)get_ints(x->node, "order").at[dim]);
    default: return false;
    }
}

/* Takes one batch dim from an operand that only repeats along it, so that it is a dim of the other alone. */
static bool drop_repeated_dim(product *p) {
    value *operands[] = {p->a, p->b};
    for (int side = 0; side < 2; side++)
        for (int dim = 0; dim < operands[side]->shape.rank; dim++) {
            char *letter = &p->letters.term[side][dim];
            if (operands[side]->shape.at[dim] > 1 && strchr(p->letters.term[1 - side], *letter) &&
                strchr(p->letters.term[2], *letter) && repeats_along(operands[side], dim)) {
                operands[side] = ir_pick(operands[side], dim, 0);
                memmove(letter, letter + 1, strlen(letter));
                *p = product_of(operands[0], operands[1], p->letters);
                return true;
            }
        }
    return false;
}

/* The product's code is called once for each matrix of a batch, and that would take longer than these do. */
static bool is_tiny(const product *p) {
    enum { MANY_MATRICES = 32, FEW_MULTIPLICATIONS = 64 };
    return p->batch >= MANY_MATRICES && (double)p->m * (double)p->n * (double)p->k <= FEW_MULTIPLICATIONS;
}

static value *shaped(const product *p) {
    product wider = *p;
    if ((p->m == 1 || p->n == 1) && drop_repeated_dim(&wider))
        return shaped(&wider);
    if (count_letters(&p->letters) > MAX_RANK) // more than a reduction has dims, or a nest has loops to spare
        return as_matrices(p, "");
    if (!dtype_is_float(p->a->dtype) || p->m == 1 || p->n == 1 || p->k == 1 || is_tiny(p))
        return as_reduction(p);
    int64_t pieces = count_pieces(p);
    return pieces >= FEWEST_PIECES ? in_pieces(p, pieces) : contracted(p->a, p->b, &p->letters);
}

static product mapped_product(const rewrite *r, const node *n) {
    return product_of(r->map[n->operands.at[0]->id], r->map[n->operands.at[1]->id], equation_of(n));
}

typedef struct memory_orders {
    const shape *chosen, *wanted; /* by id; NULL until they are needed */
} memory_orders;

static const memory_orders *orders_of(const trace *source, memory_orders *known) {
    if (!known->chosen)
        *known = (memory_orders){choose_layouts(source), find_wanted_strides(source)};
    return known;
}

/* Whether the last two of these letters are in the same terms, so that their dims can become one. */
static bool ends_in_one_group(equation all, const char *letters) {
    const char *last = letters + strlen(letters) - 1;
    for (int i = 0; i < LENGTH(all.term); i++)
        if (!strchr(all.term[i], last[0]) != !strchr(all.term[i], last[-1]))
            return false;
    return true;
}

/* If one of the three tensors of a contraction is far larger than the others, and lies in short runs as a
 * convolution's weights do, these are its letters in the order of its memory. Otherwise it gives NULL. */
static const char *order_of_large_weights(const trace *source, const node *n, memory_orders *known) {
    enum { FAR_LARGER = 3, LONGEST_SHORT_RUN = 7 };
    const value *tensors[] = {n->operands.at[0], n->operands.at[1], n->results.at[0]};
    for (int i = 0; i < LENGTH(tensors); i++) {
        shape sizes = tensors[i]->shape;
        int64_t others =
            max_i64(shape_count(tensors[(i + 1) % 3]->shape), shape_count(tensors[(i + 2) % 3]->shape));
        if (sizes.rank < 3 || shape_count(sizes) / FAR_LARGER < others)
            continue;
        shape strides =
            (i < 2 ? orders_of(source, known)->chosen : orders_of(source, known)->wanted)[tensors[i]->id];
        if (!strides.rank)
            return NULL;
        shape order = order_of(sizes, strides);
        if (sizes.at[innermost_dim(sizes, strides)] > LONGEST_SHORT_RUN ||
            !shape_equal(strides, strides_in_order(sizes, order)))
            return NULL;
        char *letters = NEW(char, order.rank + 1);
        for (int dim = 0; dim < order.rank; dim++)
            letters[dim] = equation_of(n).term[i][order.at[dim]];
        return ends_in_one_group(equation_of(n), letters) ? letters : NULL;
    }
    return NULL;
}

/* Whether its matrices are small, and the largest tensor has the batch innermost, as the weights of a
 * spectral convolution do. A product would have to gather that tensor, and use each element only a few times.
 */
static bool has_batch_innermost(const trace *source, const node *n, const product *p, memory_orders *known) {
    enum { FEWEST_MATRICES = 32, MOST_USES = 32, SHORTEST_RUN = 8 };
    if (p->batch < FEWEST_MATRICES || min_i64(min_i64(p->m, p->n), p->k) > MOST_USES ||
        count_letters(&p->letters) > MAX_RANK)
        return false;
    const value *tensors[] = {n->operands.at[0], n->operands.at[1]};
    int largest = shape_count(tensors[1]->shape) > shape_count(tensors[0]->shape);
    shape sizes = tensors[largest]->shape, strides = orders_of(source, known)->chosen[tensors[largest]->id];
    int dim = innermost_dim(sizes, strides);
    const char letter = p->letters.term[largest][dim];
    return sizes.at[dim] >= SHORTEST_RUN && strides.at[dim] && strchr(p->letters.term[!largest], letter) &&
           strchr(p->letters.term[2], letter);
}

/* Of the ways to write a product, the one whose first operand has the result's first dim, and whose letters
 * first appear in alphabetical order. Products that are alike then have equal equations. */
static product canonical(product p) {
    int swapped = !strchr(p.letters.term[0], p.letters.term[2][0]);
    char seen[2 * MAX_RANK + 1] = {0};
    equation renamed = {0};
    for (int i = 0; i < 3; i++) {
        const char *term = p.letters.term[i < 2 ? i ^ swapped : i];
        for (int dim = 0; term[dim]; dim++) {
            if (!strchr(seen, term[dim]))
                seen[strlen(seen)] = term[dim];
            int place = place_of(seen, term[dim]);
            renamed.term[i][dim] = (char)(place < 26 ? 'a' + place : 'A' + place - 26);
        }
    }
    return product_of(swapped ? p.b : p.a, swapped ? p.a : p.b, renamed);
}

/* The product that a term of a sum is, perhaps permuted, if nothing else needs it. */
static product product_in(const rewrite *r, const value *term, const int *uses) {
    const value *x = node_primitive(term->node) == PRIM_PERMUTE ? term->node->operands.at[0] : term;
    if (node_primitive(x->node) != PRIM_CONTRACT || uses[x->id] > 1 || uses[term->id] > 1)
        return (product){0};
    product p = mapped_product(r, x->node);
    equation before = p.letters;
    for (int i = 0; x != term && i < x->shape.rank; i++)
        p.letters.term[2][i] = before.term[2][get_ints(term->node, "order").at[i]];
    return canonical(p);
}

static bool can_join(const product *p, const product *q) {
    return q->summed && q->a->shape.rank < MAX_RANK && q->b->shape.rank < MAX_RANK &&
           !memcmp(&p->letters, &q->letters, sizeof p->letters) && shape_equal(p->a->shape, q->a->shape) &&
           shape_equal(p->b->shape, q->b->shape);
}

/* The terms of the sum that ends at `total`, looking through the partial sums that nothing else uses. */
static values terms_of(value *total, const int *uses) {
    VECTOR(value *) pending = {0};
    VECTOR(value *) terms = {0};
    PUSH(pending, total);
    while (pending.count) {
        value *x = pending.at[--pending.count];
        if (node_primitive(x->node) == PRIM_ADD && (x == total || uses[x->id] == 1)) {
            PUSH(pending, x->node->operands.at[0]);
            PUSH(pending, x->node->operands.at[1]);
        } else {
            PUSH(terms, x);
        }
    }
    return (values){.at = terms.at, .count = terms.count};
}

/* Whether `count` terms like `p` are better as one product. Joining copies the k (m + n) elements of each
 * one's operands, and saves writing and reading its m n results. So it pays for short terms. It also does for
 * those so long that each would be cut into pieces, and leave partial results of its own. */
static bool pays_to_join(const product *p, int count) {
    bool is_short = (double)p->k * (double)(p->m + p->n) < 2.0 * (double)p->m * (double)p->n;
    return count >= 3 && p->m > 1 && p->n > 1 && (is_short || count_pieces(p) >= FEWEST_PIECES);
}

/* The gradient of a weight that is used many times is a sum of products. Gives it as one, or NULL. */
static value *joined_sum(const rewrite *r, value *total, const int *uses) {
    values terms = terms_of(total, uses);
    VECTOR(value *) lefts = {0};
    VECTOR(value *) rights = {0};
    VECTOR(value *) others = {0};
    product first = {0};
    EACH (term, terms) {
        product p = product_in(r, *term, uses);
        first = lefts.count ? first : p;
        if (can_join(&first, &p)) {
            PUSH(lefts, p.a);
            PUSH(rights, p.b);
        } else {
            PUSH(others, r->map[(*term)->id]);
        }
    }
    if (!pays_to_join(&first, lefts.count))
        return NULL;
    equation letters = first.letters;
    for (int i = 0; i < 2; i++)
        insert_letter(letters.term[i], 0, unused_letter(&first.letters));
    product joined = product_of(ir_stack(tuple(lefts.at, lefts.count), 0),
                                ir_stack(tuple(rights.at, rights.count), 0), letters);
    // Each piece of long terms can be done where its rows of all the terms are made.
    if (count_pieces(&first) >= FEWEST_PIECES)
        joined.summed = first.summed;
    value *sum = shaped(&joined);
    EACH (other, others)
        sum = ir_add(sum, *other);
    return sum;
}

trace *shape_products(const trace *source) {
    const int *uses = count_uses(source);
    bool *partial = NEW(bool, source->value_count); // used only as a term of a larger sum
    EACH (n, source->nodes)
        EACH (operand, (*n)->operands)
            partial[(*operand)->id] = node_primitive(*n) == PRIM_ADD && uses[(*operand)->id] == 1;

    memory_orders known = {0};
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        const node *n = *each;
        value *replacement = NULL;
        rewrite_enter(n);
        if (node_primitive(n) == PRIM_CONTRACT) {
            product p = mapped_product(&r, n);
            const char *order = order_of_large_weights(source, n, &known);
            replacement = has_batch_innermost(source, n, &p, &known) ? as_reduction(&p)
                          : order                                    ? as_matrices(&p, order)
                                                                     : shaped(&p);
        } else if (node_primitive(n) == PRIM_ADD && !partial[n->results.at[0]->id]) {
            replacement = joined_sum(&r, n->results.at[0], uses);
        }
        if (replacement)
            rewrite_bind(&r, n, one(replacement));
        else
            rewrite_node(&r, n);
    }
    return rewrite_end(&r);
}
