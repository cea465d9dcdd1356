/* An ONNX model: the messages of its file, and an fg_module that holds its weights.
 *
 * Loading reads the file (read.c), checks its graphs (check.c), and sorts its tensors into constants and
 * weights (weights.c). Applying it translates each node into ops of the table (graph.c, ops/). Sizes may be
 * named (trace/sizes.h), so no translation does C's arithmetic on one.
 *
 * Everything here unwinds. A node has no line, so messages and traces cite its number in its graph, from 1.
 */
#pragma once

#include "frontend/language/sizes.h"
#include "frontend/nn/module.h"

#include <onnx.pb-c.h>

typedef Onnx__AttributeProto attribute_message;
typedef Onnx__FunctionProto function_message;
typedef Onnx__GraphProto graph_message;
typedef Onnx__ModelProto model_message;
typedef Onnx__NodeProto node_message;
typedef Onnx__TensorProto tensor_message;
typedef Onnx__ValueInfoProto port_message;

/* Loops over a repeated field of a message. */
#define EACH_OF(item, message, field)                                                                        \
    for (__typeof__(*(message)->field) *item = (message)->field;                                             \
         (message)->n_##field && item < (message)->field + (message)->n_##field; item++)

/* A string field, which is NULL if the file leaves it out. */
static inline const char *or_empty(const char *field) {
    return field ? field : "";
}

/* The nodes of a graph or of a function. */
typedef struct node_list {
    node_message *const *at;
    int count;
} node_list;

#define NODES_OF(message) ((node_list){(message)->node, (int)(message)->n_node})

/* A named size over a plain number, which is 1 unless it is a float. */
typedef struct size_fraction {
    int64_t numerator, divisor;
} size_fraction;

/* A tensor whose elements are known while the model is traced, as numbers or as formulas of named sizes. */
typedef struct constant {
    fg_dtype dtype;
    shape shape;
    const void *data; /* row-major */
    const size_fraction
        *named; /* NULL if all are plain. An entry takes its element's place, unless it is 0 */
} constant;

/* A constant is written out in the trace, so a larger tensor is a weight, or is computed by the call. */
enum { LARGEST_CONSTANT = 1024 };

/* What became of a tensor of the file. */
typedef struct stored_tensor {
    const constant *known; /* or NULL for a weight */
    int weight;            /* its place among the model's */
} stored_tensor;

typedef struct onnx_weight {
    const member *held;      /* by the module */
    tensor_message *message; /* which has given up its elements */
    bool was_external;
} onnx_weight;

/* A function that the file defines, for its nodes to call as an op. */
typedef struct onnx_function {
    const function_message *message;
    int64_t opset;
    enum { UNCHECKED, BEING_CHECKED, CHECKED } progress;
    dictionary *uses; /* for weights.c */
} onnx_function;

typedef struct onnx_model {
    const char *path;
    model_message *message;
    int64_t opset;                       /* the version of the standard ops */
    VECTOR(const port_message *) inputs; /* of the graph, but for those that are initializers */
    dictionary functions;
    table stored; /* by tensor_message */
    VECTOR(onnx_weight) weights;
} onnx_model;

/* Subgraphs and calls of functions, together. */
enum { MAX_GRAPH_DEPTH = 32 };

#define REQUIRE_OF_FILE(model, condition, pattern, ...)                                                      \
    REQUIRE(condition, FG_ERROR_FILE, "%s: " pattern, (model)->path __VA_OPT__(, ) __VA_ARGS__)

/* read.c */

/* Sets `message`, which onnx_free frees. Its repeated fields are shorter than INT_MAX. */
void onnx_read(onnx_model *model);
void onnx_free(onnx_model *model);

/* write.c */

void onnx_write(const onnx_model *model, const char *path);

/* tensors.c */

bool has_onnx_dtype(int64_t code);
fg_dtype onnx_dtype(int64_t code);
const char *onnx_dtype_name(int64_t code);

/* The type of a tensor, with no data. The file is known to have that many elements for it. */
constant stored_type(const onnx_model *model, const tensor_message *tensor);

/* Copies them to row-major memory, and frees them in the message. */
void take_elements(const onnx_model *model, tensor_message *tensor, void *elements);

/* check.c */

/* Fills in `opset`, `inputs` and `functions`. Afterwards each name is defined before it is used, each op is a
 * row or a function, and no function calls itself. */
void onnx_check(onnx_model *model);

/* The function that a node calls, or NULL. */
onnx_function *called_function(const onnx_model *model, const node_message *caller);

/* weights.c */

/* Fills in `stored` and `weights`, and adds the weights to `module`. */
void onnx_take_tensors(onnx_model *model, fg_module *module);

/* ports.c */

/* Refuses an input that differs from its declaration. */
void require_declared_type(const onnx_model *model, const port_message *port, fg_dtype dtype, shape sizes);

/* The names of the dims that the inputs leave open, each once. */
size_settings open_sizes(const onnx_model *model);

/* The type of each input, with its name. These are values of no trace. A dim that the file leaves open has
 * the size that `names` gives its name, and one with no name goes by its place, as in "x.0". Named sizes are
 * declared in the current scope. */
values declared_inputs(const onnx_model *model, size_names *names);

/* graph.c */

/* Applies the graph in the current trace. */
values onnx_apply(const onnx_model *model, values inputs, values weights);

/* Begins a trace that does just that. Its parameters are inputs of these types and then the weights, and they
 * require grad if they can and `differentiates` is set. */
trace *onnx_trace(const onnx_model *model, values inputs, bool differentiates);

/* api.c */

const onnx_model *onnx_of(const fg_module *module);

/* The same inside a step of a capture, with the module's own weights. */
values onnx_apply_captured(const fg_module *module, values inputs);
