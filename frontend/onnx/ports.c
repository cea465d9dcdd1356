/* The types that a model declares for its inputs. A dim that has a name, or no size, takes any size. */
#include "frontend/onnx/call.h"

#include "frontend/language/annotation.h"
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
        fits = !is_fixed(type->shape->dim[i]) || type->shape->dim[i]->dim_value == size_fixed(sizes.at[i]);
    REQUIRE(fits && dtype == onnx_dtype(type->elem_type), fits ? FG_ERROR_DTYPE : FG_ERROR_SHAPE,
            "%s: the input '%s' must be %s, but is %s", model->path, port->name, declaration(port, type),
            describe_type(dtype, &sizes).at);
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
            if (!is_fixed(dims->dim[i]) && !setting_for(open, dim_name(*port, dims->dim[i], i)))
                PUSH(open, (size_setting){dim_name(*port, dims->dim[i], i)});
    }
    return open;
}

static void require_open_names(const onnx_model *model, size_settings open, size_settings settings) {
    EACH (given, settings) {
        suggestion nearest = {.typed = given->name};
        EACH (each, open)
            suggestion_offer(&nearest, each->name);
        REQUIRE(setting_for(open, given->name), FG_ERROR_ARGUMENT, "%s: no input has a dim named '%s'%s",
                model->path, given->name, suggestion_text(nearest));
    }
}

static bool has_dim_named(const port_message *port, const Onnx__TensorShapeProto *dims, size_t dim,
                          const char *name) {
    return !is_fixed(dims->dim[dim]) && strcmp(dim_name(port, dims->dim[dim], dim), name) == 0;
}

/* A name that has no setting may have a size in the data. */
static void settle_by_data(const onnx_model *model, size_names *names, const char *name) {
    EACH (port, model->inputs) {
        const Onnx__TensorShapeProto *dims = declared_shape(model, *port);
        const fg_tensor *given = fg_safetensors_get(names->choices.inputs, (*port)->name);
        for (size_t i = 0; given && i < dims->n_dim && i < (size_t)given->shape.rank; i++)
            if (has_dim_named(*port, dims, i, name) && !known_size(names, name))
                size_for_name(names, name, (*port)->name, (int)i);
    }
}

static void settle(size_names *names, const char *name, int64_t size) {
    dictionary_set(&names->known, name, COPY(int64_t, &size, 1));
}

/* Exporters write a dim that follows from others as a formula, such as "2*length". That is taken for its
 * meaning if it has a named size. */
static void settle_as_formula(size_names *names, const char *name) {
    int64_t size = 0;
    if (read_size_formula(name, names, &size) && size_is_named(size))
        settle(names, name, size);
}

static void settle_sizes(const onnx_model *model, size_names *names) {
    size_settings open = open_sizes(model), bounds = names->choices.at_most, fixed = names->choices.fixed;
    require_open_names(model, open, bounds);
    require_open_names(model, open, fixed);
    EACH (each, open) {
        const size_setting *given = setting_for(fixed, each->name);
        if (setting_for(bounds, each->name) || (given && !given->formula))
            size_for_name(names, each->name, NULL, 0);
    }
    EACH (each, open) {
        if (known_size(names, each->name) || setting_for(fixed, each->name))
            continue;
        settle_as_formula(names, each->name);
        if (names->choices.inputs)
            settle_by_data(model, names, each->name);
    }
    EACH (given, fixed) {
        int64_t size = 0;
        if (known_size(names, given->name))
            continue;
        REQUIRE(read_size_formula(given->formula, names, &size), FG_ERROR_ARGUMENT,
                "%s: %s=%s needs a number, or a formula of other dims that have sizes or bounds", model->path,
                given->name, given->formula);
        settle(names, given->name, size);
    }
    text missing = {0};
    EACH (each, open)
        if (!known_size(names, each->name))
            append(&missing, "%s%s=N", missing.count ? "," : "", each->name);
    REQUIRE(!missing.count, FG_ERROR_SHAPE,
            "%s: it leaves sizes open; give them with --sizes %s, or their bounds with --at-most",
            model->path, missing.at);
}

static value *declared_input(const onnx_model *model, const port_message *port, const size_names *names) {
    value input = {onnx_dtype(declared_type(model, port)->elem_type), .name = port->name};
    const Onnx__TensorShapeProto *dims = declared_shape(model, port);
    for (size_t i = 0; i < dims->n_dim; i++) {
        const dim_message *dim = dims->dim[i];
        shape_push(&input.shape, is_fixed(dim) ? plain_integer(dim->dim_value)
                                               : *known_size(names, dim_name(port, dim, i)));
    }
    return COPY(value, &input, 1);
}

values declared_inputs(const onnx_model *model, size_names *names) {
    settle_sizes(model, names);
    values inputs = no_values(model->inputs.count);
    for (int i = 0; i < inputs.count; i++)
        inputs.at[i] = declared_input(model, model->inputs.at[i], names);
    return inputs;
}
