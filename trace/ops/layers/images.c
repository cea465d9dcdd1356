#include "trace/ops/layers/images.h"

int spatial_dims(op_args args) {
    return *strpbrk(args.op->name, "123") - '0';
}

shape get_per_dim(op_args args, const char *name, int64_t least) {
    return per_dim(get_arg(args, name), name, spatial_dims(args), least);
}

/* Two cubics, which meet at 1 with the value 0 and the slope `a`. */
value *cubic_kernel(value *distance, double a) {
    value *t = ir_abs(distance);
    value *near = ir_add(ir_mul(ir_mul(ir_sub(ir_mul(t, a + 2), a + 3), t), t), 1);
    value *far = ir_sub(ir_mul(ir_add(ir_mul(ir_sub(ir_mul(t, a), 5 * a), t), 8 * a), t), 4 * a);
    return ir_where(ir_le(t, 1), near, far);
}

value *channels_last(value *input, int spatial) {
    require_rank(input, "input", spatial + 1, spatial + 2);
    value *x = input->shape.rank == spatial + 1 ? ir_unsqueeze(input, 0) : input;
    REQUIRE(x->shape.at[0] == 0 || size_below(0, shape_count(shape_without(x->shape, 0))), FG_ERROR_SHAPE,
            "only the batch may be empty, but the input has shape %s", shape_text(input->shape));
    return ir_movedim(x, 1, spatial + 1);
}

value *channels_first(value *y, const value *input) {
    y = ir_movedim(y, y->shape.rank - 1, 1);
    return y->shape.rank == input->shape.rank ? y : ir_squeeze(y, 0);
}

value *pad_image(value *x, shape before, shape after, arg fill) {
    shape rest = shape_filled(x->shape.rank - 1 - before.rank, 0);
    return ir_pad(x, shape_joined(shape_inserted(before, 0, 0), rest),
                  shape_joined(shape_inserted(after, 0, 0), rest), fill);
}

value *slide(value *x, const sliding *windows, arg fill) {
    int spatial = windows->sizes.rank;
    x = pad_image(x, windows->before, windows->after, fill);
    for (int i = 0; i < spatial; i++)
        REQUIRE(size_at_most(window_span(windows, i), x->shape.at[1 + i]), FG_ERROR_SHAPE,
                "a kernel of shape %s and dilation %s does not fit in a padded input of size %s",
                shape_text(windows->sizes), shape_text(windows->dilations),
                shape_text(shape_part(x->shape, 1, 1 + spatial)));
    return ir_windows(x, dims_between(1, 1 + spatial), windows->sizes, windows->steps, windows->dilations);
}
