/* `grid_sample` reads an image at points that are data. Each point is a weighted sum of the pixels around it,
 * its taps: one, two or four along each dim. The taps are dims of a tensor, so one gather reads them all, and
 * its gradient is one scatter. */
#include "trace/ops/layers/images.h"

typedef enum mode { BILINEAR, NEAREST, BICUBIC } mode;
typedef enum padding { ZEROS, BORDER, REFLECTION } padding;

/* One spatial dim of the image. Places along it are counted in pixels, from the middle of the first. */
typedef struct axis {
    int64_t size;
    padding outside;
    bool aligns_corners; /* -1 and 1 are the middles of the outer pixels, rather than their far edges */
} axis;

static value *place_of(value *coordinate, axis along) {
    double span = (double)(along.aligns_corners ? along.size - 1 : along.size);
    value *from_start = ir_mul(ir_add(coordinate, 1), span / 2);
    return along.aligns_corners ? from_start : ir_sub(from_start, 0.5);
}

/* Mirrors at the places of -1 and 1, as often as it takes to come between them. */
static value *reflected(value *place, axis along) {
    double start = along.aligns_corners ? 0 : -0.5;
    double period = 2 * (double)(along.aligns_corners ? along.size - 1 : along.size);
    if (period == 0)
        return ir_like(place, 0);
    value *distance = ir_abs(ir_sub(place, start));
    value *there = ir_sub(distance, ir_mul(ir_unary(PRIM_FLOOR, ir_div(distance, period)), period));
    value *back = ir_sub(period, there);
    return ir_add(ir_where(ir_gt(there, back), back, there), start);
}

/* Brings a place into the image, unless zeros lie outside it. As in PyTorch, a place on the border has no
 * derivative, and a nan becomes 0. */
static value *padded(value *place, axis along) {
    if (along.outside == ZEROS)
        return place;
    if (along.outside == REFLECTION)
        place = reflected(place, along);
    double last = (double)(along.size - 1);
    return ir_where(ir_gt(place, 0), ir_where(ir_lt(place, last), place, last), 0);
}

/* The pixels that are read, as whole floats, and their weights; NULL if those are 1. */
typedef struct taps {
    value *places, *weights;
} taps;

/* The taps of `place`, laid along `dim`, in which its size is 1. */
static taps taps_around(value *place, axis along, mode how, int dim) {
    if (how == NEAREST)
        return (taps){ir_unary(PRIM_ROUND, padded(place, along))};
    if (how == BILINEAR)
        place = padded(place, along);
    value *below = ir_unary(PRIM_FLOOR, ir_detach(place)), *beyond = ir_sub(place, below);
    value *tap = along_dim(ir_iota(SHAPE(how == BILINEAR ? 2 : 4), 0, place->dtype), dim, place->shape.rank);
    if (how == BILINEAR)
        return (taps){ir_add(below, tap), ir_where(ir_eq(tap, 0), ir_sub(1, beyond), beyond)};
    value *offset = ir_sub(tap, 1);
    return (taps){padded(ir_add(below, offset), along), cubic_kernel(ir_sub(beyond, offset), SHARP_CUBIC)};
}

static void check_operands(const value *input, const value *grid, mode how) {
    require_floating(input, "input");
    require_same_dtype(input, grid);
    require_rank(input, "input", 4, how == BICUBIC ? 4 : 5);
    int rank = input->shape.rank;
    REQUIRE(grid->shape.rank == rank && grid->shape.at[0] == input->shape.at[0] &&
                grid->shape.at[rank - 1] == rank - 2,
            FG_ERROR_SHAPE, "an input of shape %s needs a grid of shape [%s, %s], not %s",
            shape_text(input->shape), size_text(input->shape.at[0]),
            rank == 4 ? "height, width, 2" : "depth, height, width, 3", shape_text(grid->shape));
    REQUIRE(shape_count(shape_part(input->shape, 2, rank)) > 0, FG_ERROR_SHAPE,
            "an input of shape %s has no pixels", shape_text(input->shape));
}

/* Whether pixels are read so often, and have so many channels, that it pays to read those together, though
 * the image may have to be transposed for it. */
static bool reads_channels_together(const value *image, const value *pixel) {
    enum { MANY_CHANNELS = 8 };
    return size_typical(image->shape.at[1]) >= MANY_CHANNELS &&
           size_typical(shape_count(shape_without(pixel->shape, 0))) >= image->shape.at[2];
}

/* `image` is [batch, channels, pixels], and `pixel` is [batch, ...]. The result has the shape of that, with
 * the channels added as dim number `channel`, which is the second or the last. */
static value *read_pixels(value *image, value *pixel, int channel) {
    int dim = channel == 1 ? 2 : 1;
    int64_t channels = image->shape.at[1];
    image = ir_movedim(image, 2, dim);
    shape listed =
        shape_with(SHAPE(image->shape.at[0], 1, 1), dim, shape_count(shape_without(pixel->shape, 0)));
    value *index = ir_broadcast(ir_reshape(pixel, listed), shape_with(image->shape, dim, listed.at[dim]));
    return ir_reshape(ir_take(image, dim, index), shape_inserted(pixel->shape, channel, channels));
}

static value *grid_sample(op_args args) {
    value *input = get_tensor(args, "input"), *grid = get_tensor(args, "grid");
    mode how = (mode)get_choice(args, "mode", "bilinear, nearest, bicubic");
    axis along = {.outside = (padding)get_choice(args, "padding_mode", "zeros, border, reflection"),
                  .aligns_corners = get_bool(args, "align_corners")};
    check_operands(input, grid, how);
    int spatial = input->shape.rank - 2;

    // Each of these is [batch, *taps, point]. The points are last, so that vectors run along them.
    shape places = shape_part(grid->shape, 0, 1 + spatial);
    shape points = shape_with(shape_filled(2 + spatial, 1), 0, places.at[0]);
    points.at[1 + spatial] = shape_count(shape_without(places, 0));
    value *pixel = ir_full(points, FG_I64, 0), *inside = ir_full(points, FG_BOOL, true);
    value *weights = CALL("tie", ir_full(points, grid->dtype, 1), grid);
    for (int i = 0; i < spatial; i++) {
        along.size = size_fixed(input->shape.at[2 + i]);
        value *coordinate = ir_narrow(grid, 1 + spatial, spatial - 1 - i, 1); // the grid lists x first
        taps t = taps_around(place_of(ir_reshape(coordinate, points), along), along, how, 1 + i);
        value *fits = ir_and(ir_ge(t.places, 0), ir_lt(t.places, along.size));
        value *index = ir_convert(ir_where(fits, t.places, 0), position_dtype(along.size));
        pixel = ir_add(ir_mul(pixel, along.size), index);
        inside = ir_and(inside, fits);
        weights = t.weights ? ir_mul(weights, t.weights) : weights;
    }
    if (spatial == 3) // where a point that is not finite gives PyTorch a zero; in an image it gives a nan
        weights = ir_where(inside, weights, 0);

    shape flat =
        SHAPE(input->shape.at[0], input->shape.at[1], shape_count(shape_part(input->shape, 2, 2 + spatial)));
    value *image = ir_reshape(input, flat);
    int channel = reads_channels_together(image, pixel) ? pixel->shape.rank : 1;
    value *read = read_pixels(image, pixel, channel);
    value *terms = ir_mul(ir_where(ir_unsqueeze(inside, channel), read, 0), ir_unsqueeze(weights, channel));
    value *sums = ir_reduce(PRIM_REDUCE_SUM, ir_movedim(terms, channel, 1), dims_between(2, 2 + spatial));
    return ir_reshape(sums, shape_inserted(places, 1, input->shape.at[1]));
}

static const op rows[] = {
    {"grid_sample",
     "input: Tensor, grid: Tensor, mode: Str = \"bilinear\", padding_mode: Str = \"zeros\", "
     "align_corners: Bool? = None",
     OP_WIDEN, AUTOCAST_F32, .decompose = grid_sample},
};

const op_group grid_sample_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
