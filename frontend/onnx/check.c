/* What can be checked about a model before its sizes are known. It all happens as the model loads, so that a
 * user learns at once of every op that is not supported. */
#include "frontend/onnx/call.h"

#include <inttypes.h>

/* Before opset 7, ops broadcast by other rules. Later opsets than ours may give an op another meaning. */
enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29 };

typedef struct checking {
    onnx_model *model;
    dictionary unsupported; /* what to call each in the message */
    int depth;
} checking;

/* The names that a graph or a function has defined so far. */
typedef struct defined {
    dictionary names;
    const struct defined *outer;
} defined;

static bool is_defined(const defined *known, const char *name) {
    return known && (dictionary_get(&known->names, name) || is_defined(known->outer, name));
}

static void define(const checking *c, defined *known, const char *name) {
    REQUIRE_OF_FILE(c->model, name && *name, "an input or an initializer has no name");
    dictionary_set(&known->names, name, known);
}

static bool is_made_from(node_list nodes, int first, const char *name) {
    for (int i = first; i < nodes.count; i++)
        EACH_OF (output, nodes.at[i], output)
            if (strcmp(*output, name) == 0)
                return true;
    return false;
}

static const char *function_key(const char *domain, const char *name, const char *overload) {
    return format("%s:%s:%s", or_empty(domain), or_empty(name), or_empty(overload));
}

onnx_function *called_function(const onnx_model *model, const node_message *caller) {
    if (!model->functions.count)
        return NULL;
    return dictionary_get(&model->functions, function_key(caller->domain, caller->op_type, caller->overload));
}

static void check_op(checking *c, const node_message *n) {
    const onnx_op *row = onnx_op_of(n);
    if (!row)
        dictionary_set(&c->unsupported, onnx_op_name(n), c);
    EACH_OF (each, n, attribute) {
        const char *name = or_empty((*each)->name);
        if (row && !strstr(format(" %s ", or_empty(row->attributes)), format(" %s ", name)))
            dictionary_set(&c->unsupported, format("%s with the attribute '%s'", row->name, name), c);
    }
}

static void check_graph(checking *c, const graph_message *graph, const defined *outer);
static void check_function(checking *c, onnx_function *function);

static void check_nodes(checking *c, node_list nodes, defined *known) {
    REQUIRE_OF_FILE(c->model, ++c->depth <= MAX_GRAPH_DEPTH,
                    "its graphs and functions nest more than %d deep", MAX_GRAPH_DEPTH);
    for (int i = 0; i < nodes.count; i++) {
        const node_message *n = nodes.at[i];
        EACH_OF (input, n, input)
            REQUIRE(!**input || is_defined(known, *input), FG_ERROR_FILE, "%s:%d: %s: it uses '%s', which %s",
                    c->model->path, i + 1, onnx_op_name(n), *input,
                    is_made_from(nodes, i, *input)
                        ? "no earlier node makes: the graph has a cycle, or its nodes are out of order"
                        : "nothing defines");
        onnx_function *function = called_function(c->model, n);
        if (function)
            check_function(c, function);
        else
            check_op(c, n);
        EACH_OF (each, n, attribute)
            if ((*each)->g)
                check_graph(c, (*each)->g, known);
        EACH_OF (output, n, output) {
            REQUIRE(!dictionary_get(&known->names, *output), FG_ERROR_FILE,
                    "%s:%d: %s: it makes '%s', which is already defined", c->model->path, i + 1,
                    onnx_op_name(n), *output);
            if (**output)
                define(c, known, *output);
        }
    }
    c->depth--;
}

static void check_output(const checking *c, const defined *known, const char *name) {
    REQUIRE_OF_FILE(c->model, is_defined(known, or_empty(name)), "nothing defines the output '%s'",
                    or_empty(name));
}

static void check_graph(checking *c, const graph_message *graph, const defined *outer) {
    defined known = {.outer = outer};
    EACH_OF (input, graph, input)
        define(c, &known, (*input)->name);
    EACH_OF (tensor, graph, initializer)
        define(c, &known, (*tensor)->name);
    REQUIRE(!graph->n_sparse_initializer, FG_ERROR_UNSUPPORTED, "%s: sparse initializers are not supported",
            c->model->path);
    check_nodes(c, NODES_OF(graph), &known);
    EACH_OF (output, graph, output)
        check_output(c, &known, (*output)->name);
}

static void check_function(checking *c, onnx_function *function) {
    const function_message *message = function->message;
    REQUIRE_OF_FILE(c->model, function->progress != BEING_CHECKED, "the function %s calls itself, in a cycle",
                    or_empty(message->name));
    if (function->progress == CHECKED)
        return;
    function->progress = BEING_CHECKED;
    defined known = {0};
    EACH_OF (input, message, input)
        define(c, &known, *input);
    EACH_OF (each, message, attribute_proto)
        if ((*each)->g)
            check_graph(c, (*each)->g, &known);
    check_nodes(c, NODES_OF(message), &known);
    EACH_OF (output, message, output)
        check_output(c, &known, *output);
    function->progress = CHECKED;
}

static int64_t standard_opset(const onnx_model *model, Onnx__OperatorSetIdProto *const *imports, size_t count,
                              int64_t absent) {
    for (size_t i = 0; i < count; i++) {
        if (!is_standard_domain(imports[i]->domain))
            continue;
        int64_t version = imports[i]->version;
        REQUIRE(version >= OLDEST_OPSET && version <= NEWEST_OPSET, FG_ERROR_UNSUPPORTED,
                "%s: it uses opset %" PRId64 ", and only %d to %d are supported", model->path, version,
                OLDEST_OPSET, NEWEST_OPSET);
        return version;
    }
    return absent;
}

static void list_functions(onnx_model *model) {
    EACH_OF (each, model->message, functions) {
        const function_message *message = *each;
        onnx_function made = {
            message, standard_opset(model, message->opset_import, message->n_opset_import, model->opset)};
        dictionary_set(&model->functions, function_key(message->domain, message->name, message->overload),
                       COPY(onnx_function, &made, 1));
    }
}

/* Older files list each initializer as an input too. */
static void list_inputs(onnx_model *model) {
    dictionary taken = {0};
    EACH_OF (tensor, model->message->graph, initializer)
        dictionary_set(&taken, (*tensor)->name, model);
    EACH_OF (input, model->message->graph, input) {
        if (!dictionary_get(&taken, (*input)->name))
            PUSH(model->inputs, *input);
        dictionary_set(&taken, (*input)->name, model);
    }
}

void onnx_check(onnx_model *model) {
    const model_message *message = model->message;
    REQUIRE_OF_FILE(model, message->n_opset_import, "it names no opset, so it is damaged or cut short");
    model->opset = standard_opset(model, message->opset_import, message->n_opset_import, NEWEST_OPSET);
    list_functions(model);
    checking c = {model};
    check_graph(&c, message->graph, NULL);

    text listed = {0};
    EACH (entry, c.unsupported)
        append(&listed, "%s%s", listed.count ? ", " : "", (const char *)entry->bytes);
    REQUIRE(!c.unsupported.count, FG_ERROR_UNSUPPORTED, "%s: these ops are not supported: %s", model->path,
            listed.at);
    list_inputs(model);
}
