/* Reading a node's inputs and attributes. */
#include "frontend/onnx/call.h"

bool has_input(const onnx_call *c, int place) {
    const onnx_item *item = place < c->inputs.count ? &c->inputs.at[place] : NULL;
    return item && (item->tensor || item->known || item->sequence);
}

onnx_item item_at(const onnx_call *c, int place) {
    REQUIRE(has_input(c, place), FG_ERROR_ARGUMENT, "input %d is missing", place);
    return c->inputs.at[place];
}

value *input_at(const onnx_call *c, int place) {
    return tensor_of(item_at(c, place));
}

value *input_if_given(const onnx_call *c, int place) {
    return has_input(c, place) ? input_at(c, place) : NULL;
}

values inputs_from(const onnx_call *c, int first) {
    values inputs = no_values((int)max_i64(c->inputs.count - first, 0));
    for (int i = 0; i < inputs.count; i++)
        inputs.at[i] = input_at(c, first + i);
    return inputs;
}

arg number_or_input(const onnx_call *c, int place) {
    const constant *known = has_input(c, place) ? c->inputs.at[place].known : NULL;
    if (known && !known->shape.rank && !known->named)
        return arg_number(element_load(known->dtype, known->data, 0), known->dtype);
    return ARG(input_if_given(c, place));
}

bool wants_output(const onnx_call *c, int place) {
    return (size_t)place < c->node->n_output && *c->node->output[place];
}

int checked_axis(int64_t axis, int rank) {
    REQUIRE(axis >= -rank && axis < rank, FG_ERROR_SHAPE, "the axis %" PRId64 " is out of range for %d dims",
            axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

shape checked_axes(shape axes, int rank) {
    for (int i = 0; i < axes.rank; i++) {
        axes.at[i] = checked_axis(axes.at[i], rank);
        for (int earlier = 0; earlier < i; earlier++)
            REQUIRE(axes.at[earlier] != axes.at[i], FG_ERROR_SHAPE, "the axis %" PRId64 " is listed twice",
                    axes.at[i]);
    }
    return axes;
}

static const attribute_message *among(attribute_message *const *attributes, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(or_empty(attributes[i]->name), name) == 0)
            return attributes[i];
    return NULL;
}

/* Inside a function, an attribute may refer to one of the call's. */
const attribute_message *find_attribute(const onnx_call *c, const char *name) {
    const attribute_message *found = among(c->node->attribute, c->node->n_attribute, name);
    if (found && *or_empty(found->ref_attr_name)) {
        REQUIRE(c->scope->caller, FG_ERROR_ARGUMENT,
                "the attribute '%s' refers to another, outside a function", name);
        found = find_attribute(c->scope->caller, found->ref_attr_name);
    }
    if (found || c->row)
        return found;
    return among(c->function->attribute_proto, c->function->n_attribute_proto, name);
}

const attribute_message *required_attribute(const onnx_call *c, const char *name) {
    const attribute_message *found = find_attribute(c, name);
    REQUIRE(found, FG_ERROR_ARGUMENT, "the attribute '%s' is missing", name);
    return found;
}

static const attribute_message *of_type(const onnx_call *c, const char *name,
                                        Onnx__AttributeProto__AttributeType type, const char *description) {
    const attribute_message *found = find_attribute(c, name);
    REQUIRE(!found || found->type == type, FG_ERROR_ARGUMENT, "the attribute '%s' must be %s", name,
            description);
    return found;
}

int64_t attribute_int(const onnx_call *c, const char *name, int64_t absent) {
    const attribute_message *found = of_type(c, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT, "an int");
    return found ? plain_integer(found->i) : absent;
}

int64_t required_int(const onnx_call *c, const char *name) {
    return attribute_int(c, name, required_attribute(c, name)->i);
}

double attribute_float(const onnx_call *c, const char *name, double absent) {
    const attribute_message *found =
        of_type(c, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT, "a float");
    return found ? found->f : absent;
}

const char *attribute_string(const onnx_call *c, const char *name, const char *absent) {
    const attribute_message *found =
        of_type(c, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING, "a string");
    return found ? string_of(found->s) : absent;
}

const char *string_of(ProtobufCBinaryData bytes) {
    return bytes.len ? format("%.*s", (int)bytes.len, (const char *)bytes.data) : "";
}

shape attribute_ints(const onnx_call *c, const char *name, shape absent) {
    const attribute_message *found =
        of_type(c, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS, "a list of ints");
    for (size_t i = 0; found && i < found->n_ints; i++)
        plain_integer(found->ints[i]);
    return found ? shape_of(found->ints, (int)found->n_ints) : absent;
}

fg_dtype attribute_dtype(const onnx_call *c, const char *name, fg_dtype absent) {
    int64_t code = attribute_int(c, name, 0);
    return code ? onnx_dtype(code) : absent;
}

int attribute_axis(const onnx_call *c, int64_t absent, int rank) {
    return checked_axis(attribute_int(c, "axis", absent), rank);
}

const graph_message *attribute_graph(const onnx_call *c, const char *name) {
    const graph_message *graph = required_attribute(c, name)->g;
    REQUIRE(graph, FG_ERROR_ARGUMENT, "the attribute '%s' must be a graph", name);
    return graph;
}

int attribute_choice(const onnx_call *c, const char *name, const char *choices) {
    const char *given = attribute_string(c, name, NULL);
    return given ? find_choice(given, name, choices) : 0;
}
