/* ONNX's random ops. They draw from our generator, so a node's `seed` has no effect. */
#include "frontend/onnx/call.h"

/* A tensor with the type that the node asks for, or else that of its input. */
static value *model_of(const onnx_call *c) {
    const value *x = input_if_given(c, 0);
    if (!x)
        required_attribute(c, "shape");
    return ir_full(attribute_ints(c, "shape", x ? x->shape : (shape){0}),
                   attribute_dtype(c, "dtype", x ? x->dtype : FG_F32), 0);
}

static value *normal(const onnx_call *c) {
    return ir_add(ir_mul(CALL("randn_like", model_of(c)), attribute_float(c, "scale", 1)),
                  attribute_float(c, "mean", 0));
}

static value *uniform(const onnx_call *c) {
    double low = attribute_float(c, "low", 0);
    return ir_add(ir_mul(CALL("rand_like", model_of(c)), attribute_float(c, "high", 1) - low), low);
}

static value *bernoulli(const onnx_call *c) {
    value *x = input_at(c, 0);
    return ir_convert(CALL("bernoulli", x), attribute_dtype(c, "dtype", x->dtype));
}

static value *multinomial(const onnx_call *c) {
    value *drawn =
        CALL("multinomial", CALL("softmax", input_at(c, 0), -1), attribute_int(c, "sample_size", 1), true);
    return ir_convert(drawn, attribute_dtype(c, "dtype", FG_I32));
}

/* The graph says whether it is training, and the module's mode does not. */
static values dropout(const onnx_call *c) {
    value *x = input_at(c, 0);
    if (!has_input(c, 2) || !known_int(c, 2))
        return TUPLE(x, ir_full(x->shape, opset_of(c) < 10 ? x->dtype : FG_BOOL, 1));
    value *factors = CALL("dropout", ir_like(x, 1), has_input(c, 1) ? known_real(c, 1) : 0.5);
    return TUPLE(ir_mul(x, factors), ir_ne(factors, 0));
}

static const onnx_op rows[] = {
    {"RandomNormal", "dtype mean scale seed shape", .one = normal},
    {"RandomNormalLike", "dtype mean scale seed", .one = normal, .types = PLACE(0)},
    {"RandomUniform", "dtype high low seed shape", .one = uniform},
    {"RandomUniformLike", "dtype high low seed", .one = uniform, .types = PLACE(0)},
    {"Bernoulli", "dtype seed", .one = bernoulli},
    {"Multinomial", "dtype sample_size seed", .one = multinomial},
    {"Dropout", "ratio seed", .several = dropout, .settings = PLACE(1)},
};

const onnx_op_group onnx_random = {rows, LENGTH(rows)};
