/* Chooses other ways to convolve.
 *
 * The gradient by an image spreads each element over a window, and folds those. With steps of 1 that is a
 * convolution too, of the elements with a border of zeros, by the weights turned round. As such it keeps its
 * sums in registers, where the fold adds each term to memory. And it may then be shortened like any other. */
#include "passes/optimize/convolutions.h"

#include "trace/arguments.h"

#include <string.h>

const value *unpermuted(const value *x, char *term) {
    for (; node_primitive(x->node) == PRIM_PERMUTE; x = x->node->operands.at[0]) {
        shape order = get_ints(x->node, "order");
        const char *permuted = format("%s", term);
        for (int i = 0; i < order.rank; i++)
            term[order.at[i]] = permuted[i];
    }
    return x;
}

/* A contraction that only a fold reads, and the part of the fold's result that is wanted. */
typedef struct spreading {
    const node *fold, *contraction;
    equation letters; /* the last term is in the order of the fold's operand */
    shape starts, sizes;
} spreading;

static bool are_ones(shape steps) {
    return shape_equal(steps, shape_filled(steps.rank, 1));
}

/* `n` is the fold, or a slice that crops it. */
static bool find_spreading(const node *n, const int *uses, spreading *found) {
    bool crops = node_primitive(n) == PRIM_SLICE;
    const node *fold = crops ? n->operands.at[0]->node : n;
    if (node_primitive(fold) != PRIM_FOLD || !are_ones(get_ints(fold, "steps")) ||
        (crops && (uses[n->operands.at[0]->id] > 1 || !are_ones(get_ints(n, "steps")))))
        return false;
    const value *windows = fold->operands.at[0];
    char *places = format("%.*s", windows->shape.rank, "abcdefghijklmnop");
    const value *spread = unpermuted(windows, places);
    if (node_primitive(spread->node) != PRIM_CONTRACT || uses[spread->id] > 1 || uses[windows->id] > 1)
        return false;
    shape sizes = n->results.at[0]->shape, whole = fold->results.at[0]->shape, dims = get_ints(fold, "dims");
    equation given = equation_of(spread->node);
    *found = (spreading){fold, spread->node, given,
                         crops ? get_ints(n, "starts") : shape_filled(sizes.rank, 0), sizes};
    for (int dim = 0; places[dim]; dim++)
        found->letters.term[2][places[dim] - 'a'] = given.term[2][dim];
    for (int i = 0; i < dims.rank; i++) {
        const char *made = found->letters.term[2];
        if (strchr(given.term[0], made[sizes.rank + i]) || strchr(given.term[1], made[dims.at[i]]) ||
            whole.at[dims.at[i]] < 0)
            return false;
        whole.at[dims.at[i]] = -1; // a dim that has two windows is left alone
        sizes.at[dims.at[i]] = -1;
    }
    return shape_equal(whole, sizes) && strlen(given.term[0]) + (size_t)dims.rank <= MAX_RANK;
}

static value *as_convolution(const rewrite *r, const spreading *s) {
    value *x = r->map[s->contraction->operands.at[0]->id],
          *weights = r->map[s->contraction->operands.at[1]->id];
    const char *own = s->letters.term[0], *of_weights = s->letters.term[1], *made = s->letters.term[2];
    shape dims = get_ints(s->fold, "dims"), dilations = get_ints(s->fold, "dilations"), own_dims = dims;
    shape window = shape_part(s->fold->operands.at[0]->shape, s->sizes.rank, s->sizes.rank + dims.rank);
    shape before = shape_filled(x->shape.rank, 0), after = before;
    for (int i = 0; i < dims.rank; i++) {
        int64_t dim = dims.at[i], at = own_dims.at[i] = strchr(own, made[dim]) - own;
        before.at[at] = (window.at[i] - 1) * dilations.at[i] - s->starts.at[dim];
        after.at[at] = s->starts.at[dim] + s->sizes.at[dim] - x->shape.at[at];
        weights = ir_flip(weights, (int)(strchr(of_weights, made[s->sizes.rank + i]) - of_weights));
    }
    value *windows =
        ir_windows(ir_pad(x, before, after, ARG(0)), own_dims, window, shape_filled(dims.rank, 1), dilations);
    return ir_contract(windows, weights,
                       format("%s%s,%s->%.*s", own, made + s->sizes.rank, of_weights, s->sizes.rank, made));
}

/* With many channels to sum over, the fold is a small part of the work. */
static bool is_mostly_folding(const spreading *s) {
    enum { FEW_CHANNELS = 16 };
    int64_t summed = 1;
    shape sizes = s->contraction->operands.at[0]->shape;
    for (int dim = 0; dim < sizes.rank; dim++)
        summed *= strchr(s->letters.term[2], s->letters.term[0][dim]) ? 1 : sizes.at[dim];
    return summed <= FEW_CHANNELS;
}

static value *without_fold(const rewrite *r, const spreading *s, const target *machine) {
    // The convolution also multiplies its border, so it has more terms than the fold.
    shape positions = shape_part(s->fold->operands.at[0]->shape, 0, s->sizes.rank);
    double share = (double)shape_count(positions) / (double)shape_count(s->sizes);
    value *plain = as_convolution(r, s), *shortened = by_winograd(plain->node, share, machine);
    return shortened ? shortened : is_mostly_folding(s) && share > 0.5 ? plain : NULL;
}

const trace *shorten_convolutions(const trace *source, const target *machine) {
    bool has_windows = false;
    EACH (n, source->nodes)
        has_windows |= node_primitive(*n) == PRIM_WINDOWS || node_primitive(*n) == PRIM_FOLD;
    if (!has_windows)
        return source;
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    const int *uses = count_uses(source);
    bool has_changed = false;
    EACH (n, source->nodes) {
        values plain = rewrite_node(&r, *n);
        spreading found;
        value *better = node_primitive(*n) == PRIM_CONTRACT ? by_winograd(plain.at[0]->node, 1, machine)
                        : find_spreading(*n, uses, &found)  ? without_fold(&r, &found, machine)
                                                            : NULL;
        if (better)
            rewrite_bind(&r, *n, one(better));
        has_changed |= better != NULL;
    }
    const trace *made = rewrite_end(&r);
    return has_changed ? simplify(made) : source;
}
