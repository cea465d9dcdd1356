/* ONNX's ops that read an image between its pixels, at places that are data. All are written with
 * `grid_sample`. */
#include "frontend/onnx/ops/windows.h"

/* Opset 20 renamed the modes. */
static value *grid_sample(const onnx_call *c) {
    static const char *const modes[] = {"bilinear", "nearest", "bicubic", "bilinear", "bicubic"};
    value *x = input_at(c, 0), *wide = widened(x);
    value *y = CALL("grid_sample", wide, ir_convert(input_at(c, 1), wide->dtype),
                    modes[attribute_choice(c, "mode", "linear, nearest, cubic, bilinear, bicubic")],
                    attribute_string(c, "padding_mode", "zeros"), attribute_int(c, "align_corners", 0) != 0);
    return ir_convert(y, x->dtype);
}

/* From places in pixels to those of a grid, in which the image's edges are -1 and 1. */
static value *to_grid(value *pixels, int64_t size) {
    return ir_sub(ir_div(ir_add(ir_mul(pixels, 2), 1), size), 1);
}

static value *affine_grid(const onnx_call *c) {
    value *theta = input_at(c, 0);
    shape sizes = known_sizes(c, 1);
    REQUIRE(sizes.rank == 4 || sizes.rank == 5, FG_ERROR_SHAPE, "size must have 4 or 5 entries, but is %s",
            shape_text(sizes));
    shape plane = shape_part(sizes, 2, sizes.rank);
    values point = no_values(plane.rank + 1); // x, y, perhaps z, and 1
    point.at[plane.rank] = ir_full(plane, theta->dtype, 1);
    for (int i = 0; i < plane.rank; i++) {
        value *along = attribute_int(c, "align_corners", 0)
                           ? CALL("linspace", -1, 1, plane.at[i], KEYWORD(dtype, theta->dtype))
                           : to_grid(ir_iota(SHAPE(plane.at[i]), 0, theta->dtype), plane.at[i]);
        point.at[plane.rank - 1 - i] = ir_broadcast(along_dim(along, i, plane.rank), plane);
    }
    return CALL("einsum", "...k,nik->n...i", TUPLE(CALL("stack", point, -1), theta));
}

/* Reads `image` at the places, in pixels, along each of its dims. */
static value *sampled(value *image, values places, const char *outside) {
    values grid = no_values(places.count);
    for (int i = 0; i < places.count; i++)
        grid.at[places.count - 1 - i] = to_grid(places.at[i], image->shape.at[2 + i]);
    return CALL("grid_sample", image, CALL("stack", grid, -1), "bilinear", outside, false);
}

/* Each box is cut into bins, and each bin is the mean of a square of samples. */
static value *align_regions(const onnx_call *c) {
    value *x = input_at(c, 0), *boxes = ir_mul(input_at(c, 1), attribute_float(c, "spatial_scale", 1));
    require_rank(x, "X", 4, 4);
    require_rank(boxes, "rois", 2, 2);
    REQUIRE(attribute_int(c, "sampling_ratio", 0) > 0 && !attribute_choice(c, "mode", "avg, max"),
            FG_ERROR_UNSUPPORTED,
            "only mode \"avg\" is supported, with a sampling_ratio: without one, the number of samples "
            "depends on data");
    shape counts =
        per_dim(ARG(SHAPE(attribute_int(c, "output_height", 1), attribute_int(c, "output_width", 1),
                          attribute_int(c, "sampling_ratio", 0))),
                "the output's size and sampling_ratio", 3, 1);
    bool is_centered = opset_of(c) >= 16 && !attribute_choice(c, "coordinate_transformation_mode",
                                                              "half_pixel, output_half_pixel");
    shape points = SHAPE(boxes->shape.at[0], counts.at[0] * counts.at[2], counts.at[1] * counts.at[2]);
    values places = no_values(2);
    value *is_near = ir_full(points, FG_BOOL, true);
    for (int i = 0; i < 2; i++) { // a box is x, y, x, y
        value *start = CALL("select", boxes, 1, 1 - i),
              *span = ir_sub(CALL("select", boxes, 1, 3 - i), start);
        value *shares = ir_div(ir_add(ir_iota(points, 1 + i, x->dtype), 0.5), points.at[1 + i]);
        places.at[i] = ir_add(along_dim(is_centered ? ir_sub(start, 0.5) : start, 0, 3),
                              ir_mul(shares, along_dim(is_centered ? span : ir_maximum(span, 1), 0, 3)));
        is_near = ir_and(is_near, ir_and(ir_ge(places.at[i], -1), ir_le(places.at[i], x->shape.at[2 + i])));
    }
    value *samples = sampled(CALL("index_select", x, 0, input_at(c, 2)), places, "border");
    return CALL("avg_pool2d", ir_where(ir_unsqueeze(is_near, 1), samples, 0), counts.at[2]);
}

/* A convolution whose taps are each moved by an offset. They are sampled into columns, which the weight
 * multiplies. */
static value *deformable_convolution(const onnx_call *c) {
    value *x = input_at(c, 0), *weight = input_at(c, 1), *bias = input_if_given(c, 3),
          *mask = input_if_given(c, 4);
    require_rank(x, "X", 4, 4);
    require_rank(input_at(c, 2), "offset", 4, 4);
    sliding windows = windows_over(c, x, spatial_sizes(weight));
    shape plane = spatial_sizes(input_at(c, 2)), kernel = windows.sizes;
    shape groups = per_dim(ARG(SHAPE(attribute_int(c, "group", 1), attribute_int(c, "offset_group", 1))),
                           "groups", 2, 1);
    int64_t batch = x->shape.at[0], sets = groups.at[1];

    // Each set of channels counts as an image, and its places are [kernel, kernel, height, width].
    value *offsets = CALL("unflatten", input_at(c, 2), 1, SHAPE(sets, kernel.at[0], kernel.at[1], 2));
    offsets = CALL("flatten", offsets, 0, 1);
    shape points = shape_without(offsets->shape, 3);
    values places = no_values(2);
    for (int i = 0; i < 2; i++) {
        value *usual = ir_add(ir_mul(ir_iota(points, 1 + i, x->dtype), windows.dilations.at[i]),
                              ir_mul(ir_iota(points, 3 + i, x->dtype), windows.steps.at[i]));
        places.at[i] =
            CALL("flatten", ir_add(ir_sub(usual, windows.before.at[i]), CALL("select", offsets, 3, i)), 1, 3);
    }
    value *columns =
        sampled(CALL("flatten", CALL("unflatten", x, 1, SHAPE(sets, -1)), 0, 1), places, "zeros");
    columns = mask ? ir_mul(columns, CALL("reshape", mask, shape_with(columns->shape, 1, 1))) : columns;
    columns = CALL("reshape", columns, SHAPE(batch, -1, plane.at[0], plane.at[1]));
    return CALL("conv2d", columns, CALL("reshape", weight, SHAPE(weight->shape.at[0], -1, 1, 1)), bias,
                KEYWORD(groups, groups.at[0]));
}

static const onnx_op rows[] = {
    {"GridSample", "align_corners mode padding_mode", .one = grid_sample},
    {"AffineGrid", "align_corners", .one = affine_grid},
    {"RoiAlign",
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     .one = align_regions},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides", .one = deformable_convolution},
};

const onnx_op_group onnx_sampling = {rows, LENGTH(rows)};
