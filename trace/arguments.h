/* Reading an op's arguments by the names that its schema gives them:
 *
 *     value *x = get_tensor(args, "input");
 *     double eps = get_float(n, "eps");
 *
 * Each reader takes the `op_args` of a rule, or a node. None reads as NULL, zero or an empty list, and
 * `is_given` tells it from those. A name that the schema lacks, or a reader that does not suit the
 * parameter's type, is an internal error. The table's test also checks the spelling of each name. */
#pragma once

#include "trace/schema.h"

static inline op_args node_args(const node *n) {
    return (op_args){n->op, n->args};
}

/* The argument for the parameter `name`, whose type must be in the set `types`: bit i is schema_type i. */
const arg *argument_named(op_args args, const char *name, unsigned types);

/* For a rule that serves rows with different schemas. */
bool has_parameter(op_args args, const char *name);

/* The place of the tensor `name` among the operands of `n`, or -1 if it is None or a number. For a list, it
 * is the place of the first tensor. */
int operand_position(const node *n, const char *name);

/* A copy of `args` in which `name` is `replacement`. */
op_args args_with(op_args args, const char *name, arg replacement);

/* The types of parameter that each reader suits. */
enum {
    READS_ANYTHING = (1 << (TYPE_TRACE + 1)) - 1,
    READS_TENSOR = 1 << TYPE_TENSOR | 1 << TYPE_DATA | 1 << TYPE_OPERAND | 1 << TYPE_ANY,
    READS_TENSORS = 1 << TYPE_TENSORS,
    READS_INT = 1 << TYPE_INT | 1 << TYPE_NUMBER | 1 << TYPE_OPERAND | 1 << TYPE_ANY,
    READS_FLOAT = READS_INT | 1 << TYPE_FLOAT,
    READS_BOOL = 1 << TYPE_BOOL,
    READS_DTYPE = 1 << TYPE_DTYPE,
    READS_STRING = 1 << TYPE_STR,
    READS_INTS = 1 << TYPE_INTS,
    READS_BODY = 1 << TYPE_TRACE,
};

static inline op_args args_themselves(op_args args) {
    return args;
}
static inline values listed_tensors(const arg *list) {
    return (values){.at = list->tensors, .count = list->count};
}
#define ARGUMENT(from, name, types)                                                                          \
    argument_named(_Generic((from), op_args: args_themselves, default: node_args)(from), name, types)

#define get_arg(from, name) (*ARGUMENT(from, name, READS_ANYTHING))
#define is_given(from, name) (get_arg(from, name).kind != ARG_NONE)
#define get_tensor(from, name) (ARGUMENT(from, name, READS_TENSOR)->tensor) /* NULL for a number too */
#define get_tensors(from, name) listed_tensors(ARGUMENT(from, name, READS_TENSORS))
#define get_int(from, name) (ARGUMENT(from, name, READS_INT)->integer)
#define get_float(from, name) (ARGUMENT(from, name, READS_FLOAT)->real)
#define get_bool(from, name) (ARGUMENT(from, name, READS_BOOL)->integer != 0)
#define get_dtype(from, name) ((fg_dtype)ARGUMENT(from, name, READS_DTYPE)->integer)
#define get_string(from, name) (ARGUMENT(from, name, READS_STRING)->string)
#define get_ints(from, name) arg_shape(*ARGUMENT(from, name, READS_INTS))
#define get_body(from, name) (ARGUMENT(from, name, READS_BODY)->body)
