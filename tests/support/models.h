/* ONNX files for tests, written in protobuf's text format. tests/python/test_onnx.py has the ops'
 * mathematics. */
#pragma once

/* `dims` and `elements` are lists without their brackets. A port's dims are made of FIXED and NAMED. */
#define PORT(kind, name, dims) kind "{name: '" name "' type{tensor_type{elem_type: 1 shape{" dims "}}}} "
#define FIXED(size) "dim{dim_value: " #size "} "
#define NAMED(name) "dim{dim_param: '" name "'} "
#define OUTPUT(name) "output{name: '" name "'} "
#define WEIGHT(name, dims, elements)                                                                         \
    "initializer{name: '" name "' data_type: 1 dims: [" dims "] float_data: [" elements "]} "
#define NODE(output, op, inputs) "node{output: '" output "' op_type: '" op "' input: [" inputs "]} "

/* y = x @ w + b, for any number of rows. */
#define LINEAR_GRAPH                                                                                         \
    PORT("input", "x", NAMED("rows") FIXED(2))                                                               \
    WEIGHT("onnx::w", "2, 2", "1, 2, 3, 4")                                                                  \
    WEIGHT("b", "2", "10, 20") NODE("p", "MatMul", "'x', 'onnx::w'") NODE("y", "Add", "'p', 'b'") OUTPUT("y")

/* `graph` has the fields of the model's graph, and `rest` any more of the model's own. */
void write_model(const char *path, const char *graph, const char *rest);
