/* Finding an op's argument by its parameter's name. A schema has few parameters, so the search is linear. */
#include "trace/arguments.h"

static int position_of(const op *row, schema parameters, const char *name) {
    int position = schema_find(parameters, name);
    REQUIRE(position >= 0, FG_ERROR_INTERNAL, "a rule reads '%s', which is no parameter of %s(%s)", name,
            row->name, row->schema);
    return position;
}

const arg *argument_named(op_args args, const char *name, unsigned types) {
    schema parameters = op_schema(args.op);
    int position = position_of(args.op, parameters, name);
    REQUIRE(types & 1U << parameters.at[position].type, FG_ERROR_INTERNAL,
            "a rule reads '%s' as another type than it has in %s(%s)", name, args.op->name, args.op->schema);
    REQUIRE(args.at[position].kind != ARG_COMPLEX || (types != READS_INT && types != READS_FLOAT),
            FG_ERROR_DTYPE, "'%s' cannot be complex", name);
    return &args.at[position];
}

bool has_parameter(op_args args, const char *name) {
    return schema_find(op_schema(args.op), name) >= 0;
}

static int count_tensors(const arg *given) {
    int count = given->tensor != NULL;
    for (int i = 0; given->kind == ARG_TENSORS && i < given->count; i++)
        count += given->tensors[i] != NULL;
    return count;
}

int operand_position(const node *n, const char *name) {
    int position = position_of(n->op, op_schema(n->op), name), before = 0;
    for (int i = 0; i < position; i++)
        before += count_tensors(&n->args[i]);
    return count_tensors(&n->args[position]) ? before : -1;
}

op_args args_with(op_args args, const char *name, arg replacement) {
    schema parameters = op_schema(args.op);
    arg *changed = COPY(arg, args.at, parameters.count);
    changed[position_of(args.op, parameters, name)] = replacement;
    return (op_args){args.op, changed};
}
