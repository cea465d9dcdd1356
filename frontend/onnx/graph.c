/* Applying a model: its nodes are translated in order, and so are those of its subgraphs and functions. */
#include "frontend/onnx/call.h"

#include "trace/nesting.h"

typedef struct application {
    const onnx_model *model;
    const char *path; /* a copy, since the trace may outlive the model */
    values weights;
    int nodes; /* so far; functions that call each other twice can have any number */
    bool prefers_guards;
    values inputs, outputs;
    origin where;
} application;

bool prefers_guards(const onnx_call *c) {
    return c->scope->whole->prefers_guards;
}

int64_t lesser_size(const onnx_call *c, int64_t a, int64_t b) {
    return !prefers_guards(c) ? size_lesser(a, b) : size_at_most(a, b) ? a : b;
}

int64_t greater_size(const onnx_call *c, int64_t a, int64_t b) {
    return !prefers_guards(c) ? size_greater(a, b) : size_at_most(b, a) ? a : b;
}

fg_status translate_or_undo(void (*body)(void *context), void *context) {
    int start = current_trace->nodes.count;
    const size_scope *sizes = current_sizes ? COPY(size_scope, current_sizes, 1) : NULL;
    fg_status status = protect_trace(arena_current(), body, context);
    propagate(status == FG_ERROR_MEMORY ? status : FG_OK);
    if (status)
        current_trace->nodes.count = start;
    if (status && sizes)
        *current_sizes = *sizes;
    return status;
}

value *tensor_of(onnx_item item) {
    REQUIRE(item.tensor || item.known, FG_ERROR_UNSUPPORTED, "a tensor is due, but there is %s",
            item.sequence ? "a sequence" : "none");
    return item.tensor ? item.tensor : constant_value(item.known);
}

values tensors_of(item_list items) {
    values tensors = no_values(items.count);
    for (int i = 0; i < items.count; i++)
        tensors.at[i] = tensor_of(items.at[i]);
    return tensors;
}

item_list items_of(values tensors) {
    item_list items = {0};
    EACH (x, tensors)
        PUSH(items, (onnx_item){.tensor = *x});
    return items;
}

item_list one_item(onnx_item item) {
    return (item_list){COPY(onnx_item, &item, 1), 1, 1};
}

onnx_item stored_item(const onnx_scope *scope, const tensor_message *tensor) {
    const stored_tensor *stored = table_get(&scope->whole->model->stored, tensor);
    return (onnx_item){stored->known ? NULL : scope->whole->weights.at[stored->weight], stored->known};
}

static void bind_name(onnx_scope *scope, const char *name, onnx_item item) {
    if (*name)
        dictionary_set(&scope->names, name, COPY(onnx_item, &item, 1));
}

static onnx_item item_named(const onnx_scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        const onnx_item *found = dictionary_get(&scope->names, name);
        if (found)
            return *found;
    }
    return (onnx_item){0};
}

values translate_tensors(const onnx_call *c) {
    const onnx_op *row = c->row;
    if (!row->op)
        return row->one ? one(row->one(c)) : row->several(c);
    VECTOR(arg) args = {0};
    for (int i = 0; i < c->inputs.count; i++)
        PUSH(args, ARG(input_at(c, i)));
    if (row->attributes)
        PUSH(args, ARG(attribute_float(c, row->attributes, row->usual)));
    return apply_named(row->op, args.at, args.count);
}

static item_list translate(const onnx_call *c) {
    if (c->row->items)
        return c->row->items(c);
    item_list folded = fold_call(c);
    if (folded.count)
        return folded;
    item_list made = items_of(translate_tensors(c));
    EACH (item, made)
        item->named_source = named_source_of(c);
    return made;
}

static void apply_nodes(onnx_scope *scope, node_list nodes);

static item_list apply_function(const onnx_call *c, int64_t opset) {
    onnx_scope inner = {c->scope->whole, .caller = c, .opset = opset, .depth = c->scope->depth + 1};
    REQUIRE((size_t)c->inputs.count <= c->function->n_input, FG_ERROR_ARGUMENT,
            "the function takes %zu inputs, but is given %d", c->function->n_input, c->inputs.count);
    for (int i = 0; i < c->inputs.count; i++)
        bind_name(&inner, c->function->input[i], c->inputs.at[i]);
    apply_nodes(&inner, NODES_OF(c->function));
    item_list outputs = {0};
    EACH_OF (name, c->function, output)
        PUSH(outputs, item_named(&inner, *name));
    return outputs;
}

static void apply_node(onnx_scope *scope, const node_message *n) {
    const onnx_function *function = called_function(scope->whole->model, n);
    onnx_call c = {n, function ? NULL : onnx_op_of(n), function ? function->message : NULL, scope};
    EACH_OF (name, n, input)
        PUSH(c.inputs, item_named(scope, *name));
    item_list outputs = function ? apply_function(&c, function->opset) : translate(&c);
    for (int i = 0; i < (int)n->n_output; i++) {
        if (!wants_output(&c, i))
            continue;
        REQUIRE(i < outputs.count, FG_ERROR_ARGUMENT, "the op has no output %d, for '%s'", i, n->output[i]);
        value *made = outputs.at[i].tensor;
        if (made && made->node && !made->name)
            made->name = format("%s", n->output[i]);
        bind_name(scope, n->output[i], outputs.at[i]);
    }
}

static void apply_nodes(onnx_scope *scope, node_list nodes) {
    origin outer = current_origin;
    REQUIRE(scope->depth <= MAX_GRAPH_DEPTH, FG_ERROR_LIMIT, "graphs and functions nest more than %d deep",
            MAX_GRAPH_DEPTH);
    for (int i = 0; i < nodes.count; i++) {
        current_origin = (origin){{scope->whole->path, i + 1}, format("%s", onnx_op_name(nodes.at[i]))};
        REQUIRE(++scope->whole->nodes <= MAX_OPS, FG_ERROR_LIMIT, "the model expands to more than %d nodes",
                MAX_OPS);
        apply_node(scope, nodes.at[i]);
    }
    current_origin = outer;
}

/* `scope` has the graph's inputs. */
static item_list apply_graph(onnx_scope *scope, const graph_message *graph) {
    EACH_OF (tensor, graph, initializer)
        if (!dictionary_get(&scope->names, (*tensor)->name))
            bind_name(scope, (*tensor)->name, stored_item(scope, *tensor));
    apply_nodes(scope, NODES_OF(graph));
    item_list outputs = {0};
    EACH_OF (port, graph, output)
        PUSH(outputs, item_named(scope, (*port)->name));
    return outputs;
}

item_list apply_subgraph(const onnx_call *c, const graph_message *graph, item_list inputs) {
    onnx_scope inner = {c->scope->whole, c->scope, c->scope->caller, opset_of(c), c->scope->depth + 1};
    REQUIRE((size_t)inputs.count == graph->n_input, FG_ERROR_ARGUMENT,
            "its graph has %zu inputs, where %d are due", graph->n_input, inputs.count);
    for (int i = 0; i < inputs.count; i++)
        bind_name(&inner, graph->input[i]->name, inputs.at[i]);
    return apply_graph(&inner, graph);
}

static void apply_model(void *context) {
    application *whole = context;
    const onnx_model *model = whole->model;
    values inputs = whole->inputs;
    current_origin = whole->where;
    onnx_scope top = {whole, .opset = model->opset};
    for (int i = 0; i < inputs.count; i++) {
        require_declared_type(model, model->inputs.at[i], inputs.at[i]->dtype, inputs.at[i]->shape);
        bind_name(&top, model->inputs.at[i]->name, (onnx_item){inputs.at[i]});
    }
    item_list outputs = apply_graph(&top, model->message->graph);
    for (int i = 0; i < outputs.count; i++)
        REQUIRE(outputs.at[i].tensor || outputs.at[i].known, FG_ERROR_UNSUPPORTED,
                "%s: the output '%s' is not a tensor, and only tensors are supported", model->path,
                model->message->graph->output[i]->name);
    whole->outputs = tensors_of(outputs);
}

/* Formulas serve every size, but two that are equal for all the sizes that make sense may not look it, as
 * `n - 1` and `n - min(n, 1)` do not. The model is then translated again, with guards. */
values onnx_apply(const onnx_model *model, values inputs, values weights) {
    application whole = {model, format("%s", model->path), weights, .inputs = inputs,
                         .where = current_origin};
    if (current_sizes && !translate_or_undo(apply_model, &whole))
        return whole.outputs;
    whole.nodes = 0;
    whole.prefers_guards = true;
    apply_model(&whole);
    return whole.outputs;
}

static parameter *add_parameter(const char *name, fg_dtype dtype, shape sizes, bool requires_grad) {
    parameter *added = trace_parameter(name, dtype, sizes);
    added->requires_grad = requires_grad && dtype_is_differentiable(dtype);
    return added;
}

trace *onnx_trace(const onnx_model *model, values inputs, bool differentiates) {
    trace *captured = trace_begin("predict", KEEP_ALL);
    current_sizes = current_sizes ? current_sizes : NEW(size_scope, 1);
    EACH (x, inputs)
        add_parameter((*x)->name, (*x)->dtype, (*x)->shape, differentiates);
    EACH (weight, model->weights) {
        const member *held = weight->held;
        add_parameter(held->name, held->tensor->dtype, held->tensor->shape,
                      differentiates && held->is_parameter)
            ->strides = held->tensor->strides;
    }
    values all = parameters_of(captured);
    values outputs = onnx_apply(model, values_part(all, 0, inputs.count), values_after(all, inputs.count));
    EACH (y, outputs)
        trace_return(*y);
    captured->sizes = current_sizes->count ? current_sizes : NULL;
    return captured;
}
