/* ONNX's quantized ops. A code stands for (code - zero point) * scale. Products of codes are summed exactly,
 * in i32. */
#include "frontend/onnx/ops/windows.h"

/* A scale or a zero point is one number, or one for each place along a dim, or one for each block along it.
 */
static value *spread_over(const onnx_call *c, value *each, const value *x) {
    int64_t block = attribute_int(c, "block_size", 0);
    if (!each || shape_count(each->shape) == 1)
        return each ? ir_reshape(each, (shape){0}) : NULL;
    int dim = attribute_axis(c, 1, x->shape.rank);
    if (!block)
        return along_dim(each, dim, x->shape.rank);
    return CALL("narrow", CALL("repeat_interleave", each, block, dim), dim, 0, x->shape.at[dim]);
}

static value *to_codes(value *scaled, value *zero_point, fg_dtype dtype) {
    REQUIRE(DTYPES[dtype].category == CATEGORY_INTEGER, FG_ERROR_DTYPE, "codes must be integers, not %s",
            dtype_name(dtype));
    value *codes = CALL("round", widened(scaled));
    codes = zero_point ? ir_add(codes, ir_convert(zero_point, codes->dtype)) : codes;
    return ir_convert(CALL("clamp", codes, (double)DTYPES[dtype].lowest, (double)DTYPES[dtype].highest),
                      dtype);
}

static value *centered(value *codes, value *zero_point) {
    REQUIRE(!dtype_is_float(codes->dtype), FG_ERROR_DTYPE, "codes must be integers, not %s",
            dtype_name(codes->dtype));
    codes = ir_convert(codes, FG_I32);
    return zero_point ? ir_sub(codes, ir_convert(zero_point, FG_I32)) : codes;
}

static value *quantize(const onnx_call *c) {
    value *x = input_at(c, 0), *scale = input_at(c, 1), *zero_point = input_if_given(c, 2);
    fg_dtype working = attribute_dtype(c, "precision", scale->dtype);
    return to_codes(ir_div(ir_convert(x, working), ir_convert(spread_over(c, scale, x), working)),
                    spread_over(c, zero_point, x),
                    zero_point ? zero_point->dtype : attribute_dtype(c, "output_dtype", FG_U8));
}

static value *dequantize(const onnx_call *c) {
    value *x = input_at(c, 0), *scale = input_at(c, 1);
    value *steps = ir_convert(centered(x, spread_over(c, input_if_given(c, 2), x)), FG_F32);
    return ir_convert(ir_mul(steps, widened(spread_over(c, scale, x))),
                      attribute_dtype(c, "output_dtype", scale->dtype));
}

/* The range of the codes is that of the data, with zero. */
static values quantize_to_fit(const onnx_call *c) {
    value *x = input_at(c, 0), *low = ir_minimum(CALL("min", x), 0),
          *span = ir_sub(ir_maximum(CALL("max", x), 0), low);
    value *scale = ir_where(ir_eq(span, 0), 1, ir_div(span, UINT8_MAX));
    value *zero_point = to_codes(ir_div(ir_neg(low), scale), NULL, FG_U8);
    return TUPLE(to_codes(ir_div(x, scale), zero_point, FG_U8), scale, zero_point);
}

/* A left matrix has a scale or a zero point for each row. */
static value *by_row(value *each) {
    return each && each->shape.rank == 1 && each->shape.at[0] != 1 ? ir_unsqueeze(each, 1) : each;
}

static value *integer_product(const onnx_call *c) {
    return CALL("matmul", centered(input_at(c, 0), by_row(input_if_given(c, 2))),
                centered(input_at(c, 1), input_if_given(c, 3)));
}

static value *convolve_codes(const onnx_call *c, value *x, value *weight, value *weight_zeros, value *bias) {
    spatial_sizes(weight);
    return apply_convolution(
        c, x, centered(weight, weight_zeros ? along_dim(weight_zeros, 0, weight->shape.rank) : NULL), bias);
}

static value *integer_convolution(const onnx_call *c) {
    return convolve_codes(c, centered(input_at(c, 0), input_if_given(c, 2)), input_at(c, 1),
                          input_if_given(c, 3), NULL);
}

/* These have each operand with its scale and zero point, and then those of the result. */
enum { LEFT, LEFT_SCALE, LEFT_ZERO, RIGHT, RIGHT_SCALE, RIGHT_ZERO, RESULT_SCALE, RESULT_ZERO, BIAS };

static value *requantized(const onnx_call *c, value *sums, value *left_scale, value *right_scale) {
    value *factor =
        ir_div(ir_mul(widened(left_scale), widened(right_scale)), widened(input_at(c, RESULT_SCALE)));
    value *zero_point = input_at(c, RESULT_ZERO);
    return to_codes(ir_mul(ir_convert(sums, FG_F32), factor), zero_point, zero_point->dtype);
}

static value *quantized_product(const onnx_call *c) {
    value *sums = CALL("matmul", centered(input_at(c, LEFT), by_row(input_at(c, LEFT_ZERO))),
                       centered(input_at(c, RIGHT), input_at(c, RIGHT_ZERO)));
    return requantized(c, sums, by_row(input_at(c, LEFT_SCALE)), input_at(c, RIGHT_SCALE));
}

static value *quantized_convolution(const onnx_call *c) {
    value *sums = convolve_codes(c, centered(input_at(c, LEFT), input_at(c, LEFT_ZERO)), input_at(c, RIGHT),
                                 input_at(c, RIGHT_ZERO), input_if_given(c, BIAS));
    return requantized(c, sums, input_at(c, LEFT_SCALE),
                       along_dim(input_at(c, RIGHT_SCALE), 1, sums->shape.rank));
}

#define SCALES (PLACE(LEFT_SCALE) | PLACE(RIGHT_SCALE) | PLACE(RESULT_SCALE))

static const onnx_op rows[] = {
    {"QuantizeLinear", "axis block_size output_dtype precision saturate", .one = quantize,
     .statistics = PLACE(1)},
    {"DequantizeLinear", "axis block_size output_dtype", .one = dequantize, .statistics = PLACE(1)},
    {"DynamicQuantizeLinear", .several = quantize_to_fit},
    {"MatMulInteger", .one = integer_product},
    {"ConvInteger", WINDOW_ATTRIBUTES " group", .one = integer_convolution},
    {"QLinearMatMul", .one = quantized_product, .statistics = SCALES},
    {"QLinearConv", WINDOW_ATTRIBUTES " group", .one = quantized_convolution, .statistics = SCALES},
};

const onnx_op_group onnx_quantization = {rows, LENGTH(rows)};
