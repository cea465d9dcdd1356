/* The types that a model declares for its inputs. A dim that has a name, or no size, takes any size. */
#include "frontend/onnx/model.h"

#include "runtime/suggestion.h"

#include <inttypes.h>

typedef Onnx__TensorShapeProto__Dimension dim_message;

/* An optional input is taken as one that is present. */
static const Onnx__TypeProto__Tensor *declared_type(const onnx_model *model, const port_message *port) {
    const Onnx__TypeProto *type = port->type;
    if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE)
        type = type->optional_type->elem_type;
    REQUIRE(type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE, FG_ERROR_UNSUPPORTED,
            "%s: the input '%s' is not a tensor, and only tensors are supported", model->path, port->name);
    REQUIRE(has_onnx_dtype(type->tensor_type->elem_type), FG_ERROR_UNSUPPORTED,
            "%s: the input '%s' has the type %s, which is not supported", model->path, port->name,
            onnx_dtype_name(type->tensor_type->elem_type));
    return type->tensor_type;
}

static bool is_fixed(const dim_message *dim) {
    return dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE && dim->dim_value >= 0;
}

static const char *dim_name(const port_message *port, const dim_message *dim, size_t place) {
    bool is_named =
        dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *dim->dim_param;
    return is_named ? dim->dim_param : format("%s.%zu", port->name, place);
}

static const char *declaration(const port_message *port, const Onnx__TypeProto__Tensor *type) {
    text dims = empty_text();
    for (size_t i = 0; type->shape && i < type->shape->n_dim; i++) {
        const dim_message *dim = type->shape->dim[i];
        append(&dims, "%s%s", i ? ", " : "",
               is_fixed(dim) ? format("%" PRId64, dim->dim_value) : dim_name(port, dim, i));
    }
    return format("%s[%s]", dtype_name(onnx_dtype(type->elem_type)), type->shape ? dims.at : "...");
}

void require_declared_type(const onnx_model *model, const port_message *port, fg_dtype dtype, shape sizes) {
    const Onnx__TypeProto__Tensor *type = declared_type(model, port);
    bool fits = !type->shape || type->shape->n_dim == (size_t)sizes.rank;
    for (int i = 0; fits && type->shape && i < sizes.rank; i++)
        fits = !is_fixed(type->shape->dim[i]) || type->shape->dim[i]->dim_value == sizes.at[i];
    REQUIRE(fits && dtype == onnx_dtype(type->elem_type), fits ? FG_ERROR_DTYPE : FG_ERROR_SHAPE,
            "%s: the input '%s' must be %s, but is %s", model->path, port->name, declaration(port, type),
            describe_type(dtype, &sizes).at);
}

static const size_setting *size_named(size_settings sizes, const char *name) {
    for (int i = sizes.count - 1; i >= 0; i--)
        if (strcmp(sizes.at[i].name, name) == 0)
            return &sizes.at[i];
    return NULL;
}

static const Onnx__TensorShapeProto *declared_shape(const onnx_model *model, const port_message *port) {
    const Onnx__TensorShapeProto *dims = declared_type(model, port)->shape;
    REQUIRE(dims, FG_ERROR_SHAPE, "%s: the input '%s' has no shape, so only its data can say what that is",
            model->path, port->name);
    return dims;
}

size_settings open_sizes(const onnx_model *model) {
    size_settings open = {0};
    EACH (port, model->inputs) {
        const Onnx__TensorShapeProto *dims = declared_shape(model, *port);
        for (size_t i = 0; i < dims->n_dim; i++)
            if (!is_fixed(dims->dim[i]) && !size_named(open, dim_name(*port, dims->dim[i], i)))
                PUSH(open, (size_setting){dim_name(*port, dims->dim[i], i)});
    }
    return open;
}

static void require_open_sizes(const onnx_model *model, size_settings sizes) {
    size_settings open = open_sizes(model);
    EACH (given, sizes) {
        suggestion nearest = {.typed = given->name};
        EACH (each, open)
            suggestion_offer(&nearest, each->name);
        REQUIRE(size_named(open, given->name), FG_ERROR_ARGUMENT, "%s: no input has a dim named '%s'%s",
                model->path, given->name, suggestion_text(nearest));
    }
    text missing = {0};
    EACH (each, open)
        if (!size_named(sizes, each->name))
            append(&missing, "%s%s=N", missing.count ? "," : "", each->name);
    REQUIRE(!missing.count, FG_ERROR_SHAPE, "%s: it leaves sizes open; give them with --sizes %s",
            model->path, missing.at);
}

static value *declared_input(const onnx_model *model, const port_message *port, size_settings sizes) {
    value input = {onnx_dtype(declared_type(model, port)->elem_type), .name = port->name};
    const Onnx__TensorShapeProto *dims = declared_shape(model, port);
    for (size_t i = 0; i < dims->n_dim; i++) {
        const dim_message *dim = dims->dim[i];
        shape_push(&input.shape,
                   is_fixed(dim) ? dim->dim_value : size_named(sizes, dim_name(port, dim, i))->size);
    }
    return COPY(value, &input, 1);
}

values declared_inputs(const onnx_model *model, size_settings sizes) {
    require_open_sizes(model, sizes);
    values inputs = no_values(model->inputs.count);
    for (int i = 0; i < inputs.count; i++)
        inputs.at[i] = declared_input(model, model->inputs.at[i], sizes);
    return inputs;
}
