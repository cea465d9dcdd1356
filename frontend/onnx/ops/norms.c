/* ONNX's normalizations. Ours compute f16 and bf16 in f32, which is what `stash_type` asks for by default. */
#include "frontend/onnx/call.h"

static double epsilon_of(const onnx_call *c) {
    return attribute_float(c, "epsilon", 1e-5);
}

/* A weight or a statistic may have another dtype than the data. */
static value *input_like(const onnx_call *c, int place, const value *x) {
    return ir_convert(input_at(c, place), x->dtype);
}

static value *moved_on(const onnx_call *c, value *running, value *seen) {
    return CALL("lerp", ir_convert(ir_detach(seen), running->dtype), running,
                attribute_float(c, "momentum", 0.9));
}

/* In training, the running statistics are outputs, and take the variance with no correction. */
static values batch_norm(const onnx_call *c) {
    value *given = input_at(c, 0), *x = widened(given), *weight = input_like(c, 1, x),
          *bias = input_like(c, 2, x);
    REQUIRE(attribute_int(c, "spatial", 1), FG_ERROR_UNSUPPORTED, "spatial=0 is not supported");
    if (!attribute_int(c, "training_mode", 0))
        return one(ir_convert(CALL("batch_norm", x, input_like(c, 3, x), input_like(c, 4, x), weight, bias,
                                   false, 0.0, epsilon_of(c)),
                              given->dtype));
    value *y = CALL("batch_norm", x, arg_none(), arg_none(), weight, bias, true, 0.0, epsilon_of(c));
    values seen =
        CALL_TUPLE("var_mean", x, shape_without(shape_range(x->shape.rank), 1), KEYWORD(correction, 0));
    return TUPLE(ir_convert(y, given->dtype), moved_on(c, input_at(c, 3), seen.at[1]),
                 moved_on(c, input_at(c, 4), seen.at[0]));
}

static value *instance_norm(const onnx_call *c) {
    value *x = input_at(c, 0);
    require_rank(x, "the input", 3, MAX_RANK);
    return CALL("group_norm", x, x->shape.at[1], input_at(c, 1), input_at(c, 2), epsilon_of(c));
}

/* Before opset 21, each group has one scale and one bias. */
static value *group_norm(const onnx_call *c) {
    value *x = input_at(c, 0);
    int64_t groups = required_int(c, "num_groups");
    require_rank(x, "the input", 2, MAX_RANK);
    int64_t repeats = opset_of(c) < 21 && groups > 0 ? size_div(x->shape.at[1], groups) : 1;
    return CALL("group_norm", x, groups, CALL("repeat_interleave", input_at(c, 1), repeats),
                CALL("repeat_interleave", input_at(c, 2), repeats), epsilon_of(c));
}

static shape normalized_sizes(const onnx_call *c, const value *x) {
    return shape_part(x->shape, attribute_axis(c, -1, x->shape.rank), x->shape.rank);
}

/* The scale and the bias may be broadcast, which ours cannot be. */
static values layer_norm(const onnx_call *c) {
    value *x = input_at(c, 0), *scale = input_at(c, 1), *bias = input_if_given(c, 2), *y = NULL;
    shape sizes = normalized_sizes(c, x);
    if (shape_equal(scale->shape, sizes) && (!bias || shape_equal(bias->shape, sizes)))
        y = CALL("layer_norm", x, sizes, scale, bias, epsilon_of(c));
    else
        y = ir_accumulate(ir_mul(CALL("layer_norm", x, sizes, KEYWORD(eps, epsilon_of(c))), scale), bias);
    if (!wants_output(c, 1) && !wants_output(c, 2))
        return one(y);
    values found = CALL_TUPLE("var_mean", ir_convert(x, attribute_dtype(c, "stash_type", FG_F32)),
                              dims_between(x->shape.rank - sizes.rank, x->shape.rank), KEYWORD(correction, 0),
                              KEYWORD(keepdim, true));
    return TUPLE(y, found.at[1], CALL("rsqrt", ir_add(found.at[0], epsilon_of(c))));
}

static value *rms_norm(const onnx_call *c) {
    value *x = input_at(c, 0), *scale = input_at(c, 1);
    return ir_mul(
        ir_convert(CALL("rms_norm", x, normalized_sizes(c, x), KEYWORD(eps, epsilon_of(c))), scale->dtype),
        scale);
}

static value *lp_norm(const onnx_call *c) {
    value *x = input_at(c, 0);
    value *norm =
        CALL("linalg_vector_norm", x, attribute_int(c, "p", 2), attribute_axis(c, -1, x->shape.rank), true);
    return ir_div(x, ir_where(ir_eq(norm, 0), 1, norm));
}

static value *mean_variance_norm(const onnx_call *c) {
    value *x = input_at(c, 0);
    shape dims = attribute_ints(c, "axes", SHAPE(0, 2, 3));
    values found = CALL_TUPLE("std_mean", widened(x), dims.rank ? ARG(dims) : arg_none(),
                              KEYWORD(correction, 0), KEYWORD(keepdim, true));
    value *spread = ir_add(found.at[0], attribute_float(c, "epsilon", 1e-9));
    return ir_convert(ir_div(ir_sub(widened(x), found.at[1]), spread), x->dtype);
}

static value *local_response_norm(const onnx_call *c) {
    value *x = input_at(c, 0);
    require_rank(x, "the input", 2, MAX_RANK);
    int64_t size = per_dim(ARG(SHAPE(required_int(c, "size"))), "size", 1, 1).at[0];
    value *squares = pad_dim(CALL("square", widened(x)), 1, (size - 1) / 2, size / 2);
    value *means = CALL("mean", CALL("unfold_dim", squares, 1, size, 1), -1);
    value *base = ir_add(ir_mul(means, attribute_float(c, "alpha", 1e-4)), attribute_float(c, "bias", 1));
    return ir_convert(ir_div(widened(x), CALL("pow", base, attribute_float(c, "beta", 0.75))), x->dtype);
}

static const onnx_op rows[] = {
    {"BatchNormalization", "epsilon momentum spatial training_mode", .several = batch_norm,
     .statistics = PLACE(3) | PLACE(4)},
    {"InstanceNormalization", "epsilon", .one = instance_norm},
    {"GroupNormalization", "epsilon num_groups stash_type", .one = group_norm},
    {"LayerNormalization", "axis epsilon stash_type", .several = layer_norm},
    {"RMSNormalization", "axis epsilon stash_type", .one = rms_norm},
    {"LpNormalization", "axis p", .one = lp_norm},
    {"MeanVarianceNormalization", "axes epsilon", .one = mean_variance_norm},
    {"LRN", "alpha beta bias size", .one = local_response_norm},
};

const onnx_op_group onnx_norms = {rows, LENGTH(rows)};
