/* Layers that only reorder an image's channels and pixels. Each splits some dims, permutes the parts, and
 * merges them again. */
#include "trace/ops/idioms.h"

/* Splits the last three dims of x into `parts`, puts those in that `order`, and merges them into `sizes`. */
static value *regroup(value *x, shape parts, shape order, shape sizes) {
    shape batch = shape_part(x->shape, 0, x->shape.rank - 3);
    for (int i = 0; i < order.rank; i++)
        order.at[i] += batch.rank;
    x = ir_permute(ir_reshape(x, shape_joined(batch, parts)), shape_joined(shape_range(batch.rank), order));
    return ir_reshape(x, shape_joined(batch, sizes));
}

typedef struct image_sizes {
    int64_t channels, height, width;
} image_sizes;

static image_sizes sizes_of(const value *x) {
    require_rank(x, "input", 3, MAX_RANK);
    const int64_t *last = &x->shape.at[x->shape.rank - 3];
    return (image_sizes){size_fixed(last[0]), last[1], last[2]};
}

static int64_t positive_factor(op_args args, const char *name) {
    int64_t factor = get_int(args, name);
    REQUIRE(factor > 0 && factor <= INT16_MAX, FG_ERROR_ARGUMENT, "%s must be from 1 to %d, but is %" PRId64,
            name, INT16_MAX, factor);
    return factor;
}

/* Each r * r channels become an r by r block of pixels. */
static value *pixel_shuffle(op_args args) {
    value *x = get_tensor(args, "input");
    image_sizes is = sizes_of(x);
    int64_t r = positive_factor(args, "upscale_factor"), channels = is.channels / (r * r);
    REQUIRE(is.channels % (r * r) == 0, FG_ERROR_SHAPE,
            "the square of upscale_factor = %" PRId64 " must divide the channels of shape %s", r,
            shape_text(x->shape));
    return regroup(x, SHAPE(channels, r, r, is.height, is.width), SHAPE(0, 3, 1, 4, 2),
                   SHAPE(channels, size_mul(is.height, r), size_mul(is.width, r)));
}

static value *pixel_unshuffle(op_args args) {
    value *x = get_tensor(args, "input");
    image_sizes is = sizes_of(x);
    int64_t r = positive_factor(args, "downscale_factor");
    int64_t height = size_div(is.height, r), width = size_div(is.width, r);
    REQUIRE(size_is(size_mul(height, r), is.height) && size_is(size_mul(width, r), is.width), FG_ERROR_SHAPE,
            "downscale_factor = %" PRId64 " must divide the height and the width of shape %s", r,
            shape_text(x->shape));
    return regroup(x, SHAPE(is.channels, height, r, width, r), SHAPE(0, 2, 4, 1, 3),
                   SHAPE(is.channels * r * r, height, width));
}

/* Takes a channel from each group in turn. */
static value *channel_shuffle(op_args args) {
    value *x = get_tensor(args, "input");
    int64_t groups = get_int(args, "groups");
    require_rank(x, "input", 3, MAX_RANK);
    REQUIRE(groups > 0 && size_fixed(x->shape.at[1]) % groups == 0, FG_ERROR_SHAPE,
            "groups = %" PRId64 " must be positive and divide the channels of shape %s", groups,
            shape_text(x->shape));
    shape grouped = shape_inserted(shape_with(x->shape, 1, x->shape.at[1] / groups), 1, groups);
    return ir_reshape(ir_transpose(ir_reshape(x, grouped), 1, 2), x->shape);
}

static const op rows[] = {
    {"pixel_shuffle", "input: Tensor, upscale_factor: Int", OP_COMPLEX, .order = ORDER_OF_IMAGE,
     .decompose = pixel_shuffle},
    {"pixel_unshuffle", "input: Tensor, downscale_factor: Int", OP_COMPLEX, .order = ORDER_OF_IMAGE,
     .decompose = pixel_unshuffle},
    {"channel_shuffle", "input: Tensor, groups: Int", OP_COMPLEX, .order = ORDER_OF_IMAGE,
     .decompose = channel_shuffle},
};

const op_group shuffles_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
