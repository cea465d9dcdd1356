/* Sorts the tensors of a file into constants, buffers and parameters.
 *
 * ONNX does not say which of its tensors are learned. Those that are taken to be are the floating-point
 * initializers that have dims, unless an op uses one as a setting, like the scales of a Resize, or as a
 * statistic, like the mean of a BatchNormalization. */
#include "frontend/onnx/call.h"

typedef enum use { USE_DATA, USE_KERNEL, USE_STATISTIC, USE_SETTING } use;

typedef struct sorting {
    onnx_model *model;
    fg_module *module;
} sorting;

static use use_of(const dictionary *uses, const char *name) {
    return (use)(intptr_t)dictionary_get(uses, name);
}

static void note_use(dictionary *uses, const char *name, use found) {
    if (found > use_of(uses, name))
        dictionary_set(uses, name, (void *)(intptr_t)found);
}

/* What a setting is computed from is a setting too. */
static use use_by_op(const dictionary *uses, const node_message *n, int input) {
    const onnx_op *row = onnx_op_of(n);
    use made = row && n->n_output ? use_of(uses, n->output[0]) : USE_DATA;
    if (!row || has_place(row->types, input))
        return USE_DATA;
    if (strcmp(row->name, "Identity") == 0)
        return made;
    if (has_place(row->settings, input) || (made == USE_SETTING && !row->items))
        return USE_SETTING;
    if (has_place(row->kernels, input))
        return USE_KERNEL;
    return has_place(row->statistics, input) ? USE_STATISTIC : USE_DATA;
}

static void note_uses(const onnx_model *model, node_list nodes, dictionary *uses);

static use use_by_function(const onnx_model *model, onnx_function *function, int input) {
    if (!function->uses)
        note_uses(model, NODES_OF(function->message), function->uses = NEW(dictionary, 1));
    return (size_t)input < function->message->n_input
               ? use_of(function->uses, function->message->input[input])
               : USE_DATA;
}

static void note_uses(const onnx_model *model, node_list nodes, dictionary *uses) {
    for (int i = nodes.count - 1; i >= 0; i--) {
        const node_message *n = nodes.at[i];
        onnx_function *function = called_function(model, n);
        EACH_OF (each, n, attribute)
            if ((*each)->g)
                note_uses(model, NODES_OF((*each)->g), uses);
        for (int input = 0; input < (int)n->n_input; input++)
            note_use(uses, n->input[input],
                     function ? use_by_function(model, function, input) : use_by_op(uses, n, input));
    }
}

/* Two subgraphs may use one name. */
static const char *free_name(const sorting *s, const char *wanted) {
    const char *stem = *wanted ? wanted : "constant", *name = stem;
    while (dictionary_get(&s->module->model->members, name))
        name = format("%s_%d", name, s->model->weights.count);
    return name;
}

/* The file has [outputs, inputs, *window]. A convolution's vectors run along the outputs, so it reads a
 * kernel that lies as [*window, inputs, outputs] where it is. Any other it must first gather, at every call.
 */
static void lay_out_kernel(member *held) {
    fg_tensor *filed = held->tensor;
    int rank = filed->shape.rank;
    shape order = shape_joined(dims_between(2, rank), SHAPE(1, 0)), strides = filed->strides;
    shape dense = dense_strides(shape_permuted(filed->shape, order));
    for (int i = 0; i < rank; i++)
        strides.at[order.at[i]] = dense.at[i];
    fg_tensor *made = fg_tensor_new_strided(filed->dtype, shape_to_public(filed->shape), strides.at);
    propagate(made ? FG_OK : last_status());
    tensor_scatter(made, filed->data);
    made->requires_grad = filed->requires_grad;
    held->tensor = made;
    fg_tensor_release(filed);
}

static void take_tensor(const sorting *s, tensor_message *tensor, const char *name, use how,
                        bool is_initializer) {
    constant type = stored_type(s->model, tensor);
    int64_t count = shape_count(type.shape);
    bool may_change =
        is_initializer && dtype_is_float(type.dtype) && type.shape.rank && count && how != USE_SETTING;
    stored_tensor *stored = NEW(stored_tensor, 1);
    table_set(&s->model->stored, tensor, stored);
    if (!may_change && count <= LARGEST_CONSTANT) {
        void *elements = arena_allocate((size_t)count, (size_t)dtype_size(type.dtype));
        take_elements(s->model, tensor, elements);
        type.data = elements;
        stored->known = COPY(constant, &type, 1);
        return;
    }
    fg_tensor *made = module_add_tensor(s->module, free_name(s, name), type.dtype, type.shape,
                                        may_change && how <= USE_KERNEL);
    take_elements(s->model, tensor, made->data);
    member *held = s->module->members.at[s->module->members.count - 1];
    if (how == USE_KERNEL && type.shape.rank > 2)
        lay_out_kernel(held);
    stored->weight = s->model->weights.count;
    PUSH(s->model->weights,
         (onnx_weight){held, tensor, tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL});
}

static void take_from_graph(const sorting *s, const graph_message *graph, const dictionary *uses);

static void take_from_attribute(const sorting *s, const attribute_message *attribute, const char *name,
                                const dictionary *uses) {
    if (attribute->t)
        take_tensor(s, attribute->t, name, USE_DATA, false);
    if (attribute->g)
        take_from_graph(s, attribute->g, uses);
}

static void take_from_nodes(const sorting *s, node_list nodes, const dictionary *uses) {
    EACH (n, nodes)
        EACH_OF (each, *n, attribute)
            take_from_attribute(s, *each, (*n)->n_output ? (*n)->output[0] : "", uses);
}

static void take_from_graph(const sorting *s, const graph_message *graph, const dictionary *uses) {
    EACH_OF (tensor, graph, initializer) {
        const char *name = or_empty((*tensor)->name);
        take_tensor(s, *tensor, name, use_of(uses, name), true);
    }
    take_from_nodes(s, NODES_OF(graph), uses);
}

void onnx_take_tensors(onnx_model *model, fg_module *module) {
    sorting s = {model, module};
    dictionary uses = {0};
    note_uses(model, NODES_OF(model->message->graph), &uses);
    take_from_graph(&s, model->message->graph, &uses);
    EACH_OF (function, model->message, functions) {
        take_from_nodes(&s, NODES_OF(*function), &uses);
        EACH_OF (each, *function, attribute_proto)
            take_from_attribute(&s, *each, or_empty((*each)->name), &uses);
    }
}
