/* Convolves with 3 x 3 windows in 16 multiplications for each 2 x 2 results, in place of 36. That is
 * Winograd's F(2 x 2, 3 x 3). Along one dim, with four inputs d and three weights g:
 *
 *     m0 = (d0 - d2) g0                     y0 = m0 + m1 + m2
 *     m1 = (d1 + d2) (g0 + g1 + g2) / 2     y1 = m1 - m2 - m3
 *     m2 = (d2 - d1) (g0 - g1 + g2) / 2
 *     m3 = (d1 - d3) g2
 *
 * The sum over channels is taken of the m's, so it is a batch of 16 products. The gradient by the weights is
 * the derivative of just these formulas, in which the sum is over tiles.
 *
 * Each y is made only from the inputs in its own window, so a nan or the junk beyond a named size reaches no
 * other. But where the plain sum is infinite, this one may be nan. Larger tiles would save more, and lose
 * both that property and a digit. */
#include "passes/analysis/work.h"
#include "passes/optimize/convolutions.h"
#include "trace/arguments.h"

#include <string.h>

enum { SIDE = 4, POINTS = SIDE * SIDE };

/* A contraction of the windows of `image` with `weights`. The terms leave out the windows' letters. */
typedef struct convolution {
    value *image, *weights;
    equation letters;
    int image_dims[2], weight_dims[2], result_dims[2];
    shape result;

    /* For the gradient by the weights, the last two change places: `weights` has an element for each
     * position, and the result one for each place in a window. */
    bool sums_positions;
    double positions; /* in one image */
} convolution;

/* Recognizing one. */

static int place_of(const char *term, char letter) {
    const char *found = strchr(term, letter);
    return found ? (int)(found - term) : -1;
}

/* Whether they are 3 x 3 and one step apart. */
static bool has_usual_windows(const node *n) {
    const value *x = n->results.at[0];
    return shape_equal(get_ints(n, "steps"), SHAPE(1, 1)) &&
           shape_equal(get_ints(n, "dilations"), SHAPE(1, 1)) &&
           shape_equal(shape_part(x->shape, x->shape.rank - 2, x->shape.rank), SHAPE(3, 3));
}

static void remove_letter(char *term, char letter) {
    char *found = strchr(term, letter);
    memmove(found, found + 1, strlen(found));
}

/* Reverse mode makes the gradient the first operand, so the windows are then the second. */
static bool find_convolution(const node *n, bool sums_positions, convolution *found) {
    value *windowed = n->operands.at[sums_positions];
    equation given = equation_of(n);
    *found = (convolution){.weights = n->operands.at[!sums_positions],
                           .letters = given,
                           .result = n->results.at[0]->shape,
                           .sums_positions = sums_positions,
                           .positions = 1};
    for (int i = 0; i < 2; i++)
        memcpy(found->letters.term[i], given.term[i ^ sums_positions], sizeof given.term[i]);
    char *image_term = found->letters.term[0], *weight_term = found->letters.term[1],
         *result_term = found->letters.term[2];
    const node *windows = unpermuted(windowed, image_term)->node;
    if (node_primitive(windows) != PRIM_WINDOWS || !has_usual_windows(windows))
        return false;
    found->image = windows->operands.at[0];
    char *in_window = image_term + found->image->shape.rank;
    for (int i = 0; i < 2; i++) {
        found->image_dims[i] = (int)get_ints(windows, "dims").at[i];
        found->positions *= (double)windows->results.at[0]->shape.at[found->image_dims[i]];
        char position = image_term[found->image_dims[i]];
        char summed = sums_positions ? position : in_window[i],
             kept = sums_positions ? in_window[i] : position;
        found->weight_dims[i] = place_of(weight_term, summed);
        found->result_dims[i] = place_of(result_term, kept);
        if (strchr(result_term, summed) || strchr(weight_term, kept))
            return false;
    }
    remove_letter(sums_positions ? result_term : weight_term, in_window[0]);
    remove_letter(sums_positions ? result_term : weight_term, in_window[1]);
    *in_window = '\0';
    return found->image_dims[0] != found->image_dims[1];
}

/* Whether it pays. */

static int64_t tiles_along(const convolution *c, int i) {
    return ceil_div(
        c->sums_positions ? c->weights->shape.at[c->weight_dims[i]] : c->result.at[c->result_dims[i]], 2);
}

/* Costs are in multiplications of the product's code. Transforming a tile of one channel, on the way in or
 * out, is work in the cache. The weights come from memory, which wider vectors do not speed up. */
static bool pays(const convolution *c, double share, const target *machine) {
    enum { TILE_COST = 100, WEIGHT_COST_FOR_A_VECTOR_BYTE = 12 };
    if (!dtype_is_float(c->image->dtype) || c->result.rank + 2 > MAX_RANK ||
        c->image->shape.rank == MAX_RANK || c->weights->shape.rank == MAX_RANK ||
        multiplies_in_bf16(c->weights, machine))
        return false;
    const char *of_weights = c->letters.term[1 + c->sums_positions],
               *of_outputs = c->letters.term[2 - c->sums_positions];
    shape output_sizes = c->sums_positions ? c->weights->shape : c->result;
    double inputs = 1, outputs = 1, images = 1; // of one group
    for (int dim = 0; dim < c->image->shape.rank; dim++) {
        char letter = c->letters.term[0][dim];
        if (!strchr(of_outputs, letter))
            inputs *= (double)c->image->shape.at[dim];
        else if (!strchr(of_weights, letter) && dim != c->image_dims[0] && dim != c->image_dims[1])
            images *= (double)c->image->shape.at[dim];
    }
    for (int dim = 0; dim < output_sizes.rank; dim++)
        outputs *= strchr(c->letters.term[0], of_outputs[dim]) ? 1 : (double)output_sizes.at[dim];
    double tiles = images * (double)tiles_along(c, 0) * (double)tiles_along(c, 1), pairs = inputs * outputs;
    double cost = tiles * (POINTS * pairs + TILE_COST * (inputs + outputs)) +
                  pairs * WEIGHT_COST_FOR_A_VECTOR_BYTE * machine->vector_bytes;
    return cost < 0.75 * share * 9 * images * c->positions * pairs;
}

/* The transforms. */

typedef struct square {
    value *at[SIDE][SIDE];
} square;

typedef values line_transform(value *const *x);

static values of_inputs(value *const *d) {
    return TUPLE(ir_sub(d[0], d[2]), ir_add(d[1], d[2]), ir_sub(d[2], d[1]), ir_sub(d[1], d[3]));
}

static values of_weights(value *const *g) {
    value *ends = ir_add(g[0], g[2]);
    return TUPLE(g[0], ir_mul(ir_add(ends, g[1]), 0.5), ir_mul(ir_sub(ends, g[1]), 0.5), g[2]);
}

static values of_products(value *const *m) {
    return TUPLE(ir_add(ir_add(m[0], m[1]), m[2]), ir_sub(ir_sub(m[1], m[2]), m[3]));
}

/* The transposes of the last two. Both leave out the same minus sign. */
static values of_result_gradients(value *const *y) {
    return TUPLE(y[0], ir_add(y[0], y[1]), ir_sub(y[0], y[1]), y[1]);
}

static values of_weight_gradients(value *const *u) {
    value *middle = ir_mul(ir_add(u[1], u[2]), 0.5);
    return TUPLE(ir_add(u[0], middle), ir_mul(ir_sub(u[1], u[2]), 0.5), ir_sub(middle, u[3]));
}

/* Transforms each row, and then each column. */
static square transformed(square x, line_transform *transform) {
    for (int pass = 0; pass < 2; pass++) {
        square turned = {0};
        for (int i = 0; i < SIDE && x.at[i][0]; i++) {
            values line = transform(x.at[i]);
            for (int j = 0; j < line.count; j++)
                turned.at[j][i] = line.at[j];
        }
        x = turned;
    }
    return x;
}

static value *all_points(square x) {
    value *points[POINTS];
    memcpy(points, x.at, sizeof points);
    return ir_stack(tuple(points, POINTS), 0);
}

/* An odd size leaves half a tile, whose other results are dropped. An image that has just been padded is
 * padded further, rather than copied again. */
static value *in_whole_tiles(const convolution *c) {
    const node *made = c->image->node;
    shape sizes = c->image->shape, ones = shape_filled(sizes.rank, 1);
    for (int i = 0; i < 2; i++)
        sizes.at[c->image_dims[i]] = 2 * tiles_along(c, i) + 2;
    if (shape_equal(sizes, c->image->shape))
        return c->image;
    element fill = {0};
    bool is_padded = node_primitive(made) == PRIM_PLACE && constant_of(made->operands.at[0], &fill);
    value *base = ir_broadcast(ir_constant(fill, c->image->dtype), sizes);
    return is_padded ? ir_place(base, made->operands.at[1], get_ints(made, "starts"), get_ints(made, "steps"))
                     : ir_place(base, c->image, shape_filled(sizes.rank, 0), ones);
}

/* For each place in a tile, which is `side` long along `dims`: that element of all the tiles. */
static square tiles_of(const convolution *c, value *x, const int *dims, int side) {
    shape sizes = x->shape, starts = shape_filled(sizes.rank, 0), steps = shape_filled(sizes.rank, 1);
    for (int i = 0; i < 2; i++) {
        sizes.at[dims[i]] = tiles_along(c, i);
        steps.at[dims[i]] = 2;
    }
    square tiles = {0};
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++)
            tiles.at[i][j] =
                ir_slice(x, shape_with(shape_with(starts, dims[0], i), dims[1], j), sizes, steps);
    return tiles;
}

static value *transformed_image(const convolution *c) {
    return all_points(transformed(tiles_of(c, in_whole_tiles(c), c->image_dims, SIDE), of_inputs));
}

static value *transformed_result_gradient(const convolution *c) {
    shape none = shape_filled(c->weights->shape.rank, 0), added = none;
    for (int i = 0; i < 2; i++)
        added.at[c->weight_dims[i]] = c->weights->shape.at[c->weight_dims[i]] % 2;
    value *whole = ir_pad(c->weights, none, added, ARG(0));
    return all_points(transformed(tiles_of(c, whole, c->weight_dims, 2), of_result_gradients));
}

static value *transformed_weights(const convolution *c) {
    int first = c->weight_dims[0], second = c->weight_dims[1] - (c->weight_dims[1] > first);
    square g = {0};
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            g.at[i][j] = ir_pick(ir_pick(c->weights, first, i), second, j);
    return all_points(transformed(g, of_weights));
}

static square each_point(value *products) {
    square m;
    for (int i = 0; i < POINTS; i++)
        m.at[i / SIDE][i % SIDE] = ir_pick(products, 0, i);
    return m;
}

static value *weight_gradient_of(const convolution *c, value *products) {
    square g = transformed(each_point(products), of_weight_gradients);
    int down = c->result_dims[0], across = c->result_dims[1] - (c->result_dims[1] > down);
    value *rows[] = {ir_stack(tuple(g.at[0], 3), across), ir_stack(tuple(g.at[1], 3), across),
                     ir_stack(tuple(g.at[2], 3), across)};
    return ir_stack(tuple(rows, 3), down);
}

static value *results_of(const convolution *c, value *products) {
    square y = transformed(each_point(products), of_products);
    int down = c->result_dims[0], across = c->result_dims[1];
    value *rows[] = {ir_stack(tuple(y.at[0], 2), across + 1), ir_stack(tuple(y.at[1], 2), across + 1)};
    value *tiled = ir_stack(tuple(rows, 2), down + 1 + (across < down));
    shape whole =
        shape_with(shape_with(c->result, down, 2 * tiles_along(c, 0)), across, 2 * tiles_along(c, 1));
    return ir_slice(ir_reshape(tiled, whole), shape_filled(whole.rank, 0), c->result,
                    shape_filled(whole.rank, 1));
}

static value *convolved(const convolution *c) {
    const char *point = "efghijklmnopqrstuvwxyzabcdABCDEFGHIJ";
    while (strchr(c->letters.term[0], *point) || strchr(c->letters.term[1], *point))
        point++;
    const char *terms = format("%c%s,%c%s->%c%s", *point, c->letters.term[0], *point, c->letters.term[1],
                               *point, c->letters.term[2]);
    value *weights = c->sums_positions ? transformed_result_gradient(c) : transformed_weights(c);
    value *products = ir_contract(transformed_image(c), weights, terms);
    return c->sums_positions ? weight_gradient_of(c, products) : results_of(c, products);
}

value *by_winograd(const node *n, double share, const target *machine) {
    convolution found;
    bool is_found = find_convolution(n, false, &found) || find_convolution(n, true, &found);
    return is_found && pays(&found, share, machine) ? convolved(&found) : NULL;
}
