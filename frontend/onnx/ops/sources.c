/* ONNX's ops that make a tensor from numbers. */
#include "frontend/onnx/call.h"

static const constant *listed_constant(const onnx_call *c) {
    const attribute_message *given = NULL;
    if ((given = find_attribute(c, "value_int")))
        return new_constant(FG_I64, (shape){0}, &given->i);
    if ((given = find_attribute(c, "value_float")))
        return new_constant(FG_F32, (shape){0}, &given->f);
    if ((given = find_attribute(c, "value_ints")))
        return new_constant(FG_I64, SHAPE((int64_t)given->n_ints), given->ints);
    given = required_attribute(c, "value_floats");
    return new_constant(FG_F32, SHAPE((int64_t)given->n_floats), given->floats);
}

static onnx_item value_attribute(const onnx_call *c) {
    const tensor_message *tensor = required_attribute(c, "value")->t;
    REQUIRE(tensor, FG_ERROR_ARGUMENT, "the attribute 'value' must be a tensor");
    return stored_item(c->scope, tensor);
}

static item_list constant_node(const onnx_call *c) {
    return one_item(find_attribute(c, "value") ? value_attribute(c)
                                               : (onnx_item){.known = listed_constant(c)});
}

static value *constant_of_shape(const onnx_call *c) {
    onnx_item fill = find_attribute(c, "value") ? value_attribute(c) : known_scalar(FG_F32, 0);
    REQUIRE(fill.known && shape_count(fill.known->shape) == 1, FG_ERROR_SHAPE,
            "the value must be one number");
    return ir_broadcast(ir_reshape(tensor_of(fill), (shape){0}), known_sizes(c, 0));
}

/* An end that is a plain number must be a whole one. */
static value *named_range(const onnx_call *c, arg start, arg end, arg step, fg_dtype dtype) {
    arg ends[] = {start, end};
    for (arg *each = ends; each < ends + LENGTH(ends); each++)
        if (each->kind == ARG_FLOAT) {
            if (each->real != floor(each->real) || fabs(each->real) > (double)UNBOUNDED)
                size_fixed(arg_is_named_size(start) ? start.integer : end.integer);
            *each = ARG((int64_t)each->real);
        }
    int64_t last = (step.real > 0 ? greater_size : lesser_size)(c, ends[1].integer, ends[0].integer);
    return CALL("arange", ends[0], last, step, KEYWORD(dtype, dtype));
}

static value *range(const onnx_call *c) {
    fg_dtype dtype = known_input(c, 0)->dtype;
    arg given[3];
    for (int i = 0; i < LENGTH(given); i++)
        given[i] = dtype_is_float(dtype) && !known_input(c, i)->named ? ARG(known_real(c, i))
                                                                      : ARG(known_one_size(c, i));
    arg start = given[0], end = given[1], step = given[2];
    size_fixed(step.integer);
    if (arg_is_named_size(start) || arg_is_named_size(end))
        return named_range(c, start, end, step, dtype);
    bool leads_away = step.real > 0 ? end.real < start.real : end.real > start.real;
    return CALL("arange", start, leads_away ? start : end, step, KEYWORD(dtype, dtype));
}

static value *eye_like(const onnx_call *c) {
    const value *x = input_at(c, 0);
    require_rank(x, "the input", 2, 2);
    value *diagonal = ir_sub(ir_iota(x->shape, 1, FG_I64), ir_iota(x->shape, 0, FG_I64));
    return ir_convert(ir_eq(diagonal, attribute_int(c, "k", 0)), attribute_dtype(c, "dtype", x->dtype));
}

static const onnx_op rows[] = {
    {"Constant", "value value_int value_ints value_float value_floats", .items = constant_node},
    {"ConstantOfShape", "value", .one = constant_of_shape},
    {"Range", "stash_type", .one = range, .settings = PLACE(0) | PLACE(1) | PLACE(2)},
    {"EyeLike", "dtype k", .one = eye_like, .types = PLACE(0)},
};

const onnx_op_group onnx_sources = {rows, LENGTH(rows)};
