/* Translating one node. Each ONNX op is a row in a file of ops/, which says how to write it with the ops of
 * our own table. A translation reads its node's inputs and attributes through the functions here. All of them
 * unwind. */
#pragma once

#include "frontend/onnx/model.h"
#include "trace/ops/idioms.h"

/* What a name of the graph stands for. An optional that is empty is none of the three. */
typedef struct onnx_item {
    value *tensor;
    const constant *known;
    const struct item_list *sequence;
    int64_t named_source; /* if it is not 0, the tensor would be a constant if that named size were fixed */
} onnx_item;

typedef struct item_list {
    onnx_item *at;
    int count, capacity;
} item_list;

typedef struct onnx_call onnx_call;

/* The names of a graph or a function that is being translated. */
typedef struct onnx_scope {
    struct application *whole;
    const struct onnx_scope *outer; /* of a subgraph */
    const onnx_call *caller;        /* of the function that this is or is in; else NULL */
    int64_t opset;
    int depth;
    dictionary names;
} onnx_scope;

typedef struct onnx_op {
    const char *name;
    const char *attributes; /* all that it may have, with spaces between them */

    /* Exactly one of these. `op` is the op of our table that takes the same inputs; its attribute, if it has
     * one, follows them as a number, which is `usual` by default. The first three only make tensors from
     * tensors, so they are folded if their inputs are constants. */
    const char *op;
    value *(*one)(const onnx_call *c);
    values (*several)(const onnx_call *c);
    item_list (*items)(const onnx_call *c);
    double usual;

    /* Sets of inputs: bit i is input i. */
    unsigned types;      /* only their types are read */
    unsigned settings;   /* floats that must be constants */
    unsigned statistics; /* floats that are not learned */
    unsigned kernels;    /* of a convolution */
} onnx_op;

#define PLACE(input) (1U << (input))

static inline bool has_place(unsigned set, int input) {
    return input < 32 && set & PLACE(input);
}

typedef struct onnx_op_group {
    const onnx_op *rows;
    int count;
} onnx_op_group;

struct onnx_call {
    const node_message *node;
    const onnx_op *row; /* or else */
    const function_message *function;
    const onnx_scope *scope;
    item_list inputs;
};

/* ops/table.c */

bool is_standard_domain(const char *domain);
const char *onnx_op_name(const node_message *n);  /* with its domain, unless that is the standard one */
const onnx_op *onnx_op_of(const node_message *n); /* NULL if it is not supported */

/* call.c: inputs. */

bool has_input(const onnx_call *c, int place);
onnx_item item_at(const onnx_call *c, int place);
value *input_at(const onnx_call *c, int place);
value *input_if_given(const onnx_call *c, int place); /* or NULL */
values inputs_from(const onnx_call *c, int first);
arg number_or_input(const onnx_call *c, int place); /* a number for a constant with no dims; None if absent */

bool wants_output(const onnx_call *c, int place);

static inline int64_t opset_of(const onnx_call *c) {
    return c->scope->opset;
}

/* A dim, which may count from the end. Unlike PyTorch's, it must exist. */
int checked_axis(int64_t axis, int rank);
shape checked_axes(shape axes, int rank); /* in their order, and none twice */

/* call.c: attributes. Each reader takes what to give if the node has no such attribute. */

const attribute_message *find_attribute(const onnx_call *c, const char *name); /* or NULL */
const attribute_message *required_attribute(const onnx_call *c, const char *name);
int64_t attribute_int(const onnx_call *c, const char *name, int64_t absent);
int64_t required_int(const onnx_call *c, const char *name);
double attribute_float(const onnx_call *c, const char *name, double absent);
const char *attribute_string(const onnx_call *c, const char *name, const char *absent);
const char *string_of(ProtobufCBinaryData bytes);
shape attribute_ints(const onnx_call *c, const char *name, shape absent);
fg_dtype attribute_dtype(const onnx_call *c, const char *name, fg_dtype absent);
int attribute_axis(const onnx_call *c, int64_t absent, int rank); /* "axis", checked */
const graph_message *attribute_graph(const onnx_call *c, const char *name);

/* Its place among `choices`, which are like "none, mean, sum". The first is the default. */
int attribute_choice(const onnx_call *c, const char *name, const char *choices);

/* constants.c: the one place where elements are known. Sizes are made from them here, and nowhere else. */

const constant *new_constant(fg_dtype dtype, shape sizes, const void *elements);
onnx_item known_scalar(fg_dtype dtype, int64_t number);
value *constant_value(const constant *known); /* in the current trace */
value *sizes_value(shape sizes);              /* as a vector of i64 */

/* An integer of the file. One that has the very bits of a named size is refused. */
int64_t plain_integer(int64_t number);

/* These refuse an input that depends on data. Only those with "size" in their names may give a named size. */
const constant *known_input(const onnx_call *c, int place);
int64_t known_int(const onnx_call *c, int place);
double known_real(const onnx_call *c, int place);
shape known_ints(const onnx_call *c, int place);
int64_t known_one_size(const onnx_call *c, int place);
shape known_sizes(const onnx_call *c, int place);

/* A list that older opsets have as an attribute, and newer ones as an input. */
shape known_list(const onnx_call *c, int place, const char *attribute, shape absent);
shape known_size_list(const onnx_call *c, int place, const char *attribute, shape absent);

int64_t constant_int(const constant *known, int64_t index);
int64_t constant_size(const constant *known, int64_t index);
double constant_real(const constant *known, int64_t index);

/* The outputs of a call as constants; or none, if they depend on data or are too large. */
item_list fold_call(const onnx_call *c);

/* The `named_source` of the outputs of a call that was not folded. */
int64_t named_source_of(const onnx_call *c);

/* Runs the current trace, which has no parameters, and gives these of its values as constants. */
item_list fold_numbers(const trace *primitives, values outputs);

/* formulas.c */

/* The same for a trace that has named sizes; or none, if they are not all formulas. */
item_list fold_formulas(const trace *primitives, values outputs, bool by_guards);

/* graph.c */

/* Whether a choice between named sizes is to become a guard, rather than a formula with a minimum in it. */
bool prefers_guards(const onnx_call *c);
int64_t lesser_size(const onnx_call *c, int64_t a, int64_t b);
int64_t greater_size(const onnx_call *c, int64_t a, int64_t b);

/* If `body` fails, the current trace and its guards are as they were. It unwinds only for want of memory. */
fg_status translate_or_undo(void (*body)(void *context), void *context);

values translate_tensors(const onnx_call *c); /* by its row, which has no `items` */
item_list apply_subgraph(const onnx_call *c, const graph_message *graph, item_list inputs);
onnx_item stored_item(const onnx_scope *scope, const tensor_message *tensor);

value *tensor_of(onnx_item item); /* refuses anything else */
values tensors_of(item_list items);
item_list items_of(values tensors);
item_list one_item(onnx_item item);

/* ops/control.c */

/* Our `scan`, with a body that takes the carries and then the slices. */
typedef values scan_body(values arguments, const void *context);
values apply_scan(scan_body *body, const void *context, values carries, values xs);
